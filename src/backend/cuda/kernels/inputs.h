/* Kernels that make a product's inputs ready. They skip the inputs of experts that have no slot. */
#pragma once

#include "backend/cuda/kernels/product.h"
#include "base/inline.h"

enum {
    QUAD_GROUPS = 4,
    QUAD_COLUMNS = QUAD_GROUPS * NUMERICS_BLOCK,
    QUANTISE_VALUES = 8, /* for each thread */
    QUANTISE_THREADS = 256,
    ROTATE_THREADS = 256,
    ROTATE_STRETCHES = 16,
    ROTATE_SHARED_VALUES = 8192, /* longer segments are rotated in global memory */
    ROTATE_LONGEST_SEGMENT = 32768,
    ROTATE_SIGN_SEED = 417,
};

ARGUMENTS_BEGIN

/* Four blocks of int8 activations. A row is whole quads, and what lies past its end is not used. */
typedef struct {
    uint32_t values[QUAD_COLUMNS / 4];
    struct {
        float scale, total;
    } factors[QUAD_GROUPS];
} input_quad;

typedef struct {
    product p;
    input_quad *out; /* [p.n_inputs][quad] */
} quantise_arguments;

/* Threads cover [input][quad][QUAD_COLUMNS / QUANTISE_VALUES]. */
const void *kernel_quantise(void);

typedef struct {
    product p;
    float *out; /* [p.n_inputs][p.columns] */
    /* The signs come from a serial generator, so the host runs it ahead: this is its state at the
     * start of each of a row's equal stretches. */
    uint64_t states[ROTATE_STRETCHES];
} rotate_arguments;

/* A block for each input. Shared memory holds ROTATE_SHARED_VALUES floats, or a shorter row, and
 * then a bit for each column. */
const void *kernel_rotate(void);

ARGUMENTS_END

/* These three follow format/rotation.c. */
SHARED_INLINE uint32_t rotation_segment(uint32_t remaining)
{
    const uint32_t lowest = remaining & (0 - remaining);
    return lowest < ROTATE_LONGEST_SEGMENT ? lowest : (uint32_t)ROTATE_LONGEST_SEGMENT;
}

/* The state that gives the signs of 8 columns from `column` on, after that of the 8 before. */
SHARED_INLINE uint64_t rotation_advance(uint64_t state, uint32_t column, uint32_t columns)
{
    const uint32_t length = rotation_segment(columns - column);
    if (column == (columns & (length - 1)) ||
        length == ROTATE_LONGEST_SEGMENT) /* a segment starts */
        state = ROTATE_SIGN_SEED + length;
    state ^= state >> 12;
    state ^= state << 25;
    return state ^ state >> 27;
}

SHARED_INLINE uint8_t rotation_signs(uint64_t state)
{
    return (uint8_t)(state * UINT64_C(2685821657736338717) >> 56);
}
