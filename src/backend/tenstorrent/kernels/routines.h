/* All that the vector unit does. Every sum is f32; nothing passes through the matrix unit. The unit
 * has eight registers and the compiler cannot spill them, which shapes the longer routines. */
#pragma once

#include "tensix.h"

enum { VECTOR_A = SLOT_A * TILE_VECTORS, VECTOR_B = SLOT_B * TILE_VECTORS };
enum { VECTOR_C = SLOT_C * TILE_VECTORS, VECTOR_ROWS = SLOT_ROWS * TILE_VECTORS };
enum : uint32_t { SIGN_BIT = 0x80000000 };

/* ---- Elementary functions, to about one unit in the last place ---- */

/* It stays within e^-87 and e^80, so that a reciprocal is a normal number too. */
LANEWISE floats exp_of(floats x)
{
    x = greater(lesser(x, splat(80)), splat(-87));
    const floats shifted = fused(x, splat(0x1.715476p0f), splat(0x1.8p23f));
    const floats n = shifted + splat(-0x1.8p23f);
    const floats r = fused(n, splat(-0x1.7f7d1cp-20f), fused(n, splat(-0x1.62e4p-1f), x));
    floats series = fused(r, splat(1.0f / 5040), splat(1.0f / 720));
    series = fused(series, r, splat(1.0f / 120));
    series = fused(series, r, splat(1.0f / 24));
    series = fused(series, r, splat(1.0f / 6));
    series = fused(series, r, splat(0.5f));
    series = fused(series, r, splat(1));
    series = fused(series, r, splat(1));
    return series * as_floats(shift_left(as_words(shifted) + splat_word(127), 23));
}

/* Of a positive number. Negating the bits guesses within an eighth, and Newton does the rest. */
LANEWISE floats reciprocal_of(floats x)
{
    floats y = as_floats(splat_word(0x7ef311c7) - as_words(x));
    const floats negative = with_sign(x, splat_word(SIGN_BIT));
    for (int step = 0; step < 4; step++)
        y = fused(fused(negative, y, splat(1)), y, y);
    return y;
}

LANEWISE floats sigmoid_of(floats x)
{
    return reciprocal_of(exp_of(-x) + splat(1));
}

/* max(x, 0) + log(1 + e), where e = exp(-|x|) and the logarithm is 2 atanh(e / (2 + e)). */
LANEWISE floats softplus_of(floats x)
{
    const floats e = exp_of(with_sign(x, splat_word(SIGN_BIT)));
    const floats z = e * reciprocal_of(e + splat(2)), squared = z * z;
    floats series = fused(squared, splat(2.0f / 15), splat(2.0f / 13));
    series = fused(series, squared, splat(2.0f / 11));
    series = fused(series, squared, splat(2.0f / 9));
    series = fused(series, squared, splat(2.0f / 7));
    series = fused(series, squared, splat(2.0f / 5));
    series = fused(series, squared, splat(2.0f / 3));
    series = fused(series, squared, splat(2));
    return fused(series, z, greater(x, splat(0)));
}

/* ---- Lane by lane ---- */

template <routine KIND> static void map_vectors(const request &job)
{
    const float s = job.s, t = job.t;
    for (uint32_t v = 0, end = 2 * job.n_chunks; v < end; v++) {
        floats a = read_floats(VECTOR_A + v);
        if constexpr (KIND == ROUTINE_AFFINE) {
            a = fused(a, splat(s), splat(t));
        } else if constexpr (KIND == ROUTINE_ADD) {
            a = fused(read_floats(VECTOR_B + v), splat(s), a) * splat(t);
        } else if constexpr (KIND == ROUTINE_MULTIPLY) {
            a = a * splat(s) * read_floats(VECTOR_B + v);
        } else if constexpr (KIND == ROUTINE_MULTIPLY_ADD) {
            a = fused(read_floats(VECTOR_B + v), read_floats(VECTOR_C + v), a);
        } else if constexpr (KIND == ROUTINE_EXP) {
            a = exp_of(a + splat(-s));
        } else if constexpr (KIND == ROUTINE_GATE) {
            a = a * sigmoid_of(read_floats(VECTOR_B + v));
        } else {
            a = softplus_of(a + read_floats(VECTOR_B + v));
            a = exp_of(a * read_floats(VECTOR_C + v));
        }
        write_floats(VECTOR_A + v, a);
    }
}

static void weigh_rows(const request &job)
{
    const uint32_t stride = 2 * job.n_chunks, n_rows = job.n_rows;
    for (uint32_t v = 0; v < stride; v += 2) {
        floats even = read_floats(VECTOR_A + v) * splat(job.s);
        floats odd = read_floats(VECTOR_A + v + 1) * splat(job.s);
        for (uint32_t r = 0, at = VECTOR_ROWS + v; r < n_rows; r++, at += stride) {
            const floats weight = splat(job.weights[r]);
            even = fused(read_floats(at), weight, even);
            odd = fused(read_floats(at + 1), weight, odd);
        }
        write_floats(VECTOR_A + v, even);
        write_floats(VECTOR_A + v + 1, odd);
    }
}

static void add_outer_product(const request &job)
{
    const uint32_t stride = 2 * job.n_chunks, n_rows = job.n_rows;
    const floats s = splat(job.s);
    for (uint32_t r = 0, at = VECTOR_ROWS; r < n_rows; r++) {
        const floats weight = splat(job.weights[r]);
        for (uint32_t v = 0; v < stride; v++, at++)
            write_floats(at, fused(read_floats(VECTOR_B + v), weight, read_floats(at) * s));
    }
}

/* ---- Dot products, from the stored bytes ---- */

/* The float at the top of each word. Read as a normal number, a subnormal comes out as v, half the
 * least normal too large and then halved; 2v - least mends it, and is the lesser just there. */
template <int EXPONENT_BITS, int BITS> LANEWISE floats small_float(words top)
{
    constexpr uint32_t bias = (1u << (EXPONENT_BITS - 1)) - 1;
    constexpr uint32_t magnitude = ((1u << (BITS - 1)) - 1) << (32 - BITS);
    constexpr float least = 1.0f / (float)(1u << (bias - 1));
    const floats normal = as_floats(shift_right(top & splat_word(magnitude), 8 - EXPONENT_BITS) +
                                    splat_word((127 - bias) << 23));
    return with_sign(lesser(normal, fused(normal, splat(2), splat(-least))), top);
}

LANEWISE floats half_float(words top)
{
    return small_float<5, 16>(top);
}

/* Adds the products of one vector of words. Plane p of their inputs is vector x + 2p. */
template <weight_code CODE> LANEWISE floats add_products(floats sum, uint32_t at, uint32_t x)
{
    if constexpr (CODE == CODE_F32) {
        return fused(read_floats(at), read_floats(x), sum);
    } else if constexpr (CODE == CODE_FP8) {
        words stored = read_words(at);
        for (uint32_t plane = 4; plane-- > 0; stored = shift_left(stored, 8))
            sum = fused(small_float<4, 8>(stored), read_floats(x + 2 * plane), sum);
        return sum;
    } else if constexpr (CODE == CODE_F16) {
        const words stored = read_words(at);
        sum = fused(half_float(shift_left(stored, 16)), read_floats(x), sum);
        return fused(half_float(stored), read_floats(x + 2), sum);
    } else {
        const words stored = read_words(at);
        sum = fused(as_floats(shift_left(stored, 16)), read_floats(x), sum);
        return fused(as_floats(stored & splat_word(0xffff0000)), read_floats(x + 2), sum);
    }
}

/* The low nibbles of a chunk, or the high. The chunk after it has each lane's scales. */
template <int HIGH> LANEWISE floats sum_nibbles(uint32_t at, uint32_t x)
{
    floats scale = half_float(shift_left(read_words(at + 3), 16));
    scale = scale * whole_number(shift_right(read_words(at + 2), 8 * HIGH) & splat_word(63));
    floats least = -half_float(read_words(at + 3));
    /* SFPI 6 crashes on a bare product that only a later loop adds to something. */
    least =
        fused(least, whole_number(shift_right(read_words(at + 2), 16 + 8 * HIGH) & splat_word(63)),
              splat(0));
    floats sum = splat(0);
    for (uint32_t odd = 0; odd < 2; odd++) {
        words stored = shift_right(read_words(at + odd), 4 * HIGH);
        for (uint32_t plane = HIGH; plane < 8; plane += 2, stored = shift_right(stored, 8)) {
            const floats weight = fused(whole_number(stored & splat_word(15)), scale, least);
            sum = fused(weight, read_floats(x + odd + 2 * plane), sum);
        }
    }
    return sum;
}

template <weight_code CODE, uint32_t PLANES> static void dot_rows(const request &job)
{
    const uint32_t n_chunks = job.n_chunks, n_rows = job.n_rows;
    const bool continues = job.loaded & 1u << SLOT_A, folds = job.folds;
    for (uint32_t r = 0, at = VECTOR_ROWS; r < n_rows; r++) {
        if (!continues)
            write_floats(VECTOR_A + r, splat(0));
        floats sum = read_floats(VECTOR_A + r);
        for (uint32_t c = 0, x = VECTOR_B; c < n_chunks; c++, x += 2 * PLANES, at += 2) {
            if constexpr (CODE == CODE_Q4_K) {
                sum = sum + sum_nibbles<0>(at, x);
                sum = sum + sum_nibbles<1>(at, x);
                at += 2;
            } else if constexpr (CODE == CODE_FP8) {
                const floats even = add_products<CODE>(splat(0), at, x);
                const floats both = add_products<CODE>(even, at + 1, x + 1);
                sum = fused(both, read_floats(VECTOR_C + 2 * c), sum);
            } else {
                sum = add_products<CODE>(add_products<CODE>(sum, at, x), at + 1, x + 1);
            }
        }
        write_floats(VECTOR_A + r, sum);
    }
    for (uint32_t r = 0; folds && r < n_rows; r++)
        write_floats(VECTOR_A + r, sum_of_lanes(VECTOR_A + r));
}

static void dot_coded_rows(const request &job)
{
    switch (job.code) {
    case CODE_F32:
        return dot_rows<CODE_F32, 1>(job);
    case CODE_F16:
        return dot_rows<CODE_F16, 2>(job);
    case CODE_BF16:
        return dot_rows<CODE_BF16, 2>(job);
    case CODE_FP8:
        return dot_rows<CODE_FP8, 4>(job);
    default:
        return dot_rows<CODE_Q4_K, 8>(job);
    }
}

void run_routine(const request &job)
{
    switch (job.routine) {
    case ROUTINE_AFFINE:
        return map_vectors<ROUTINE_AFFINE>(job);
    case ROUTINE_ADD:
        return map_vectors<ROUTINE_ADD>(job);
    case ROUTINE_MULTIPLY:
        return map_vectors<ROUTINE_MULTIPLY>(job);
    case ROUTINE_MULTIPLY_ADD:
        return map_vectors<ROUTINE_MULTIPLY_ADD>(job);
    case ROUTINE_EXP:
        return map_vectors<ROUTINE_EXP>(job);
    case ROUTINE_GATE:
        return map_vectors<ROUTINE_GATE>(job);
    case ROUTINE_DECAY:
        return map_vectors<ROUTINE_DECAY>(job);
    case ROUTINE_WEIGH:
        return weigh_rows(job);
    case ROUTINE_OUTER:
        return add_outer_product(job);
    default:
        return dot_coded_rows(job);
    }
}
