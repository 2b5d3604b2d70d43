/* A block merges one query's spans in order, a thread one dim of them. The factors depend only on
 * the maxima, so the first warp finds those of a whole batch of spans at once. */
#include "backend/cuda/kernels/attention.cuh"

enum { BATCH = WARP };

struct merge_room {
    merge_factors factors[BATCH];
    float sums[BATCH];
};

/* For a whole warp. Returns the maximum of these spans and all before them. */
DEVICE float find_factors(merge_room &room, span_softmax own, float earlier_max)
{
    const int lane = threadIdx.x;
    float so_far = fmaxf(earlier_max, own.max);
#pragma unroll
    for (int step = 1; step < WARP; step *= 2)
        so_far = fmaxf(so_far, __shfl_sync(ALL_LANES, so_far, max(lane - step, 0)));
    const float before = __shfl_sync(ALL_LANES, so_far, max(lane - 1, 0));
    room.factors[lane] = factors_between(lane ? before : earlier_max, own.max);
    room.sums[lane] = own.sum;
    return __shfl_sync(ALL_LANES, so_far, WARP - 1);
}

static __global__ void __launch_bounds__(ATTENTION_MAX_DIM) merge_spans(const attend_arguments args)
{
    merge_room &room = *(merge_room *)dynamic_shared();
    const int dim = args.layer.head_dim, column = min((int)threadIdx.x, dim - 1);
    const size_t query = (size_t)blockIdx.y * args.layer.n_heads + blockIdx.x;
    /* The kernel before this one does not write the rows. */
    const key_range seen = seen_from(args.layer, position_of(args.layer.rows + blockIdx.y));
    const int n_spans = (seen.end - 1) / NUMERICS_SPAN - seen.start / NUMERICS_SPAN + 1;
    follow_earlier_kernels();

    float largest = -INFINITY, sum = 0, out = 0;
    for (int first = 0; first < n_spans; first += BATCH) {
        const int count = min((int)BATCH, n_spans - first);
        const size_t slot = query * args.n_slots + first;
        const span_softmax own = args.softmax[slot + min((int)threadIdx.x, count - 1)];
        const float *span_out = args.span_out + slot * dim + column;
        float spans[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            spans[i] = i < count ? span_out[i * dim] : 0;
        if (first)
            __syncthreads();
        if (threadIdx.x < WARP)
            largest = find_factors(room, own, largest);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const merge_factors factors = room.factors[i];
            const float span_sum = room.sums[i];
            sum = i < count ? merged(sum, span_sum, factors) : sum;
            out = i < count ? merged(out, spans[i], factors) : out;
        }
    }
    if ((int)threadIdx.x < dim)
        args.out[query * dim + column] = out * (1 / sum);
}

attention_kernel kernel_merge_spans(uint32_t head_dim)
{
    return {KERNEL_HANDLE(merge_spans), (head_dim + WARP - 1) / WARP * WARP, sizeof(merge_room), 1,
            0};
}
