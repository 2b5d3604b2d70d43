/* Attention on the float tensor cores, with queries and weights rounded to halves. A block takes a
 * tile of one KV head's queries, [row][group], and a warp 16 of them, for up to 128 dims of the
 * output. The two sides of each page pass through a ring in shared memory.
 *
 * A query's maximum grows page by page within a span, and spans merge as merge_spans has them. A
 * key that it does not see has a weight of 0, so no other row changes its bits, short of a NaN
 * value. */
#include "backend/cuda/kernels/attention.cuh"

enum { THREADS = 256, WARP_QUERIES = 16, PIECE = 8 /* halves in 16 bytes */ };
#define LOG2_E 0x1.715476p0f

/* Within the 99 KiB that every card from sm_80 on has. A shorter head is padded with zeros. */
template <int DIM> struct native_room {
    static constexpr int SLICES = DIM > 128 ? 2 : 1, STAGES = 4 / SLICES;
    static constexpr int QUERIES = THREADS / WARP / SLICES * WARP_QUERIES;
    uint4 queries[QUERIES * DIM / PIECE];
    uint4 ring[STAGES][NUMERICS_PAGE * DIM / PIECE];
    uint8_t *const *tables[QUERIES]; /* by the tile's rows, as is the next */
    int positions[QUERIES];
};

/* A lane has parts of two queries. In its arrays, [i][j] is of query j / 2, and of the key or dim
 * 8 * i + lane_column() + j % 2. */
template <int DIM> struct lane_state {
    static constexpr int SLICES = native_room<DIM>::SLICES, PIECES = DIM / SLICES / PIECE;
    tile_query queries[2];
    span_softmax totals[2], spans[2]; /* the span's sum is only of this lane's keys */
    float out[PIECES][4];             /* of the span */

    DEVICE uint32_t first_query()
    {
        return threadIdx.x / WARP / SLICES * WARP_QUERIES;
    }

    DEVICE uint32_t first_piece()
    {
        return threadIdx.x / WARP % SLICES * PIECES;
    }
};

typedef float page_scores[NUMERICS_PAGE / PIECE][4];

DEVICE int lane_column()
{
    return threadIdx.x % 4 * 2;
}

/* In rows of WIDTH halves. The same piece of 8 rows lies in different banks. */
template <int WIDTH> DEVICE int piece_at(int row, int piece)
{
    return row * (WIDTH / PIECE) + (piece ^ (row & 7));
}

/* What this lane names to load_fragments, of 16 rows by 16 columns. */
template <int WIDTH> DEVICE int square_at(int down, int across)
{
    const int lane = threadIdx.x % WARP;
    return 16 * down * (WIDTH / PIECE) + across / 4 * 8 +
           piece_at<WIDTH>(lane % 16, across % 4 * 2 + lane / 16);
}

/* Of a side of a page, the rows in `rows` with `width` halves each; and zeros around them. */
template <int HEIGHT, int WIDTH>
DEVICE void fetch_side(uint4 *to, const uint16_t *from, key_range rows, int width)
{
    constexpr int ACROSS = WIDTH / PIECE, STRIDE = THREADS / ACROSS;
    const int first = threadIdx.x / ACROSS, piece = threadIdx.x % ACROSS;
    from += first * width + piece * PIECE;
#pragma unroll 4
    for (int i = 0; i < HEIGHT / STRIDE; i++, from += STRIDE * width) {
        const int row = first + i * STRIDE;
        uint4 *place = to + piece_at<WIDTH>(row, piece);
        if (holds(rows, row) && piece * PIECE < width)
            copy_async(place, from);
        else
            *place = make_uint4(0, 0, 0, 0);
    }
}

/* sums += left * the 16 rows of `side` from 16 * down. */
template <int WIDTH, int N>
DEVICE void multiply_rows(float (&sums)[N][4], const uint32_t (&left)[4], const uint4 *side,
                          int down)
{
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        uint32_t right[4];
        load_transposed(right, side + square_at<WIDTH>(down, i / 2));
        mma_f16(sums[i], left, right[0], right[1]);
        mma_f16(sums[i + 1], left, right[2], right[3]);
    }
}

template <int DIM>
DEVICE void score_keys(page_scores &scores, const native_room<DIM> &room, const uint4 *keys)
{
#pragma unroll
    for (int step = 0; step < DIM / 16; step++) {
        uint32_t queries[4];
        load_fragments(queries,
                       room.queries + square_at<DIM>(lane_state<DIM>::first_query() / 16, step));
        multiply_rows<NUMERICS_PAGE>(scores, queries, keys, step);
    }
}

/* Turns one query's scores into weights, and brings its sums to the new maximum. */
template <int DIM>
DEVICE void soften(lane_state<DIM> &own, page_scores &scores, int query, int first_key)
{
    const key_range seen = within(own.queries[query].seen, first_key, NUMERICS_PAGE);
    if (seen.end - seen.start < NUMERICS_PAGE) {
#pragma unroll
        for (int i = 0; i < NUMERICS_PAGE / 4; i++)
            if (!holds(seen, i / 2 * PIECE + lane_column() + i % 2))
                scores[i / 2][2 * query + i % 2] = -INFINITY;
    }
    span_softmax &span = own.spans[query];
    float largest = span.max;
#pragma unroll
    for (int i = 0; i < NUMERICS_PAGE / 4; i++)
        largest = fmaxf(largest, scores[i / 2][2 * query + i % 2]);
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
    const float base = largest == -INFINITY ? 0 : largest;
    const float kept = native_exp2((span.max - base) * LOG2_E);
    span = {largest, span.sum * kept};
#pragma unroll
    for (int i = 0; i < NUMERICS_PAGE / 4; i++) {
        float &score = scores[i / 2][2 * query + i % 2];
        score = native_exp2((score - base) * LOG2_E);
        span.sum += score;
    }
#pragma unroll
    for (int i = 0; i < 2 * own.PIECES; i++)
        own.out[i / 2][2 * query + i % 2] *= kept;
}

template <int DIM>
DEVICE void weigh_values(lane_state<DIM> &own, const page_scores &weights, const uint4 *values)
{
#pragma unroll
    for (int step = 0; step < NUMERICS_PAGE / 16; step++) {
        uint32_t rounded[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *pair = weights[2 * step + i / 2] + i % 2 * 2;
            rounded[i] = round_to_halves(pair[0], pair[1]);
        }
        multiply_rows<DIM>(own.out, rounded, values + own.first_piece(), step);
    }
}

/* The totals wait in `out` from one span to the next, unless spans are kept apart. */
template <int DIM>
DEVICE void finish_span(const attend_arguments &args, lane_state<DIM> &own, int query, int index)
{
    span_softmax span = own.spans[query], &total = own.totals[query];
    span.sum += __shfl_xor_sync(ALL_LANES, span.sum, 1);
    span.sum += __shfl_xor_sync(ALL_LANES, span.sum, 2);
    const tile_query &at = own.queries[query];
    if (!sees_span(at, index))
        return;
    const merge_factors factors = factors_between(total.max, span.max);
    total = {fmaxf(total.max, span.max), merged(total.sum, span.sum, factors)};
    if (args.softmax && own.first_piece() == 0 && lane_column() == 0)
        args.softmax[slot_of(args, at, index)] = span;
    const int dim = args.layer.head_dim, n_pieces = dim / PIECE - (int)own.first_piece();
    const bool has_total = !args.softmax && at.seen.start < index * NUMERICS_SPAN;
    const float scale = at.seen.end <= (index + 1) * NUMERICS_SPAN ? 1 / total.sum : 1;
    float2 *to = (float2 *)((args.softmax ? args.span_out + slot_of(args, at, index) * dim
                                          : args.out + (size_t)at.index * dim) +
                            own.first_piece() * PIECE + lane_column());
    constexpr int AT_ONCE = 8; /* so that the loads overlap */
#pragma unroll
    for (int first = 0; first < own.PIECES; first += AT_ONCE) {
        float2 before[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (has_total && first + i < n_pieces)
                before[i] = to[(first + i) * PIECE / 2];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const float *pair = own.out[first + i] + 2 * query;
            if (first + i < n_pieces)
                to[(first + i) * PIECE / 2] =
                    args.softmax ? make_float2(pair[0], pair[1])
                                 : make_float2(merged(before[i].x, pair[0], factors) * scale,
                                               merged(before[i].y, pair[1], factors) * scale);
        }
    }
}

template <int DIM> DEVICE void begin_span(lane_state<DIM> &own)
{
    own.spans[0] = own.spans[1] = {-INFINITY, 0};
#pragma unroll
    for (int i = 0; i < 4 * own.PIECES; i++)
        own.out[i / 4][i % 4] = 0;
}

/* `keys` are those that any row of the run sees. Steps take a page's keys and values by turns. */
template <int DIM>
DEVICE void attend_run(const attend_arguments &args, native_room<DIM> &room, lane_state<DIM> &own,
                       uint8_t *const *table, uint32_t kv_head, key_range keys)
{
    constexpr int STAGES = native_room<DIM>::STAGES;
    const int dim = args.layer.head_dim;
    const uint32_t first_page = keys.start / NUMERICS_PAGE;
    const uint32_t last_page = (keys.end - 1) / NUMERICS_PAGE;
    const uint16_t *coming = head_page<uint16_t>(args.layer, table, first_page, kv_head);
    /* Commits a group even past the last page, so that groups and steps stay in line. */
    const auto fetch = [&](uint32_t page, bool is_values) {
        uint4 *to = room.ring[(2 * page + is_values) % STAGES];
        if (page <= last_page && !is_values)
            fetch_side<DIM, NUMERICS_PAGE>(to, coming, {0, dim}, NUMERICS_PAGE);
        if (page <= last_page && is_values) {
            fetch_side<NUMERICS_PAGE, DIM>(to, coming + dim * NUMERICS_PAGE,
                                           within(keys, page * NUMERICS_PAGE, NUMERICS_PAGE), dim);
            coming = head_page<uint16_t>(args.layer, table, min(page + 1, last_page), kv_head);
        }
        commit_copies();
    };
    const auto arrive = [&](uint32_t page, bool is_values) {
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch(page + (is_values + STAGES - 1) / 2, !is_values);
        return room.ring[(2 * page + is_values) % STAGES];
    };
#pragma unroll
    for (int step = 0; step < STAGES - 1; step++)
        fetch(first_page + step / 2, step % 2);
    begin_span(own);
#pragma unroll 1
    for (uint32_t page = first_page; page <= last_page; page++) {
        const int first_key = page * NUMERICS_PAGE;
        const bool is_seen = __any_sync(
            ALL_LANES, !is_empty(within(own.queries[0].seen, first_key, NUMERICS_PAGE)) ||
                           !is_empty(within(own.queries[1].seen, first_key, NUMERICS_PAGE)));
        page_scores scores = {};
        const uint4 *side = arrive(page, false);
        if (is_seen) {
            score_keys(scores, room, side);
            soften(own, scores, 0, first_key);
            soften(own, scores, 1, first_key);
        }
        side = arrive(page, true);
        if (is_seen)
            weigh_values(own, scores, side);
        if (page == last_page || (page + 1) % SPAN_PAGES == 0) {
            finish_span(args, own, 0, page / SPAN_PAGES);
            finish_span(args, own, 1, page / SPAN_PAGES);
            begin_span(own);
        }
    }
}

/* Queries [first, last] of a KV head, among [row][group]. */
struct native_tile {
    uint32_t kv_head, first, last;
};

DEVICE uint32_t index_of(const attention_layer &layer, native_tile tile, uint32_t query)
{
    return query / layer.group * layer.n_heads + tile.kv_head * layer.group + query % layer.group;
}

template <int DIM>
DEVICE void stage_queries(const attend_arguments &args, native_room<DIM> &room, native_tile tile)
{
    constexpr uint32_t SHARING = THREADS / native_room<DIM>::QUERIES;
    const uint32_t dim = args.layer.head_dim, row = threadIdx.x / SHARING;
    const float *query =
        args.q + (size_t)index_of(args.layer, tile, min(tile.first + row, tile.last)) * dim;
#pragma unroll 4
    for (uint32_t piece = threadIdx.x % SHARING; piece < DIM / PIECE; piece += SHARING) {
        float values[PIECE] = {};
        if (piece * PIECE < dim && tile.first + row <= tile.last) {
            read_four(values, query + piece * PIECE);
            read_four(values + 4, query + piece * PIECE + 4);
        }
        uint32_t words[PIECE / 2] = {};
#pragma unroll
        for (int i = 0; i < PIECE; i++)
            words[i / 2] |= (uint32_t)half_from_float(values[i]) << i % 2 * 16;
        room.queries[piece_at<DIM>(row, piece)] =
            make_uint4(words[0], words[1], words[2], words[3]);
    }
}

template <int DIM>
static __global__ void __launch_bounds__(THREADS, 1) attend_native(const attend_arguments args)
{
    constexpr uint32_t QUERIES = native_room<DIM>::QUERIES;
    native_room<DIM> &room = *(native_room<DIM> *)dynamic_shared();
    const attention_layer &layer = args.layer;
    /* The latest rows, which see the most keys, start first. */
    const uint32_t n_queries = args.n_rows / gridDim.z * layer.group;
    const uint32_t first =
        blockIdx.z * n_queries + (gridDim.x - 1 - blockIdx.x) / layer.n_kv_heads * QUERIES;
    const native_tile tile = {blockIdx.x % layer.n_kv_heads, first,
                              min(first + QUERIES, (blockIdx.z + 1) * n_queries) - 1};
    const uint32_t first_row = first / layer.group;
    const uint32_t n_rows = tile.last / layer.group - first_row + 1;
    follow_earlier_kernels();

    if (threadIdx.x < n_rows) {
        room.tables[threadIdx.x] = layer.rows[first_row + threadIdx.x].pages;
        room.positions[threadIdx.x] = layer.rows[first_row + threadIdx.x].position;
    }
    stage_queries(args, room, tile);
    for (uint32_t run = 0, end; run < n_rows; run = end) {
        __syncthreads();
        end = end_of_run(room.tables, room.positions, run, n_rows);
        lane_state<DIM> own;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const uint32_t query = first + own.first_query() + threadIdx.x % WARP / 4 + 8 * i;
            const uint32_t row = query / layer.group - first_row;
            const bool in_run = query <= tile.last && row >= run && row < end;
            own.queries[i] = {in_run ? seen_from(layer, room.positions[row]) : key_range{0, 0},
                              index_of(layer, tile, query)};
            own.totals[i] = {-INFINITY, 0};
        }
        key_range keys = {seen_from(layer, room.positions[run]).start, room.positions[end - 1] + 1};
        /* Spans that are kept apart go to the blocks in turn. */
        const int stride = args.softmax ? gridDim.y * NUMERICS_SPAN : keys.end;
        const int length = args.softmax ? NUMERICS_SPAN : keys.end;
        for (int start = (keys.start / NUMERICS_SPAN + blockIdx.y) * NUMERICS_SPAN;
             start < keys.end; start += stride) {
            attend_run(args, room, own, room.tables[run], tile.kv_head,
                       {max(start, keys.start), min(start + length, keys.end)});
            __syncthreads();
        }
    }
}

template <int DIM> static attention_kernel describe_native()
{
    using room = native_room<DIM>;
    static_assert(sizeof(room) <= 99 * 1024);
    return {KERNEL_HANDLE(attend_native<DIM>), THREADS, sizeof(room), room::QUERIES, 0};
}

attention_kernel kernel_attend_native(uint32_t head_dim)
{
    return head_dim <= 64    ? describe_native<64>()
           : head_dim <= 128 ? describe_native<128>()
                             : describe_native<ATTENTION_MAX_NATIVE_DIM>();
}
