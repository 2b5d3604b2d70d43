/* Gated DeltaNet. A layer's state is each value head's [key_dim][value_dim] matrix, and then the
 * last inputs of the convolution, [n_taps - 1][channel], oldest first. */
#pragma once

#include "backend/cuda/kernels/arguments.h"

enum {
    DELTA_MAX_DIM = 256,
    DELTA_MAX_TAPS = 16,
    DELTA_STRIP = 32,      /* columns of a head's matrix that one block advances */
    DELTA_HELD_KEYS = 128, /* the longest column that registers hold */
    DELTA_THREADS = 256,
    DELTA_BLOCK_HEADS = DELTA_THREADS / 32,
    DELTA_RECUR_THREADS = 2 * DELTA_STRIP,
};

ARGUMENTS_BEGIN

/* What a value head does with its state in one row. */
typedef struct {
    float decay, beta;
    uint32_t continued; /* the next row advances the same state in place */
    float next_decay;   /* that row's decay, or else 1 */
} delta_rule;

typedef struct {
    float *qkv, *gates;
    const float *steps, *betas, *taps, *rates, *step_bias, *norm;
    const card_row *rows;
    float *prepared;    /* [row][channel]: q, k and v; what is recalled then replaces v */
    delta_rule *rules;  /* [row][value head] */
    uint32_t *counters; /* [key head] */
    size_t state_offset;
    int32_t n_rows, n_channels;
    int32_t n_key_heads, n_value_heads, key_dim, value_dim;
    int32_t n_taps, cycles_key_heads;
    int32_t n_history_blocks; /* enough for a thread to have each channel */
    float epsilon;
} delta_arguments;

/* The whole op for one row, without `prepared` or `rules`. The grid is [strip][value head], of
 * 2 * (key_dim + DELTA_STRIP) threads that share float [key_dim][DELTA_STRIP]. */
const void *kernel_delta_step(void);

/* For more rows, these three in order. The first's grid is [heads of q, k and v][row]. */
const void *kernel_delta_prepare(void);
/* [strip][value head]. key_dim is at most DELTA_HELD_KEYS. */
const void *kernel_delta_recur(size_t key_dim);
size_t delta_recur_shared_bytes(void); /* the least that it needs */
/* The history's blocks, and then those for [row][value head]. */
const void *kernel_delta_finish(void);

ARGUMENTS_END
