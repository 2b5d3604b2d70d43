/* How a tile of attention lies in its block's registers and shared memory. */
#pragma once

#include "backend/cuda/kernels/attention.cuh"

enum {
    QUERIES = 64,
    THREADS = SPAN_PAGES * WARP,
    QUERY_DIMS = 128, /* that are staged at a time */
    KEY_DIMS = 8,
    STEP = NUMERICS_PAGE / 2, /* keys */
    STEP_WEIGHTS = STEP * QUERIES + STEP / 4 * 8,
    MAX_SLICE = 128, /* dims of the output */
};

struct merging_query : tile_query {
    span_softmax total;
    merge_factors factors; /* of the current span */
    float scale;           /* 1 / total.sum */
};

struct tile_room {
    union {
        struct {
            float queries[QUERY_DIMS][QUERIES];
            float keys[SPAN_PAGES][KEY_DIMS][NUMERICS_PAGE];
        } scoring;
        struct {
            float values[2][STEP * MAX_SLICE];
            float weights[2][STEP_WEIGHTS];
        } weighing;
    };
    float maxima[SPAN_PAGES][QUERIES];
    float lanes[NUMERICS_LANES][QUERIES];
    merging_query queries[QUERIES];
    uint8_t *const *tables[QUERIES]; /* by the tile's rows, as is the next */
    int positions[QUERIES];
    const void *pages[SPAN_PAGES];
};

/* Rows of one sequence at consecutive positions, in one span. Keys count from its start. */
struct tile_span {
    int index, warp;
    key_range any, all; /* seen by any of the rows, and by all of them */
};

/* A warp is 4 quads of queries by 8 quads of keys or dims. Lanes that differ in only one of the low
 * two bits read the same 16 bytes, which halves the time that shared memory takes over them. */
DEVICE int lane_query()
{
    return 4 * ((threadIdx.x & 1) | (threadIdx.x >> 3 & 2));
}

DEVICE int lane_column()
{
    return 4 * (threadIdx.x >> 1 & 7);
}

/* [i][j] is of query lane_query() + spread<16>(i) and key lane_column() + spread<STEP>(j). */
typedef float lane_scores[16][8];

template <int STRIDE> DEVICE int spread(int index)
{
    return index / 4 * STRIDE + index % 4;
}

/* Where a key's weights are in a step. The skew spreads a warp's writes over the banks. */
DEVICE int weights_at(int key)
{
    return key * QUERIES + key / 4 * 8;
}

/* The same in every lane, in a way that lets the compiler see so. */
DEVICE int own_warp()
{
    return __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0);
}

/* Four elements of a page, on their way to shared memory. */
DEVICE float4 fetch_quad(const float *from)
{
    return __ldcg((const float4 *)from);
}

DEVICE uint2 fetch_quad(const uint16_t *from)
{
    return __ldcg((const uint2 *)from);
}

DEVICE uint32_t fetch_quad(const int8_t *from)
{
    return __ldcg((const uint32_t *)from);
}

template <typename Element> using page_quad = decltype(fetch_quad((const Element *)NULL));

DEVICE float4 widened(float4 quad)
{
    return quad;
}

DEVICE float4 widened(uint2 quad)
{
    return make_float4(widen_half(quad.x), widen_half(quad.x >> 16), widen_half(quad.y),
                       widen_half(quad.y >> 16));
}

/* Quantised elements, and their scales. */
DEVICE float4 widened(uint32_t quad, float4 scales)
{
    return make_float4(widen_byte(quad, 0) * scales.x, widen_byte(quad, 1) * scales.y,
                       widen_byte(quad, 2) * scales.z, widen_byte(quad, 3) * scales.w);
}

/* One term of each of a thread's chains. Loops leave their last terms pending, to have work at hand
 * while their next reads of shared memory are under way. */
template <int M, int N> struct terms {
    float left[M], right[N];
};

/* Adding -0 changes nothing, not even the sign of a zero. */
template <int M, int N> DEVICE terms<M, N> no_terms()
{
    terms<M, N> none = {};
#pragma unroll
    for (int j = 0; j < N; j++)
        none.right[j] = -0.0f;
    return none;
}

template <int M, int N> DEVICE terms<M, N> read_terms(const float *left, const float *right)
{
    terms<M, N> next;
#pragma unroll
    for (int j = 0; j < N; j += 4)
        read_four(next.right + j, right + spread<STEP>(j));
#pragma unroll
    for (int i = 0; i < M; i += 4)
        read_four(next.left + i, left + spread<16>(i));
    return next;
}

template <int M, int N> DEVICE void add_terms(float (&sums)[M][N], const terms<M, N> &next)
{
#pragma unroll
    for (int i = 0; i < M; i++)
#pragma unroll
        for (int j = 0; j < N; j++)
            sums[i][j] = fmaf(next.left[i], next.right[j], sums[i][j]);
}
