#include "model/blocks.h"

#include <math.h>

bool block_finish(model_pass *pass)
{
    if (pass->failure == WEIR_OK)
        pass->failure = backend_finish(pass->device, &pass->why);
    pass->cancelled |= pass->failure != WEIR_OK;
    return pass->failure == WEIR_OK;
}

bool block_goes_on(model_pass *pass)
{
    /* A few rows are quick, and are left to run ahead. */
    if (pass->watcher.goes_on && !pass->cancelled &&
        (pass->n_rows <= DECODER_LOGIT_ROWS || block_finish(pass)))
        pass->cancelled = !pass->watcher.goes_on(pass->watcher.context,
                                                 (double)pass->next_layer + pass->layer_done);
    return !pass->cancelled;
}

weir_status block_hand_over(model_pass *pass, model_side side, backend_ref to, backend_ref from,
                            size_t bytes, weir_error *why)
{
    backend *taker = pass->decoder->sides[side];
    backend *giver = pass->decoder->sides[side == SIDE_HOST ? SIDE_DEVICE : SIDE_HOST];
    const size_t step = PASS_INPUT_ROWS * pass->decoder->spec.hidden * sizeof(float);
    for (size_t at = 0; at < bytes; at += step) {
        const size_t count = size_min(step, bytes - at);
        giver->ops->download(giver, &(op_copy){backend_at(from, at), pass->host_inputs, count});
        STATUS_TRY(backend_finish(giver, why));
        taker->ops->upload(taker, &(op_copy){backend_at(to, at), pass->host_inputs, count});
        STATUS_TRY(backend_finish(taker, why));
    }
    return WEIR_OK;
}

/* About a quarter of a second, on a modest device. */
size_t block_step_work(const model_pass *pass, model_side side)
{
    return (side == SIDE_HOST ? pass->decoder->n_threads : 100) * ((size_t)20 << 30);
}

/* For one row that has this many positions. */
static size_t attention_work(const model_spec *spec, const layer_spec *layer, size_t n_positions)
{
    const backend_heads *heads = &layer->heads;
    const backend_indexer *indexer = &spec->indexer;
    if (layer->mixer == MIXER_DELTANET)
        return deltanet_state_bytes(&spec->deltanet);
    if (layer->mixer == MIXER_ATTENTION)
        return 2 * heads->n_heads * heads->head_dim *
               size_min(n_positions, heads->window ? heads->window : SIZE_MAX);
    const size_t n_seen =
        size_min(n_positions, layer->index == INDEX_NONE ? SIZE_MAX : indexer->top_k);
    return 2 * spec->latent.n_heads * spec->latent.rank * n_seen +
           (layer->index == INDEX_OWN ? indexer->n_heads * indexer->head_dim * n_positions : 0);
}

void block_choose_slice(model_pass *pass, size_t layer)
{
    enum { UNIT = 8 };
    const model_spec *spec = &pass->decoder->spec;
    const size_t work =
        pass->decoder->layers[layer].row_work +
        DECODER_FLOAT_WORK * attention_work(spec, &spec->layers[layer], pass->n_positions);
    const size_t rows = size_round_up(block_step_work(pass, pass->side) / work + 1, UNIT);
    pass->slice = size_min(pass->slice_capacity, pass->is_draft ? pass->n_rows : rows);
}

size_t block_slice_from(model_pass *pass, size_t first)
{
    if (first > 0)
        pass->layer_done = fmax(pass->layer_done, 0.5 * (double)first / (double)pass->n_active);
    if (first == pass->n_active || pass->cancelled || (first > 0 && !block_goes_on(pass)))
        return 0;
    return size_min(pass->slice, pass->n_active - first);
}

void block_norm(model_pass *pass, backend_ref weight, size_t first, size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    pass->device->ops->norm(pass->device,
                            &(op_norm){.out = pass->normed,
                                       .in = pass_row(pass->residual, first, spec->hidden),
                                       .weight = weight,
                                       .n_rows = count,
                                       .width = spec->hidden,
                                       .epsilon = spec->epsilon});
}

branch_target block_target(const model_pass *pass, size_t layer)
{
    const bool normed = pass->decoder->spec.layers[layer].output_norms;
    return (branch_target){normed ? pass->branch : pass->residual, !normed};
}

void block_add_normed_branch(model_pass *pass, backend_ref weight)
{
    const model_spec *spec = &pass->decoder->spec;
    if (weight.buffer)
        pass->device->ops->norm(pass->device, &(op_norm){.out = pass->branch,
                                                         .in = pass->branch,
                                                         .weight = weight,
                                                         .n_rows = pass->n_active,
                                                         .width = spec->hidden,
                                                         .epsilon = spec->epsilon,
                                                         .total = pass->residual});
}

void block_project_output(model_pass *pass, size_t layer, backend_ref in, size_t first,
                          size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    const branch_target target = block_target(pass, layer);
    pass->device->ops->matmul(pass->device,
                              &(op_matmul){.in = in,
                                           .n_rows = count,
                                           .n_matrices = 1,
                                           .matrices = {pass->decoder->layers[layer].output},
                                           .out = {pass_row(target.rows, first, spec->hidden)},
                                           .scale = spec->residual_scale,
                                           .accumulate = target.accumulate});
}
