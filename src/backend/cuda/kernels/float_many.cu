/* Many entries in the CPU's order, on f32 FMAs.
 *
 * Every output has 16 sums. A thread keeps one lane of a register tile of outputs, and half a warp
 * the whole of it, so that each value read from shared memory still feeds 8 or 16 FMAs. */
#include "backend/cuda/kernels/decode.cuh"
#include "backend/cuda/kernels/float_stage.cuh"

enum { ROW_WARPS = 4, OWN_ENTRIES = 8, WARP_ENTRIES = 2 * OWN_ENTRIES };

DEVICE int own_lane()
{
    return (int)threadIdx.x % NUMERICS_LANES;
}

DEVICE int own_row_warp()
{
    return (int)threadIdx.x / WARP % ROW_WARPS;
}

/* The halves of a warp take alternate entries. */
DEVICE int own_entry(int index)
{
    return (int)threadIdx.x / WARP / ROW_WARPS * WARP_ENTRIES + 2 * index +
           (int)threadIdx.x / NUMERICS_LANES % 2;
}

template <float_weights WEIGHTS, float_weights INPUTS, int WEIGHT_PITCH, int OWN_ROWS>
DEVICE void add_block(float (&sums)[OWN_ENTRIES][OWN_ROWS], const uint8_t *weights,
                      const uint8_t *inputs)
{
    float2 x[OWN_ENTRIES];
#pragma unroll
    for (int entry = 0; entry < OWN_ENTRIES; entry++)
        x[entry] = read_pair<INPUTS>(inputs + 2 * entry * NUMERICS_BLOCK * WEIGHT_BYTES<INPUTS>);
#pragma unroll
    for (int row = 0; row < OWN_ROWS; row++) {
        const float2 w = read_pair<WEIGHTS>(weights + row * WEIGHT_PITCH);
#pragma unroll
        for (int entry = 0; entry < OWN_ENTRIES; entry++)
            sums[entry][row] = add_pair(sums[entry][row], w, x[entry]);
    }
}

/* Lane i has the scale of the thread's row i. */
template <int OWN_ROWS>
DEVICE void close_run(float (&lanes)[OWN_ENTRIES][OWN_ROWS], float (&run)[OWN_ENTRIES][OWN_ROWS],
                      float own_scale)
{
#pragma unroll
    for (int row = 0; row < OWN_ROWS; row++) {
        const float scale = __shfl_sync(ALL_LANES, own_scale, row);
#pragma unroll
        for (int entry = 0; entry < OWN_ENTRIES; entry++) {
            lanes[entry][row] = fmaf(run[entry][row], scale, lanes[entry][row]);
            run[entry][row] = 0;
        }
    }
}

/* Half a warp transposes 16 outputs at a time, so that each thread sums the lanes of one. */
template <int OWN_ROWS>
DEVICE void sum_lanes(const float (&lanes)[OWN_ENTRIES][OWN_ROWS], float *spread, float *sums)
{
    constexpr int PITCH = NUMERICS_LANES + 1;
    float *half = spread + ((int)threadIdx.x - own_lane()) * PITCH;
#pragma unroll
    for (int first = 0; first < OWN_ENTRIES * OWN_ROWS; first += NUMERICS_LANES) {
#pragma unroll
        for (int i = 0; i < NUMERICS_LANES; i++)
            half[i * PITCH + own_lane()] = lanes[(first + i) / OWN_ROWS][(first + i) % OWN_ROWS];
        __syncwarp();
        const float *own = half + own_lane() * PITCH;
        float quarters[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            quarters[i] = (own[i] + own[i + 8]) + (own[i + 4] + own[i + 12]);
        const int output = first + own_lane();
        sums[own_entry(output / OWN_ROWS) * MANY_ROWS + own_row_warp() * OWN_ROWS +
             output % OWN_ROWS] = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
        __syncwarp();
    }
}

template <float_weights WEIGHTS, float_weights INPUTS>
static __global__ void __launch_bounds__(MANY_THREADS, 1) float_many(const float_arguments args)
{
    constexpr bool SCALED = WEIGHTS == WEIGHTS_FP8, DECODES = WEIGHTS == WEIGHTS_DECODED;
    constexpr int ROWS = SCALED ? MANY_ROWS / 2 : MANY_ROWS, OWN_ROWS = ROWS / ROW_WARPS;
    constexpr int BLOCKS = INPUTS == WEIGHTS_BF16 ? 4 : 2;
    using weight_rows = staged_rows<ROWS, BLOCKS, WEIGHT_BYTES<WEIGHTS>, DECODES ? PIECE_BYTES : 0>;
    using input_rows = staged_rows<MANY_ENTRIES, BLOCKS, WEIGHT_BYTES<INPUTS>>;
    constexpr int STAGE_BYTES = weight_rows::BYTES + input_rows::BYTES;
    static_assert(2 * STAGE_BYTES <= MANY_SHARED_BYTES, "two stages must fit");

    follow_earlier_kernels();
    const product &p = args.p;
    const float_tile tile = find_tile(args);
    if (tile.n_entries <= 0)
        return;
    weight_rows weights;
    input_rows inputs;
    weights.find_weights(p, tile);
    inputs.find_inputs(args, tile);
    const int n_blocks = (int)p.columns / NUMERICS_BLOCK;
    const bool has_entries = own_entry(0) / 2 * 2 < tile.n_entries;

    const uint32_t run_columns = p.matrices[tile.matrix].scale_columns;
    int run_left = (int)run_columns / NUMERICS_BLOCK;
    scale_feed<1> scales = {};
    if constexpr (SCALED)
        start_tile_scales(scales, p, tile, own_row_warp() * OWN_ROWS + threadIdx.x % OWN_ROWS,
                          run_columns);

    float lanes[OWN_ENTRIES][OWN_ROWS] = {}, run[OWN_ENTRIES][OWN_ROWS] = {};
    for (int step = -1; step * BLOCKS < n_blocks; step++) {
        uint8_t *next = dynamic_shared() + ((step + 1) & 1) * STAGE_BYTES;
        const int first = step * BLOCKS;
        inputs.fetch(next + weight_rows::BYTES, first + BLOCKS, n_blocks);
        if constexpr (DECODES) {
            const int row = (int)threadIdx.x % ROWS, block = (int)threadIdx.x / ROWS;
            if (block < BLOCKS && first + BLOCKS + block < n_blocks)
                decode_group(tile_matrix(p, tile, row), tile.part, matrix_row(p, tile, row),
                             first + BLOCKS + block, p.codebooks,
                             next + block * weight_rows::PLANE + row * weight_rows::PITCH);
        } else {
            weights.fetch(next, first + BLOCKS, n_blocks);
        }
        commit_copies();

        const uint8_t *stage = dynamic_shared() + (step & 1) * STAGE_BYTES;
        const uint8_t *w = stage + own_row_warp() * OWN_ROWS * weight_rows::PITCH +
                           2 * own_lane() * WEIGHT_BYTES<WEIGHTS>;
        const uint8_t *x = stage + weight_rows::BYTES + own_entry(0) * input_rows::PITCH +
                           2 * own_lane() * WEIGHT_BYTES<INPUTS>;
        const int count = step >= 0 && has_entries ? smaller(BLOCKS, n_blocks - first) : 0;
        for (int block = 0, end; block < count; block = end) {
            end = SCALED ? smaller(count, block + run_left) : count;
#pragma unroll 2
            for (int i = block; i < end; i++)
                add_block<WEIGHTS, INPUTS, weight_rows::PITCH>(
                    SCALED ? run : lanes, w + i * weight_rows::PLANE, x + i * input_rows::PLANE);
            run_left -= end - block;
            if (SCALED && (run_left == 0 || first + end == n_blocks)) {
                close_run(lanes, run, next_scale(scales));
                run_left = (int)run_columns / NUMERICS_BLOCK;
            }
        }
        await_copies<0>();
        __syncthreads();
    }

    float *sums = (float *)dynamic_shared();
    if (has_entries)
        sum_lanes(lanes, sums + MANY_ENTRIES * MANY_ROWS, sums);
    __syncthreads();
    emit_tile<4>(p, tile, sums, MANY_ROWS);
}

const void *kernel_float_many(float_weights weights, bool rounds_inputs)
{
    switch (weights) {
    case WEIGHTS_F32:
        return KERNEL_HANDLE(float_many<WEIGHTS_F32, WEIGHTS_F32>);
    case WEIGHTS_F16:
        return KERNEL_HANDLE(float_many<WEIGHTS_F16, WEIGHTS_F32>);
    case WEIGHTS_BF16:
        return rounds_inputs ? KERNEL_HANDLE(float_many<WEIGHTS_BF16, WEIGHTS_BF16>)
                             : KERNEL_HANDLE(float_many<WEIGHTS_BF16, WEIGHTS_F32>);
    case WEIGHTS_FP8:
        return KERNEL_HANDLE(float_many<WEIGHTS_FP8, WEIGHTS_BF16>);
    default:
        return KERNEL_HANDLE(float_many<WEIGHTS_DECODED, WEIGHTS_F32>);
    }
}

static __global__ void __launch_bounds__(MANY_THREADS) round_inputs(const float_arguments args)
{
    follow_earlier_kernels();
    const product &p = args.p;
    const size_t input = blockIdx.x, column = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= p.columns)
        return;
    const uint4 x = load_piece((const uint8_t *)(p.in + input * p.in_stride + column));
    *(uint2 *)(args.rounded + input * p.columns + column) =
        make_uint2(bf16_pair(x.x, x.y), bf16_pair(x.z, x.w));
}

const void *kernel_round_inputs(void)
{
    return KERNEL_HANDLE(round_inputs);
}
