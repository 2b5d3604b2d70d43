/* A tile's weighted values in one span. */
#pragma once

#include "backend/cuda/kernels/attention_tile.cuh"

/* A thread's outputs in a slice of dims: [i][j] is of query() + spread<16>(i) and column() + j. */
template <int SLICE> struct lane_outputs {
    static constexpr int ROWS = SLICE / 16, WARPS_ACROSS = SLICE / WARP;
    float sums[ROWS][4];
    terms<ROWS, 4> pending;
    float lanes[4]; /* of four queries' sums of weights */

    DEVICE int query()
    {
        return threadIdx.x / WARP / WARPS_ACROSS * 4 * ROWS + lane_query();
    }

    DEVICE int column()
    {
        return threadIdx.x / WARP % WARPS_ACROSS * WARP + lane_column();
    }
};

template <typename Element, int SLICE> struct step_values {
    static constexpr int ACROSS = SLICE / 4, QUADS = STEP * ACROSS / THREADS;
    page_quad<Element> quads[QUADS];
    uint16_t scales[QUADS]; /* if they are quantised */
};

/* Threads past the end of a head repeat its last dims. */
template <typename Element, int SLICE>
DEVICE void fetch_values(step_values<Element, SLICE> &next, const tile_room &room, uint32_t step,
                         int dim, int first_dim)
{
    const int key = step % 2 * STEP + threadIdx.x / next.ACROSS;
    const int column = min(first_dim + (int)threadIdx.x % next.ACROSS * 4, dim - 4);
    const Element *page = (const Element *)room.pages[step / 2];
    const Element *from = page + (NUMERICS_PAGE + key) * dim + column + scale_bytes<Element>(dim);
#pragma unroll
    for (int i = 0; i < next.QUADS; i++)
        next.quads[i] = fetch_quad(from + i * (THREADS / next.ACROSS) * dim);
    if constexpr (IS_QUANTISED<Element>) {
        const uint16_t *scales = scales_of(page + quantised_side_bytes(dim), dim, column) + key;
#pragma unroll
        for (int i = 0; i < next.QUADS; i++)
            next.scales[i] = __ldcg(scales + i * (THREADS / next.ACROSS));
    }
}

template <int HALF> DEVICE void share_weights(tile_room &room, const lane_scores &weights)
{
    float *to = room.weighing.weights[HALF] + weights_at(lane_column()) + lane_query();
#pragma unroll
    for (int key = 0; key < 4; key++)
#pragma unroll
        for (int i = 0, j = 4 * HALF + key; i < 16; i += 4)
            *(float4 *)(to + weights_at(key) + spread<16>(i)) =
                make_float4(weights[i][j], weights[i + 1][j], weights[i + 2][j], weights[i + 3][j]);
}

template <typename Element, int SLICE>
DEVICE float4 widened(const step_values<Element, SLICE> &next, int index)
{
    if constexpr (IS_QUANTISED<Element>) {
        const float scale = widen_half(next.scales[index]);
        return widened(next.quads[index], make_float4(scale, scale, scale, scale));
    } else {
        return widened(next.quads[index]);
    }
}

template <typename Element, int SLICE>
DEVICE void stage_step(tile_room &room, const step_values<Element, SLICE> &next,
                       const lane_scores &weights, uint32_t step, uint32_t warp)
{
#pragma unroll
    for (int i = 0; i < next.QUADS; i++)
        ((float4 *)room.weighing.values[step % 2])[i * THREADS + threadIdx.x] = widened(next, i);
    if (step == warp * 2)
        share_weights<0>(room, weights);
    if (step == warp * 2 + 1)
        share_weights<1>(room, weights);
}

/* Takes the NUMERICS_LANES keys from `first` in a span. With MASKED, only where they are seen. */
template <bool MASKED, int SLICE>
DEVICE void weigh_keys(lane_outputs<SLICE> &own, const tile_room &room, uint32_t first,
                       int span_start)
{
    constexpr int ROWS = lane_outputs<SLICE>::ROWS;
    const float *all_weights = room.weighing.weights[first / STEP % 2] + weights_at(first % STEP);
    const float *weights = all_weights + own.query();
    const float *values =
        room.weighing.values[first / STEP % 2] + first % STEP * SLICE + own.column();
    float added[4];
    read_four(added, all_weights + weights_at(threadIdx.x / 16) + threadIdx.x % 16 * 4);
    if (MASKED) {
        add_terms(own.sums, own.pending);
        own.pending = no_terms<ROWS, 4>();
#pragma unroll 1
        for (int key = 0; key < NUMERICS_LANES; key++) {
            const terms<ROWS, 4> read =
                read_terms<ROWS, 4>(weights + weights_at(key), values + key * SLICE);
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                if (holds(room.queries[own.query() + spread<16>(i)].seen, span_start + first + key))
#pragma unroll
                    for (int j = 0; j < 4; j++)
                        own.sums[i][j] = fmaf(read.left[i], read.right[j], own.sums[i][j]);
        }
    } else {
#pragma unroll
        for (int key = 0; key < NUMERICS_LANES; key++) {
            const terms<ROWS, 4> read =
                read_terms<ROWS, 4>(weights + weights_at(key), values + key * SLICE);
            add_terms(own.sums, own.pending);
            own.pending = read;
        }
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        own.lanes[i] += added[i];
}

/* `next` holds the first step's values. A step is staged in the middle of the one before it, when
 * other warps have work to hide that behind. */
template <typename Element, int SLICE>
DEVICE void weigh_slice(tile_room &room, lane_outputs<SLICE> &own,
                        step_values<Element, SLICE> &next, const lane_scores &weights,
                        const tile_span &span, int dim, int first_dim)
{
    const int first_step = span.any.start / STEP, last_step = (span.any.end - 1) / STEP;
    stage_step(room, next, weights, first_step, span.warp);
    fetch_values(next, room, min(first_step + 1, last_step), dim, first_dim);
    own.pending = no_terms<lane_outputs<SLICE>::ROWS, 4>();
    __syncthreads();
#pragma unroll 1
    for (int step = first_step; step <= last_step; step++) {
        const int first = step * STEP;
        const auto stage = [&] {
            stage_step(room, next, weights, step + 1, span.warp);
            fetch_values(next, room, min(step + 2, last_step), dim, first_dim);
        };
        if (first >= span.all.start && first + STEP <= span.all.end) {
            weigh_keys<false>(own, room, first, 0);
            stage();
            weigh_keys<false>(own, room, first + NUMERICS_LANES, 0);
        } else {
            stage();
#pragma unroll 1
            for (int at = first; at < first + STEP; at += NUMERICS_LANES)
                weigh_keys<true>(own, room, at, span.index * NUMERICS_SPAN);
        }
        __syncthreads();
    }
    add_terms(own.sums, own.pending);
}
