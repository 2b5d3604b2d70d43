/* Latent attention and its indexer. A page is [position][latent, rotary key], and then any
 * indexer's keys [head_dim][position]. Rows are taken in waves; `rows` starts at a wave's first. */
#pragma once

#include <stdbool.h>

#include "backend/cuda/kernels/arguments.h"

enum {
    LATENT_THREADS = 128,
    LATENT_MAX_STORED = 1024 + 256, /* values of a latent with its rotary key, or of an index key */
    LATENT_PADDING = 64, /* a product's left rows are filled with -0 to a multiple of it */
    LATENT_SOFTMAX_HEADS = LATENT_THREADS / NUMERICS_LANES,

    /* A block's share of a product, in heads and in columns. */
    TILE_SMALL_HEADS = 32,
    TILE_SMALL_COLUMNS = 32,
    TILE_ATTEND_HEADS = 64,
    TILE_ATTEND_COLUMNS = 128,
    TILE_INDEX_HEADS = TILE_SMALL_HEADS,
    TILE_INDEX_COLUMNS = 256,

    SELECT_RUN = 32, /* consecutive positions that one thread holds */
    SELECT_MAX_THREADS = 512,
    SELECT_DIGITS = 256,
    SELECT_PASSES = 4,
};

ARGUMENTS_BEGIN

typedef struct {
    const card_row *rows;
    const float *angles;
    int32_t *lists; /* null if every position is seen */
    int32_t first_page, top_k, rank, rotary_dim;
} latent_rows;

typedef struct {
    latent_rows at;
    const float *latents, *norm, *index_keys, *index_norm, *index_bias;
    int32_t index_dim, exact;
    int32_t adjacent_pairs, index_adjacent_pairs;
    float epsilon, index_epsilon;
} store_latents_arguments;

/* The grid is [row][the latent, and any index key]. */
const void *kernel_store_latents(void);

/* A query is `width` values. Those from first_rotary on are rotary_dim turned ones, and the others
 * are in their own places in `plain`. */
typedef struct {
    latent_rows at;
    float *out;                  /* [row][head][stride] */
    const float *plain, *rotary; /* [row][head][their strides] */
    int32_t stride, plain_stride, rotary_stride;
    int32_t n_heads, width, first_rotary, adjacent_pairs;
    float scale;
} query_arguments;

/* [head][row], with a thread for every four values of the stride. */
const void *kernel_latent_queries(void);

typedef struct {
    float max, sum;
} latent_softmax;

/* A wave has n_spans spans of each of its rows. */
typedef struct {
    latent_rows at;
    float *queries;          /* [row][head][query_stride] */
    float *scores;           /* [row][span][head][span_keys] */
    float *weighted;         /* [row][span][head][rank] */
    latent_softmax *softmax; /* [row][span][head] */
    /* What earlier waves made of the same rows: [row][head][rank], and [row][head]. */
    float *total;
    latent_softmax *total_softmax;
    float *out; /* [row][head][rank] */
    int32_t n_heads, query_stride;
    int32_t first_span, n_spans;
    int32_t
        span_keys; /* NUMERICS_SPAN, or a smaller multiple of LATENT_PADDING if that is enough */
    int32_t n_head_tiles;
} attend_latents_arguments;

/* These four in order. The first three have grids of [x][span][row], where x is [tile of keys][tile
 * of heads], then groups of LATENT_SOFTMAX_HEADS, and then [tile of the rank][tile of heads]. */
const void *kernel_latent_scores(bool exact, bool small);
const void *kernel_latent_softmax(void);
const void *kernel_latent_weigh(bool exact, bool small);
/* [head][row], with a thread for every four values of the rank. */
const void *kernel_latent_merge(void);

/* How far the search for a row's lowest listed rank has come, as one segment of the row sees it. */
typedef struct {
    uint32_t threshold; /* its digits so far */
    uint32_t n_places;  /* left in the list for ranks that have those digits */
    uint32_t n_earlier_above, n_earlier_equal; /* ranks in earlier segments, by those digits */
} select_progress;

typedef struct {
    latent_rows at;
    float *queries;            /* [row][head][query_stride] */
    const float *weights;      /* [row][head] */
    uint32_t *ranks;           /* [row][rank_stride]: integers that order as the scores do */
    uint32_t *counts;          /* [row][pass][segment][SELECT_DIGITS] */
    select_progress *progress; /* [row][segment] */
    int32_t n_heads, head_dim, query_stride;
    int32_t rank_stride; /* a multiple of TILE_INDEX_COLUMNS */
    int32_t first_stage, end_stage;
    int32_t n_rows, unused;
} index_arguments;

/* One dimension, [tile of positions][row], so that neighbouring blocks read the same keys. */
const void *kernel_index_scores(bool exact, bool small);

/* [segment][row], where a segment is SELECT_RUN positions for each thread. The stages are the
 * passes and then the listing. With more than one segment, each stage needs its own launch, of
 * SELECT_MAX_THREADS. */
const void *kernel_index_select(void);

ARGUMENTS_END
