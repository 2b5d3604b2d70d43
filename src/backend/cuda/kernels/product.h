/* One description of a product, which every kernel that multiplies by a matrix takes.
 *
 * A product has parts. A part is one place for the weights and a list of entries, and an entry is
 * one row of input and one row of output. */
#pragma once

#include "backend/cuda/kernels/arguments.h"

enum { PRODUCT_MAX_MATRICES = 4, PRODUCT_LIST_ENTRIES = 128 };

typedef enum {
    BATCH_DENSE,   /* one part; entry i is row i */
    BATCH_HEADS,   /* a part for each head; its entry i is i * n_parts + head */
    BATCH_CHOICES, /* a part for each choice, which is its one entry */
    BATCH_LISTS,   /* a part for each product_list; entries are choices */
} product_batch;

/* What becomes of value = W in + bias. */
typedef enum {
    EMIT_STORE,  /* out = scale * value */
    EMIT_ADD,    /* out += scale * value */
    EMIT_GATED,  /* out = swiglu(out, value) */
    EMIT_PAIRED, /* the first matrix's out = swiglu(its value, the second's); they share a format */
    EMIT_SUMS,   /* the row's sums += the choice's weight * value, in fixed point */
} product_emit;

/* From a format's row, which the plug-in cannot look up by its id. */
typedef enum {
    TRAIT_INTEGER = 1,
    TRAIT_OFFSET = 2,
    TRAIT_MINIMUMS = 4,
    TRAIT_ROTATED = 8,
} product_trait;

ARGUMENTS_BEGIN

typedef struct {
    /* Addresses, or for experts offsets in a slot. A bias of 0 is none. */
    uintptr_t weights, scales, bias;
    float *out;      /* [entry][rows] */
    uint32_t format; /* a format_id */
    uint32_t rows;   /* of one part */
    uint32_t row_bytes;
    /* As in backend_scales. All are 0 unless the format has a scale plane. */
    uint32_t scale_format, scale_rows, scale_columns, scale_row_bytes;
    uint32_t traits; /* product_trait bits */
} product_matrix;

/* Up to PRODUCT_LIST_ENTRIES choices of one expert. Unused lists come last, with a count of 0. */
typedef struct {
    const uint8_t *slot;
    uint32_t first, count; /* in product.listed */
} product_list;

typedef struct {
    product_matrix matrices[PRODUCT_MAX_MATRICES];
    const card_codebooks *codebooks;
    const float *in; /* an entry's row is at entry / entries_per_input * in_stride */

    const card_choice *choices; /* [row][n_chosen] */
    const card_ref *slots;      /* [expert] */
    const product_list *lists;  /* [n_parts] */
    const uint32_t *listed;

    unsigned long long *sums; /* [rows / NUMERICS_BLOCK][n_sum_rows][NUMERICS_BLOCK] */
    uint32_t *overflowed;

    uint32_t n_matrices, columns;
    uint32_t batch, n_parts;
    uint32_t part_entries; /* the most in one part */
    uint32_t n_inputs;     /* rows of `in` */
    uint32_t in_stride, entries_per_input;
    uint32_t first_row, row_stride; /* a head's rows start at first_row + head * row_stride */
    uint32_t n_chosen, n_sum_rows;
    uint32_t emit;
    float scale;
} product;

ARGUMENTS_END
