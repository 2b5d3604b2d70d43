/* The arithmetic that every integer format shares once it is unpacked. Lanes are weight rows, so
 * no sum crosses lanes, and each output's FMA chain is the same for any number of inputs. */
#pragma once

#include "backend/cpu/vector/common.h"

typedef enum {
    CODES_4BIT,      /* unsigned, with an offset */
    CODES_5BIT,      /* the same */
    CODES_6BIT_PLUS, /* w + 32, with a multiplier for each 16 */
    CODES_SIGNED,    /* any byte, as vec_signed_weights leaves it */
} code_kind;

/* One group of 32 columns, in VEC_LANES rows. */
typedef struct {
    vec_bits codes[8]; /* [column / 4][row][column % 4] */
    vec_float scale;
    union {
        vec_float offset;
        vec_bits multiplier[2];
    };
} lane_group;

enum { MAX_INPUTS = 4, MAX_VECTORS = 2 }; /* in a register tile */

/* A register tile: n_vectors lane_groups in a row, by n_inputs blocks that are input_bytes apart.
 */
typedef struct {
    code_kind kind;
    int n_inputs, n_vectors;
    size_t input_bytes;
} dot_shape;

CPU_INLINE const cpu_int8_block *input_block(dot_shape shape, const cpu_int8_block *first, int t)
{
    return (const cpu_int8_block *)((const uint8_t *)first + (size_t)t * shape.input_bytes);
}

CPU_INLINE void dot_signed(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                           vec_int dots[MAX_INPUTS][MAX_VECTORS])
{
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        CPU_UNROLL
        for (int t = 0; t < shape.n_inputs; t++) {
            const cpu_int8_block *block = input_block(shape, x, t);
            const vec_bits inputs = vec_splat_word(block->values + 4 * word);
            CPU_UNROLL
            for (int v = 0; v < shape.n_vectors; v++)
                dots[t][v] = vec_signed_dot4(word ? dots[t][v] : vec_signed_start(block),
                                             w[v].codes[word], inputs);
        }
    }
}

/* Adds up words [first, first + count), few enough for one partial. */
CPU_INLINE void dot_unsigned(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                             int first, int count, vec_int dots[MAX_INPUTS][MAX_VECTORS])
{
    const bool biased = shape.kind == CODES_6BIT_PLUS;
    vec_bits partials[MAX_INPUTS][MAX_VECTORS];
    CPU_UNROLL
    for (int word = first; word < first + count; word++) {
        CPU_UNROLL
        for (int t = 0; t < shape.n_inputs; t++) {
            const cpu_int8_block *block = input_block(shape, x, t);
            const vec_bits inputs = vec_splat_word(block->values + 4 * word);
            const vec_bits start = biased && word == first
                                       ? vec_biased_partial(block->bias[first / 4])
                                       : (vec_bits){0};
            CPU_UNROLL
            for (int v = 0; v < shape.n_vectors; v++)
                partials[t][v] = word == first && !biased
                                     ? vec_first_dot4(w[v].codes[word], inputs)
                                     : vec_dot4(word == first ? start : partials[t][v],
                                                w[v].codes[word], inputs);
        }
    }
    CPU_UNROLL
    for (int t = 0; t < shape.n_inputs; t++) {
        CPU_UNROLL
        for (int v = 0; v < shape.n_vectors; v++) {
            const vec_int total = biased
                                      ? vec_total_times(partials[t][v], w[v].multiplier[first / 4])
                                      : vec_total(partials[t][v]);
            dots[t][v] = first ? dots[t][v] + total : total;
        }
    }
}

/* The vector form of add_group in portable/products.c. */
CPU_INLINE void add_groups(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                           vec_float sums[MAX_INPUTS][MAX_VECTORS])
{
    const bool has_offset = shape.kind == CODES_4BIT || shape.kind == CODES_5BIT;
    vec_int dots[MAX_INPUTS][MAX_VECTORS];
    if (shape.kind == CODES_SIGNED) {
        dot_signed(shape, w, x, dots);
    } else if (has_offset && vec_partial_steps(shape.kind == CODES_4BIT ? 15 : 31) >= 8) {
        dot_unsigned(shape, w, x, 0, 8, dots);
    } else { /* with its bias, a 6-bit code counts as a weight of at most 32 */
        dot_unsigned(shape, w, x, 0, 4, dots);
        dot_unsigned(shape, w, x, 4, 4, dots);
    }
    CPU_UNROLL
    for (int t = 0; t < shape.n_inputs; t++) {
        const cpu_int8_block *block = input_block(shape, x, t);
        CPU_UNROLL
        for (int v = 0; v < shape.n_vectors; v++) {
            sums[t][v] =
                vec_fma(vec_to_float(dots[t][v]), w[v].scale * vec_splat(block->scale), sums[t][v]);
            if (has_offset)
                sums[t][v] = vec_fnma(w[v].offset, vec_splat(block->total), sums[t][v]);
        }
    }
}
