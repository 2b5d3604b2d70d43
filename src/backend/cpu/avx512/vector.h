/* The primitives of AVX-512 with VNNI; avx2/vector.h describes each. A partial is one int32. */
#pragma once

#include <immintrin.h>
#include <string.h>

#include "backend/cpu/avx2/gather.h"

enum { VEC_LANES = 16, VEC_REGISTERS = 32 };
typedef float vec_float __attribute__((vector_size(64)));
typedef uint32_t vec_bits __attribute__((vector_size(64)));
typedef int32_t vec_int __attribute__((vector_size(64)));
typedef int16_t vec_shorts __attribute__((vector_size(64)));
typedef int8_t vec_bytes __attribute__((vector_size(64)));

#ifdef __AVX512F__
#define VEC_HOLD(vector) __asm__("" : "+v"(vector))
#define VEC_PACE(pointer, vector) __asm__("" : "+r"(pointer), "+v"(vector))
#define VEC_ACCUMULATE(sum, a, b)                                                                  \
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else /* emulated, in the tests, where unrolling only takes time to compile */
#undef CPU_UNROLL
#define CPU_UNROLL
#define VEC_HOLD(vector) (void)(vector)
#endif

CPU_INLINE vec_float vec_splat(float value)
{
    return _mm512_set1_ps(value);
}

CPU_INLINE vec_float vec_fma(vec_float a, vec_float b, vec_float c)
{
    return _mm512_fmadd_ps(a, b, c);
}

CPU_INLINE vec_float vec_fnma(vec_float a, vec_float b, vec_float c)
{
    return _mm512_fnmadd_ps(a, b, c);
}

CPU_INLINE vec_float vec_load_halves(const void *halves)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

CPU_INLINE vec_float vec_from_halves(vec_bits halves)
{
    typedef uint16_t narrow __attribute__((vector_size(32)));
    return _mm512_cvtph_ps((__m256i) __builtin_convertvector(halves, narrow));
}

CPU_INLINE vec_float vec_widen_halves(vec_shorts halves, bool second)
{
    const __m512i all = (__m512i)halves;
    return _mm512_cvtph_ps(second ? _mm512_extracti64x4_epi64(all, 1)
                                  : _mm512_castsi512_si256(all));
}

CPU_INLINE vec_int vec_bytes_to_int(const void *bytes)
{
    return (vec_int)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
}

CPU_INLINE vec_shorts vec_bytes_to_shorts(const void *bytes)
{
    return (vec_shorts)_mm512_cvtepi8_epi16(_mm256_loadu_si256(bytes));
}

CPU_INLINE vec_bits vec_shorts_to_bits(const void *shorts)
{
    return (vec_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(shorts));
}

CPU_INLINE vec_bits vec_splat_16_bytes(const void *bytes)
{
    return (vec_bits)_mm512_broadcast_i32x4(_mm_loadu_si128(bytes));
}

CPU_INLINE __m512i join_halves(__m256i low, __m256i high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

CPU_INLINE vec_shorts vec_split_byte_pairs(const void *pairs)
{
    const __m512i factors = join_halves(_mm256_set1_epi16(INT16_MIN), _mm256_set1_epi16(0x80));
    return (vec_shorts)_mm512_maddubs_epi16(factors,
                                            _mm512_broadcast_i64x4(_mm256_loadu_si256(pairs)));
}

CPU_INLINE vec_float vec_alternate(vec_float a, vec_float b, bool odd)
{
    const vec_int even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)(even + (int)odd), b);
}

CPU_INLINE vec_float vec_sum_rows(const float *rows)
{
    __m512 fours[4]; /* fours[i] has four lanes of each of rows i, i + 4, i + 8 and i + 12 */
    CPU_UNROLL
    for (int i = 0; i < 4; i++) {
        __m512 eights[2];
        CPU_UNROLL
        for (int pair = 0; pair < 2; pair++) {
            const __m512 a = _mm512_loadu_ps(rows + (i + 8 * pair) * NUMERICS_LANES);
            const __m512 b = _mm512_loadu_ps(rows + (i + 8 * pair + 4) * NUMERICS_LANES);
            eights[pair] = _mm512_shuffle_f32x4(a, b, 0x44) + _mm512_shuffle_f32x4(a, b, 0xee);
        }
        fours[i] = _mm512_shuffle_f32x4(eights[0], eights[1], 0x88) +
                   _mm512_shuffle_f32x4(eights[0], eights[1], 0xdd);
    }
    const __m512 a =
        _mm512_shuffle_ps(fours[0], fours[1], 0x44) + _mm512_shuffle_ps(fours[0], fours[1], 0xee);
    const __m512 b =
        _mm512_shuffle_ps(fours[2], fours[3], 0x44) + _mm512_shuffle_ps(fours[2], fours[3], 0xee);
    return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xdd);
}

CPU_INLINE void vec_transpose_words(const vec_bits in[4], vec_bits out[4])
{
    const __m512i v[4] = {(__m512i)in[0], (__m512i)in[1], (__m512i)in[2], (__m512i)in[3]};
    const __m512i a = _mm512_unpacklo_epi32(v[0], v[1]), b = _mm512_unpackhi_epi32(v[0], v[1]);
    const __m512i c = _mm512_unpacklo_epi32(v[2], v[3]), d = _mm512_unpackhi_epi32(v[2], v[3]);
    out[0] = (vec_bits)_mm512_unpacklo_epi64(a, c);
    out[1] = (vec_bits)_mm512_unpackhi_epi64(a, c);
    out[2] = (vec_bits)_mm512_unpacklo_epi64(b, d);
    out[3] = (vec_bits)_mm512_unpackhi_epi64(b, d);
}

CPU_INLINE void vec_transpose(const uint8_t *first, size_t row_bytes, vec_bits out[4])
{
    vec_bits rows[4];
    CPU_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const uint8_t *row = first + i * row_bytes;
        __m512i v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)row));
        v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(row + 4 * row_bytes)), 1);
        v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(row + 8 * row_bytes)), 2);
        v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(row + 12 * row_bytes)), 3);
        rows[i] = (vec_bits)v;
    }
    vec_transpose_words(rows, out);
}

CPU_INLINE vec_bits vec_gather(const void *const from[VEC_LANES])
{
    return (vec_bits)join_halves(gather_8_words(from), gather_8_words(from + 8));
}

CPU_INLINE void vec_gather_pairs(const void *const from[VEC_LANES], vec_bits out[2])
{
    const __m512 a = (__m512)join_halves(gather_4_pairs(from), gather_4_pairs(from + 8));
    const __m512 b = (__m512)join_halves(gather_4_pairs(from + 2), gather_4_pairs(from + 10));
    out[0] = (vec_bits)_mm512_shuffle_ps(a, b, 0x88);
    out[1] = (vec_bits)_mm512_shuffle_ps(a, b, 0xdd);
}

CPU_INLINE vec_bits vec_shuffle_bytes(vec_bits table, vec_bits indices)
{
    return (vec_bits)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

CPU_INLINE vec_bits vec_negate_bytes(vec_bits bytes, vec_bits flags)
{
    const __mmask64 set = _mm512_test_epi8_mask((__m512i)flags, (__m512i)flags);
    return (vec_bits)_mm512_mask_sub_epi8((__m512i)bytes, set, _mm512_setzero_si512(),
                                          (__m512i)bytes);
}

CPU_INLINE vec_bits vec_splat_word(const void *word)
{
    int32_t value;
    memcpy(&value, word, sizeof value);
    return (vec_bits)_mm512_set1_epi32(value);
}

CPU_INLINE vec_bits vec_splat_for_eights(const uint8_t *word, size_t step)
{
    return (vec_bits)join_halves(_mm256_set1_epi32((int)load_u32(word)),
                                 _mm256_set1_epi32((int)load_u32(word + step)));
}

CPU_INLINE int vec_partial_steps(int largest)
{
    return INT32_MAX / (4 * largest * 127);
}

CPU_INLINE vec_bits vec_dot4(vec_bits partial, vec_bits weights, vec_bits inputs)
{
    return (vec_bits)_mm512_dpbusd_epi32((__m512i)partial, (__m512i)weights, (__m512i)inputs);
}

CPU_INLINE vec_bits vec_first_dot4(vec_bits weights, vec_bits inputs)
{
    return vec_dot4((vec_bits){0}, weights, inputs);
}

CPU_INLINE vec_bits vec_bias(const int16_t bias[2], int zero)
{
    const __m512i factor = _mm512_set1_epi16((int16_t)(zero > 32 ? zero / 32 : 1));
    const vec_int sum = (vec_int)_mm512_madd_epi16((__m512i)vec_splat_word(bias), factor);
    return (vec_bits)(zero < 32 ? sum >> __builtin_ctz(32u / (unsigned)zero) : sum);
}

CPU_INLINE vec_bits vec_block_bias(const cpu_int8_block *block, int zero)
{
    if (zero < 32)
        return vec_bias(block->bias[0], zero) + vec_bias(block->bias[1], zero);
    return (vec_bits)_mm512_dpwssd_epi32((__m512i)vec_bias(block->bias[0], zero),
                                         (__m512i)vec_splat_word(block->bias[1]),
                                         _mm512_set1_epi16((int16_t)(zero / 32)));
}

CPU_INLINE vec_bits vec_multiplier(vec_int values)
{
    return (vec_bits)values;
}

#define VEC_MULTIPLIER_PICKS 0x80808000

CPU_INLINE vec_int vec_total_times(vec_bits partial, vec_bits multiplier)
{
    return (vec_int)(partial * multiplier);
}

CPU_INLINE vec_int vec_total(vec_bits partial)
{
    return (vec_int)partial;
}

/* A signed weight w becomes the unsigned w + 128, and the sum starts at -128 times the inputs. */
CPU_INLINE vec_bits vec_signed_weights(vec_bits bytes)
{
    return bytes ^ 0x80808080;
}

CPU_INLINE vec_int vec_signed_start(const cpu_int8_block *block)
{
    return (vec_int)vec_block_bias(block, 128);
}

CPU_INLINE vec_int vec_signed_dot4(vec_int sum, vec_bits weights, vec_bits inputs)
{
    return (vec_int)vec_dot4((vec_bits)sum, weights, inputs);
}

#ifdef CPU_HAS_BF16
/* Adds each lane's two bf16 products to it, the odd one first. */
CPU_INLINE vec_float vec_dot_bf16(vec_float sum, vec_bits weights, vec_bits inputs)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)weights, (__m512bh)inputs);
}
#endif
