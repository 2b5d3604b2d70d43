/* The dense FFN, and the routed one with its shared expert. */
#include <string.h>

#include "model/blocks.h"

/* The layer's dense FFN or shared expert, on the normed rows. */
static void run_ffn(model_pass *pass, size_t layer, branch_target target)
{
    const model_spec *spec = &pass->decoder->spec;
    for (size_t first = 0, count; (count = block_slice_from(pass, first)); first += count)
        pass->device->ops->ffn(pass->device,
                               &(op_ffn){.out = pass_row(target.rows, first, spec->hidden),
                                         .in = pass_row(pass->normed, first, spec->hidden),
                                         .n_rows = count,
                                         .ffn = pass->decoder->layers[layer].ffn,
                                         .scale = spec->residual_scale,
                                         .accumulate = target.accumulate});
}

void block_dense_ffn(model_pass *pass, size_t layer)
{
    block_norm(pass, pass->decoder->layers[layer].ffn_norm, 0, pass->n_active);
    run_ffn(pass, layer, block_target(pass, layer));
    block_add_normed_branch(pass, pass->decoder->layers[layer].ffn_output_norm);
}

/* Multiplies rows by a router or a gate, into `scores`. */
static void score_rows(model_pass *pass, const backend_matrix *matrix, backend_ref in,
                       size_t n_rows)
{
    for (size_t first = 0; first < n_rows; first += pass->slice_capacity)
        pass->device->ops->matmul(
            pass->device, &(op_matmul){.in = pass_row(in, first, matrix->columns),
                                       .n_rows = size_min(pass->slice_capacity, n_rows - first),
                                       .n_matrices = 1,
                                       .matrices = {*matrix},
                                       .out = {pass_row(pass->scores, first, matrix->rows)},
                                       .scale = 1,
                                       .exact = true});
}

/* No family both gates its shared expert and norms the branch, so this adds to the residual. */
static void add_gated_shared_expert(model_pass *pass, size_t layer)
{
    run_ffn(pass, layer, (branch_target){pass->branch, false});
    score_rows(pass, &pass->decoder->layers[layer].shared_gate, pass->normed, pass->n_active);
    pass->device->ops->gate(pass->device, &(op_gate){.values = pass->branch,
                                                     .gates = pass->scores,
                                                     .n_rows = pass->n_active,
                                                     .width = pass->decoder->spec.hidden,
                                                     .gate_stride = 1,
                                                     .total = pass->residual});
}

/* Leaves the choices of some normed rows in by_row, by way of `choices`. */
static weir_status route_rows(model_pass *pass, size_t layer, backend_ref normed, size_t n_rows,
                              backend_ref choices, weir_error *why)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    backend *device = pass->device;
    score_rows(pass, &pass->decoder->layers[layer].router, normed, n_rows);
    device->ops->route(device, &(op_route){.out = choices,
                                           .scores = pass->scores,
                                           .n_rows = n_rows,
                                           .n_experts = own->n_experts,
                                           .n_chosen = own->n_chosen,
                                           .router = own->router,
                                           .bias = pass->decoder->layers[layer].router_bias});
    device->ops->download(
        device, &(op_copy){choices, pass->by_row, n_rows * own->n_chosen * sizeof(backend_choice)});
    return backend_finish(device, why);
}

/* The residual changes little from one layer to the next, so the next router can be tried on it
 * now. What comes out decides only what is read. */
static void guess_next_layer(model_pass *pass, size_t layer)
{
    const model_decoder *decoder = pass->decoder;
    const model_spec *spec = &decoder->spec;
    const size_t next = layer + 1, n_rows = size_min(size_min(pass->n_active, pass->slice_capacity),
                                                     DECODER_GUESS_ROWS);
    /* The last layer routes only the rows that want logits, which are most often the last. */
    const size_t n_guessed = next + 1 == spec->n_layers ? size_min(n_rows, pass->n_wanted) : n_rows;
    if (next == spec->n_layers || !n_guessed || !experts_want_guess(decoder->experts, next))
        return;
    pass->device->ops->norm(
        pass->device,
        &(op_norm){.out = pass->guess_normed,
                   .in = pass_row(pass->residual, pass->n_active - n_guessed, spec->hidden),
                   .weight = decoder->layers[next].ffn_norm,
                   .n_rows = n_guessed,
                   .width = spec->hidden,
                   .epsilon = spec->epsilon});
    if (route_rows(pass, next, pass->guess_normed, n_guessed, pass->guess_choices, NULL) == WEIR_OK)
        experts_guess(decoder->experts, next, pass->by_row, n_guessed, spec->layers[next].n_chosen);
}

/* A counting sort of by_row into by_expert. */
static void group_by_expert(model_pass *pass, const layer_spec *layer)
{
    const size_t n_pairs = pass->n_active * layer->n_chosen;
    size_t *starts = pass->expert_starts;
    memset(starts, 0, (layer->n_experts + 1) * sizeof *starts);
    for (size_t i = 0; i < n_pairs; i++)
        starts[pass->by_row[i].index]++;
    for (size_t expert = 0; expert < layer->n_experts; expert++)
        starts[expert + 1] += starts[expert];
    for (size_t i = n_pairs; i-- > 0;)
        pass->by_expert[--starts[pass->by_row[i].index]] =
            (backend_choice){(int32_t)(i / layer->n_chosen), pass->by_row[i].weight};
    pass->device->ops->upload(
        pass->device, &(op_copy){pass->choices, pass->by_expert, n_pairs * sizeof(backend_choice)});
}

/* Computes experts that are in memory, at most `most_rows` of their rows between two checks. */
static weir_status run_listed(model_pass *pass, const backend_expert *list, size_t count,
                              size_t most_rows, weir_error *why)
{
    const size_t n_chosen = pass->decoder->spec.layers[pass->next_layer].n_chosen;
    op_experts op = {pass->sums,     pass->normed,        pass->choices,
                     pass->n_active, pass->batch_experts, 0};
    for (size_t next = 0, done = 0; next < count && !pass->cancelled;) {
        op.n_experts = 0;
        for (size_t n_rows = 0; next < count && n_rows < most_rows;) {
            const size_t taken = size_min(list[next].count - done, most_rows);
            pass->batch_experts[op.n_experts++] =
                (backend_expert){list[next].ffn, list[next].first + done, taken};
            n_rows += taken;
            pass->layer_done += 0.5 * (double)taken / (double)(pass->n_active * n_chosen);
            done = done + taken == list[next].count ? 0 : done + taken;
            next += done == 0;
        }
        pass->device->ops->experts(pass->device, &op);
        STATUS_TRY(backend_finish(pass->device, why));
        block_goes_on(pass);
    }
    return WEIR_OK;
}

static weir_status run_experts(model_pass *pass, size_t layer, weir_error *why)
{
    const model_decoder *decoder = pass->decoder;
    const size_t row_work =
        EXPERT_MATRICES * decoder_matrix_work(decoder->routed[layer].experts->matrices);
    while (!pass->cancelled) {
        const backend_expert *list;
        size_t count;
        STATUS_TRY(experts_next(decoder->experts, &list, &count, why));
        if (!list) {
            block_goes_on(pass);
            continue;
        }
        if (count == 0)
            break;
        const weir_status status =
            run_listed(pass, list, count, block_step_work(pass) / row_work + 1, why);
        if (status != WEIR_OK) {
            status_prefix(why, "%s, layer %zu", decoder->source->path, layer);
            return status;
        }
    }
    return WEIR_OK;
}

weir_status block_routed_ffn(model_pass *pass, size_t layer, weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    block_norm(pass, pass->decoder->layers[layer].ffn_norm, 0, pass->n_active);
    STATUS_TRY(route_rows(pass, layer, pass->normed, pass->n_active, pass->choices, why));
    group_by_expert(pass, &spec->layers[layer]);
    experts_begin(pass->decoder->experts, layer, pass->expert_starts, pass->by_expert,
                  pass->n_active);
    branch_target target = block_target(pass, layer);
    if (spec->layers[layer].gated_shared) { /* either runs while the disk reads */
        add_gated_shared_expert(pass, layer);
    } else if (spec->layers[layer].shared_width) {
        run_ffn(pass, layer, target);
        target.accumulate = true;
    }
    guess_next_layer(pass, layer);
    const weir_status status = run_experts(pass, layer, why);
    /* After a failure too, since this is what returns the sums to zero. */
    pass->device->ops->add_sums(pass->device, &(op_add_sums){.out = target.rows,
                                                             .sums = pass->sums,
                                                             .n_rows = pass->n_active,
                                                             .width = spec->hidden,
                                                             .scale = spec->residual_scale,
                                                             .accumulate = target.accumulate});
    block_add_normed_branch(pass, pass->decoder->layers[layer].ffn_output_norm);
    return status;
}
