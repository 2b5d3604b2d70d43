/* Attention for many rows. A block takes 64 queries of one KV head, [row][group], through their
 * spans. Each warp scores one page of a span for all the queries, and keeps the scores, and then
 * the weights, in its registers. The block then walks the span in steps: the warp that has a step's
 * weights shares them, and every thread extends the chains of its own outputs. So shared memory
 * holds neither a span nor a whole head, and the same 56 KiB serve every card and head_dim. */
#include "backend/cuda/kernels/attention_tile_scores.cuh"
#include "backend/cuda/kernels/attention_tile_values.cuh"

DEVICE void merge_softmax(const attend_arguments &args, tile_room &room, const float *own_lanes,
                          int span)
{
    write_four(room.lanes[0] + 4 * threadIdx.x, own_lanes);
    __syncthreads();
    if (threadIdx.x < QUERIES && sees_span(room.queries[threadIdx.x], span)) {
        merging_query &query = room.queries[threadIdx.x];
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
        const merging_query &query = room.queries[own.query() + spread<16>(i)];
        if (!args.softmax && column < dim && query.seen.start < span * NUMERICS_SPAN &&
            query.seen.end > span * NUMERICS_SPAN)
            read_four(totals[i], args.out + (size_t)query.index * dim + column);
    }
    if (first_dim == 0)
        merge_softmax(args, room, own.lanes, span);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const merging_query &query = room.queries[own.query() + spread<16>(i)];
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
        end = end_of_run(room.tables, room.positions, run, n_rows);
        if (threadIdx.x < QUERIES) {
            const uint32_t own = min(first + threadIdx.x, last),
                           row = own / layer.group - first_row;
            merging_query &query = room.queries[threadIdx.x];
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

template <typename Element> static const void *tile_kernel(uint32_t head_dim)
{
    return head_dim <= MAX_SLICE / 2 ? KERNEL_HANDLE(attend_tile<Element, MAX_SLICE / 2>)
                                     : KERNEL_HANDLE(attend_tile<Element, MAX_SLICE>);
}

attention_kernel kernel_attend_tile(page_form form, uint32_t head_dim)
{
    const void *kernel = form == PAGE_FLOATS   ? KERNEL_HANDLE(attend_tile<float, MAX_SLICE / 2>)
                         : form == PAGE_HALVES ? tile_kernel<uint16_t>(head_dim)
                                               : tile_kernel<int8_t>(head_dim);
    return {kernel, THREADS, sizeof(tile_room), QUERIES, 0};
}
