/* The CPU's kernel table. It starts as portable C, which is the specification of every rounding,
 * and each tier overwrites what it does faster, with the same bits. Kernels run on one thread. */
#pragma once

#include <string.h>

#include "backend/numerics.h"
#include "format/format.h"

/* The slower first. A CPU may have a tier without the one before it. */
typedef enum { CPU_PORTABLE, CPU_AVX2, CPU_AVXVNNI, CPU_AVX512, CPU_NEON, CPU_TIER_COUNT } cpu_tier;

/* Weight rows in one kernel call. One tile's outputs are one block of the next matmul's input. */
enum { CPU_TILE = NUMERICS_BLOCK };

/* How a row of activations is laid out for a kernel, NUMERICS_BLOCK values at a time. */
typedef enum {
    CPU_INPUT_F32,         /* cpu_float_block */
    CPU_INPUT_BF16,        /* the same, rounded to bf16 */
    CPU_INPUT_PACKED_BF16, /* uint16_t, in order */
    CPU_INPUT_INT8,        /* cpu_int8_block */
    CPU_INPUT_COUNT
} cpu_input;

typedef struct {
    float odd[NUMERICS_LANES], even[NUMERICS_LANES];
} cpu_float_block;

typedef struct {
    int8_t values[NUMERICS_BLOCK];
    float scale;
    float total; /* scale times the sum of the values */
    /* For each 16 values, -32 times the sums over columns {0, 1} and {2, 3} modulo 4: what turns a
     * product with weights stored as w + 32 into one with w, in 16-bit lanes. */
    int16_t bias[2][2];
} cpu_int8_block;

static inline size_t cpu_input_block_bytes(cpu_input kind)
{
    return kind == CPU_INPUT_INT8          ? sizeof(cpu_int8_block)
           : kind == CPU_INPUT_PACKED_BF16 ? NUMERICS_BLOCK * sizeof(uint16_t)
                                           : sizeof(cpu_float_block);
}

/* out[input][row] = weights[row] . inputs[input], for CPU_TILE rows. */
typedef struct {
    const format *format;
    const uint8_t *weights;
    size_t row_bytes, n_blocks;
    const uint8_t *next; /* the tile that this thread expects to do next, to prefetch */
    const uint8_t *inputs;
    size_t input_bytes, n_inputs; /* from one input to the next, and how many */
    float *out;
    uint8_t *panel;   /* cpu_panel_bytes of scratch */
    bool interleaved; /* the weights are laid out as interleave.h says, not as in the file */
    /* If the format has a scale plane, a row has one f32 for each blocks_per_scale blocks. */
    size_t blocks_per_scale;
    const float *scales;       /* of a float format, whose rows share them */
    const uint8_t *row_scales; /* of an integer format, at any alignment */
    size_t scale_row_bytes;
} cpu_tile;

/* What the scale plane multiplies a block by. */
static inline float cpu_plane_scale(const cpu_tile *tile, size_t row, size_t block)
{
    const size_t index = block / tile->blocks_per_scale;
    if (tile->scales)
        return tile->scales[index];
    float scale;
    memcpy(&scale, tile->row_scales + row * tile->scale_row_bytes + index * sizeof scale,
           sizeof scale);
    return scale;
}

/* A tile in f32, with a cache line after each row to keep rows out of each other's cache sets. */
static inline size_t cpu_panel_bytes(size_t n_blocks)
{
    return CPU_TILE * (n_blocks * NUMERICS_BLOCK * sizeof(float) + 64);
}

typedef struct {
    cpu_input input;
    void (*multiply)(const cpu_tile *tile);
    size_t lanes; /* if not 0, it also takes weights interleaved in sets of this many rows */
} cpu_matmul;

/* How a product's b is stored. Bytes are signed, and each NUMERICS_BLOCK of a column, or of a row,
 * share a scale, whose product with a byte is exact. */
typedef enum { CPU_FLOATS, CPU_HALVES, CPU_BYTES_IN_COLUMNS, CPU_BYTES_IN_ROWS } cpu_operand;

static inline size_t cpu_operand_bytes(cpu_operand kind)
{
    return kind == CPU_FLOATS ? sizeof(float) : kind == CPU_HALVES ? sizeof(uint16_t) : 1;
}

/* c[i][j] += a[i][k] * b[k][j]: for each output one FMA chain, in ascending k. Strides count
 * elements, n is a multiple of NUMERICS_LANES, and no size is 0. */
typedef struct {
    float *c;
    const float *a;
    const void *b;
    cpu_operand b_kind;
    const float *b_scales; /* of bytes: [block][NUMERICS_PAGE columns, or rows] */
    bool from_zero;        /* whatever c holds */
    size_t m, n, k;
    size_t c_stride, a_stride, b_stride;
    const void *next; /* what this thread expects to read next, to prefetch; or NULL */
    size_t next_bytes;
} cpu_product;

typedef struct {
    float max, sum;
} cpu_softmax;

enum { CPU_RECURRENCE_MAX_KEYS = 256 };

/* Tokens of the gated delta rule, on S[key_dim][value_dim]; `after` may be `before`. For each:
 * S *= decay; d = beta * (v - k S); S += k' d; v = q S. Each sum is one FMA chain over the keys. */
typedef struct {
    const float *before;
    float *after;
    const float *q, *k;
    float *v;
    size_t stride;               /* floats from one token's q, k or v to the next's */
    const float *decays, *betas; /* [n_tokens] */
    size_t n_tokens;             /* at least 1 */
    size_t key_dim, value_dim;   /* multiples of NUMERICS_BLOCK */
} cpu_recurrence;

/* A token's weight is exp((logit - highest) / temperature), or 0 if that is below `least`. */
typedef struct {
    float highest, temperature, least;
} cpu_weighing;

/* For the sampler. Both take any n. */
typedef struct {
    /* The highest, or a NaN if one is not finite. */
    float (*peak)(const float *logits, size_t n);
    /* Returns the weights' sum. */
    double (*weigh)(const cpu_weighing *how, const float *logits, size_t n, float *weights);
} cpu_sampling;

/* Unless it says otherwise, a kernel's `n` is a multiple of NUMERICS_LANES. */
typedef struct {
    cpu_matmul fast[FORMAT_COUNT];
    /* Over CPU_INPUT_F32. A format with no entry is decoded to f32 first. */
    void (*exact[FORMAT_COUNT])(const cpu_tile *tile);
    /* The weights times their scales, as [CPU_TILE][columns], from any layout that `fast` takes. */
    void (*decode[FORMAT_COUNT])(const cpu_tile *tile, float *out);
    void (*prepare[CPU_INPUT_COUNT])(const float *in, size_t n_blocks, void *out);

    void (*accumulate)(const cpu_product *product);
    void (*widen_halves)(const uint16_t *in, size_t n, float *out);
    void (*narrow_halves)(const float *in, size_t n, uint16_t *out);

    /* `out` may be `in`. */
    void (*norm)(const float *in, const float *weight, size_t n, float epsilon, float *out);
    /* Takes any even n. */
    void (*rotate)(float *head, const float *angles, size_t n, float scale);
    /* gate = silu(gate) * up */
    void (*swiglu)(float *gate, const float *up, size_t n);
    /* values *= sigmoid(gates) */
    void (*gate)(float *values, const float *gates, size_t n);
    /* out = the sum of taps[t] * inputs[t], over `n_taps` of them in order, without FMAs. `taps` is
     * [n_taps][n]. */
    void (*convolve)(float *out, const float *taps, const float *const *inputs, size_t n_taps,
                     size_t n);
    void (*recur)(const cpu_recurrence *run);
    /* out[j] = the FMA chain of weights[i] * max(0, dots[i][j]), for a page of j and any n of i. */
    void (*weigh_positive)(float *out, const float *dots, const float *weights, size_t n);
    /* scores = exp(scores - max). A masked score is -infinity. */
    cpu_softmax (*softmax)(float *scores, size_t n);
    /* Folds one span's result into a running one. */
    void (*merge)(cpu_softmax *total, float *out, cpu_softmax span, const float *span_out,
                  size_t n);
    /* sums += weight * values in fixed point, for CPU_TILE values. False if one does not fit. */
    bool (*add_fixed)(int64_t *sums, const float *values, float weight);

    cpu_sampling sampling;
} cpu_kernels;

const char *cpu_tier_name(cpu_tier tier);
bool cpu_tier_applies(cpu_tier tier); /* to this architecture */
bool cpu_tier_present(cpu_tier tier);

/* Fills the table for a tier that is present. */
void cpu_kernels_init(cpu_kernels *kernels, cpu_tier tier);

/* A kernel file is compiled once for each set of CPU flags, and CPU_BUILD names the set. Its one
 * exported function is cpu_install_PART_BUILD, which tiers.c calls. */
#define CPU_PASTE(part, build) cpu_install_##part##_##build
#define CPU_NAME(part, build) CPU_PASTE(part, build)
#define CPU_INSTALL(part) CPU_NAME(part, CPU_BUILD)
typedef void cpu_installer(cpu_kernels *kernels);

#define CPU_INLINE static inline __attribute__((always_inline))
#define CPU_UNROLL _Pragma("GCC unroll 16")
