/* A quantised page of attention, on every back end. Each NUMERICS_BLOCK values of a position's key
 * or value, the last 16 on their own if need be, are a Q8_0 block: signed bytes and an f16 scale.
 * Each side of a KV head has its bytes where a plain page has halves, and then its scales,
 * [block][position]. A byte times its scale is exact in f32, and enters the same chains. */
#pragma once

#include "backend/numerics.h"
#include "format/q8.h"

SHARED_INLINE uint32_t quantised_blocks(uint32_t head_dim)
{
    return (head_dim + NUMERICS_BLOCK - 1) / NUMERICS_BLOCK;
}

SHARED_INLINE uint32_t quantised_scale_bytes(uint32_t head_dim)
{
    return quantised_blocks(head_dim) * NUMERICS_PAGE * (uint32_t)sizeof(uint16_t);
}

SHARED_INLINE uint32_t quantised_side_bytes(uint32_t head_dim)
{
    return head_dim * NUMERICS_PAGE + quantised_scale_bytes(head_dim);
}
