/* Integer weights by many inputs, on the int8 matrix units.
 *
 * A block takes one tile of rows by up to MANY_ENTRIES inputs, a quad of columns at a time. It
 * unpacks the weights into shared memory, and each warp then takes 32 rows by every other 16
 * inputs: a matrix instruction gives a group's exact dot products, and the chains of FMAs are in
 * registers.
 */
#pragma once

#include "backend/cuda/kernels/inputs.h"

enum {
    MANY_ENTRIES = PRODUCT_LIST_ENTRIES,
    MANY_BLOCKS_PER_PROCESSOR = 2,
    MANY_MIN_ROW_SHIFT = 5,
    MANY_MAX_ROW_SHIFT = 7,
    MANY_STAGED_QUADS = 2,
    /* Odd multiples of 16 bytes, which keep 8 rows in different banks. */
    MANY_INPUT_PITCH = sizeof(input_quad) + 16,
    MANY_WEIGHT_PITCH = QUAD_COLUMNS + 16,
    /* Shared memory holds some tables, and then either the inputs and for each row its unpacked and
     * its stored weights, or the results as f32 [MANY_ENTRIES][rows + padding]. */
    MANY_TABLE_BYTES = 64 + MANY_ENTRIES * 16 + (8 << MANY_MAX_ROW_SHIFT),
    MANY_ROW_BYTES = MANY_WEIGHT_PITCH + QUAD_GROUPS * 16,
    MANY_RESULT_PADDING = 8,
};

ARGUMENTS_BEGIN

typedef struct {
    product p;
    const input_quad *inputs; /* [p.n_inputs][quad] */
    /* If not NULL, EMIT_PAIRED leaves its values here, as [entry][quad]. It takes 64 rows or more.
     */
    input_quad *hidden;
    uint32_t first_block[PRODUCT_MAX_MATRICES + 1];
    uint32_t row_shift; /* a tile has 2^row_shift rows, and two threads for each */
    uint32_t pitch;     /* of the staged rows: an odd multiple of 16 bytes */
    uint32_t unused;
} many_arguments;

/* The grid is [first_block's last][n_parts][part_entries / MANY_ENTRIES]. */
const void *kernel_integer_many(void);

ARGUMENTS_END
