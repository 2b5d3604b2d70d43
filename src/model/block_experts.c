/* A layer's routed experts, each on the side that has it or that is faster for it. */
#include <string.h>

#include "model/blocks.h"

#define THREAD_WORK_RATE 5e10 /* a second, with a few rows, as decoder_matrix_work counts it */
#define LOAN_SECONDS 2e-4     /* of waits, when the device runs a round of the host's */

/* A counting sort. */
static void group_by_expert(model_pass *pass, const layer_spec *layer)
{
    const size_t n_pairs = pass->n_active * layer->n_chosen;
    size_t *starts = pass->expert_starts;
    memset(starts, 0, (layer->n_experts + 1) * sizeof *starts);
    for (size_t i = 0; i < n_pairs; i++)
        starts[pass->by_row[i].index]++;
    for (size_t expert = 0; expert < layer->n_experts; expert++)
        starts[expert + 1] += starts[expert];
    for (size_t row = pass->n_active, i = n_pairs; row-- > 0;)
        while (i > row * layer->n_chosen) {
            const backend_choice choice = pass->by_row[--i];
            pass->by_expert[--starts[choice.index]] = (backend_choice){(int32_t)row, choice.weight};
        }
}

void block_begin_round(model_pass *pass, size_t layer)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    group_by_expert(pass, own);
    if (pass->side == SIDE_HOST)
        pass->device->ops->upload(
            pass->device, &(op_copy){pass->choices, pass->by_expert,
                                     pass->n_active * own->n_chosen * sizeof(backend_choice)});
    experts_begin(pass->decoder->experts, layer, pass->expert_starts, pass->by_expert,
                  pass->n_active);
}

static op_slot_experts device_op(const model_pass *pass, size_t layer)
{
    const layer_spec *own = &pass->decoder->spec.layers[layer];
    op_slot_experts op = {.sums = pass->sums,
                          .in = pass->normed,
                          .choices = pass->choices,
                          .n_rows = pass->n_active,
                          .n_experts = own->n_experts,
                          .n_chosen = own->n_chosen};
    experts_describe_slots(pass->decoder->experts, layer, &op);
    return op;
}

void block_run_held_experts(model_pass *pass, size_t layer)
{
    if (!experts_count_on_device(pass->decoder->experts, layer))
        return;
    const op_slot_experts op = device_op(pass, layer);
    pass->device->ops->slot_experts(pass->device, &op);
}

static op_experts host_op(const model_pass *pass)
{
    if (pass->side == SIDE_HOST)
        return (op_experts){pass->sums,     pass->normed,        pass->choices,
                            pass->n_active, pass->batch_experts, 0};
    return (op_experts){pass_pinned(pass, SIDE_HOST, pass->shared_sums),
                        pass_pinned(pass, SIDE_HOST, pass->shared_normed),
                        pass_pinned(pass, SIDE_HOST, pass->by_expert),
                        pass->n_active,
                        pass->batch_experts,
                        0};
}

/* Computes experts on the CPU, at most `most_rows` of their rows between two checks. */
static weir_status run_listed(model_pass *pass, const backend_expert *list, size_t count,
                              size_t most_rows, weir_error *why)
{
    const size_t n_chosen = pass->decoder->spec.layers[pass->next_layer].n_chosen;
    backend *host = pass->decoder->sides[SIDE_HOST];
    op_experts op = host_op(pass);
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
        host->ops->experts(host, &op);
        STATUS_TRY(backend_finish(host, why));
        block_goes_on(pass);
    }
    return WEIR_OK;
}

static size_t row_work_of(const model_decoder *decoder, size_t layer)
{
    return EXPERT_MATRICES * decoder_matrix_work(decoder->routed[layer].experts->matrices);
}

static double seconds_per_row(const model_decoder *decoder, size_t layer)
{
    return (double)row_work_of(decoder, layer) / (THREAD_WORK_RATE * (double)decoder->n_threads);
}

static double seconds_to_send(const model_decoder *decoder, size_t bytes)
{
    return (double)bytes /
           (decoder->link_rate > 0 ? decoder->link_rate : experts_link_rate(decoder->experts));
}

/* The rows from which copying an expert to the device beats computing it here. One row never does,
 * since it too reads the expert only once. */
static size_t rows_worth_sending(const model_pass *pass, size_t layer)
{
    const model_decoder *decoder = pass->decoder;
    if (!block_shares_experts(pass, layer))
        return 1;
    if (decoder->send_from_rows)
        return decoder->send_from_rows;
    const size_t bytes = store_expert_bytes(decoder->routed[layer].experts);
    return 2 + (size_t)(seconds_to_send(decoder, bytes) / seconds_per_row(decoder, layer));
}

bool block_device_pays(const model_pass *pass, size_t layer)
{
    const model_decoder *decoder = pass->decoder;
    if (pass->n_active == 1 || !decoder_sends_experts(decoder, layer))
        return false;
    const size_t least_rows = rows_worth_sending(pass, layer);
    size_t n_sent = 0, n_sent_rows = 0;
    for (size_t expert = 0; expert < decoder->routed[layer].n_experts; expert++) {
        const size_t n_rows = pass->expert_starts[expert + 1] - pass->expert_starts[expert];
        n_sent += n_rows >= least_rows;
        n_sent_rows += n_rows >= least_rows ? n_rows : 0;
    }
    if (decoder->send_from_rows) /* where all go or none, their mean decides */
        return n_sent_rows > 0 && n_sent_rows / n_sent >= decoder->send_from_rows;
    /* The rows cross up to three times, and a copy on the host about doubles each. */
    const size_t bytes = n_sent * store_expert_bytes(decoder->routed[layer].experts) +
                         2 * 3 * pass->n_active * decoder->spec.hidden * sizeof(float);
    return (double)n_sent_rows * seconds_per_row(decoder, layer) >
           seconds_to_send(decoder, bytes) + LOAN_SECONDS;
}

weir_status block_run_round(model_pass *pass, size_t layer, bool *has_shared, weir_error *why)
{
    const model_decoder *decoder = pass->decoder;
    const size_t row_work = row_work_of(decoder, layer);
    while (!pass->cancelled) {
        const backend_expert *list;
        size_t count;
        STATUS_TRY(experts_next(decoder->experts, &list, &count, why));
        if (list && count == 0)
            break;
        if (list && pass->side == SIDE_DEVICE && store_layer_has_slots(&decoder->routed[layer])) {
            const op_slot_experts op = device_op(pass, layer);
            STATUS_TRY(
                experts_send(decoder->experts, &op, rows_worth_sending(pass, layer), &count, why));
        }
        *has_shared |= list && count && pass->side == SIDE_DEVICE;
        if (list && count)
            STATUS_TRY(run_listed(pass, list, count,
                                  block_step_work(pass, SIDE_HOST) / row_work + 1, why));
        else
            block_goes_on(pass);
    }
    return WEIR_OK;
}
