/* The dense FFN, and the routed one with its shared expert. */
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

static void route_rows(model_pass *pass, size_t layer, backend_ref normed, size_t n_rows,
                       backend_ref choices)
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
}

/* Into by_row. */
static void fetch_choices(model_pass *pass, size_t layer, size_t n_rows, backend_ref choices)
{
    const size_t n_chosen = pass->decoder->spec.layers[layer].n_chosen;
    pass->device->ops->download(
        pass->device,
        &(op_copy){choices, pass->by_row, n_rows * n_chosen * sizeof(backend_choice)});
}

static void show_choices(model_pass *pass, size_t layer)
{
    const routing_observer *observer = &pass->decoder->observer;
    const size_t n_chosen = pass->decoder->spec.layers[layer].n_chosen;
    fetch_choices(pass, layer, pass->n_active, pass->choices);
    if (!block_finish(pass))
        return;
    for (size_t i = 0; i < pass->n_wanted; i++) {
        const size_t row = (size_t)pass->host_wanted[i];
        observer->see(observer->context, layer, (size_t)pass->batch[row].position,
                      pass->by_row + (pass->n_active == pass->n_rows ? row : i) * n_chosen,
                      n_chosen);
    }
}

/* The residual changes little from one layer to the next, so the next router can be tried on it
 * now. What comes out decides only what is read. */
static void guess_next_layer(model_pass *pass, size_t layer)
{
    const model_decoder *decoder = pass->decoder;
    const model_spec *spec = &decoder->spec;
    const size_t next = layer + 1, n_rows = size_min(size_min(pass->n_active, pass->slice_capacity),
                                                     DECODER_GUESS_ROWS);
    /* The last layer may route only the rows that want logits, which are most often the last. */
    const size_t n_guessed =
        next + 1 == pass->end_layer ? size_min(n_rows, pass->n_finishing) : n_rows;
    if (next == pass->end_layer || !n_guessed || decoder_side_of(decoder, next) != pass->side ||
        !experts_want_guess(decoder->experts, next))
        return;
    pass->device->ops->norm(
        pass->device,
        &(op_norm){.out = pass->guess_normed,
                   .in = pass_row(pass->residual, pass->n_active - n_guessed, spec->hidden),
                   .weight = decoder->layers[next].ffn_norm,
                   .n_rows = n_guessed,
                   .width = spec->hidden,
                   .epsilon = spec->epsilon});
    route_rows(pass, next, pass->guess_normed, n_guessed, pass->guess_choices);
    fetch_choices(pass, next, n_guessed, pass->guess_choices);
    if (block_finish(pass))
        experts_guess(decoder->experts, next, pass->by_row, n_guessed, spec->layers[next].n_chosen);
}

/* Returns where the routed experts' sums then go. */
static branch_target run_shared_expert(model_pass *pass, size_t layer)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    branch_target target = block_target(pass, layer);
    if (own->gated_shared) {
        add_gated_shared_expert(pass, layer);
    } else if (own->shared_width) {
        run_ffn(pass, layer, target);
        target.accumulate = true;
    }
    return target;
}

static weir_status begin_on_host(model_pass *pass, size_t layer, branch_target *target,
                                 weir_error *why)
{
    fetch_choices(pass, layer, pass->n_active, pass->choices);
    STATUS_TRY(backend_finish(pass->device, why));
    block_begin_round(pass, layer);
    *target = run_shared_expert(pass, layer); /* while the disk reads */
    return WEIR_OK;
}

/* The device goes on with its own experts while the host learns which are left. */
static weir_status begin_on_device(model_pass *pass, size_t layer, branch_target *target,
                                   weir_error *why)
{
    backend *device = pass->device;
    const size_t bytes = pass->n_active * pass->decoder->spec.hidden * sizeof(float);
    fetch_choices(pass, layer, pass->n_active, pass->choices);
    if (block_shares_experts(pass, layer))
        device->ops->download(device, &(op_copy){pass->normed, pass->shared_normed, bytes});
    const backend_event chosen = device->ops->record(device);
    block_run_held_experts(pass, layer);
    *target = run_shared_expert(pass, layer);
    device->ops->record(device); /* which starts them */
    STATUS_TRY(device->ops->wait(device, chosen, why));
    block_begin_round(pass, layer);
    return WEIR_OK;
}

weir_status block_routed_ffn(model_pass *pass, size_t layer, weir_error *why)
{
    const model_spec *spec = &pass->decoder->spec;
    const layer_spec *own = &spec->layers[layer];
    block_norm(pass, pass->decoder->layers[layer].ffn_norm, 0, pass->n_active);
    route_rows(pass, layer, pass->normed, pass->n_active, pass->choices);
    if (pass->decoder->observer.see)
        show_choices(pass, layer);
    branch_target target = block_target(pass, layer);
    weir_status status = WEIR_OK;
    bool has_shared = false;
    if (pass->side == SIDE_DEVICE &&
        experts_count_on_device(pass->decoder->experts, layer) == own->n_experts) {
        block_run_held_experts(pass, layer);
        target = run_shared_expert(pass, layer);
        experts_count_unseen(pass->decoder->experts, pass->n_active == 1 ? own->n_chosen : 0);
    } else {
        status =
            (pass->side == SIDE_HOST ? begin_on_host : begin_on_device)(pass, layer, &target, why);
        if (status == WEIR_OK) {
            guess_next_layer(pass, layer);
            status = block_run_round(pass, layer, &has_shared, why);
        }
    }
    /* After a failure too, since this is what returns the sums to zero. */
    pass->device->ops->add_sums(
        pass->device,
        &(op_add_sums){.out = target.rows,
                       .sums = pass->sums,
                       .n_rows = pass->n_active,
                       .width = spec->hidden,
                       .scale = spec->residual_scale,
                       .accumulate = target.accumulate,
                       .host_sums = has_shared ? pass_pinned(pass, SIDE_DEVICE, pass->shared_sums)
                                               : (backend_ref){0}});
    block_add_normed_branch(pass, pass->decoder->layers[layer].ffn_output_norm);
    return status;
}
