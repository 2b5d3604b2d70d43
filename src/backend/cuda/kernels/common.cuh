/* The roundings that several kernels share, as the CPU's portable kernels specify them. */
#pragma once

#include "primitives.cuh"

#include "backend/cuda/kernels/arguments.h"
#include "base/maths.h"
#include "format/scalar.h"

/* The one reduction tree, over each half of a warp. Addition commutes, so every lane gets it. */
DEVICE float lanes_sum(float lane)
{
#pragma unroll
    for (int step = NUMERICS_LANES / 2; step > 0; step /= 2)
        lane += __shfl_xor_sync(ALL_LANES, lane, step);
    return lane;
}

/* What an RMS norm multiplies by. The whole warp calls it; each half may have its own values. */
DEVICE float norm_scale(const float *values, int n, float epsilon)
{
    float lane = 0;
#pragma unroll 8
    for (int at = threadIdx.x % NUMERICS_LANES; at < n; at += NUMERICS_LANES)
        lane = fmaf(values[at], values[at], lane);
    return 1 / sqrtf(lanes_sum(lane) / (float)n + epsilon);
}

DEVICE float sigmoid(float x)
{
    return 1 / (1 + maths_exp(-x));
}

DEVICE float swiglu(float gate, float up)
{
    return gate / (1 + maths_exp(-gate)) * up;
}

/* An element of a page: a half, or at the exact precision a float. */
DEVICE float page_value(uint16_t stored)
{
    return widen_half(stored);
}

DEVICE float page_value(float stored)
{
    return stored;
}

DEVICE void page_store(uint16_t *place, float value)
{
    *place = half_from_float(value);
}

DEVICE void page_store(float *place, float value)
{
    *place = value;
}
