/* The portable softmax in two sweeps: one for the maximum, and one for the rest. */
#pragma once

#include <math.h>

#include "backend/cpu/portable/lanes.h"
#include "backend/cpu/vector/common.h"

enum { LANE_VECTORS = NUMERICS_LANES / VEC_LANES };

/* maths_exp, for arguments that are not positive. */
CPU_INLINE vec_float exp_below_zero(vec_float x)
{
    const vec_float shifted = vec_fma(x, vec_splat(0x1.715476p0f), vec_splat(0x1.8p23f));
    const vec_float n = shifted - 0x1.8p23f;
    const vec_float r =
        vec_fma(n, vec_splat(-0x1.7f7d1cp-20f), vec_fma(n, vec_splat(-0x1.62e4p-1f), x));
    const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    vec_float series = vec_splat(1.0f / 5040);
    CPU_UNROLL
    for (int i = 0; i < 7; i++)
        series = vec_fma(series, r, vec_splat(terms[i]));
    const vec_float power_of_two = (vec_float)(((vec_bits)shifted + 127) << 23);
    return (vec_float)((vec_int)(series * power_of_two) & ~(x < -87));
}

/* Never a NaN. Any order gives the same one, but for a zero's sign, which no exponential sees. */
CPU_INLINE float largest_score(const float *scores, size_t n)
{
    enum { WIDE = 4 * NUMERICS_LANES }; /* enough lanes to hide a comparison's latency */
    float lanes[WIDE];
    for (int i = 0; i < WIDE; i++)
        lanes[i] = -INFINITY;
    size_t at = 0;
    for (; at + WIDE <= n; at += WIDE)
        for (size_t i = 0; i < WIDE; i++)
            lanes[i] = scores[at + i] > lanes[i] ? scores[at + i] : lanes[i];
    for (; at < n; at += NUMERICS_LANES) {
        ROLLED
        for (size_t i = 0; i < NUMERICS_LANES; i++)
            lanes[i] = scores[at + i] > lanes[i] ? scores[at + i] : lanes[i];
    }
    CPU_UNROLL
    for (int step = WIDE / 2; step > 0; step /= 2) {
        ROLLED
        for (int i = 0; i < step; i++)
            lanes[i] = lanes[i + step] > lanes[i] ? lanes[i + step] : lanes[i];
    }
    return lanes[0];
}

static cpu_softmax softmax(float *scores, size_t n)
{
    const float max = largest_score(scores, n);
    vec_float sums[LANE_VECTORS] = {0};
    for (size_t at = 0; at < n; at += NUMERICS_LANES) {
        CPU_UNROLL
        for (int v = 0; v < LANE_VECTORS; v++) {
            const vec_float weights = exp_below_zero(vec_load(scores + at + v * VEC_LANES) - max);
            vec_store(scores + at + v * VEC_LANES, weights);
            sums[v] += weights;
        }
    }
    float lanes[NUMERICS_LANES];
    memcpy(lanes, sums, sizeof lanes);
    return (cpu_softmax){max, lanes_sum(lanes)};
}
