/* Gathers from plain loads, for both x86 tiers. The gather instructions are slower than this on
 * AMD, and several times slower on the Intel cores whose microcode guards against Downfall. */
#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels.h"
#include "format/scalar.h"

CPU_INLINE __m128i gather_4_words(const void *const from[4])
{
    __m128i out = _mm_cvtsi32_si128((int)load_u32(from[0]));
    out = _mm_insert_epi32(out, (int)load_u32(from[1]), 1);
    out = _mm_insert_epi32(out, (int)load_u32(from[2]), 2);
    return _mm_insert_epi32(out, (int)load_u32(from[3]), 3);
}

CPU_INLINE __m256i gather_8_words(const void *const from[8])
{
    return _mm256_set_m128i(gather_4_words(from + 4), gather_4_words(from));
}

CPU_INLINE __m128i gather_2_pairs(const void *const from[2])
{
    return _mm_unpacklo_epi64(_mm_loadl_epi64(from[0]), _mm_loadl_epi64(from[1]));
}

/* Eight bytes from each of from[0], from[1], from[4] and from[5]. */
CPU_INLINE __m256i gather_4_pairs(const void *const from[6])
{
    return _mm256_set_m128i(gather_2_pairs(from + 4), gather_2_pairs(from));
}
