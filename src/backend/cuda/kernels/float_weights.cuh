/* Reads weights as floats, from the stored bytes at any alignment. */
#pragma once

#include "backend/cuda/kernels/float_products.h"
#include "backend/cuda/kernels/product.cuh"
#include "format/format.h"

/* DEVICE, for a member function that is not static. */
#define MEMBER __device__ __forceinline__

enum { PIECE_BYTES = 16 };

template <float_weights WEIGHTS>
constexpr int WEIGHT_BYTES = WEIGHTS == WEIGHTS_FP8                              ? 1
                             : WEIGHTS == WEIGHTS_F16 || WEIGHTS == WEIGHTS_BF16 ? 2
                                                                                 : 4;

DEVICE int smaller(int a, int b)
{
    return a < b ? a : b;
}

DEVICE bool is_aligned(const void *address)
{
    return (uintptr_t)address % PIECE_BYTES == 0;
}

/* It reads only aligned words that hold some of the piece. */
DEVICE uint4 load_piece(const uint8_t *from)
{
    if (is_aligned(from))
        return *(const uint4 *)from;
    const uint32_t skipped = (uintptr_t)from % 4, shift = 8 * skipped;
    const uint32_t *words = (const uint32_t *)(from - skipped);
    const uint32_t last = skipped ? words[4] : 0;
    return make_uint4(
        __funnelshift_r(words[0], words[1], shift), __funnelshift_r(words[1], words[2], shift),
        __funnelshift_r(words[2], words[3], shift), __funnelshift_r(words[3], last, shift));
}

/* Of the low 16 bits. */
DEVICE float2 widen_fp8_pair(uint32_t bits)
{
#ifdef CONVERTS_FP8
    const uint32_t halves = halves_from_fp8(bits);
    return make_float2(widen_half(halves), widen_half(halves >> 16));
#else
    /* e4m3 lines up with a half of 1/256 its value. Only a NaN carries into the top bit. */
    const uint32_t spread = __byte_perm(bits, 0, 0x1404), magnitudes = spread >> 1 & 0x3f803f80;
    const uint32_t halves =
        (spread & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    return make_float2(256 * widen_half(halves), 256 * widen_half(halves >> 16));
#endif
}

/* Of a format that is narrower than f32. */
template <float_weights WEIGHTS> DEVICE float2 widen_pair(uint32_t bits)
{
    if constexpr (WEIGHTS == WEIGHTS_FP8)
        return widen_fp8_pair(bits);
    else if constexpr (WEIGHTS == WEIGHTS_F16)
        return make_float2(widen_half(bits), widen_half(bits >> 16));
    else
        return make_float2(float_from_bits(bits << 16), float_from_bits(bits & 0xffff0000));
}

/* This and the next read aligned values. */
template <float_weights WEIGHTS> DEVICE float2 read_pair(const uint8_t *at)
{
    if constexpr (WEIGHT_BYTES<WEIGHTS> == 4)
        return *(const float2 *)at;
    else if constexpr (WEIGHT_BYTES<WEIGHTS> == 2)
        return widen_pair<WEIGHTS>(*(const uint32_t *)at);
    else
        return widen_pair<WEIGHTS>(*(const uint16_t *)at);
}

template <float_weights WEIGHTS> DEVICE float4 read_quad(const uint8_t *at)
{
    if constexpr (WEIGHT_BYTES<WEIGHTS> == 4) {
        return *(const float4 *)at;
    } else {
        uint2 bits;
        if constexpr (WEIGHT_BYTES<WEIGHTS> == 2)
            bits = *(const uint2 *)at;
        else
            bits = make_uint2(*(const uint32_t *)at, *(const uint32_t *)at >> 16);
        const float2 low = widen_pair<WEIGHTS>(bits.x), high = widen_pair<WEIGHTS>(bits.y);
        return make_float4(low.x, low.y, high.x, high.y);
    }
}

/* Rounds the bits of two floats. */
DEVICE uint32_t bf16_pair(uint32_t low, uint32_t high)
{
#ifdef CONVERTS_BF16
    return round_to_bf16(float_from_bits(low), float_from_bits(high));
#else
    return bf16_from_float(float_from_bits(low)) | (uint32_t)bf16_from_float(float_from_bits(high))
                                                       << 16;
#endif
}

/* One step of a lane's chain: the odd column comes first. */
DEVICE float add_pair(float lane, float2 w, float2 x)
{
    return fmaf(w.x, x.x, fmaf(w.y, x.y, lane));
}

DEVICE float load_plane_scale(const uint8_t *line, uint32_t id, uint32_t index)
{
    if (id == FORMAT_F32 && (uintptr_t)line % sizeof(float) == 0)
        return ((const float *)line)[index];
    const uint8_t *at = line + index * (id == FORMAT_F32 ? 4 : 2);
    const uint32_t low = at[0] | (uint32_t)at[1] << 8;
    if (id == FORMAT_F32)
        return float_from_bits(low | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24);
    return id == FORMAT_F16 ? widen_half(low) : float_from_bits(low << 16);
}

/* Gives the scale of each run of columns of one row in turn, and loads it well before then. SHARERS
 * neighbouring threads have the same row, and load one run's each. */
template <int SHARERS> struct scale_feed {
    const uint8_t *line;
    uint32_t id, runs_per_scale;
    int last_run, run;
    float held, ahead;
};

template <int SHARERS> DEVICE float load_run_scale(const scale_feed<SHARERS> &feed, int first_run)
{
    const uint32_t run = smaller(first_run + (int)(threadIdx.x % SHARERS), feed.last_run);
    return load_plane_scale(feed.line, feed.id,
                            feed.runs_per_scale == 1 ? run : run / feed.runs_per_scale);
}

template <int SHARERS>
DEVICE void start_scales(scale_feed<SHARERS> &feed, const product_matrix &m, const uint8_t *line,
                         uint32_t columns, uint32_t run_columns)
{
    feed.line = line;
    feed.id = m.scale_format;
    feed.runs_per_scale = m.scale_columns / run_columns;
    feed.last_run = (int)((columns - 1) / run_columns);
    feed.run = 0;
    feed.held = load_run_scale(feed, 0);
    feed.ahead = load_run_scale(feed, SHARERS);
}

/* The whole warp calls it. */
template <int SHARERS> DEVICE float next_scale(scale_feed<SHARERS> &feed)
{
    float scale = feed.held;
    if constexpr (SHARERS > 1)
        scale = __shfl_sync(ALL_LANES, scale,
                            (int)(threadIdx.x % WARP / SHARERS * SHARERS) + feed.run % SHARERS);
    if (++feed.run % SHARERS == 0) {
        feed.held = feed.ahead;
        feed.ahead = load_run_scale(feed, feed.run + SHARERS);
    }
    return scale;
}
