/* The kernels that multiply in floating point.
 *
 * A block takes a tile: some rows of one matrix, or half as many of each of a pair, by some entries
 * of one part. blockIdx.z is the part and blockIdx.y a band of tiles of entries. blockIdx.x is
 * [tile of rows][tile of entries in the band], so blocks that run together share their operands. */
#pragma once

#include <stdbool.h>

#include "backend/cuda/kernels/product.h"

/* How a kernel holds weights in shared memory. */
typedef enum {
    WEIGHTS_F32,
    WEIGHTS_F16,
    WEIGHTS_BF16,
    WEIGHTS_FP8,
    WEIGHTS_DECODED, /* any format, as f32 with its scales applied */
} float_weights;

enum {
    FEW_THREADS = 128,
    FEW_MIN_ROWS = 4, /* of a tile with one entry; twice that with more */
    FEW_MAX_ROWS = 16,
    FEW_ENTRIES = 4, /* in a tile, unless it has one */
    FEW_NATIVE_ENTRIES = 8,
    FEW_WEIGHT_BYTES = 36 * 1024, /* of shared memory; half as much if they are decoded */
    FEW_INPUT_VALUES = 4096,      /* held after those, over all of a tile's entries */

    MANY_THREADS = 256,
    MANY_ROWS = 64, /* half as many in FP8, which needs two sums for each lane */
    MANY_ENTRIES = 32,
    MANY_SHARED_BYTES = 54 * 1024,

    NATIVE_ROWS = 128,
    NATIVE_ENTRIES = 128,
    NATIVE_SHARED_BYTES = 97 * 1024,
};

ARGUMENTS_BEGIN

typedef struct {
    product p;
    uint16_t *rounded;                /* bf16 [n_inputs][columns], for many rows */
    uint32_t tile_rows, tile_entries; /* powers of two */
    uint32_t band_tiles;
    uint32_t rounds_inputs; /* 1 if to bf16, else 0 */
} float_arguments;

/* These two give the CPU's bits. */
const void *kernel_float_few(float_weights weights, bool one_entry);
const void *kernel_float_many(float_weights weights, bool rounds_inputs);

/* These take BF16 or FP8, and give each other's bits. Tiles of the first have FEW_MAX_ROWS. */
const void *kernel_native_few(float_weights weights);
const void *kernel_native_many(float_weights weights);

/* Fills `rounded`. blockIdx.x is the input, and each of MANY_THREADS takes four values. */
const void *kernel_round_inputs(void);

ARGUMENTS_END
