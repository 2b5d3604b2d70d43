/* CUDA's arithmetic intrinsics. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include <algorithm>
#include <limits>
#include <type_traits>

#include "format/scalar.h"

/* ---- Bits ---- */

inline int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

inline int __popcll(unsigned long long bits)
{
    return __builtin_popcountll(bits);
}

inline int __ffs(int bits)
{
    return __builtin_ffs(bits);
}

inline int __clz(int bits)
{
    return bits ? __builtin_clz(bits) : 32;
}

inline unsigned __umulhi(unsigned a, unsigned b)
{
    return (unsigned)((uint64_t)a * b >> 32);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift)
{
    return (unsigned)(((uint64_t)high << 32 | low) >> shift % 32);
}

inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift)
{
    return shift < 32 ? __funnelshift_r(low, high, shift) : high;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift)
{
    return (unsigned)(((uint64_t)high << 32 | low) << shift % 32 >> 32);
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift)
{
    return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}

/* ---- Four bytes in a word ---- */

/* Unlike the instruction prmt, this ignores the top bit of each selector. */
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    const uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned out = 0;
    for (int i = 0; i < 4; i++)
        out |= (unsigned)(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return out;
}

template <typename Byte> inline unsigned dot_of_bytes(unsigned a, unsigned b)
{
    int sum = 0;
    for (int shift = 0; shift < 32; shift += 8)
        sum += (Byte)(a >> shift) * (Byte)(b >> shift);
    return (unsigned)sum;
}

inline int __dp4a(int a, int b, int c)
{
    return (int)(dot_of_bytes<int8_t>(a, b) + (unsigned)c);
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned c)
{
    return dot_of_bytes<uint8_t>(a, b) + c;
}

#define BYTEWISE(name, Byte, result)                                                               \
    inline unsigned name(unsigned first, unsigned second)                                          \
    {                                                                                              \
        unsigned out = 0;                                                                          \
        for (int shift = 0; shift < 32; shift += 8) {                                              \
            const int a = (Byte)(first >> shift), b = (Byte)(second >> shift);                     \
            out |= (unsigned)(uint8_t)(result) << shift;                                           \
        }                                                                                          \
        return out;                                                                                \
    }

BYTEWISE(__vadd4, uint8_t, a + b)
BYTEWISE(__vsub4, uint8_t, a - b)
BYTEWISE(__vsubss4, int8_t, std::clamp(a - b, -128, 127))
BYTEWISE(__vcmpeq4, uint8_t, a == b ? 0xff : 0)
BYTEWISE(__vcmpne4, uint8_t, a != b ? 0xff : 0)

#undef BYTEWISE

/* ---- Conversions ---- */

inline unsigned __float_as_uint(float value)
{
    return float_bits(value);
}

inline int __float_as_int(float value)
{
    return (int)float_bits(value);
}

inline float __uint_as_float(unsigned bits)
{
    return float_from_bits(bits);
}

inline float __int_as_float(int bits)
{
    return float_from_bits((uint32_t)bits);
}

template <typename Integer> inline Integer saturated(float whole)
{
    using limits = std::numeric_limits<Integer>;
    return whole >= -(float)limits::min()  ? limits::max()
           : whole >= (float)limits::min() ? (Integer)whole
                                           : limits::min();
}

inline int __float2int_rn(float value)
{
    return value == value ? saturated<int>(rintf(value)) : 0;
}

inline int __float2int_rz(float value)
{
    return value == value ? saturated<int>(truncf(value)) : 0;
}

/* A NaN gives the lowest value. */
inline long long __float2ll_rn(float value)
{
    return saturated<long long>(rintf(value));
}

inline float __int2float_rn(int value)
{
    return (float)value;
}

inline float __ll2float_rn(long long value)
{
    return (float)value;
}

/* ---- Arithmetic ---- */

inline float __fadd_rn(float a, float b)
{
    return a + b;
}

inline float __fmul_rn(float a, float b)
{
    return a * b;
}

inline float __fmaf_rn(float a, float b, float c)
{
    return fmaf(a, b, c);
}

/* A card passes over a NaN, and puts -0 below +0, which C leaves open. */
inline float card_fmaxf(float a, float b)
{
    return a == b ? float_from_bits(float_bits(a) & float_bits(b)) : a > b || b != b ? a : b;
}

inline float card_fminf(float a, float b)
{
    return -card_fmaxf(-a, -b);
}

#define fmaxf card_fmaxf
#define fminf card_fminf

template <typename A, typename B, typename Both = std::common_type_t<decltype(+A()), B>>
inline Both max(A a, B b)
{
    if constexpr (std::is_same_v<Both, float>)
        return fmaxf(a, b);
    else
        return std::max<Both>(a, b);
}

template <typename A, typename B, typename Both = std::common_type_t<decltype(+A()), B>>
inline Both min(A a, B b)
{
    if constexpr (std::is_same_v<Both, float>)
        return fminf(a, b);
    else
        return std::min<Both>(a, b);
}
