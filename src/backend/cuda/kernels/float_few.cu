/* A few entries in the CPU's order. Eight threads share a row of weights, two lanes to each. */
#include "backend/cuda/kernels/float_few.cuh"

#include "backend/cuda/kernels/decode.cuh"

enum { ROW_THREADS = NUMERICS_LANES / 2, USUAL_RUN = 4 /* blocks under one FP8 scale */ };

template <float_weights KIND, int ENTRIES> struct lanes_core {
    static constexpr float_weights WEIGHTS = KIND;
    static constexpr int BLOCK_BYTES = NUMERICS_BLOCK * WEIGHT_BYTES<KIND>;
    static constexpr int HELD = FEW_INPUT_VALUES / ENTRIES;

    float2 lanes[ENTRIES];
    float2 run[ENTRIES]; /* the sums under the current scale */
    int run_blocks, blocks_in_run;
    scale_feed<ROW_THREADS> scales;

    DEVICE bool has_row(const float_arguments &args)
    {
        return threadIdx.x / ROW_THREADS < args.tile_rows;
    }

    DEVICE void fetch(const float_arguments &args, const float_tile &tile, const few_stage &stage,
                      int first_column)
    {
        const uint32_t row = threadIdx.x % args.tile_rows, block = threadIdx.x / args.tile_rows;
        const uint32_t group = first_column / NUMERICS_BLOCK + block;
        if (group < args.p.columns / NUMERICS_BLOCK)
            decode_group(tile_matrix(args.p, tile, row), tile.part, matrix_row(args.p, tile, row),
                         group, args.p.codebooks,
                         stage.bytes + row * stage.pitch + block * BLOCK_BYTES);
    }

    DEVICE void hold(const float_arguments &args, uint8_t *inputs, int entry, int column, uint4 x)
    {
        if (WEIGHT_BYTES<KIND> < 4 && KIND != WEIGHTS_F16 && args.rounds_inputs)
            x = make_uint4(bf16_pair(0, x.x), bf16_pair(0, x.y), bf16_pair(0, x.z),
                           bf16_pair(0, x.w));
        *(uint4 *)(inputs + (entry * HELD + column) * sizeof(float)) = x;
    }

    DEVICE void add_block(float2 (&sums)[ENTRIES], const uint8_t *weights, const float *inputs,
                          int block)
    {
        const float4 w = read_quad<KIND>(weights + block * BLOCK_BYTES);
#pragma unroll
        for (int entry = 0; entry < ENTRIES; entry++) {
            const float4 x = *(const float4 *)(inputs + entry * HELD + block * NUMERICS_BLOCK);
            sums[entry].x = add_pair(sums[entry].x, make_float2(w.x, w.y), make_float2(x.x, x.y));
            sums[entry].y = add_pair(sums[entry].y, make_float2(w.z, w.w), make_float2(x.z, x.w));
        }
    }

    MEMBER void start(const float_arguments &args, const float_tile &tile)
    {
        if (KIND != WEIGHTS_FP8 || !has_row(args))
            return;
        const uint32_t run_columns = args.p.matrices[tile.matrix].scale_columns;
        run_blocks = (int)run_columns / NUMERICS_BLOCK;
        start_tile_scales(scales, args.p, tile, threadIdx.x / ROW_THREADS, run_columns);
    }

    MEMBER void close_run(float scale)
    {
#pragma unroll
        for (int entry = 0; entry < ENTRIES; entry++) {
            lanes[entry].x = fmaf(run[entry].x, scale, lanes[entry].x);
            lanes[entry].y = fmaf(run[entry].y, scale, lanes[entry].y);
            run[entry] = make_float2(0, 0);
        }
        blocks_in_run = 0;
    }

    /* With no branch between them, the runs' loads and chains overlap. */
    template <int RUNS>
    MEMBER void add_usual_runs(const uint8_t *weights, const float *inputs, int &block, int end)
    {
        for (; block + RUNS * USUAL_RUN <= end; block += RUNS * USUAL_RUN) {
            float scale[RUNS];
#pragma unroll
            for (int i = 0; i < RUNS; i++)
                scale[i] = next_scale(scales);
#pragma unroll
            for (int i = 0; i < RUNS * USUAL_RUN; i++) {
                add_block(run, weights, inputs, block + i);
                if (i % USUAL_RUN == USUAL_RUN - 1)
                    close_run(scale[i / USUAL_RUN]);
            }
        }
    }

    MEMBER void multiply(const float_arguments &args, const float_tile &, const few_stage &stage,
                         const uint8_t *held, int column, int n_blocks)
    {
        if (!has_row(args))
            return;
        const int quad = (int)threadIdx.x % ROW_THREADS;
        const uint8_t *weights =
            stage.bytes + threadIdx.x / ROW_THREADS * stage.pitch + 4 * quad * WEIGHT_BYTES<KIND>;
        const float *inputs = (const float *)held + column + 4 * quad;
        int block = 0;
        if constexpr (KIND != WEIGHTS_FP8) {
#pragma unroll 8
            for (; block < n_blocks; block++)
                add_block(lanes, weights, inputs, block);
        } else {
            if (run_blocks == USUAL_RUN) {
                if constexpr (ENTRIES == 1)
                    add_usual_runs<4>(weights, inputs, block, n_blocks);
                add_usual_runs<1>(weights, inputs, block, n_blocks);
            }
#pragma unroll 1
            for (; block < n_blocks; block++) {
                add_block(run, weights, inputs, block);
                if (++blocks_in_run == run_blocks)
                    close_run(next_scale(scales));
            }
        }
    }

    MEMBER void merge(int)
    {
    }

    /* The tree's last step joins a thread's own two lanes. */
    MEMBER void finish(const float_arguments &args, float *sums)
    {
        if (!has_row(args))
            return;
        if (KIND == WEIGHTS_FP8 && blocks_in_run)
            close_run(next_scale(scales));
#pragma unroll
        for (int entry = 0; entry < ENTRIES; entry++) {
            float2 sum = lanes[entry];
#pragma unroll
            for (int step = ROW_THREADS / 2; step > 0; step /= 2) {
                sum.x += __shfl_xor_sync(ALL_LANES, sum.x, step);
                sum.y += __shfl_xor_sync(ALL_LANES, sum.y, step);
            }
            if (threadIdx.x % ROW_THREADS == 0)
                sums[entry * FEW_MAX_ROWS + threadIdx.x / ROW_THREADS] = sum.x + sum.y;
        }
    }
};

template <float_weights WEIGHTS, int ENTRIES>
static __global__ void __launch_bounds__(FEW_THREADS, 4) float_few(const float_arguments args)
{
    multiply_few<lanes_core<WEIGHTS, ENTRIES>>(args);
}

template <float_weights WEIGHTS> static const void *handle(bool one_entry)
{
    return one_entry ? KERNEL_HANDLE(float_few<WEIGHTS, 1>)
                     : KERNEL_HANDLE(float_few<WEIGHTS, FEW_ENTRIES>);
}

const void *kernel_float_few(float_weights weights, bool one_entry)
{
    switch (weights) {
    case WEIGHTS_F32:
        return handle<WEIGHTS_F32>(one_entry);
    case WEIGHTS_F16:
        return handle<WEIGHTS_F16>(one_entry);
    case WEIGHTS_BF16:
        return handle<WEIGHTS_BF16>(one_entry);
    case WEIGHTS_FP8:
        return handle<WEIGHTS_FP8>(one_entry);
    default:
        return handle<WEIGHTS_DECODED>(one_entry);
    }
}
