/* Stands in for <immintrin.h>, to run the AVX-512 and AVX-VNNI kernels on AVX2 through SIMDe. */
#pragma once

#include_next <immintrin.h>

#include <math.h>
#include <string.h>

#define SIMDE_NO_INLINE /* thousands of inlined copies take minutes to compile */
#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512VBMI_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512VNNI_ENABLE_NATIVE_ALIASES
#undef _mm512_inserti32x4
#undef _mm512_shuffle_ps
#include <simde/x86/avx512.h>

typedef union {
    __m512 whole;
    __m256 halves[2];
    float floats[16];
    uint16_t bf16[32];
} emulated_vector;

/* Some releases of SIMDe lack these, or do not fuse them. */
static inline __m512 emulated_cvtph_ps(__m256i halves)
{
    return (emulated_vector){.halves = {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                                        _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))}}
        .whole;
}

static inline __m512i emulated_cvtepu16_epi32(__m256i words)
{
    typedef uint16_t narrow __attribute__((vector_size(32)));
    typedef uint32_t wide __attribute__((vector_size(64)));
    return (__m512i) __builtin_convertvector((narrow)words, wide);
}

static inline __m512i emulated_cvtepi8_epi32(__m128i bytes)
{
    typedef int8_t narrow __attribute__((vector_size(16)));
    typedef int32_t wide __attribute__((vector_size(64)));
    return (__m512i) __builtin_convertvector((narrow)bytes, wide);
}

static inline __m512 emulated_fmadd_ps(__m512 a, __m512 b, __m512 c)
{
    const emulated_vector x = {a}, y = {b}, z = {c};
    return (emulated_vector){.halves = {_mm256_fmadd_ps(x.halves[0], y.halves[0], z.halves[0]),
                                        _mm256_fmadd_ps(x.halves[1], y.halves[1], z.halves[1])}}
        .whole;
}

static inline float emulated_widen(uint16_t bf16)
{
    const uint32_t bits = (uint32_t)bf16 << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* VDPBF16PS adds the odd product and then the even one, each as an FMA. SIMDe's order differs. */
static __attribute__((noinline, unused)) __m512 emulated_dpbf16_ps(__m512 sum, __m512 a, __m512 b)
{
    emulated_vector out = {sum};
    const emulated_vector x = {a}, y = {b};
    for (int i = 31; i >= 0; i--)
        out.floats[i / 2] =
            fmaf(emulated_widen(x.bf16[i]), emulated_widen(y.bf16[i]), out.floats[i / 2]);
    return out.whole;
}

#undef _mm256_dpbusd_avx_epi32
/* SIMDe's shifts by 64, which is undefined. */
static __attribute__((noinline, unused)) __m512i emulated_multishift(__m512i starts, __m512i words)
{
    typedef uint8_t bytes __attribute__((vector_size(64)));
    bytes out = (bytes)starts;
    for (int i = 0; i < 64; i++) {
        const uint64_t word = (uint64_t)words[i / 8], start = out[i] % 64u;
        out[i] = (uint8_t)(word >> start | word << (64 - start) % 64);
    }
    return (__m512i)out;
}

#undef _mm512_multishift_epi64_epi8
#undef _mm512_madd_epi16
#undef _mm512_shuffle_f32x4
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtph_ps
#undef _mm512_fmadd_ps
#undef _mm512_fnmadd_ps
#undef _mm512_dpbf16_ps
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_madd_epi16 simde_mm512_madd_epi16       /* its alias is wrong in some releases */
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4 /* and this one has none */
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_multishift_epi64_epi8 emulated_multishift
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_fmadd_ps emulated_fmadd_ps
#define _mm512_fnmadd_ps(a, b, c) emulated_fmadd_ps(-(a), b, c)
#define _mm512_dpbf16_ps(sum, a, b) emulated_dpbf16_ps(sum, (__m512)(a), (__m512)(b))
