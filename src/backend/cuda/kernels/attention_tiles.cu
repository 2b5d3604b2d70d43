/* Attention for many rows. A block takes 64 queries of one KV head, [row][group], through their
 * spans. Each warp scores one page of a span for all the queries, and keeps the scores, and then
 * the weights, in its registers. The block then walks the span in steps: the warp that has a step's
 * weights shares them, and every thread extends the chains of its own outputs. So shared memory
 * holds neither a span nor a whole head, and the same 56 KiB serve every card and head_dim. */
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

struct tile_query {
    key_range seen; /* empty if it is not in the run */
    uint32_t index; /* among the op's [row][head] */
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
    tile_query queries[QUERIES];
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

/* ---- Scores ---- */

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
    const auto fetch = [&](int first_dim) {
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            next[i] = fetch_quad(page + 4 * lane + first_dim * NUMERICS_PAGE + i * 4 * WARP);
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

/* ---- Values ---- */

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
};

/* Threads past the end of a head repeat its last dims. */
template <typename Element, int SLICE>
DEVICE void fetch_values(step_values<Element, SLICE> &next, const tile_room &room, uint32_t step,
                         int dim, int first_dim)
{
    const int key = step % 2 * STEP + threadIdx.x / next.ACROSS;
    const int column = min(first_dim + (int)threadIdx.x % next.ACROSS * 4, dim - 4);
    const Element *from =
        (const Element *)room.pages[step / 2] + (NUMERICS_PAGE + key) * dim + column;
#pragma unroll
    for (int i = 0; i < next.QUADS; i++)
        next.quads[i] = fetch_quad(from + i * (THREADS / next.ACROSS) * dim);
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
DEVICE void stage_step(tile_room &room, const step_values<Element, SLICE> &next,
                       const lane_scores &weights, uint32_t step, uint32_t warp)
{
#pragma unroll
    for (int i = 0; i < next.QUADS; i++)
        ((float4 *)room.weighing.values[step % 2])[i * THREADS + threadIdx.x] =
            widened(next.quads[i]);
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

/* ---- Merging ---- */

DEVICE bool sees_span(const tile_query &query, int span)
{
    return !is_empty(within(query.seen, span * NUMERICS_SPAN, NUMERICS_SPAN));
}

DEVICE size_t slot_of(const attend_arguments &args, const tile_query &query, int span)
{
    return (size_t)query.index * args.n_slots + span - query.seen.start / NUMERICS_SPAN;
}

DEVICE void merge_softmax(const attend_arguments &args, tile_room &room, const float *own_lanes,
                          int span)
{
    write_four(room.lanes[0] + 4 * threadIdx.x, own_lanes);
    __syncthreads();
    if (threadIdx.x < QUERIES && sees_span(room.queries[threadIdx.x], span)) {
        tile_query &query = room.queries[threadIdx.x];
        float lanes[NUMERICS_LANES];
#pragma unroll
        for (int i = 0; i < NUMERICS_LANES; i++)
            lanes[i] = room.lanes[i][threadIdx.x];
#pragma unroll
        for (int step = NUMERICS_LANES / 2; step > 0; step /= 2)
#pragma unroll
            for (int i = 0; i < NUMERICS_LANES / 2; i++)
                lanes[i] = i < step ? lanes[i] + lanes[i + step] : lanes[i];
        const float largest = span_max(room, threadIdx.x);
        if (args.softmax)
            args.softmax[slot_of(args, query, span)] = {largest, lanes[0]};
        query.factors = factors_between(query.total.max, largest);
        query.total = {fmaxf(query.total.max, largest),
                       merged(query.total.sum, lanes[0], query.factors)};
        query.scale = 1 / query.total.sum;
    }
    __syncthreads();
}

/* The totals wait in `out` from one span to the next, since the registers are full. */
template <int SLICE>
DEVICE void merge_slice(const attend_arguments &args, tile_room &room,
                        const lane_outputs<SLICE> &own, int span, int first_dim)
{
    constexpr int ROWS = lane_outputs<SLICE>::ROWS;
    const int dim = args.layer.head_dim, column = first_dim + own.column();
    float totals[ROWS][4] = {};
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const tile_query &query = room.queries[own.query() + spread<16>(i)];
        if (!args.softmax && column < dim && query.seen.start < span * NUMERICS_SPAN &&
            query.seen.end > span * NUMERICS_SPAN)
            read_four(totals[i], args.out + (size_t)query.index * dim + column);
    }
    if (first_dim == 0)
        merge_softmax(args, room, own.lanes, span);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const tile_query &query = room.queries[own.query() + spread<16>(i)];
        if (column >= dim || !sees_span(query, span))
            continue;
        const bool is_last = query.seen.end <= (span + 1) * NUMERICS_SPAN;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const float total = merged(totals[i][j], own.sums[i][j], query.factors);
            totals[i][j] = args.softmax ? own.sums[i][j] : is_last ? total * query.scale : total;
        }
        float *to = args.softmax ? args.span_out + slot_of(args, query, span) * dim
                                 : args.out + (size_t)query.index * dim;
        write_four(to + column, totals[i]);
    }
}

template <typename Element, int SLICE>
DEVICE void attend_span(const attend_arguments &args, tile_room &room, uint8_t *const *table,
                        uint32_t kv_head, const tile_span &span)
{
    const int dim = args.layer.head_dim, warp = span.warp, first_key = warp * NUMERICS_PAGE;
    const bool has_page = !is_empty(within(span.any, first_key, NUMERICS_PAGE));
    const Element *page =
        has_page ? head_page<Element>(args.layer, table, span.index * SPAN_PAGES + warp, kv_head)
                 : NULL;
    if (threadIdx.x % WARP == 0)
        room.pages[warp] = page;
    lane_scores scores = {};
    score_page(room, scores, args.q, page, has_page, dim);
    step_values<Element, SLICE> next;
    fetch_values(next, room, span.any.start / STEP, dim, 0);
    if (first_key < span.all.start || first_key + NUMERICS_PAGE > span.all.end)
        hide_scores(room, scores, span.index * NUMERICS_SPAN + first_key);
    share_maxima(room, scores);
    __syncthreads();
    if (has_page)
        soften(room, scores);
    for (int first_dim = 0; first_dim < dim; first_dim += SLICE) {
        lane_outputs<SLICE> own = {};
        weigh_slice(room, own, next, scores, span, dim, first_dim);
        if (first_dim + SLICE < dim)
            fetch_values(next, room, span.any.start / STEP, dim, first_dim + SLICE);
        merge_slice(args, room, own, span.index, first_dim);
    }
}

template <typename Element, int SLICE>
static __global__ void __launch_bounds__(THREADS, 1) attend_tile(const attend_arguments args)
{
    tile_room &room = *(tile_room *)dynamic_shared();
    const attention_layer &layer = args.layer;
    /* The latest rows, which see the most keys, start first. */
    const uint32_t kv_head = blockIdx.x % layer.n_kv_heads;
    const uint32_t first = (gridDim.x - 1 - blockIdx.x) / layer.n_kv_heads * QUERIES;
    const uint32_t last = min(first + QUERIES, args.n_rows * layer.group) - 1;
    const uint32_t first_row = first / layer.group, n_rows = last / layer.group - first_row + 1;
    const int warp = own_warp();
    follow_earlier_kernels();

    if (threadIdx.x < n_rows) {
        room.tables[threadIdx.x] = layer.rows[first_row + threadIdx.x].pages;
        room.positions[threadIdx.x] = layer.rows[first_row + threadIdx.x].position;
    }
    for (uint32_t run = 0, end; run < n_rows; run = end) {
        __syncthreads();
        for (end = run + 1; end < n_rows; end++)
            if (room.tables[end] != room.tables[run] ||
                room.positions[end] != room.positions[end - 1] + 1)
                break;
        if (threadIdx.x < QUERIES) {
            const uint32_t own = min(first + threadIdx.x, last),
                           row = own / layer.group - first_row;
            tile_query &query = room.queries[threadIdx.x];
            const bool in_run = first + threadIdx.x <= last && row >= run && row < end;
            query.seen = in_run ? seen_from(layer, room.positions[row]) : key_range{0, 0};
            query.index =
                (first_row + row) * layer.n_heads + kv_head * layer.group + own % layer.group;
            query.total = {-INFINITY, 0};
        }
        __syncthreads();
        /* Spans that are kept apart each have a block. */
        const int first_span = seen_from(layer, room.positions[run]).start / NUMERICS_SPAN;
        for (int span = first_span + blockIdx.y; span * NUMERICS_SPAN <= room.positions[end - 1];
             span += gridDim.y) {
            const int start = span * NUMERICS_SPAN;
            const key_range early =
                within(seen_from(layer, room.positions[run]), start, NUMERICS_SPAN);
            const key_range late =
                within(seen_from(layer, room.positions[end - 1]), start, NUMERICS_SPAN);
            attend_span<Element, SLICE>(
                args, room, room.tables[run], kv_head,
                {span, warp, {early.start, late.end}, {late.start, early.end}});
        }
    }
}

attention_kernel kernel_attend_tile(bool exact, uint32_t head_dim)
{
    const void *kernel = exact ? KERNEL_HANDLE(attend_tile<float, MAX_SLICE / 2>)
                         : head_dim <= MAX_SLICE / 2
                             ? KERNEL_HANDLE(attend_tile<uint16_t, MAX_SLICE / 2>)
                             : KERNEL_HANDLE(attend_tile<uint16_t, MAX_SLICE>);
    return {kernel, THREADS, sizeof(tile_room), QUERIES, 0};
}
