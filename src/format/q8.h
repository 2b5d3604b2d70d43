/* Rounding to Q8_0, as llama.cpp does it, for weights and for pages of keys and values. */
#pragma once

#include <float.h>
#include <math.h>

#include "format/scalar.h"

/* Magnitudes order as these bits do, with a NaN highest. */
SHARED_INLINE uint32_t q8_magnitude(float value)
{
    return float_bits(value) & 0x7fffffff;
}

/* Of a block, before it is rounded to a half. A value that is not finite spoils its block. */
SHARED_INLINE float q8_scale(uint32_t largest_magnitude)
{
    return largest_magnitude < 0x7f800000 ? float_from_bits(largest_magnitude) / 127 : NAN;
}

/* Ties round away from zero. */
SHARED_INLINE int8_t q8_round(float value, float scale)
{
    const float under_half = 0x1.fffffep-2f;
    const float moved = value * (1 / scale) + copysignf(under_half, value);
    return (int8_t)(int32_t)(scale >= FLT_MIN ? moved : 0);
}
