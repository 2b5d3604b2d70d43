/* Conversions between f32 and the 16-bit floats. None depends on the flush-to-zero mode. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/inline.h"

SHARED_INLINE uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SHARED_INLINE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Files align nothing. */
SHARED_INLINE uint16_t load_u16(const uint8_t *bytes)
{
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

SHARED_INLINE uint32_t load_u32(const uint8_t *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

SHARED_INLINE float half_to_float(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffu;
    const uint32_t subnormal = float_bits((float)(int32_t)magnitude * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
    return float_from_bits(sign | (magnitude < 0x400 ? subnormal : normal));
}

/* Rounds to nearest even, and saturates at the largest finite half. A NaN stays one. */
SHARED_INLINE uint16_t half_from_float(float value)
{
    const uint32_t sign = float_bits(value) >> 16 & 0x8000, bits = float_bits(value) & 0x7fffffff;
    /* Adding 0.5 leaves units of 2^-24, the halves' smallest step, in the low bits. */
    const uint32_t subnormal = float_bits(float_from_bits(bits) + 0.5f) - float_bits(0.5f);
    const uint32_t normal = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    const uint32_t finite = bits < 113u << 23 ? subnormal : normal < 0x7bff ? normal : 0x7bff;
    return (uint16_t)(sign | (bits > 0x7f800000 ? 0x7e00 : finite));
}

SHARED_INLINE float bf16_to_float(uint16_t bf16)
{
    return float_from_bits((uint32_t)bf16 << 16);
}

/* Rounds to nearest even. A NaN stays one. */
SHARED_INLINE uint16_t bf16_from_float(float value)
{
    const uint32_t bits = float_bits(value);
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16);
}
