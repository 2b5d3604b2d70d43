/* Reads float weights into vectors. Lanes run along a row. Where a vector holds fewer than
 * NUMERICS_LANES, a block has several parts, whose sums never meet before the final tree. */
#pragma once

#include "backend/cpu/vector/common.h"

typedef enum {
    WEIGHTS_F32,
    WEIGHTS_F16,
    WEIGHTS_BF16,
    WEIGHTS_NATIVE_BF16,
    WEIGHTS_FP8,
    WEIGHTS_SMALL_FP8,    /* at 1/256 of their value, for inputs at 256 times theirs */
    WEIGHTS_PANEL,        /* f32 [row / PANEL_ROWS][block][part][row % PANEL_ROWS][odd, even] */
    WEIGHTS_SCALED_PANEL, /* the same, from a format with a scale plane */
} weight_kind;

enum { PARTS = NUMERICS_LANES / VEC_LANES, PANEL_ROWS = VEC_REGISTERS / 8 };

CPU_INLINE bool is_fp8(weight_kind kind)
{
    return kind == WEIGHTS_FP8 || kind == WEIGHTS_SMALL_FP8;
}

CPU_INLINE bool is_panel(weight_kind kind)
{
    return kind >= WEIGHTS_PANEL;
}

CPU_INLINE bool is_scaled(weight_kind kind)
{
    return is_fp8(kind) || kind == WEIGHTS_SCALED_PANEL;
}

CPU_INLINE size_t weight_bytes(weight_kind kind)
{
    return kind == WEIGHTS_F32 || is_panel(kind) ? 4 : is_fp8(kind) ? 1 : 2;
}

/* Of one row. */
CPU_INLINE size_t part_bytes(weight_kind kind)
{
    return 2 * VEC_LANES * weight_bytes(kind);
}

/* As widen_fp8 does it, from signed bytes times 128, but for the factor of 256. Bit 14 is a copy of
 * the sign, and must be set for a NaN alone, which is the one magnitude that carries into it. */
CPU_INLINE vec_float widen_fp8(vec_shorts shifted, bool second)
{
    return vec_widen_halves(shifted ^ ((shifted + 0x80) & 0x4000), second);
}

/* The odd or the even weights of VEC_LANES pairs. The native kind takes both at once. */
CPU_INLINE vec_float load_weights(weight_kind kind, const uint8_t *pairs, bool odd)
{
    if (is_fp8(kind)) {
        const vec_float small = widen_fp8(vec_split_byte_pairs(pairs), !odd);
        return kind == WEIGHTS_FP8 ? 256 * small : small;
    }
    if (is_panel(kind))
        return vec_load(odd ? pairs : pairs + sizeof(vec_float));
    if (kind == WEIGHTS_F32)
        return vec_alternate(vec_load(pairs), vec_load(pairs + sizeof(vec_float)), odd);
    const vec_bits words = vec_load_bits(pairs);
    if (kind == WEIGHTS_F16)
        return vec_from_halves(odd ? words >> 16 : words & 0xffff);
    if (kind == WEIGHTS_BF16)
        return (vec_float)(odd ? words & 0xffff0000 : words << 16);
    return (vec_float)words;
}

/* 2 VEC_LANES weights, in order. */
CPU_INLINE vec_float load_in_order(weight_kind kind, const uint8_t *weights, bool second)
{
    if (kind == WEIGHTS_FP8)
        return 256 * widen_fp8(vec_bytes_to_shorts(weights) * 128, second);
    weights += second * VEC_LANES * weight_bytes(kind);
    return kind == WEIGHTS_F16 ? vec_load_halves(weights)
                               : (vec_float)(vec_shorts_to_bits(weights) << 16);
}
