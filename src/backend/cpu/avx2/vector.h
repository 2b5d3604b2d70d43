/* AVX2's primitives for the kernels in vector/. A "partial" is a lane's running integer dot
 * product in the tier's own form: here, two 16-bit sums. */
#pragma once

#include <immintrin.h>

#include "backend/cpu/avx2/gather.h"

enum { VEC_LANES = 8, VEC_REGISTERS = 16 };
typedef float vec_float __attribute__((vector_size(32)));
typedef uint32_t vec_bits __attribute__((vector_size(32)));
typedef int32_t vec_int __attribute__((vector_size(32)));
typedef int16_t vec_shorts __attribute__((vector_size(32)));
typedef int8_t vec_bytes __attribute__((vector_size(32)));

/* Makes the compiler compute a vector here, into a register. */
#define VEC_HOLD(vector) __asm__("" : "+x"(vector))

CPU_INLINE vec_float vec_splat(float value)
{
    return _mm256_set1_ps(value);
}

CPU_INLINE vec_float vec_fma(vec_float a, vec_float b, vec_float c)
{
    return _mm256_fmadd_ps(a, b, c);
}

/* c - a * b */
CPU_INLINE vec_float vec_fnma(vec_float a, vec_float b, vec_float c)
{
    return _mm256_fnmadd_ps(a, b, c);
}

CPU_INLINE vec_float vec_load_halves(const void *halves)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

/* Widens the f16 in each lane, whose upper 16 bits are zero. */
CPU_INLINE vec_float vec_from_halves(vec_bits halves)
{
    const __m256i words = (__m256i)halves;
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

/* Widens the first or the second VEC_LANES f16. */
CPU_INLINE vec_float vec_widen_halves(vec_shorts halves, bool second)
{
    const __m256i all = (__m256i)halves;
    return _mm256_cvtph_ps(second ? _mm256_extracti128_si256(all, 1) : _mm256_castsi256_si128(all));
}

/* These three widen as many signed bytes, or unsigned 16-bit integers, as fill the result. */
CPU_INLINE vec_int vec_bytes_to_int(const void *bytes)
{
    return (vec_int)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes));
}

CPU_INLINE vec_shorts vec_bytes_to_shorts(const void *bytes)
{
    return (vec_shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128(bytes));
}

CPU_INLINE vec_bits vec_shorts_to_bits(const void *shorts)
{
    return (vec_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(shorts));
}

/* 16 bytes, in each 16 of the vector. */
CPU_INLINE vec_bits vec_splat_16_bytes(const void *bytes)
{
    return (vec_bits)_mm256_broadcastsi128_si256(_mm_loadu_si128(bytes));
}

/* 128 times each of VEC_LANES pairs of signed bytes: all the odd ones, then all the even. */
CPU_INLINE vec_shorts vec_split_byte_pairs(const void *pairs)
{
    const __m256i factors = _mm256_set_m128i(_mm_set1_epi16(0x80), _mm_set1_epi16(INT16_MIN));
    return (vec_shorts)_mm256_maddubs_epi16(factors, (__m256i)vec_splat_16_bytes(pairs));
}

/* The odd or the even elements of a followed by b. */
CPU_INLINE vec_float vec_alternate(vec_float a, vec_float b, bool odd)
{
    const __m256 picked = odd ? _mm256_shuffle_ps(a, b, 0xdd) : _mm256_shuffle_ps(a, b, 0x88);
    return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(picked), 0xd8));
}

/* Sums each of VEC_LANES rows of NUMERICS_LANES floats, by the tree of lanes_sum. */
CPU_INLINE vec_float vec_sum_rows(const float *rows)
{
    __m256 fours[4];
    CPU_UNROLL
    for (int i = 0; i < 4; i++) {
        const float *low = rows + i * NUMERICS_LANES, *high = low + 4 * NUMERICS_LANES;
        const __m256 a = _mm256_loadu_ps(low) + _mm256_loadu_ps(low + 8);
        const __m256 b = _mm256_loadu_ps(high) + _mm256_loadu_ps(high + 8);
        fours[i] = _mm256_permute2f128_ps(a, b, 0x20) + _mm256_permute2f128_ps(a, b, 0x31);
    }
    const __m256 a =
        _mm256_shuffle_ps(fours[0], fours[1], 0x44) + _mm256_shuffle_ps(fours[0], fours[1], 0xee);
    const __m256 b =
        _mm256_shuffle_ps(fours[2], fours[3], 0x44) + _mm256_shuffle_ps(fours[2], fours[3], 0xee);
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
}

/* Transposes the 4 by 4 words in each 16 bytes. */
CPU_INLINE void vec_transpose_words(const vec_bits in[4], vec_bits out[4])
{
    const __m256i v[4] = {(__m256i)in[0], (__m256i)in[1], (__m256i)in[2], (__m256i)in[3]};
    const __m256i a = _mm256_unpacklo_epi32(v[0], v[1]), b = _mm256_unpackhi_epi32(v[0], v[1]);
    const __m256i c = _mm256_unpacklo_epi32(v[2], v[3]), d = _mm256_unpackhi_epi32(v[2], v[3]);
    out[0] = (vec_bits)_mm256_unpacklo_epi64(a, c);
    out[1] = (vec_bits)_mm256_unpackhi_epi64(a, c);
    out[2] = (vec_bits)_mm256_unpacklo_epi64(b, d);
    out[3] = (vec_bits)_mm256_unpackhi_epi64(b, d);
}

/* Takes 16 bytes from each of VEC_LANES rows; out[i] holds the i-th word of every row. */
CPU_INLINE void vec_transpose(const uint8_t *first, size_t row_bytes, vec_bits out[4])
{
    vec_bits v[4];
    CPU_UNROLL
    for (size_t i = 0; i < 4; i++)
        v[i] = (vec_bits)_mm256_loadu2_m128i((const void *)(first + (i + 4) * row_bytes),
                                             (const void *)(first + i * row_bytes));
    vec_transpose_words(v, out);
}

/* A word from each of VEC_LANES addresses. */
CPU_INLINE vec_bits vec_gather(const void *const from[VEC_LANES])
{
    return (vec_bits)gather_8_words(from);
}

/* Two words from each; out[i] holds the i-th. */
CPU_INLINE void vec_gather_pairs(const void *const from[VEC_LANES], vec_bits out[2])
{
    const __m256 a = (__m256)gather_4_pairs(from), b = (__m256)gather_4_pairs(from + 2);
    out[0] = (vec_bits)_mm256_shuffle_ps(a, b, 0x88);
    out[1] = (vec_bits)_mm256_shuffle_ps(a, b, 0xdd);
}

/* Each index picks one of the 16 bytes at its own place in `table`, or zero if it has bit 7. */
CPU_INLINE vec_bits vec_shuffle_bytes(vec_bits table, vec_bits indices)
{
    return (vec_bits)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

/* Negates each byte whose flag, a single bit or none, is set. */
CPU_INLINE vec_bits vec_negate_bytes(vec_bits bytes, vec_bits flags)
{
    return (vec_bits)_mm256_sign_epi8((__m256i)bytes, (__m256i)(flags + 0x7f7f7f7f));
}

/* Four bytes in every lane. On AMD, only the float broadcast leaves the arithmetic pipes free. */
CPU_INLINE vec_bits vec_splat_word(const void *word)
{
    vec_bits out;
    __asm__("vbroadcastss %1, %0" : "=x"(out) : "m"(*(const char(*)[4])word));
    return out;
}

/* The same, but each further eight lanes take the word that lies `step` bytes on. */
CPU_INLINE vec_bits vec_splat_for_eights(const uint8_t *word, size_t step)
{
    (void)step;
    return vec_splat_word(word);
}

#ifndef VEC_OWN_PARTIALS /* avxvnni/vector.h has its own from here on */

/* How many vec_dot4 steps a partial holds, for weights up to `largest`. */
CPU_INLINE int vec_partial_steps(int largest)
{
    return INT16_MAX / (2 * largest * 127);
}

/* Adds four products of unsigned weights and signed inputs to each lane. Sums may wrap, so long as
 * the final one fits. */
CPU_INLINE vec_bits vec_dot4(vec_bits partial, vec_bits weights, vec_bits inputs)
{
    const __m256i products = _mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs);
    __m256i sum = _mm256_add_epi16((__m256i)partial, products);
    VEC_HOLD(sum); /* or gcc regroups these sums and spills */
    return (vec_bits)sum;
}

/* The same, from a partial of zero. */
CPU_INLINE vec_bits vec_first_dot4(vec_bits weights, vec_bits inputs)
{
    return (vec_bits)_mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs);
}

/* The partial that takes `zero` off each weight, from one half of a cpu_int8_block's bias. `zero`
 * is a power of two, and the result must fit. */
CPU_INLINE vec_bits vec_bias(const int16_t bias[2], int zero)
{
    return (vec_bits)((vec_shorts)vec_splat_word(bias) >> __builtin_ctz(32u / (unsigned)zero));
}

/* The same for both halves, where it may wrap. */
CPU_INLINE vec_bits vec_block_bias(const cpu_int8_block *block, int zero)
{
    return (vec_bits)_mm256_add_epi16((__m256i)vec_bias(block->bias[0], zero),
                                      (__m256i)vec_bias(block->bias[1], zero));
}

/* Puts multipliers in the form that vec_total_times takes. */
CPU_INLINE vec_bits vec_multiplier(vec_int values)
{
    return (vec_bits)_mm256_blend_epi16((__m256i)values, _mm256_slli_epi32((__m256i)values, 16),
                                        0xaa);
}

/* In that form, a value below 256 fills the bytes that are zero here. */
#define VEC_MULTIPLIER_PICKS 0x80008000

CPU_INLINE vec_int vec_total_times(vec_bits partial, vec_bits multiplier)
{
    return (vec_int)_mm256_madd_epi16((__m256i)partial, (__m256i)multiplier);
}

CPU_INLINE vec_int vec_total(vec_bits partial)
{
    return vec_total_times(partial, (vec_bits)_mm256_set1_epi16(1));
}

/* The same for full-range signed weights, in 32 bits: put the weights in the tier's form, start a
 * block's sum, and add four products. Here the weight's sign moves to the input. */
CPU_INLINE vec_bits vec_signed_weights(vec_bits bytes)
{
    return bytes;
}

CPU_INLINE vec_int vec_signed_start(const cpu_int8_block *block)
{
    (void)block;
    return (vec_int){0};
}

CPU_INLINE vec_int vec_signed_dot4(vec_int sum, vec_bits weights, vec_bits inputs)
{
    const __m256i w = (__m256i)weights;
    sum += vec_total(
        (vec_bits)_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8((__m256i)inputs, w)));
    VEC_HOLD(sum);
    return sum;
}

#endif
