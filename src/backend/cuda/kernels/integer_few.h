/* Integer weights by a few inputs, at the speed of memory.
 *
 * A block walks over tiles of rows, in steps of some quads, whose stored bytes it copies ahead into
 * one or two stages. In a step, each thread takes the exact dot products of one quad of one row,
 * and then a thread for each output continues its chain of FMAs. */
#pragma once

#include "backend/cuda/kernels/inputs.h"

enum {
    FEW_THREADS = 256,
    FEW_MAX_ENTRIES = 8,
    FEW_MAX_STAGES = 2,
    FEW_TABLE_BYTES = 48 + 32 * FEW_MAX_STAGES
};

/* Only sm_90 has both the shared memory for a third block and code that fits its registers. */
#define FEW_BLOCKS_PER_PROCESSOR(architecture) ((architecture) == 90 ? 3 : 2)

ARGUMENTS_BEGIN

typedef struct {
    product p;
    uint32_t first_block[PRODUCT_MAX_MATRICES + 1];
    uint32_t quad_bytes[PRODUCT_MAX_MATRICES];
    uint32_t row_shift;     /* a tile has 2^row_shift rows, at most a warp's */
    uint32_t sharing_shift; /* 2^sharing_shift threads copy each */
    uint32_t n_quads, step_quads;
    uint32_t held_quads; /* of each input: all of them, or a step's */
    uint32_t n_stages;
    uint32_t pitch; /* of a stage's rows: an odd multiple of 16 bytes */
    /* Where things start in shared memory, after a table and the stages. */
    uint32_t inputs_at;             /* input_quad [entry][held_quads] */
    uint32_t scales_at, offsets_at; /* float4 [step_quads][row] */
    uint32_t dots_at, unders_at;    /* float4 [entry][step_quads][row] */
    /* Choices and slots were written before the kernel before this one, so it may read them early.
     */
    uint32_t settled;
} few_arguments;

/* The grid is [first_block's last][n_parts]. Its threads are a power of two, and cover both
 * [step_quads][row] and [part_entries][row]. */
const void *kernel_integer_few(void);

ARGUMENTS_END
