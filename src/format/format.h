/* The table of weight formats. Code asks a format's row; it never lists formats. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_FP8,
    FORMAT_Q8_0,
    FORMAT_Q4_0,
    FORMAT_Q5_0,
    FORMAT_Q4_K,
    FORMAT_Q5_K,
    FORMAT_Q6_K,
    FORMAT_Q4_1,
    FORMAT_Q5_1,
    FORMAT_Q2_K,
    FORMAT_Q3_K,
    FORMAT_MXFP4,
    FORMAT_IQ4_NL,
    FORMAT_IQ4_XS,
    FORMAT_IQ3_S,
    FORMAT_IQ3_XXS,
    FORMAT_IQ2_S,
    FORMAT_IQ2_XS,
    FORMAT_IQ2_XXS,
    FORMAT_IQ1_S,
    FORMAT_IQ1_M,
    FORMAT_INT8, /* colibri's, from here on */
    FORMAT_INT4,
    FORMAT_INT3,
    FORMAT_INT2,
    FORMAT_E8,
    FORMAT_COUNT
} format_id;

/* What a matmul rounds its input to, at the fast precision. */
typedef enum { ACTIVATION_F32, ACTIVATION_BF16, ACTIVATION_INT8 } format_activation;

enum { FORMAT_GROUP = 32, FORMAT_MAX_GROUPS = 8 /* in one stored block */ };

/* 32 weights of an integer format, unpacked without loss:
 * weight[i] = scale * multiplier[i / 16] * values[i] - offset.
 * If the format has minimums, the last term is offset * minimum[i / 16]. */
typedef struct {
    int8_t values[FORMAT_GROUP];
    int8_t multiplier[2], minimum[2];
    float scale, offset;
} format_group;

typedef struct {
    format_id id;
    const char *name;
    int gguf_type;       /* -1 if it has none */
    bool in_safetensors; /* under `name` as its dtype */
    size_t block_weights, block_bytes;
    format_activation activation;
    /* A second tensor multiplies each block of weights. The blocks of a float format are
     * two-dimensional; those of an integer format lie in one row, and its groups' own scale is 1.
     */
    bool has_scale_plane;
    /* If not NULL, the rows were stored rotated, and a matmul's input takes this rotation first. */
    void (*rotate_input)(float *values, size_t n);
    void (*rotate_back)(float *values, size_t n); /* gives a decoded row that takes plain inputs */

    /* Float formats. */
    void (*widen)(const uint8_t *bytes, size_t n, float *out);

    /* Integer formats. */
    void (*unpack)(const uint8_t *block, format_group *groups);
    void (*pack)(const float *values, uint8_t *block); /* NULL if Weir only reads the format */
    size_t scale_at;                                   /* where a block's scale starts */
    int min_value, max_value;                          /* of format_group.values */
    bool has_offset, has_minimums;                     /* never both */
    int zero_point; /* if not 0, the offset is always this many scales */
} format;

const format *format_get(format_id id);

/* NULL for a type that has no row. */
const format *format_from_gguf(uint32_t type);
const format *format_from_dtype(const char *dtype);

/* The name of any GGUF type, for refusing one that has no row. */
const char *format_gguf_name(uint32_t type);

/* NULL is allowed. */
static inline bool format_is_plain_float(const format *kind)
{
    return kind && kind->widen && !kind->has_scale_plane;
}

/* `n` is a multiple of block_weights in both. Decoding is exact but for the offset's rounding,
 * and leaves out any scale plane or rotation. */
static inline size_t format_bytes(const format *kind, size_t n)
{
    return n / kind->block_weights * kind->block_bytes;
}
void format_decode(const format *kind, const uint8_t *bytes, size_t n, float *out);
