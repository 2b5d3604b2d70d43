/* Launches the kernels for integer weights at the fast precision. Inputs are already rotated. */
#pragma once

#include "backend/cuda/kernels/inputs.h"
#include "backend/cuda/products.h"

static inline size_t card_quantised_bytes(size_t columns)
{
    return size_divide_up(columns, QUAD_COLUMNS) * sizeof(input_quad);
}

/* If so, the product needs no room. */
bool card_has_few_entries(const product *p);

/* The room holds card_quantised_bytes for each input. */
void card_multiply_integers(cuda_card *card, const product *p, card_room room);

/* An EMIT_PAIRED product, and then the one that takes its values. With many entries, those pass
 * through the room as int8, card_quantised_bytes for each, and the first needs no `out`. */
void card_multiply_integer_ffn(cuda_card *card, const product *paired, const product *down,
                               card_room room);
