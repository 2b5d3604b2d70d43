/* AVX2's primitives, with AVX-VNNI's dot products; avx2/vector.h describes each. A partial is one
 * int32. Only the integer kernels are built over these. */
#pragma once

#define VEC_OWN_PARTIALS
#include "backend/cpu/avx2/vector.h"

#ifndef __AVXVNNI__ /* emulated, in the tests, where unrolling only takes time to compile */
#undef CPU_UNROLL
#define CPU_UNROLL
#endif

CPU_INLINE int vec_partial_steps(int largest)
{
    return INT32_MAX / (4 * largest * 127);
}

CPU_INLINE vec_bits vec_dot4(vec_bits partial, vec_bits weights, vec_bits inputs)
{
    return (vec_bits)_mm256_dpbusd_avx_epi32((__m256i)partial, (__m256i)weights, (__m256i)inputs);
}

CPU_INLINE vec_bits vec_first_dot4(vec_bits weights, vec_bits inputs)
{
    return vec_dot4((vec_bits){0}, weights, inputs);
}

CPU_INLINE vec_bits vec_bias(const int16_t bias[2], int zero)
{
    const __m256i factor = _mm256_set1_epi16((int16_t)(zero > 32 ? zero / 32 : 1));
    const vec_int sum = (vec_int)_mm256_madd_epi16((__m256i)vec_splat_word(bias), factor);
    return (vec_bits)(zero < 32 ? sum >> __builtin_ctz(32u / (unsigned)zero) : sum);
}

CPU_INLINE vec_bits vec_block_bias(const cpu_int8_block *block, int zero)
{
    return vec_bias(block->bias[0], zero) + vec_bias(block->bias[1], zero);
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
