/* The dense FFN, and the routed one with its shared expert. */
#include <string.h>

#include "model/blocks.h"

/* The layer's dense FFN or shared expert, on the normed rows. */
static void run_ffn(model_pass *pass, size_t layer, branch_target target)
{
    const model_spec *spec = &pass->decoder->spec;
    for (size_t first = 0; first < pass->n_active; first += DECODER_SLICE)
        pass->device->ops->ffn(pass->device,
                               &(op_ffn){.out = pass_row(target.rows, first, spec->hidden),
                                         .in = pass_row(pass->normed, first, spec->hidden),
                                         .n_rows = size_min(DECODER_SLICE, pass->n_active - first),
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

/* Multiplies the normed rows by a router or a gate, into `scores`. */
static void score_rows(model_pass *pass, const backend_matrix *matrix)
{
    for (size_t first = 0; first < pass->n_active; first += DECODER_SLICE)
        pass->device->ops->matmul(
            pass->device, &(op_matmul){.in = pass_row(pass->normed, first, matrix->columns),
                                       .n_rows = size_min(DECODER_SLICE, pass->n_active - first),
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
    score_rows(pass, &pass->decoder->layers[layer].shared_gate);
    pass->device->ops->gate(pass->device, &(op_gate){.values = pass->branch,
                                                     .gates = pass->scores,
                                                     .n_rows = pass->n_active,
                                                     .width = pass->decoder->spec.hidden,
                                                     .gate_stride = 1,
                                                     .total = pass->residual});
}

/* Leaves every active row's choices in by_row. */
static weir_status route_rows(model_pass *pass, size_t layer, weir_error *why)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    backend *device = pass->device;
    score_rows(pass, &pass->decoder->layers[layer].router);
    device->ops->route(device, &(op_route){.out = pass->choices,
                                           .scores = pass->scores,
                                           .n_rows = pass->n_active,
                                           .n_experts = own->n_experts,
                                           .n_chosen = own->n_chosen,
                                           .router = own->router,
                                           .bias = pass->decoder->layers[layer].router_bias});
    device->ops->download(device,
                          &(op_copy){pass->choices, pass->by_row,
                                     pass->n_active * own->n_chosen * sizeof(backend_choice)});
    return backend_finish(device, why);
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

static weir_status run_experts(model_pass *pass, size_t layer, weir_error *why)
{
    expert_store *store = pass->decoder->experts;
    op_experts op = {
        .sums = pass->sums, .in = pass->normed, .choices = pass->choices, .n_rows = pass->n_active};
    for (;;) {
        STATUS_TRY(experts_next(store, &op.experts, &op.n_experts, why));
        if (op.n_experts == 0)
            return WEIR_OK;
        pass->device->ops->experts(pass->device, &op);
        const weir_status status = backend_finish(pass->device, why);
        if (status != WEIR_OK) {
            experts_abandon(store);
            status_prefix(why, "%s, layer %zu", pass->decoder->source->path, layer);
            return status;
        }
    }
}

weir_status block_routed_ffn(model_pass *pass, size_t layer, weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    block_norm(pass, pass->decoder->layers[layer].ffn_norm, 0, pass->n_active);
    STATUS_TRY(route_rows(pass, layer, why));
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
