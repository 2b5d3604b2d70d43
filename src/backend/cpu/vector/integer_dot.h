/* The arithmetic that every integer format shares once it is unpacked. Lanes are weight rows, so
 * no sum crosses lanes, and each output's FMA chain is the same for any number of inputs. */
#pragma once

#include "backend/cpu/vector/common.h"

#ifndef VEC_OWN_INPUT
/* Four of a block's values, for every lane of a vec_dot4. */
typedef vec_bits vec_input;

CPU_INLINE vec_input vec_input_word(const cpu_int8_block *block, int word)
{
    return vec_splat_word(block->values + 4 * word);
}
#endif

/* A kind's range says how many products a partial holds. w is a format_group's value. */
typedef enum {
    CODES_2BIT,         /* unsigned, with a multiplier and a minimum for each 16 */
    CODES_4BIT,         /* unsigned, with an offset */
    CODES_5BIT,         /* the same */
    CODES_5BIT_PLUS,    /* w + 32, for w within 16 of zero */
    CODES_6BIT_PLUS,    /* w + 32, with a multiplier for each 16 */
    CODES_7BIT_PLUS,    /* w + 64, likewise */
    CODES_SIGNED,       /* any byte, as vec_signed_weights leaves it */
    CODES_SIGNED_TIMES, /* the same, with one multiplier that is a plain int32 */
} code_kind;

CPU_INLINE bool has_offset(code_kind kind)
{
    return kind == CODES_4BIT || kind == CODES_5BIT;
}

CPU_INLINE bool has_multipliers(code_kind kind)
{
    return kind == CODES_2BIT || kind == CODES_6BIT_PLUS || kind == CODES_7BIT_PLUS;
}

CPU_INLINE bool is_signed(code_kind kind)
{
    return kind >= CODES_SIGNED;
}

/* The code for a w of zero. */
CPU_INLINE int zero_code(code_kind kind)
{
    return kind == CODES_7BIT_PLUS ? 64 : kind >= CODES_5BIT_PLUS && !is_signed(kind) ? 32 : 0;
}

/* Where a partial is an int32, multiplying it takes Intel twice as long as multiplying a float. No
 * group's dot product reaches 2^24, so floats are exact too. */
CPU_INLINE bool multiplies_in_floats(code_kind kind)
{
    return vec_partial_steps(128) >= 8 &&
           (kind == CODES_6BIT_PLUS || kind == CODES_7BIT_PLUS || kind == CODES_SIGNED_TIMES);
}

CPU_INLINE vec_float multiplier_as_float(vec_bits multiplier)
{
    return vec_to_float((vec_int)(multiplier << 16) >> 16);
}

/* One group of 32 columns, in VEC_LANES rows. A kind uses only the fields that it needs. */
typedef struct {
    vec_bits codes[8]; /* [column / 4][row][column % 4] */
    vec_float scale, offset;
    vec_bits multiplier[2]; /* as vec_multiplier leaves them, like the minimums */
    union {
        vec_bits minimum[2];
        vec_float factor[2]; /* in a panel, the multipliers again, if multiplies_in_floats */
    };
} lane_group;

/* In a register tile. AVX2 lacks the registers for more, and NEON keeps its inputs in them. */
enum { MAX_INPUTS = VEC_LANES < 16 ? 4 : 6, MAX_VECTORS = 2 };

/* A register tile: n_vectors lane_groups in a row, by n_inputs blocks that are input_bytes apart.
 */
typedef struct {
    code_kind kind;
    int zero; /* zero_code, or a smaller power of two that leaves no code negative */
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
            const vec_input inputs = vec_input_word(block, word);
            CPU_UNROLL
            for (int v = 0; v < shape.n_vectors; v++)
                dots[t][v] = vec_signed_dot4(word ? dots[t][v] : vec_signed_start(block),
                                             w[v].codes[word], inputs);
        }
    }
}

/* For codes so wide that a partial holds one word, and has no room for the bias. */
CPU_INLINE void dot_wide(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                         vec_int dots[MAX_INPUTS][MAX_VECTORS])
{
    CPU_UNROLL
    for (int t = 0; t < shape.n_inputs; t++) {
        const cpu_int8_block *block = input_block(shape, x, t);
        CPU_UNROLL
        for (int v = 0; v < shape.n_vectors; v++)
            dots[t][v] = (vec_total_times(vec_bias(block->bias[0], 32), w[v].multiplier[0]) +
                          vec_total_times(vec_bias(block->bias[1], 32), w[v].multiplier[1])) *
                         (shape.zero / 32);
    }
    CPU_UNROLL
    for (int word = 0; word < 8; word++) {
        CPU_UNROLL
        for (int t = 0; t < shape.n_inputs; t++) {
            const vec_bits inputs = vec_splat_word(input_block(shape, x, t)->values + 4 * word);
            CPU_UNROLL
            for (int v = 0; v < shape.n_vectors; v++) {
                dots[t][v] += vec_total_times(vec_first_dot4(w[v].codes[word], inputs),
                                              w[v].multiplier[word / 4]);
                VEC_HOLD(dots[t][v]);
            }
        }
    }
}

/* Adds up words [first, first + count), few enough for one partial. A bias takes the zero off. */
CPU_INLINE void add_words(dot_shape shape, const lane_group *w, const cpu_int8_block *x, int first,
                          int count, vec_bits partials[MAX_INPUTS][MAX_VECTORS])
{
    CPU_UNROLL
    for (int word = first; word < first + count; word++) {
        CPU_UNROLL
        for (int t = 0; t < shape.n_inputs; t++) {
            const cpu_int8_block *block = input_block(shape, x, t);
            const vec_input inputs = vec_input_word(block, word);
            const vec_bits start = !shape.zero || word > first ? (vec_bits){0}
                                   : count == 8                ? vec_block_bias(block, shape.zero)
                                                : vec_bias(block->bias[first / 4], shape.zero);
            CPU_UNROLL
            for (int v = 0; v < shape.n_vectors; v++)
                partials[t][v] = word == first && !shape.zero
                                     ? vec_first_dot4(w[v].codes[word], inputs)
                                     : vec_dot4(word == first ? start : partials[t][v],
                                                w[v].codes[word], inputs);
        }
    }
}

CPU_INLINE void dot_unsigned(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                             int first, int count, vec_int dots[MAX_INPUTS][MAX_VECTORS])
{
    vec_bits partials[MAX_INPUTS][MAX_VECTORS];
    add_words(shape, w, x, first, count, partials);
    CPU_UNROLL
    for (int t = 0; t < shape.n_inputs; t++) {
        CPU_UNROLL
        for (int v = 0; v < shape.n_vectors; v++) {
            const vec_int total = has_multipliers(shape.kind)
                                      ? vec_total_times(partials[t][v], w[v].multiplier[first / 4])
                                      : vec_total(partials[t][v]);
            dots[t][v] = first ? dots[t][v] + total : total;
        }
    }
}

/* The sum of the inputs, each times its minimum. */
CPU_INLINE vec_int sum_under_minimums(const lane_group *w, const cpu_int8_block *x)
{
    return -(vec_total_times(vec_bias(x->bias[0], 32), w->minimum[0]) +
             vec_total_times(vec_bias(x->bias[1], 32), w->minimum[1])) >>
           5;
}

CPU_INLINE void dot_in_integers(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                                vec_float out[MAX_INPUTS][MAX_VECTORS])
{
    vec_int dots[MAX_INPUTS][MAX_VECTORS];
    if (is_signed(shape.kind)) {
        dot_signed(shape, w, x, dots);
    } else if (shape.kind == CODES_7BIT_PLUS && vec_partial_steps(64) < 4) {
        dot_wide(shape, w, x, dots);
    } else { /* with its bias, a code counts as its w */
        const int largest = shape.kind == CODES_5BIT ? 31 : 16;
        const int count = has_multipliers(shape.kind) || vec_partial_steps(largest) < 8 ? 4 : 8;
        dot_unsigned(shape, w, x, 0, count, dots);
        if (count == 4)
            dot_unsigned(shape, w, x, 4, 4, dots);
    }
    CPU_UNROLL
    for (int i = 0; i < shape.n_inputs * shape.n_vectors; i++) {
        const int t = i / shape.n_vectors, v = i % shape.n_vectors;
        out[t][v] =
            vec_to_float(shape.kind == CODES_SIGNED_TIMES ? dots[t][v] * (vec_int)w[v].multiplier[0]
                                                          : dots[t][v]);
    }
}

/* Starting from +0 gives a sum of zero the sign that an integer's has. */
CPU_INLINE void dot_in_floats(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                              vec_float out[MAX_INPUTS][MAX_VECTORS])
{
    const int n_halves = is_signed(shape.kind) ? 1 : 2;
    CPU_UNROLL
    for (int half = 0; half < n_halves; half++) {
        vec_int dots[MAX_INPUTS][MAX_VECTORS];
        vec_bits partials[MAX_INPUTS][MAX_VECTORS];
        if (is_signed(shape.kind))
            dot_signed(shape, w, x, dots);
        else
            add_words(shape, w, x, 4 * half, 4, partials);
        CPU_UNROLL
        for (int i = 0; i < shape.n_inputs * shape.n_vectors; i++) {
            const int t = i / shape.n_vectors, v = i % shape.n_vectors;
            const vec_int dot = is_signed(shape.kind) ? dots[t][v] : vec_total(partials[t][v]);
            out[t][v] =
                vec_fma(vec_to_float(dot), w[v].factor[half], half ? out[t][v] : (vec_float){0});
        }
    }
}

/* The vector form of add_group in portable/products.c. */
CPU_INLINE void add_groups(dot_shape shape, const lane_group *w, const cpu_int8_block *x,
                           vec_float sums[MAX_INPUTS][MAX_VECTORS])
{
    vec_float dots[MAX_INPUTS][MAX_VECTORS];
    if (shape.n_vectors == MAX_VECTORS && multiplies_in_floats(shape.kind))
        dot_in_floats(shape, w, x, dots);
    else
        dot_in_integers(shape, w, x, dots);
    CPU_UNROLL
    for (int t = 0; t < shape.n_inputs; t++) {
        const cpu_int8_block *block = input_block(shape, x, t);
        const vec_float scale = vec_splat(block->scale);
        CPU_UNROLL
        for (int v = 0; v < shape.n_vectors; v++) {
            sums[t][v] = vec_fma(dots[t][v], w[v].scale * scale, sums[t][v]);
            if (has_offset(shape.kind))
                sums[t][v] = vec_fnma(w[v].offset, vec_splat(block->total), sums[t][v]);
            if (shape.kind == CODES_2BIT)
                sums[t][v] = vec_fnma(vec_to_float(sum_under_minimums(&w[v], block)),
                                      w[v].offset * scale, sums[t][v]);
        }
    }
}
