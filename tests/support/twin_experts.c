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
