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

static size_t choices_bytes(const model_pass *pass, size_t layer, size_t n_rows)
{
    return n_rows * pass->decoder->spec.layers[layer].n_chosen * sizeof(backend_choice);
}

static void fetch_choices(model_pass *pass, size_t layer)
{
    pass->device->ops->download(
        pass->device,
        &(op_copy){pass->choices, pass->by_row, choices_bytes(pass, layer, pass->n_active)});
}

static void show_choices(model_pass *pass, size_t layer)
{
    const routing_observer *observer = &pass->decoder->observer;
    const size_t n_chosen = pass->decoder->spec.layers[layer].n_chosen;
    fetch_choices(pass, layer);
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
    pass->device->ops->download(pass->device, &(op_copy){pass->guess_choices, pass->guessed,
                                                         choices_bytes(pass, next, n_guessed)});
    if (block_finish(pass))
        experts_guess(decoder->experts, next, pass->guessed, n_guessed,
                      spec->layers[next].n_chosen);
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

/* After a failure too, since this is what returns the sums to zero. */
static void add_sums(model_pass *pass, branch_target target, bool has_shared)
{
    const model_spec *spec = &pass->decoder->spec;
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
}

static weir_status end_round(model_pass *pass, size_t layer, branch_target target, weir_error *why)
{
    bool has_shared = false;
    const weir_status status = block_run_round(pass, layer, &has_shared, why);
    add_sums(pass, target, has_shared);
    return status;
}

/* For a host's layer, whose `normed` and `target` these are. The pass has not crossed to the device
 * yet, so its rows there are free. */
static weir_status end_round_on_device(model_pass *pass, size_t layer, backend_ref normed,
                                       branch_target target, weir_error *why)
{
    backend *host = pass->decoder->sides[SIDE_HOST], *device = pass->device;
    const size_t bytes = pass->n_active * pass->decoder->spec.hidden * sizeof(float);
    const branch_target there = {pass->residual, target.accumulate};
    device->ops->upload(device, &(op_copy){pass->choices, pass->by_row,
                                           choices_bytes(pass, layer, pass->n_active)});
    if (block_shares_experts(pass, layer))
        host->ops->download(host, &(op_copy){normed, pass->shared_normed, bytes});
    STATUS_TRY(block_hand_over(pass, SIDE_DEVICE, pass->normed, normed, bytes, why));
    if (target.accumulate)
        STATUS_TRY(block_hand_over(pass, SIDE_DEVICE, there.rows, target.rows, bytes, why));
    STATUS_TRY(end_round(pass, layer, there, why));
    return pass->cancelled ? WEIR_OK
                           : block_hand_over(pass, SIDE_HOST, target.rows, there.rows, bytes, why);
}

static weir_status run_host_layer(model_pass *pass, size_t layer, weir_error *why)
{
    fetch_choices(pass, layer);
    STATUS_TRY(backend_finish(pass->device, why));
    block_begin_round(pass, layer);
    const branch_target target = run_shared_expert(pass, layer); /* while the disk reads */
    guess_next_layer(pass, layer);
    if (pass->cancelled || !block_device_pays(pass, layer))
        return end_round(pass, layer, target, why);
    const backend_ref normed = pass->normed;
    pass_enter(pass, SIDE_DEVICE);
    const weir_status status = end_round_on_device(pass, layer, normed, target, why);
    pass_enter(pass, SIDE_HOST);
    return status;
}

/* The host need not learn the choices. */
static void run_whole_layer(model_pass *pass, size_t layer)
{
    const size_t n_chosen = pass->decoder->spec.layers[layer].n_chosen;
    block_run_held_experts(pass, layer);
    add_sums(pass, run_shared_expert(pass, layer), false);
    experts_count_unseen(pass->decoder->experts, pass->n_active == 1 ? n_chosen : 0);
}

/* The device goes on with its own experts while the host learns which are left. */
static weir_status run_device_layer(model_pass *pass, size_t layer, weir_error *why)
{
    backend *device = pass->device;
    const size_t bytes = pass->n_active * pass->decoder->spec.hidden * sizeof(float);
    fetch_choices(pass, layer);
    if (block_shares_experts(pass, layer))
        device->ops->download(device, &(op_copy){pass->normed, pass->shared_normed, bytes});
    const backend_event chosen = device->ops->record(device);
    block_run_held_experts(pass, layer);
    const branch_target target = run_shared_expert(pass, layer);
    device->ops->record(device); /* which starts them */
    const weir_status status = device->ops->wait(device, chosen, why);
    if (status != WEIR_OK) {
        add_sums(pass, target, false);
        return status;
    }
    block_begin_round(pass, layer);
    guess_next_layer(pass, layer);
    return end_round(pass, layer, target, why);
}

weir_status block_routed_ffn(model_pass *pass, size_t layer, weir_error *why)
{
    const model_decoder *decoder = pass->decoder;
    block_norm(pass, decoder->layers[layer].ffn_norm, 0, pass->n_active);
    route_rows(pass, layer, pass->normed, pass->n_active, pass->choices);
    if (decoder->observer.see)
        show_choices(pass, layer);
    weir_status status = WEIR_OK;
    if (pass->side == SIDE_HOST)
        status = run_host_layer(pass, layer, why);
    else if (experts_count_on_device(decoder->experts, layer) < decoder->routed[layer].n_experts)
        status = run_device_layer(pass, layer, why);
    else
        run_whole_layer(pass, layer);
    block_add_normed_branch(pass, decoder->layers[layer].ffn_output_norm);
    return status;
}
