/* A tile's scores in one span, and the weights that they become. */
#pragma once

#include "backend/cuda/kernels/attention_tile.cuh"

/* A thread transposes squares of 4 queries by 4 dims. */
DEVICE void stage_queries(tile_room &room, const float *q, int dim, int count)
{
    enum { PASS = 64 };
    const int thread = threadIdx.x, query = 4 * ((thread & 7) | (thread >> 2 & 8));
    const int column = 4 * ((thread >> 3 & 3) | (thread >> 4 & 12));
    float squares[QUERY_DIMS / PASS][4][4];
#pragma unroll
    for (int pass = 0; pass < QUERY_DIMS / PASS; pass++)
#pragma unroll
        for (int i = 0; i < 4; i++)
            read_four(squares[pass][i], q + (size_t)room.queries[query + i].index * dim +
                                            min(pass * PASS + column, count - 4));
#pragma unroll
    for (int pass = 0; pass < QUERY_DIMS / PASS; pass++)
#pragma unroll
        for (int j = 0; j < 4; j++)
            *(float4 *)&room.scoring.queries[pass * PASS + column + j][query] = make_float4(
                squares[pass][0][j], squares[pass][1][j], squares[pass][2][j], squares[pass][3][j]);
}

/* A warp stages its own keys, so it seldom waits for another. One with no page only helps. */
template <typename Element>
DEVICE void score_page(tile_room &room, lane_scores &scores, const float *q, const Element *page,
                       bool has_page, int dim)
{
    enum { QUADS = KEY_DIMS * NUMERICS_PAGE / 4 / WARP };
    const int lane = threadIdx.x % WARP;
    float *keys = room.scoring.keys[threadIdx.x / WARP][0];
    page_quad<Element> next[QUADS] = {};
    [[maybe_unused]] uint2 scales = {}; /* a lane's quads are all of the same four keys */
    const auto fetch = [&](int first_dim) {
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            next[i] = fetch_quad(page + 4 * lane + first_dim * NUMERICS_PAGE + i * 4 * WARP);
        if constexpr (IS_QUANTISED<Element>)
            scales = fetch_quad(scales_of(page, dim, first_dim) + 4 * lane % NUMERICS_PAGE);
    };
    if (has_page)
        fetch(0);
    for (int first = 0; first < dim; first += QUERY_DIMS) {
        const int count = min((int)QUERY_DIMS, dim - first);
        if (first)
            __syncthreads();
        stage_queries(room, q + first, dim, count);
        __syncthreads();
        if (!has_page)
            continue;
        terms<16, 8> pending = no_terms<16, 8>();
#pragma unroll 1
        for (int d = 0; d < count; d += KEY_DIMS) {
#pragma unroll
            for (int i = 0; i < QUADS; i++)
                if constexpr (IS_QUANTISED<Element>)
                    ((float4 *)keys)[i * WARP + lane] = widened(next[i], widened(scales));
                else
                    ((float4 *)keys)[i * WARP + lane] = widened(next[i]);
            fetch(first + d + KEY_DIMS); /* the last of these reads values, to no effect */
            __syncwarp();
#pragma unroll
            for (int i = 0; i < KEY_DIMS; i++) {
                const terms<16, 8> read =
                    read_terms<16, 8>(room.scoring.queries[d + i] + lane_query(),
                                      keys + i * NUMERICS_PAGE + lane_column());
                add_terms(scores, pending);
                pending = read;
            }
            __syncwarp();
        }
        add_terms(scores, pending);
    }
}

DEVICE void hide_scores(const tile_room &room, lane_scores &scores, int first_key)
{
#pragma unroll
    for (int i = 0; i < 16; i++) {
        const key_range seen = room.queries[lane_query() + spread<16>(i)].seen;
        const key_range own = within(seen, first_key + lane_column(), NUMERICS_PAGE);
#pragma unroll
        for (int j = 0; j < 8; j++)
            scores[i][j] = holds(own, spread<STEP>(j)) ? scores[i][j] : -INFINITY;
    }
}

/* Lanes trade halves of their queries, until each has the page's maxima of two. */
DEVICE void share_maxima(tile_room &room, const lane_scores &scores)
{
    float largest[16];
#pragma unroll
    for (int i = 0; i < 16; i++) {
        largest[i] = -INFINITY;
#pragma unroll
        for (int j = 0; j < 8; j++)
            largest[i] = fmaxf(largest[i], scores[i][j]);
    }
#pragma unroll
    for (int half = 8; half >= 2; half /= 2) {
        const bool upper = threadIdx.x & half;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (i >= half)
                continue;
            const float low = largest[i], high = largest[i + half];
            largest[i] =
                fmaxf(upper ? high : low, __shfl_xor_sync(ALL_LANES, upper ? low : high, half));
        }
    }
    *(float2 *)&room.maxima[threadIdx.x / WARP][lane_query() + spread<16>(threadIdx.x & 14)] =
        make_float2(largest[0], largest[1]);
}

DEVICE float span_max(const tile_room &room, int query)
{
    float largest = room.maxima[0][query];
#pragma unroll
    for (int page = 1; page < SPAN_PAGES; page++)
        largest = fmaxf(largest, room.maxima[page][query]);
    return largest;
}

DEVICE void soften(const tile_room &room, lane_scores &scores)
{
    const int lane = threadIdx.x % WARP;
    const float maxima[2] = {span_max(room, lane), span_max(room, WARP + lane)};
#pragma unroll
    for (int i = 0; i < 16; i++) {
        const float largest =
            __shfl_sync(ALL_LANES, maxima[i / 8], lane_query() + spread<16>(i % 8));
#pragma unroll
        for (int j = 0; j < 8; j++)
            scores[i][j] = maths_exp(scores[i][j] - largest);
    }
}
