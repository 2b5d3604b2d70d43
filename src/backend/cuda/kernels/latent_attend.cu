/* Absorbed latent attention. All of a row's heads see the same latents, so within a span it is two
 * matrix products with a softmax between them. Spans then merge in order. */
#include "backend/cuda/kernels/latent_tiles.cuh"

using attend_tiling = tiling<TILE_ATTEND_HEADS, TILE_ATTEND_COLUMNS, 8, 8, 32>;

/* The span of a row that a block works on. */
struct own_span {
    card_row row;
    int first_key, n_keys; /* none, or fewer, past the row's end */
    size_t first_head;     /* in the arrays that are [row][span][head] */
};

DEVICE own_span find_span(const attend_latents_arguments &args)
{
    const card_row row = args.at.rows[blockIdx.z];
    const int first_key = (args.first_span + blockIdx.y) * NUMERICS_SPAN;
    return {row, first_key, min(count_keys(args.at, row) - first_key, (int)NUMERICS_SPAN),
            ((size_t)blockIdx.z * args.n_spans + blockIdx.y) * args.n_heads};
}

/* Of COUNT of the span's keys from `first` on; null past its end. */
template <int COUNT, typename Element>
DEVICE void find_latents(const Element *(&latents)[COUNT], const latent_rows &at,
                         const own_span &span, int first)
{
    const int32_t *list = row_list(at, span.row);
#pragma unroll
    for (int base = 0; base < COUNT; base += LATENT_THREADS) {
        const int i = base + threadIdx.x, key = span.first_key + first + i;
        if (i < COUNT)
            latents[i] = first + i < span.n_keys
                             ? latent_of<const Element>(at, span.row, list ? list[key] : key)
                             : nullptr;
    }
    __syncthreads();
}

template <typename Element, typename Tiling>
static __global__ void __launch_bounds__(LATENT_THREADS, TILE_BLOCKS(Element))
    latent_scores(const attend_latents_arguments args)
{
    __shared__ tile_room<Tiling, LINES_ARE_COLUMNS> room;
    __shared__ const Element *latents[Tiling::COLUMNS];
    const int first_head = blockIdx.x % args.n_head_tiles * Tiling::HEADS;
    const int first_key = blockIdx.x / args.n_head_tiles * Tiling::COLUMNS;
    follow_earlier_kernels();
    const own_span span = find_span(args);
    if (first_key >= span.n_keys)
        return;
    find_latents(latents, args.at, span, first_key);
    const int width = args.at.rank + args.at.rotary_dim;
    const left_side queries = {args.queries + ((size_t)blockIdx.z * args.n_heads + first_head) *
                                                  args.query_stride,
                               args.query_stride, args.n_heads - first_head};
    float sums[Tiling::OWN_HEADS][Tiling::OWN_COLUMNS];
    multiply_tile<Element>(sums, room, queries, width, [&](int step, int key) {
        return latents[key] && step < width ? latents[key] + step : nullptr;
    });
    float *scores = args.scores + (span.first_head + first_head) * args.span_keys + first_key;
#pragma unroll
    for (int i = 0; i < Tiling::OWN_HEADS; i++)
#pragma unroll
        for (int j = 0; j < Tiling::OWN_COLUMNS; j++) {
            const int head = own_head<Tiling>(i), key = own_column<Tiling, LINES_ARE_COLUMNS>(j);
            if (head < queries.n_heads && first_key + key < span.n_keys)
                scores[head * args.span_keys + key] = sums[i][j];
        }
}

const void *kernel_latent_scores(bool exact, bool small)
{
    if (exact)
        return small ? KERNEL_HANDLE(latent_scores<float, small_tiling>)
                     : KERNEL_HANDLE(latent_scores<float, attend_tiling>);
    return small ? KERNEL_HANDLE(latent_scores<uint16_t, small_tiling>)
                 : KERNEL_HANDLE(latent_scores<uint16_t, attend_tiling>);
}

/* Half a warp has a head. */
static __global__ void __launch_bounds__(LATENT_THREADS)
    latent_exponentiate(const attend_latents_arguments args)
{
    constexpr int OWN = NUMERICS_SPAN / NUMERICS_LANES;
    const int head = blockIdx.x * LATENT_SOFTMAX_HEADS + threadIdx.x / NUMERICS_LANES;
    const int lane = threadIdx.x % NUMERICS_LANES;
    follow_earlier_kernels();
    const own_span span = find_span(args);
    if (span.n_keys <= 0)
        return;
    const int n_keys = head < args.n_heads ? span.n_keys : 0;
    const int n_padded = (n_keys + LATENT_PADDING - 1) / LATENT_PADDING * LATENT_PADDING;
    float *scores = args.scores + (span.first_head + min(head, args.n_heads - 1)) * args.span_keys;
    float own[OWN], max = -INFINITY, sum = 0;
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        const int key = lane + i * NUMERICS_LANES;
        own[i] = key < n_keys ? scores[key] : -INFINITY;
        max = fmaxf(max, own[i]);
    }
#pragma unroll
    for (int step = NUMERICS_LANES / 2; step > 0; step /= 2)
        max = fmaxf(max, __shfl_xor_sync(ALL_LANES, max, step));
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        const int key = lane + i * NUMERICS_LANES;
        const float weight = maths_exp(own[i] - max);
        sum += weight;
        if (key < n_padded)
            scores[key] = key < n_keys ? weight : -0.0f;
    }
    sum = lanes_sum(sum);
    if (lane == 0 && n_keys)
        args.softmax[span.first_head + head] = {max, sum};
}

const void *kernel_latent_softmax(void)
{
    return KERNEL_HANDLE(latent_exponentiate);
}

template <typename Element, typename Tiling>
static __global__ void __launch_bounds__(LATENT_THREADS, TILE_BLOCKS(Element))
    latent_weigh(const attend_latents_arguments args)
{
    __shared__ tile_room<Tiling, LINES_ARE_STEPS> room;
    __shared__ const Element *latents[NUMERICS_SPAN];
    const int first_head = blockIdx.x % args.n_head_tiles * Tiling::HEADS;
    const int first_column = blockIdx.x / args.n_head_tiles * Tiling::COLUMNS;
    const int rank = args.at.rank, n_columns = rank - first_column;
    follow_earlier_kernels();
    const own_span span = find_span(args);
    if (span.n_keys <= 0)
        return;
    find_latents(latents, args.at, span, 0);
    const left_side weights = {args.scores + (span.first_head + first_head) * args.span_keys,
                               args.span_keys, args.n_heads - first_head};
    float sums[Tiling::OWN_HEADS][Tiling::OWN_COLUMNS];
    multiply_tile<Element>(sums, room, weights, span.n_keys, [&](int key, int column) {
        return latents[key] && column < n_columns ? latents[key] + first_column + column : nullptr;
    });
    float *weighted = args.weighted + (span.first_head + first_head) * rank + first_column;
#pragma unroll
    for (int i = 0; i < Tiling::OWN_HEADS; i++)
#pragma unroll
        for (int j = 0; j < Tiling::OWN_COLUMNS; j += 4) {
            const int head = own_head<Tiling>(i), column = own_column<Tiling, LINES_ARE_STEPS>(j);
            if (head < weights.n_heads && column < n_columns)
                *(float4 *)(weighted + head * rank + column) =
                    make_float4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);
        }
}

const void *kernel_latent_weigh(bool exact, bool small)
{
    if (exact)
        return small ? KERNEL_HANDLE(latent_weigh<float, small_tiling>)
                     : KERNEL_HANDLE(latent_weigh<float, attend_tiling>);
    return small ? KERNEL_HANDLE(latent_weigh<uint16_t, small_tiling>)
                 : KERNEL_HANDLE(latent_weigh<uint16_t, attend_tiling>);
}

DEVICE void merge_span(latent_softmax &total, float (&out)[4], latent_softmax span, float4 weighted)
{
    const float max = span.max > total.max ? span.max : total.max;
    const float kept = maths_exp(total.max - max), added = maths_exp(span.max - max);
    total = {max, fmaf(span.sum, added, total.sum * kept)};
    float values[4];
    spread_quad(values, weighted);
#pragma unroll
    for (int i = 0; i < 4; i++)
        out[i] = fmaf(values[i], added, out[i] * kept);
}

static __global__ void __launch_bounds__(LATENT_MAX_STORED / 4)
    latent_merge(const attend_latents_arguments args)
{
    const int rank = args.at.rank, column = min(4 * (int)threadIdx.x, rank - 4);
    const size_t head = (size_t)blockIdx.y * args.n_heads + blockIdx.x;
    follow_earlier_kernels();
    const int n_keys = count_keys(args.at, args.at.rows[blockIdx.y]);
    const int n_left = (n_keys + NUMERICS_SPAN - 1) / NUMERICS_SPAN - args.first_span;
    if (n_left <= 0)
        return;
    latent_softmax total = {-INFINITY, 0};
    float out[4] = {0, 0, 0, 0};
    if (args.first_span) {
        total = args.total_softmax[head];
        spread_quad(out, *(const float4 *)(args.total + head * rank + column));
        __syncthreads(); /* before the first thread replaces the softmax */
    }
    if (4 * (int)threadIdx.x >= rank)
        return;
#pragma unroll 4
    for (int span = 0; span < min(n_left, args.n_spans); span++) {
        const size_t at = ((size_t)blockIdx.y * args.n_spans + span) * args.n_heads + blockIdx.x;
        merge_span(total, out, args.softmax[at],
                   *(const float4 *)(args.weighted + at * rank + column));
    }
    if (n_left > args.n_spans) {
        *(float4 *)(args.total + head * rank + column) =
            make_float4(out[0], out[1], out[2], out[3]);
        if (threadIdx.x == 0)
            args.total_softmax[head] = total;
        return;
    }
    const float scale = 1 / total.sum;
#pragma unroll
    for (int i = 0; i < 4; i++)
        args.out[head * rank + column + i] = out[i] * scale;
}

const void *kernel_latent_merge(void)
{
    return KERNEL_HANDLE(latent_merge);
}
