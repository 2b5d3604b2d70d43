/* Attention over pages, which are laid out as the CPU's are. A few rows go through three kernels
 * that each spread one step over the card: scores, weighted values, and the merging of spans. Many
 * rows go through one, in tiles of queries. At the native precision, another takes any rows. */
#pragma once

#include <stdbool.h>

#include "backend/cuda/kernels/arguments.h"

enum {
    SPAN_PAGES = NUMERICS_SPAN / NUMERICS_PAGE,
    ATTENTION_MAX_DIM = 1024,
    ATTENTION_MAX_NATIVE_DIM = 256,
};

typedef enum { PAGE_HALVES, PAGE_FLOATS, PAGE_QUANTISED } page_form;

ARGUMENTS_BEGIN

typedef struct {
    const card_row *rows;
    uint32_t first_page;
    uint32_t n_heads, n_kv_heads, group, head_dim;
    uint32_t window;
} attention_layer;

typedef struct {
    attention_layer layer;
    float *q, *k;
    const float *v, *q_norm, *k_norm, *angles;
    uint32_t n_queries; /* heads of q in a row: all or none */
    uint32_t n_turned;
    float epsilon, q_scale;
} store_keys_arguments;

typedef struct {
    float max, sum;
} span_softmax;

/* A row's slots hold its spans, from the first that it sees. */
typedef struct {
    attention_layer layer;
    const float *q;
    float *out;
    float *scores; /* [row][head][slot][NUMERICS_SPAN] */
    /* With neither of these, a kernel that weighs values finishes `out` itself. */
    float *span_out;       /* [row][head][slot][head_dim] */
    span_softmax *softmax; /* [row][head][slot] */
    uint32_t n_rows, n_slots;
} attend_arguments;

/* A kernel, and what one of its blocks takes. */
typedef struct {
    const void *kernel;
    uint32_t n_threads, shared_bytes;
    uint32_t n_queries; /* of one KV head */
    uint32_t n_dims;    /* of the output, or 0 for all */
} attention_kernel;

/* The grid is [row][head of q, then of k]. */
attention_kernel kernel_store_keys(page_form form, uint32_t head_dim);

/* [page, from the first that the row sees][KV head, bundle of queries][row] */
attention_kernel kernel_score_page(page_form form, uint32_t head_dim);

/* [KV head, bundle of queries, slice of dims][slot][row]. It must follow the scores' kernel at
 * once. Narrow blocks end sooner, and wide ones do less work in all. */
attention_kernel kernel_weigh_span(page_form form, bool wide);

/* [tile of queries, KV head][slot, if spans are kept apart] */
attention_kernel kernel_attend_tile(page_form form, uint32_t head_dim);

/* The same over halves, on tensor cores. The grid's third part is 1, or else each row has its own
 * tiles. */
attention_kernel kernel_attend_native(uint32_t head_dim);

/* [head][row]. It must follow one of those three at once. */
attention_kernel kernel_merge_spans(uint32_t head_dim);

ARGUMENTS_END
