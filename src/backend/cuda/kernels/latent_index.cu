/* The indexer: scores every position of a row, and lists the best in ascending order. */
#include "backend/cuda/kernels/latent_tiles.cuh"

/* ---- Scores ---- */

using index_tiling = tiling<TILE_INDEX_HEADS, TILE_INDEX_COLUMNS, 8, 8, 16>;

/* Orders as the scores do, with -0 equal to 0, and a NaN of any sign or payload lowest. */
DEVICE uint32_t rank_of(float score)
{
    const uint32_t bits = float_bits(score), magnitude = bits & 0x7fffffff;
    return magnitude > 0x7f800000 ? 0
           : bits >> 31           ? 0x80000000 - magnitude
                                  : 0x80000000 + magnitude;
}

/* A position's heads are spread over threads, and meet here for the one chain that weighs them. */
template <typename Tiling> union index_room {
    tile_room<Tiling, LINES_ARE_STEPS> tile;
    panel<Tiling::HEADS, Tiling::COLUMNS> dots;
};

template <typename Tiling>
DEVICE void share_dots(index_room<Tiling> &room,
                       const float (&sums)[Tiling::OWN_HEADS][Tiling::OWN_COLUMNS])
{
#pragma unroll
    for (int i = 0; i < Tiling::OWN_HEADS; i++)
#pragma unroll
        for (int j = 0; j < Tiling::OWN_COLUMNS; j += 4)
            room.dots.lines[own_head<Tiling>(i)][own_column<Tiling, LINES_ARE_STEPS>(j) / 4] =
                make_float4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);
}

template <typename Element, typename Tiling>
static __global__ void __launch_bounds__(LATENT_THREADS, TILE_BLOCKS(Element))
    index_scores(const index_arguments args)
{
    using Keys = typename tile_room<Tiling, LINES_ARE_STEPS>::right_panel;
    __shared__ index_room<Tiling> room;
    __shared__ float weights[Tiling::HEADS];
    const int index = blockIdx.x % args.n_rows, first = blockIdx.x / args.n_rows * Tiling::COLUMNS;
    const int thread = threadIdx.x;
    follow_earlier_kernels();
    const card_row row = args.at.rows[index];
    if (!row_list(args.at, row) || first > row.position)
        return;
    /* A thread brings the same four positions at every step. Stale ones reach only their own ranks,
     * which are never read. */
    const int brought = first + quad_offset<Keys>();
    const Element *keys =
        brought <= row.position ? index_key_of<const Element>(args.at, row, brought) : nullptr;
    float scores[2] = {0, 0}; /* of positions 2 * thread and the next */
    for (int first_head = 0; first_head < args.n_heads; first_head += Tiling::HEADS) {
        const size_t head = (size_t)index * args.n_heads + first_head;
        const int n_heads = min(args.n_heads - first_head, (int)Tiling::HEADS);
        if (thread < n_heads)
            weights[thread] = args.weights[head + thread];
        const left_side queries = {args.queries + head * args.query_stride, args.query_stride,
                                   n_heads};
        float sums[Tiling::OWN_HEADS][Tiling::OWN_COLUMNS];
        multiply_tile<Element>(sums, room.tile, queries, args.head_dim, [&](int step, int) {
            return keys && step < args.head_dim ? keys + step * NUMERICS_PAGE : nullptr;
        });
        share_dots(room, sums);
        __syncthreads();
        if (2 * thread < Tiling::COLUMNS) {
#pragma unroll 8
            for (int i = 0; i < n_heads; i++) {
                const float2 dots = ((const float2 *)room.dots.lines[i])[thread];
                scores[0] = fmaf(weights[i], dots.x > 0 ? dots.x : 0, scores[0]);
                scores[1] = fmaf(weights[i], dots.y > 0 ? dots.y : 0, scores[1]);
            }
        }
        __syncthreads();
    }
    if (2 * thread < Tiling::COLUMNS)
        ((uint2 *)(args.ranks + (size_t)index * args.rank_stride + first))[thread] =
            make_uint2(rank_of(scores[0]), rank_of(scores[1]));
}

const void *kernel_index_scores(bool exact, bool small)
{
    if (exact)
        return small ? KERNEL_HANDLE(index_scores<float, small_tiling>)
                     : KERNEL_HANDLE(index_scores<float, index_tiling>);
    return small ? KERNEL_HANDLE(index_scores<uint16_t, small_tiling>)
                 : KERNEL_HANDLE(index_scores<uint16_t, index_tiling>);
}

/* ---- Selection ----
 * Each pass counts one byte of the ranks that match the threshold so far, highest byte first. Every
 * segment settles that byte for itself from the counts of all, which also tell it where its own
 * part of the list starts. */

enum { LANE_DIGITS = SELECT_DIGITS / WARP };

/* Past the row's end they are 0. Those lose every tie, and so are never listed. */
struct own_ranks {
    uint32_t ranks[SELECT_RUN];
    int first;
};

DEVICE int digit_shift(int pass)
{
    return 8 * (SELECT_PASSES - 1 - pass);
}

/* Over this lane and those below it. */
DEVICE uint32_t warp_running_sum(uint32_t value)
{
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        const uint32_t below = __shfl_up_sync(ALL_LANES, value, step);
        value += (int)threadIdx.x % WARP >= step ? below : 0;
    }
    return value;
}

template <int COUNT> DEVICE void load_words(uint32_t (&to)[COUNT], const uint32_t *from)
{
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        const uint4 quad = *(const uint4 *)(from + i);
        to[i] = quad.x;
        to[i + 1] = quad.y;
        to[i + 2] = quad.z;
        to[i + 3] = quad.w;
    }
}

DEVICE own_ranks load_ranks(const uint32_t *ranks, int first, int last)
{
    own_ranks own = {{0}, first};
    if (first <= last)
        load_words(own.ranks, ranks + first);
#pragma unroll
    for (int i = 0; i < SELECT_RUN; i++)
        own.ranks[i] = first + i <= last ? own.ranks[i] : 0;
    return own;
}

/* Counts are kept highest digit first. */
struct select_room {
    uint32_t counts[SELECT_PASSES][SELECT_DIGITS];
    uint32_t earlier[SELECT_DIGITS]; /* the part of the last pass's that earlier segments have */
    uint32_t warp_totals[SELECT_MAX_THREADS / WARP];
    select_progress progress;
};

DEVICE void count_digits(select_room &room, const own_ranks &own, int pass)
{
    const uint32_t threshold = room.progress.threshold;
#pragma unroll
    for (int i = 0; i < SELECT_RUN; i++) {
        const uint32_t digit = (own.ranks[i] ^ threshold) >> digit_shift(pass);
        if (digit < SELECT_DIGITS) /* the higher ones match */
            atomicAdd(&room.counts[pass][SELECT_DIGITS - 1 - digit], 1u);
    }
}

/* [segment][SELECT_DIGITS] */
DEVICE uint32_t *counts_by_segment(const index_arguments &args, int pass)
{
    return args.counts + ((size_t)blockIdx.y * SELECT_PASSES + pass) * gridDim.x * SELECT_DIGITS;
}

DEVICE void add_segments(select_room &room, const uint32_t *counts, int n_segments, int pass)
{
    if (threadIdx.x >= SELECT_DIGITS)
        return;
    uint32_t all = 0, earlier = 0;
#pragma unroll 8
    for (int segment = 0; segment < n_segments; segment++) {
        const uint32_t count = counts[segment * SELECT_DIGITS + threadIdx.x];
        all += count;
        earlier += segment < (int)blockIdx.x ? count : 0;
    }
    room.counts[pass][threadIdx.x] = all;
    room.earlier[threadIdx.x] = earlier;
}

/* For the first warp. */
DEVICE void settle_digit(select_room &room, int pass)
{
    const select_progress before = room.progress;
    const int first = threadIdx.x * LANE_DIGITS;
    uint32_t all[LANE_DIGITS], earlier[LANE_DIGITS], lane_all = 0, lane_earlier = 0;
    load_words(all, room.counts[pass] + first);
    load_words(earlier, room.earlier + first);
#pragma unroll
    for (int i = 0; i < LANE_DIGITS; i++) {
        lane_all += all[i];
        lane_earlier += earlier[i];
    }
    uint32_t above = warp_running_sum(lane_all) - lane_all;
    uint32_t earlier_above = warp_running_sum(lane_earlier) - lane_earlier;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < LANE_DIGITS; i++) {
        const uint32_t digit = SELECT_DIGITS - 1 - (first + i);
        if (above < before.n_places && above + all[i] >= before.n_places)
            room.progress = {before.threshold | digit << digit_shift(pass), before.n_places - above,
                             before.n_earlier_above + earlier_above, earlier[i]};
        above += all[i];
        earlier_above += earlier[i];
    }
}

/* Ranks that equal the threshold take its places in order, so ties go to the lower position. */
DEVICE void list_positions(int32_t *list, const own_ranks &own, select_progress progress,
                           uint32_t *warp_totals)
{
    uint32_t above = 0, equal = 0; /* a bit for each position */
#pragma unroll
    for (int i = 0; i < SELECT_RUN; i++) {
        above |= own.ranks[i] > progress.threshold ? 1u << i : 0;
        equal |= own.ranks[i] == progress.threshold ? 1u << i : 0;
    }
    const uint32_t mine = __popc(above) | __popc(equal) << 16;
    uint32_t before = warp_running_sum(mine);
    if (threadIdx.x % WARP == WARP - 1)
        warp_totals[threadIdx.x / WARP] = before;
    __syncthreads();
    before -= mine;
#pragma unroll 4
    for (uint32_t warp = 0; warp < threadIdx.x / WARP; warp++)
        before += warp_totals[warp];
    uint32_t n_equal = progress.n_earlier_equal + (before >> 16);
    uint32_t at = progress.n_earlier_above + (before & 0xffff) + min(n_equal, progress.n_places);
    for (uint32_t left = above | equal; left; left &= left - 1) {
        const int i = __ffs(left) - 1;
        if (above >> i & 1 || n_equal++ < progress.n_places)
            list[at++] = own.first + i;
    }
}

static __global__ void __launch_bounds__(SELECT_MAX_THREADS, 1)
    index_select(const index_arguments args)
{
    __shared__ __align__(16) select_room room;
    const int thread = threadIdx.x, segment = blockIdx.x, length = blockDim.x * SELECT_RUN;
    for (int i = thread; i < SELECT_DIGITS; i += blockDim.x) {
        room.earlier[i] = 0;
        for (int pass = 0; pass < SELECT_PASSES; pass++)
            room.counts[pass][i] = 0;
    }
    follow_earlier_kernels();
    const card_row row = args.at.rows[blockIdx.y];
    int32_t *list = row_list(args.at, row);
    const int n_segments = row.position / length + 1, first = args.first_stage;
    if (!list || segment >= n_segments)
        return;
    const own_ranks own = load_ranks(args.ranks + (size_t)blockIdx.y * args.rank_stride,
                                     segment * length + thread * SELECT_RUN, row.position);
    select_progress *kept = args.progress + (size_t)blockIdx.y * gridDim.x + segment;
    if (thread == 0)
        room.progress = first ? *kept : select_progress{0, (uint32_t)args.at.top_k, 0, 0};
    if (first)
        add_segments(room, counts_by_segment(args, first - 1), n_segments, first - 1);
#pragma unroll 1
    for (int stage = first; stage < args.end_stage; stage++) {
        __syncthreads();
        if (stage > 0 && thread < WARP)
            settle_digit(room, stage - 1);
        __syncthreads();
        if (stage < SELECT_PASSES && own.first <= row.position)
            count_digits(room, own, stage);
    }
    if (args.end_stage > SELECT_PASSES)
        return list_positions(list, own, room.progress, room.warp_totals);
    __syncthreads();
    if (thread < SELECT_DIGITS)
        counts_by_segment(args, first)[segment * SELECT_DIGITS + thread] =
            room.counts[first][thread];
    if (thread == 0)
        *kept = room.progress;
}

const void *kernel_index_select(void)
{
    return KERNEL_HANDLE(index_select);
}
