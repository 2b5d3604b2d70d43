/* The one product behind scores, weighted latents and the indexer: rows of floats, one for each
 * head, times values from pages. Each output is one FMA chain in ascending order.
 *
 * The depth is taken in whole chunks. Past its end the left side holds -0 and the right side +0,
 * and adding their product changes no float, not even a zero's sign. */
#pragma once

#include "backend/cuda/kernels/latent.cuh"

/* A block has HEADS x COLUMNS outputs, and each of its threads OWN_HEADS x OWN_COLUMNS. */
template <int HEADS_, int COLUMNS_, int OWN_HEADS_, int OWN_COLUMNS_, int CHUNK_> struct tiling {
    static constexpr int HEADS = HEADS_, COLUMNS = COLUMNS_, CHUNK = CHUNK_;
    static constexpr int OWN_HEADS = OWN_HEADS_, OWN_COLUMNS = OWN_COLUMNS_;
    static constexpr int DOWN = HEADS / OWN_HEADS, ACROSS = COLUMNS / OWN_COLUMNS; /* threads */
    static_assert(DOWN * ACROSS == LATENT_THREADS && LATENT_PADDING % CHUNK == 0, "");
};

/* For few rows, where there would not be a large tile for every processor. */
using small_tiling = tiling<TILE_SMALL_HEADS, TILE_SMALL_COLUMNS, 2, 4, 64>;

/* Neighbouring lanes share their heads or their columns, which halves the reads of shared memory.
 */
template <typename Tiling> DEVICE int thread_down()
{
    return threadIdx.x / (2 * Tiling::ACROSS) * 2 + threadIdx.x % 2;
}

template <typename Tiling> DEVICE int thread_across()
{
    return threadIdx.x / 2 % Tiling::ACROSS;
}

template <typename Tiling> DEVICE int own_head(int i)
{
    return thread_down<Tiling>() + i * Tiling::DOWN;
}

/* The right side's lines, in which values lie side by side, are either its columns or its steps in
 * depth. A thread's columns are single in the first case, and come in fours in the second. */
enum line_kind { LINES_ARE_COLUMNS, LINES_ARE_STEPS };

template <typename Tiling, line_kind KIND> DEVICE int own_column(int j)
{
    return KIND == LINES_ARE_COLUMNS
               ? thread_across<Tiling>() + j * Tiling::ACROSS
               : 4 * (thread_across<Tiling>() + j / 4 * Tiling::ACROSS) + j % 4;
}

/* Blocks that should fit on a processor. Floats take twice the registers on their way in. */
#define TILE_BLOCKS(Element) (sizeof(Element) == sizeof(float) ? 2 : 3)

/* Four values as they are stored. */
template <typename Element> struct stored_quad;
template <> struct stored_quad<float> {
    using type = float4;
};
template <> struct stored_quad<uint16_t> {
    using type = uint2;
};

DEVICE float4 widen_quad(float4 stored)
{
    return stored;
}

DEVICE float4 widen_quad(uint2 stored)
{
    return make_float4(widen_half(stored.x), widen_half(stored.x >> 16), widen_half(stored.y),
                       widen_half(stored.y >> 16));
}

/* One side of a chunk, in shared memory. The extra quad spreads the lines over the banks. */
template <int LINES_, int LENGTH> struct panel {
    static constexpr int LINES = LINES_, QUADS = LENGTH / 4;
    static constexpr int OWN = LINES * QUADS / LATENT_THREADS; /* quads that a thread brings */
    float4 lines[LINES][QUADS + 1];
};

template <typename Tiling, line_kind KIND> struct tile_room {
    using left_panel = panel<Tiling::HEADS, Tiling::CHUNK>;
    using right_panel = panel<KIND == LINES_ARE_COLUMNS ? Tiling::COLUMNS : Tiling::CHUNK,
                              KIND == LINES_ARE_COLUMNS ? Tiling::CHUNK : Tiling::COLUMNS>;
    left_panel left[2]; /* for even and odd chunks */
    right_panel right;
};

/* Of the ith quad that a thread brings. */
template <typename Panel> DEVICE int quad_line(int i)
{
    return threadIdx.x / Panel::QUADS + i * (LATENT_THREADS / Panel::QUADS);
}

template <typename Panel> DEVICE int quad_offset()
{
    return threadIdx.x % Panel::QUADS * 4;
}

template <typename Panel> DEVICE float4 *own_quad(Panel &side, int i)
{
    return &side.lines[quad_line<Panel>(i)][threadIdx.x % Panel::QUADS];
}

DEVICE void spread_quad(float *to, float4 quad)
{
    to[0] = quad.x;
    to[1] = quad.y;
    to[2] = quad.z;
    to[3] = quad.w;
}

template <typename Tiling, line_kind KIND>
DEVICE void multiply_chunk(float (&sums)[Tiling::OWN_HEADS][Tiling::OWN_COLUMNS],
                           const tile_room<Tiling, KIND> &room, int parity)
{
    constexpr int N = Tiling::OWN_COLUMNS;
#pragma unroll(128 / (Tiling::OWN_HEADS * N)) /* 512 FMAs */
    for (int quad = 0; quad < Tiling::CHUNK / 4; quad++) {
        float left[Tiling::OWN_HEADS][4], right[4 * N];
#pragma unroll
        for (int i = 0; i < Tiling::OWN_HEADS; i++)
            spread_quad(left[i], room.left[parity].lines[own_head<Tiling>(i)][quad]);
#pragma unroll
        for (int j = 0; j < N; j++) /* [column][step], or [step][column] */
            spread_quad(right + 4 * j,
                        KIND == LINES_ARE_COLUMNS
                            ? room.right.lines[own_column<Tiling, KIND>(j)][quad]
                            : room.right.lines[4 * quad + j / (N / 4)]
                                              [own_column<Tiling, KIND>(4 * j % N) / 4]);
#pragma unroll
        for (int step = 0; step < 4; step++)
#pragma unroll
            for (int i = 0; i < Tiling::OWN_HEADS; i++)
#pragma unroll
                for (int j = 0; j < N; j++)
                    sums[i][j] = fmaf(
                        left[i][step],
                        right[KIND == LINES_ARE_COLUMNS ? 4 * j + step : N * step + j], sums[i][j]);
    }
}

/* The tile's first head, and those that follow it, of which there is at least one. */
struct left_side {
    const float *values;
    int stride, n_heads;
};

/* find(step, column) gives the place of the four values of a line that start there, or null for
 * zeros. Each chunk is fetched while the one before it is multiplied. It ends on a barrier.
 */
template <typename Element, typename Tiling, line_kind KIND, typename Find>
DEVICE void multiply_tile(float (&sums)[Tiling::OWN_HEADS][Tiling::OWN_COLUMNS],
                          tile_room<Tiling, KIND> &room, left_side left, int depth, Find find)
{
    using Left = typename tile_room<Tiling, KIND>::left_panel;
    using Right = typename tile_room<Tiling, KIND>::right_panel;
    using Quad = typename stored_quad<Element>::type;
    Quad right_quads[Right::OWN];
    const auto fetch = [&](int first) {
#pragma unroll
        for (int i = 0; i < Left::OWN; i++) {
            const int head = min(quad_line<Left>(i), left.n_heads - 1);
            copy_async(own_quad(room.left[first / Tiling::CHUNK % 2], i),
                       left.values + (head * left.stride + quad_offset<Left>() + first));
        }
        commit_copies();
#pragma unroll
        for (int i = 0; i < Right::OWN; i++) {
            const int line = quad_line<Right>(i), offset = quad_offset<Right>();
            const Element *place =
                KIND == LINES_ARE_COLUMNS ? find(first + offset, line) : find(first + line, offset);
            right_quads[i] = place ? __ldcg((const Quad *)place) : Quad{};
        }
    };
#pragma unroll
    for (int i = 0; i < Tiling::OWN_HEADS; i++)
#pragma unroll
        for (int j = 0; j < Tiling::OWN_COLUMNS; j++)
            sums[i][j] = 0;
    fetch(0);
    for (int first = 0; first < depth; first += Tiling::CHUNK) {
#pragma unroll
        for (int i = 0; i < Right::OWN; i++)
            *own_quad(room.right, i) = widen_quad(right_quads[i]);
        await_copies<0>();
        __syncthreads();
        if (first + Tiling::CHUNK < depth)
            fetch(first + Tiling::CHUNK);
        multiply_chunk(sums, room, first / Tiling::CHUNK % 2);
        __syncthreads();
    }
}
