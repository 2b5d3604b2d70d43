/* Gathers from plain loads, for both x86 tiers. The gather instructions are slower than this on
 * AMD, and several times slower on the Intel cores whose microcode guards against Downfall. */
#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels.h"

CPU_INLINE __m256i splat_32_bits(const void *from)
{
    __m256i out;
    __asm__("vbroadcastss %1, %0" : "=x"(out) : "m"(*(const char(*)[4])from));
    return out;
}

CPU_INLINE __m256i splat_64_bits(const void *from)
{
    __m256i out;
    __asm__("vbroadcastsd %1, %0" : "=x"(out) : "m"(*(const char(*)[8])from));
    return out;
}

CPU_INLINE __m256i gather_8_words(const void *const from[8])
{
    __m256i twos[4];
    CPU_UNROLL
    for (int i = 0; i < 4; i++)
        twos[i] =
            _mm256_blend_epi32(splat_32_bits(from[2 * i]), splat_32_bits(from[2 * i + 1]), 0xaa);
    return _mm256_blend_epi32(_mm256_blend_epi32(twos[0], twos[1], 0xcc),
                              _mm256_blend_epi32(twos[2], twos[3], 0xcc), 0xf0);
}

/* Eight bytes from each of from[0], from[1], from[4] and from[5]. */
CPU_INLINE __m256i gather_4_pairs(const void *const from[6])
{
    return _mm256_blend_epi32(
        _mm256_blend_epi32(splat_64_bits(from[0]), splat_64_bits(from[1]), 0xcc),
        _mm256_blend_epi32(splat_64_bits(from[4]), splat_64_bits(from[5]), 0xcc), 0xf0);
}
