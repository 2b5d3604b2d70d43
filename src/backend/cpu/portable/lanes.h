#pragma once

#include "backend/cpu/kernels.h"

/* The one reduction tree: lane i takes lane i + 8, then i + 4, i + 2 and i + 1. */
static inline float lanes_sum(float lanes[NUMERICS_LANES])
{
    CPU_UNROLL
    for (int step = NUMERICS_LANES / 2; step > 0; step /= 2)
        for (int i = 0; i < step; i++)
            lanes[i] += lanes[i + step];
    return lanes[0];
}
