#include "backend/cuda/kernels/rows.h"

#include "backend/cuda/kernels/common.cuh"

template <typename Piece>
static __global__ void __launch_bounds__(ROWS_THREADS) gather_rows(const gather_arguments args)
{
    follow_earlier_kernels();
    const size_t row = blockIdx.x, source = args.indices ? (size_t)args.indices[row] : row;
    const Piece *in = (const Piece *)(args.in + source * args.in_stride);
    Piece *out = (Piece *)(args.out + row * args.row_bytes);
    for (size_t at = blockIdx.y * blockDim.x + threadIdx.x; at < args.row_bytes / sizeof(Piece);
         at += gridDim.y * blockDim.x)
        out[at] = in[at];
}

const void *kernel_gather(bool aligned)
{
    return aligned ? KERNEL_HANDLE(gather_rows<uint4>) : KERNEL_HANDLE(gather_rows<uint8_t>);
}

/* All that a thread needs of one stretch of a row, so that it waits for memory only once. */
struct norm_held {
    float in[NORM_HELD], weight[NORM_HELD], total[NORM_HELD];
};

/* A thread's values are a warp's width apart, from this one on. */
DEVICE int first_held()
{
    return (int)(threadIdx.x / WARP * WARP * NORM_HELD + threadIdx.x % WARP);
}

DEVICE void load_stretch(norm_held &held, const norm_arguments &args, int first)
{
    const int column = first + first_held();
    const size_t at = (size_t)blockIdx.x * args.width + column;
#pragma unroll
    for (int i = 0; i < NORM_HELD; i++) {
        const bool inside = i * WARP < args.width - column;
        held.in[i] = inside ? (args.in + at)[i * WARP] : 0;
        held.weight[i] = inside ? (args.weight + column)[i * WARP] : 0;
        held.total[i] = inside && args.total ? (args.total + at)[i * WARP] : 0;
    }
}

/* The sum of squares is 16 chains whatever the width, so the block only feeds the first warp. */
static __global__ void __launch_bounds__(NORM_THREADS) norm_rows(const norm_arguments args)
{
    __shared__ float scale;
    float *staged = (float *)dynamic_shared();
    const int stretch = NORM_HELD * (int)blockDim.x;
    follow_earlier_kernels();

    norm_held held = {};
    float lane = 0;
    for (int first = 0; first < args.width; first += stretch) {
        load_stretch(held, args, first);
#pragma unroll
        for (int i = 0; i < NORM_HELD; i++)
            staged[first_held() + i * WARP] = held.in[i];
        __syncthreads();
        if (threadIdx.x < WARP) {
            const int n = args.width - first < stretch ? args.width - first : stretch;
#pragma unroll 16
            for (int at = threadIdx.x % NUMERICS_LANES; at < n; at += NUMERICS_LANES)
                lane = fmaf(staged[at], staged[at], lane);
            const float sum = lanes_sum(lane);
            if (threadIdx.x == 0)
                scale = 1 / sqrtf(sum / (float)args.width + args.epsilon);
        }
        __syncthreads();
    }

    for (int first = 0; first < args.width; first += stretch) {
        if (args.width > stretch)
            load_stretch(held, args, first);
        const int column = first + first_held();
        const size_t at = (size_t)blockIdx.x * args.width + column;
#pragma unroll
        for (int i = 0; i < NORM_HELD; i++) {
            const bool inside = i * WARP < args.width - column;
            const float value = held.in[i] * scale * held.weight[i];
            if (inside)
                (args.out + at)[i * WARP] = value;
            if (inside && args.total)
                (args.total + at)[i * WARP] = held.total[i] + value;
        }
    }
}

const void *kernel_norm(void)
{
    return KERNEL_HANDLE(norm_rows);
}

static __global__ void __launch_bounds__(ROWS_THREADS) gate_rows(const gate_arguments args)
{
    follow_earlier_kernels();
    const size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= args.width)
        return;
    const size_t at = row * args.width + column;
    const bool own_gate = args.gate_stride > 1;
    const float gate = args.gates[row * args.gate_stride + (own_gate ? column : 0)];
    const float in = args.values[at], total = args.total ? args.total[at] : 0;
    const float value = own_gate ? in / (1 + maths_exp(-gate)) : in * sigmoid(gate);
    args.values[at] = value;
    if (args.total)
        args.total[at] = total + value;
}

const void *kernel_gate(void)
{
    return KERNEL_HANDLE(gate_rows);
}

static __global__ void __launch_bounds__(ROWS_THREADS) add_sums(const add_sums_arguments args)
{
    follow_earlier_kernels();
    const size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= args.width)
        return;
    const size_t at =
        (column / NUMERICS_BLOCK * args.n_rows + row) * NUMERICS_BLOCK + column % NUMERICS_BLOCK;
    float *out = args.out + row * args.width + column;
    /* The host writes these behind the card's caches. */
    const uint64_t from_host = args.host_sums ? *(volatile uint64_t *)&args.host_sums[at] : 0;
    const float before = args.accumulate ? *out : 0;
    const float unit = 1 / (float)((int64_t)1 << NUMERICS_FRACTION_BITS);
    const float value = args.scale * ((float)(int64_t)(args.sums[at] + from_host) * unit);
    *out = args.accumulate ? before + value : value;
    args.sums[at] = 0;
    if (from_host)
        args.host_sums[at] = 0;
}

const void *kernel_add_sums(void)
{
    return KERNEL_HANDLE(add_sums);
}
