/* How ops describe their products, and who launches each kind. */
#pragma once

#include "backend/cuda/card.h"
#include "backend/cuda/kernels/product.h"

/* A stretch of the scratch, on DRIVER_ALIGNMENT. */
typedef struct {
    uint8_t *start;
    size_t bytes;
} card_room;

static inline uint32_t card_format_traits(const format *kind)
{
    return (kind->unpack ? TRAIT_INTEGER : 0) | (kind->has_offset ? TRAIT_OFFSET : 0) |
           (kind->has_minimums ? TRAIT_MINIMUMS : 0) | (kind->rotate_input ? TRAIT_ROTATED : 0);
}

static inline product_matrix card_describe_matrix(const backend_matrix *matrix, float *out)
{
    product_matrix described = {
        .weights = (uintptr_t)matrix->weights.buffer + matrix->weights.offset,
        .bias = (uintptr_t)matrix->bias.buffer + matrix->bias.offset,
        .out = out,
        .format = matrix->format->id,
        .rows = (uint32_t)matrix->rows,
        .row_bytes = (uint32_t)format_bytes(matrix->format, matrix->columns),
        .traits = card_format_traits(matrix->format)};
    if (matrix->format->has_scale_plane) {
        const backend_scales *plane = &matrix->scales;
        described.scales = (uintptr_t)plane->values.buffer + plane->values.offset;
        described.scale_format = plane->format->id;
        described.scale_rows = (uint32_t)plane->block_rows;
        described.scale_columns = (uint32_t)plane->block_columns;
        described.scale_row_bytes = (uint32_t)format_bytes(
            plane->format, size_divide_up(matrix->columns, plane->block_columns));
    }
    return described;
}

/* A dense product that stores its values as they are, with no matrices yet. */
static inline product card_dense_product(const cuda_card *card, const float *in, size_t n_rows,
                                         size_t columns)
{
    return (product){.codebooks = card->codebooks,
                     .in = in,
                     .columns = (uint32_t)columns,
                     .batch = BATCH_DENSE,
                     .n_parts = 1,
                     .part_entries = (uint32_t)n_rows,
                     .n_inputs = (uint32_t)n_rows,
                     .in_stride = (uint32_t)columns,
                     .entries_per_input = 1,
                     .emit = EMIT_STORE,
                     .scale = 1};
}

/* products.c. Launches any product: it rotates inputs, and shares the matrices out among the
 * kernels. `exact` is the op's own wish. A dense product, or one of heads, runs in as many waves as
 * the room needs; an op that carves nothing else passes the whole scratch. */
void card_multiply(cuda_card *card, const product *whole, bool exact, card_room room);

/* float_products.c. The matrices share a format. If `exact`, inputs stay f32 and weights of any
 * format are decoded; if not, the format is a float one. Inputs are already rotated, and the room
 * has two bytes for each of their n_inputs * columns values. */
void card_multiply_floats(cuda_card *card, const product *p, bool exact, card_room room);

/* ---- For ops that share the scratch out themselves ---- */

/* Whether the integer kernels take the matrix, when the op itself does not ask to be exact. */
static inline bool card_multiplies_in_int8(const cuda_card *card, const product_matrix *matrix)
{
    return (matrix->traits & TRAIT_INTEGER) && !card->exact &&
           matrix->scale_columns % NUMERICS_BLOCK == 0;
}

/* What card_multiply needs in its room for each input, beyond CARD_ROOM_SLACK. */
size_t card_input_bytes(size_t columns, bool rotated);

enum { CARD_ROOM_SLACK = 8 * DRIVER_ALIGNMENT }; /* for rounding up each piece that is carved */

/* The rows of the next wave, such that all waves are about equal. */
static inline size_t card_wave_rows(size_t n_left, size_t room_bytes, size_t row_bytes)
{
    const size_t most = (room_bytes - CARD_ROOM_SLACK) / row_bytes;
    return size_divide_up(n_left, size_divide_up(n_left, most));
}

/* experts.c. The scratch that one row of any FFN or of any routed layer needs, and what a wave of
 * the latter needs besides. */
size_t card_ffn_row_bytes(const backend_limits *limits);
size_t card_lists_bytes(size_t n_experts);
