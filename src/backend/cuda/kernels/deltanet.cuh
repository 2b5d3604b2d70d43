/* The parts of Gated DeltaNet that round alike for one row and for many. */
#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/deltanet.h"

DEVICE float silu(float x)
{
    return swiglu(x, 1);
}

DEVICE float element(const float4 &quad, int i)
{
    return i == 0 ? quad.x : i == 1 ? quad.y : i == 2 ? quad.z : quad.w;
}

DEVICE int key_head_of(const delta_arguments &args, int value_head)
{
    return args.cycles_key_heads ? value_head % args.n_key_heads
                                 : value_head / (args.n_value_heads / args.n_key_heads);
}

DEVICE int value_channel(const delta_arguments &args, int value_head)
{
    return 2 * args.n_key_heads * args.key_dim + value_head * args.value_dim;
}

/* The first column of a strip of a head's matrix. Like the next, null if there is no state. */
DEVICE float *state_strip(const delta_arguments &args, const uint8_t *state, int head, int strip)
{
    const int at = head * args.key_dim * args.value_dim + strip * DELTA_STRIP;
    return state ? (float *)(state + args.state_offset) + at : nullptr;
}

DEVICE float *state_history(const delta_arguments &args, const uint8_t *state, int tap)
{
    const int at = args.n_value_heads * args.key_dim * args.value_dim + tap * args.n_channels;
    return state ? (float *)(state + args.state_offset) + at : nullptr;
}

/* silu of the convolution. inputs_at(tap) is the [channel] that the tap weighs, or null for zeros.
 */
template <typename Inputs>
DEVICE float convolve(const delta_arguments &args, int channel, Inputs inputs_at)
{
    const float *taps = args.taps + channel * args.n_taps;
    float sum = 0;
#pragma unroll 4
    for (int tap = 0; tap < args.n_taps; tap++) {
        const float *inputs = inputs_at(tap);
        sum += taps[tap] * (inputs ? inputs[channel] : 0);
    }
    return silu(sum);
}

/* Leaves a channel's last inputs in the state, after rows [first, end) of one sequence. */
DEVICE void remember_inputs(const delta_arguments &args, int channel, int first, int end)
{
    const card_row row = args.rows[first];
    const int n_kept = args.n_taps - 1;
#pragma unroll 1
    for (int tap = 0; tap < n_kept; tap++) {
        const int source = end - n_kept + tap;
        const float *inputs = source >= first
                                  ? args.qkv + (size_t)source * args.n_channels
                                  : state_history(args, row.state_before, tap + end - first);
        state_history(args, row.state_after, tap)[channel] = inputs ? inputs[channel] : 0;
    }
}

/* A warp gives a query the length 1 / sqrt(dim), or a key the length 1. It may work in place. */
DEVICE void set_length(float *out, const float *values, int dim, bool is_query)
{
    const float scale = norm_scale(values, dim, 1e-6f / (float)dim);
    const float length = 1 / (is_query ? (float)dim : sqrtf((float)dim));
    __syncwarp();
#pragma unroll 2
    for (int i = threadIdx.x % WARP; i < dim; i += WARP)
        out[i] = values[i] * scale * length;
}

DEVICE float find_decay(const delta_arguments &args, int row, int head)
{
    const float x = args.steps[row * args.n_value_heads + head] + args.step_bias[head];
    const float rate = args.rates[head];
    return maths_exp(rate * (x < 20 ? (float)maths_log(1 + (double)maths_exp(x)) : x));
}

/* A warp replaces each of a head's gates by activate(gate) times the norm of what it recalled. */
template <typename Activate>
DEVICE void gate_recalled(const delta_arguments &args, const float *recalled, float *gates,
                          Activate activate)
{
    constexpr int MOST = DELTA_MAX_DIM / WARP;
    const int lane = threadIdx.x % WARP, count = args.value_dim / WARP;
    float values[MOST], gate[MOST], weight[MOST], squares = 0;
#pragma unroll
    for (int i = 0; i < MOST; i++) {
        values[i] = i < count ? __ldcg(recalled + lane + i * WARP) : 0;
        gate[i] = i < count ? __ldcg(gates + lane + i * WARP) : 0;
        weight[i] = i < count ? args.norm[lane + i * WARP] : 0;
    }
#pragma unroll
    for (int i = 0; i < MOST; i++) { /* both halves of the warp run the same 16 chains */
        const float other = __shfl_xor_sync(ALL_LANES, values[i], NUMERICS_LANES);
        const float low = lane < NUMERICS_LANES ? values[i] : other;
        const float high = lane < NUMERICS_LANES ? other : values[i];
        squares = fmaf(high, high, fmaf(low, low, squares));
    }
    const float scale = 1 / sqrtf(lanes_sum(squares) / (float)args.value_dim + args.epsilon);
#pragma unroll
    for (int i = 0; i < MOST; i++)
        if (i < count)
            gates[lane + i * WARP] = activate(gate[i]) * (values[i] * scale * weight[i]);
}
