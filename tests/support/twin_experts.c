#include "support/twin_experts.h"

#include <string.h>

static size_t weight_bytes(const backend_matrix *matrix)
{
    return matrix->rows * format_bytes(matrix->format, matrix->columns);
}

static size_t take(size_t *used, size_t bytes, size_t skew)
{
    const size_t start = *used + skew;
    *used = size_round_up(start + bytes, 16);
    return start;
}

/* Each expert takes its tensor from one row further on in a longer one. */
static void fill_slots(twin *pair, const twin_experts *experts, const backend_matrix *matrix,
                       uint8_t *store)
{
    const uint8_t *weights = twin_random_weights(
        pair, matrix->format, (matrix->rows + experts->n_experts) * matrix->columns);
    for (size_t expert = 0; expert < experts->n_experts; expert++) {
        uint8_t *slot = store + expert * experts->slot_bytes;
        memcpy(slot + matrix->weights.offset,
               weights + expert * format_bytes(matrix->format, matrix->columns),
               weight_bytes(matrix));
        if (matrix->scales.format)
            memcpy(slot + matrix->scales.values.offset, twin_random_scales(pair, matrix),
                   twin_scales_bytes(matrix));
    }
}

twin_experts twin_random_experts(twin *pair, backend_ffn shapes, size_t n_experts, size_t skew)
{
    twin_experts experts = {.ffn = shapes, .n_experts = n_experts};
    backend_matrix *matrices[] = {&experts.ffn.gate, &experts.ffn.up, &experts.ffn.down};
    for (size_t m = 0; m < COUNT_OF(matrices); m++) {
        backend_matrix *matrix = matrices[m];
        matrix->in_file_order = true;
        matrix->weights.offset = take(&experts.slot_bytes, weight_bytes(matrix), skew);
        if (matrix->scales.format)
            matrix->scales.values.offset =
                take(&experts.slot_bytes, twin_scales_bytes(matrix), skew);
    }
    uint8_t *store = testing_alloc(n_experts, experts.slot_bytes);
    for (size_t m = 0; m < COUNT_OF(matrices); m++)
        fill_slots(pair, &experts, matrices[m], store);
    experts.store = twin_copy(pair, store, n_experts * experts.slot_bytes);
    free(store);
    return experts;
}

twin_buffer twin_slots(twin *pair, const twin_experts *experts, size_t every)
{
    backend_ref *slots = twin_host(pair, experts->n_experts * sizeof *slots);
    for (size_t expert = 0; expert < experts->n_experts; expert += every)
        slots[expert] = backend_at(experts->store.on[TWIN_DEVICE], expert * experts->slot_bytes);
    return twin_copy(pair, slots, experts->n_experts * sizeof *slots);
}

static bool is_chosen(const backend_choice *row, size_t n, int32_t expert)
{
    for (size_t i = 0; i < n; i++)
        if (row[i].index == expert)
            return true;
    return false;
}

backend_choice *twin_random_choices(twin *pair, size_t n_rows, size_t n_chosen, size_t n_experts)
{
    backend_choice *choices = twin_host(pair, n_rows * n_chosen * sizeof *choices);
    for (backend_choice *row = choices; row < choices + n_rows * n_chosen; row += n_chosen) {
        for (size_t n = 0; n < n_chosen;) {
            const float even = (random_float(&pair->seed) + 1) / 2;
            const size_t expert = (size_t)(even * (1 + even) / 2 * (float)n_experts) % n_experts;
            if (!is_chosen(row, n, (int32_t)expert))
                row[n++] = (backend_choice){(int32_t)expert, random_float(&pair->seed)};
        }
    }
    return choices;
}

static backend_matrix in_slot(backend_matrix matrix, backend_ref slot)
{
    matrix.weights = backend_at(slot, matrix.weights.offset);
    matrix.scales.values = backend_at(slot, matrix.scales.values.offset);
    return matrix;
}

void twin_route_on_cpu(const twin_routing *layer)
{
    twin *pair = layer->pair;
    const size_t n_choices = layer->n_rows * layer->n_chosen, n_experts = layer->experts.n_experts;
    backend_choice *rows = twin_host(pair, n_choices * sizeof *rows);
    backend_expert *held = twin_host(pair, n_experts * sizeof *held);
    size_t n_held = 0, n_listed = 0;
    for (size_t expert = 0; expert < n_experts; expert += layer->every) {
        const size_t first = n_listed;
        for (size_t i = 0; i < n_choices; i++)
            if (layer->choices[i].index == (int32_t)expert)
                rows[n_listed++] =
                    (backend_choice){(int32_t)(i / layer->n_chosen), layer->choices[i].weight};
        const backend_ffn *ffn = &layer->experts.ffn;
        const backend_ref slot =
            backend_at(layer->experts.store.on[TWIN_CPU], expert * layer->experts.slot_bytes);
        held[n_held++] = (backend_expert){
            {in_slot(ffn->gate, slot), in_slot(ffn->up, slot), in_slot(ffn->down, slot)},
            first,
            n_listed - first};
    }
    backend *cpu = pair->on[TWIN_CPU];
    cpu->ops->experts(cpu,
                      &(op_experts){layer->sums.on[TWIN_CPU], layer->in.on[TWIN_CPU],
                                    twin_copy(pair, rows, n_choices * sizeof *rows).on[TWIN_CPU],
                                    layer->n_rows, held, n_held});
}

void twin_route_on_device(const twin_routing *layer)
{
    twin *pair = layer->pair;
    const twin_buffer slots = twin_slots(pair, &layer->experts, layer->every);
    const twin_buffer choices =
        twin_copy(pair, layer->choices, layer->n_rows * layer->n_chosen * sizeof *layer->choices);
    TWIN_RUN_ON_DEVICE(pair, slot_experts, .sums = layer->sums.on[side], .in = layer->in.on[side],
                       .choices = choices.on[side], .slots = slots.on[side],
                       .n_rows = layer->n_rows, .n_experts = layer->experts.n_experts,
                       .n_chosen = layer->n_chosen, .ffn = layer->experts.ffn);
}
