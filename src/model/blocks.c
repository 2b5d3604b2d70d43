#include "model/blocks.h"

#include <string.h>

#include "base/size.h"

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

/* Where a branch's result goes: onto the residual, or into `branch` to be normed first. */
typedef struct {
    backend_ref rows;
    bool accumulate;
} branch_target;

static branch_target target_of(const model_pass *pass, size_t layer)
{
    const bool normed = pass->decoder->spec.layers[layer].output_norms;
    return (branch_target){normed ? pass->branch : pass->residual, !normed};
}

static void add_normed_branch(model_pass *pass, backend_ref weight)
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

static size_t first_page(const model_pass *pass, size_t layer)
{
    return layer * size_divide_up(pass->decoder->plan.context, NUMERICS_PAGE);
}

static backend_ref rows_from(const model_pass *pass, size_t first)
{
    return backend_at(pass->active_rows, first * sizeof(backend_row));
}

static void project_heads(model_pass *pass, size_t layer, size_t first, size_t count, bool queries)
{
    const model_spec *spec = &pass->decoder->spec;
    const layer_weights *weights = &pass->decoder->layers[layer];
    backend *device = pass->device;
    const layer_spec *own = &spec->layers[layer];
    const size_t head_bytes = own->heads.head_dim * sizeof(float);
    block_norm(pass, weights->attention_norm, first, count);
    device->ops->matmul(device,
                        &(op_matmul){.in = pass->normed,
                                     .n_rows = count,
                                     .n_matrices = queries ? 3 : 2,
                                     .matrices = {weights->k, weights->v, weights->q},
                                     .out = {pass->k, pass->v, own->gated ? pass->wide : pass->q},
                                     .scale = 1});
    if (queries && own->gated)
        device->ops->gather(device, &(op_gather){.out = pass->q,
                                                 .in = pass->wide,
                                                 .n_rows = count * own->heads.n_heads,
                                                 .row_bytes = head_bytes,
                                                 .in_stride = 2 * head_bytes});
    device->ops->store_keys(
        device,
        &(op_store_keys){.q = queries ? pass->q : (backend_ref){0},
                         .k = pass->k,
                         .v = pass->v,
                         .q_norm = weights->q_norm,
                         .k_norm = weights->k_norm,
                         .angles = spec->layers[layer].no_rope ? (backend_ref){0} : pass->angles,
                         .rows = rows_from(pass, first),
                         .n_rows = count,
                         .first_page = first_page(pass, layer),
                         .heads = spec->layers[layer].heads,
                         .rotary_dim = spec->rope.dim,
                         .epsilon = spec->epsilon,
                         .q_scale = spec->attention_scale});
}

void block_store_keys(model_pass *pass, size_t layer)
{
    for (size_t first = 0; first < pass->n_active; first += DECODER_SLICE)
        project_heads(pass, layer, first, size_min(DECODER_SLICE, pass->n_active - first), false);
}

static void project_output(model_pass *pass, size_t layer, backend_ref in, size_t first,
                           size_t count)
{
    const model_spec *spec = &pass->decoder->spec;
    const branch_target target = target_of(pass, layer);
    pass->device->ops->matmul(pass->device,
                              &(op_matmul){.in = in,
                                           .n_rows = count,
                                           .n_matrices = 1,
                                           .matrices = {pass->decoder->layers[layer].output},
                                           .out = {pass_row(target.rows, first, spec->hidden)},
                                           .scale = spec->residual_scale,
                                           .accumulate = target.accumulate});
}

/* A row's ancestors come before it, so their keys are stored by the time that its slice attends. */
void block_attention(model_pass *pass, size_t layer)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    const size_t dim = own->heads.head_dim;
    backend *device = pass->device;
    for (size_t first = 0; first < pass->n_active; first += DECODER_SLICE) {
        const size_t count = size_min(DECODER_SLICE, pass->n_active - first);
        project_heads(pass, layer, first, count, true);
        device->ops->attend(device, &(op_attend){.out = pass->mixed,
                                                 .q = pass->q,
                                                 .rows = rows_from(pass, first),
                                                 .n_rows = count,
                                                 .first_page = first_page(pass, layer),
                                                 .heads = own->heads});
        if (own->gated)
            device->ops->gate(device, &(op_gate){.values = pass->mixed,
                                                 .gates = pass_row(pass->wide, 1, dim),
                                                 .n_rows = count * own->heads.n_heads,
                                                 .width = dim,
                                                 .gate_stride = 2 * dim});
        project_output(pass, layer, pass->mixed, first, count);
    }
    add_normed_branch(pass, pass->decoder->layers[layer].attention_output_norm);
}

void block_deltanet(model_pass *pass, size_t layer)
{
    const model_spec *spec = &pass->decoder->spec;
    const layer_weights *weights = &pass->decoder->layers[layer];
    const deltanet_weights *delta = &weights->delta;
    backend *device = pass->device;
    for (size_t first = 0; first < pass->n_active; first += DECODER_SLICE) {
        const size_t count = size_min(DECODER_SLICE, pass->n_active - first);
        block_norm(pass, weights->attention_norm, first, count);
        device->ops->matmul(
            device, &(op_matmul){.in = pass->normed,
                                 .n_rows = count,
                                 .n_matrices = 4,
                                 .matrices = {delta->qkv, delta->gate, delta->step, delta->beta},
                                 .out = {pass->wide, pass->q, pass->k, pass->v},
                                 .scale = 1});
        device->ops->deltanet(device,
                              &(op_deltanet){.qkv = pass->wide,
                                             .gates = pass->q,
                                             .steps = pass->k,
                                             .betas = pass->v,
                                             .taps = delta->taps,
                                             .rates = delta->rates,
                                             .step_bias = delta->step_bias,
                                             .norm = delta->norm,
                                             .rows = rows_from(pass, first),
                                             .n_rows = count,
                                             .state_offset = state_recurrent_offset(spec, layer),
                                             .shape = spec->deltanet,
                                             .epsilon = spec->epsilon});
        project_output(pass, layer, pass->q, first, count);
    }
    add_normed_branch(pass, weights->attention_output_norm);
}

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
    run_ffn(pass, layer, target_of(pass, layer));
    add_normed_branch(pass, pass->decoder->layers[layer].ffn_output_norm);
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
                                           .kind = own->router,
                                           .bias = pass->decoder->layers[layer].router_bias,
                                           .renormalise = own->renormalise});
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
    branch_target target = target_of(pass, layer);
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
    add_normed_branch(pass, pass->decoder->layers[layer].ffn_output_norm);
    return status;
}
