/* Gated DeltaNet for one row, in one launch. Every block convolves its own copy of q and k while
 * its strip of the state arrives. The last block of a key head to finish does what needs them all.
 */
#include "backend/cuda/kernels/deltanet.cuh"

enum { STRIP_QUADS = DELTA_STRIP / 4 };

struct step_room {
    float inputs[2 * DELTA_MAX_DIM + DELTA_STRIP]; /* q, k, and the strip of v */
    float change[DELTA_STRIP];
    float decay, beta;
    bool is_last;
};

/* For the threads of q and k, of which each brings four quads. */
DEVICE void fetch_strip(const delta_arguments &args, float4 *strip, const float *before)
{
#pragma unroll
    for (int round = 0; round < STRIP_QUADS / 2; round++) {
        const int i = threadIdx.x + round * 2 * args.key_dim;
        if (before)
            copy_async(strip + i, before + i / STRIP_QUADS * args.value_dim + i % STRIP_QUADS * 4);
        else
            strip[i] = make_float4(0, 0, 0, 0);
    }
    commit_copies();
}

/* The channel that is at `index` in step_room.inputs. */
DEVICE int input_channel(const delta_arguments &args, int index)
{
    const int dim = args.key_dim, key_head = key_head_of(args, blockIdx.y);
    return index < dim ? key_head * dim + index
           : index < 2 * dim
               ? (args.n_key_heads + key_head - 1) * dim + index
               : value_channel(args, blockIdx.y) + blockIdx.x * DELTA_STRIP + index - 2 * dim;
}

/* A thread of the first warp has each column, in this and the next. */
DEVICE float find_change(const step_room &room, const float *column, int dim)
{
    const float4 *k = (const float4 *)(room.inputs + dim);
    float recalled = 0;
#pragma unroll 1
    for (int first = 0; first < dim; first += NUMERICS_BLOCK, k += NUMERICS_BLOCK / 4)
#pragma unroll
        for (int i = 0; i < NUMERICS_BLOCK; i++, column += DELTA_STRIP) {
            const float4 keys = k[i / 4];
            recalled = fmaf(*column * room.decay, element(keys, i % 4), recalled);
        }
    return room.beta * (room.inputs[2 * dim + threadIdx.x] - recalled);
}

DEVICE float recall(const step_room &room, const float *column, int dim)
{
    const float4 *q = (const float4 *)room.inputs;
    const float change = room.change[threadIdx.x];
    float out = 0;
#pragma unroll 1
    for (int first = 0; first < dim; first += NUMERICS_BLOCK, q += NUMERICS_BLOCK / 4)
#pragma unroll
        for (int i = 0; i < NUMERICS_BLOCK; i++, column += DELTA_STRIP) {
            const float4 queries = q[i / 4], keys = q[dim / 4 + i / 4];
            const float updated = fmaf(element(keys, i % 4), change, *column * room.decay);
            out = fmaf(updated, element(queries, i % 4), out);
        }
    return out;
}

/* The other warps update the strip a second time, on its way out. */
DEVICE void store_strip(const delta_arguments &args, const step_room &room, const float *strip,
                        float *after)
{
    const int column = threadIdx.x % WARP, n_warps = blockDim.x / WARP - 1;
    const float *k = room.inputs + args.key_dim;
    const float decay = room.decay, change = room.change[column];
#pragma unroll 4
    for (int key = threadIdx.x / WARP - 1; key < args.key_dim; key += n_warps)
        after[key * args.value_dim + column] =
            fmaf(k[key], change, strip[key * DELTA_STRIP + column] * decay);
}

DEVICE bool arrives_last(const delta_arguments &args)
{
    uint32_t *counter = args.counters + key_head_of(args, blockIdx.y);
    const uint32_t n_blocks = gridDim.x * (args.n_value_heads / args.n_key_heads);
    if (atomicAdd(counter, 1u) + 1 < n_blocks)
        return false;
    *counter = 0;
    __threadfence();
    return true;
}

/* The last two warps take the key head's value heads in turn. */
DEVICE void gate_heads(const delta_arguments &args)
{
    const int key_head = key_head_of(args, blockIdx.y);
    const int n_heads = args.n_value_heads / args.n_key_heads;
#pragma unroll 1
    for (int i = threadIdx.x / WARP % 2; i < n_heads; i += 2) {
        const int head =
            args.cycles_key_heads ? i * args.n_key_heads + key_head : key_head * n_heads + i;
        gate_recalled(args, args.qkv + value_channel(args, head),
                      args.gates + head * args.value_dim,
                      [](float activated) { return activated; });
    }
}

static __global__ void __launch_bounds__(2 * (DELTA_MAX_DIM + DELTA_STRIP))
    delta_step(const delta_arguments args)
{
    __shared__ __align__(16) step_room room;
    float *strip = (float *)dynamic_shared(); /* [key][column] */
    const int thread = threadIdx.x, warp = thread / WARP, head = blockIdx.y, dim = args.key_dim;
    const int channel = input_channel(args, thread), n_inputs = 2 * dim + DELTA_STRIP;
    float *gate = args.gates + head * args.value_dim + blockIdx.x * DELTA_STRIP + thread % WARP;
    follow_earlier_kernels();
    /* The last warp has no channel, and finds the decay, beta and silu(gate) instead. */
    const float raw_gate = thread >= n_inputs ? *gate : 0, raw_beta = args.betas[head];
    const card_row row = *args.rows;
    if (thread < 2 * dim)
        fetch_strip(args, (float4 *)strip, state_strip(args, row.state_before, head, blockIdx.x));
    if (thread < n_inputs)
        room.inputs[thread] = convolve(args, channel, [&](int tap) {
            return tap + 1 == args.n_taps ? args.qkv : state_history(args, row.state_before, tap);
        });
    else if (thread == n_inputs)
        room.decay = find_decay(args, 0, head);
    __syncthreads();
    if (warp < 2)
        set_length(room.inputs + warp * dim, room.inputs + warp * dim, dim, warp == 0);
    else if (thread == n_inputs)
        room.beta = sigmoid(raw_beta);
    await_copies<0>();
    __syncthreads();
    if (warp == 0)
        room.change[thread] = find_change(room, strip + thread, dim);
    else if (thread >= 2 * dim && thread < n_inputs)
        remember_inputs(args, channel, 0, 1);
    else if (thread >= n_inputs)
        *gate = silu(raw_gate);
    __syncthreads();
    if (warp == 0) {
        args.qkv[input_channel(args, 2 * dim + thread)] = recall(room, strip + thread, dim);
        __threadfence();
        __syncwarp();
        if (thread == 0)
            room.is_last = arrives_last(args);
    } else {
        store_strip(args, room, strip, state_strip(args, row.state_after, head, blockIdx.x));
    }
    __syncthreads();
    if (!room.is_last)
        return;
    /* Only now has every block read the history of q and k, which may be replaced in place. */
    if (thread < 2 * dim)
        remember_inputs(args, channel, 0, 1);
    else
        gate_heads(args);
}

const void *kernel_delta_step(void)
{
    return KERNEL_HANDLE(delta_step);
}
