/* BF16 and FP8 products on the float tensor cores, which round as the card likes.
 *
 * A row's result must not depend on the rows beside it, so both kernels keep one order. Each run of
 * columns is summed from zero by a chain of matrix instructions, and f32 FMAs chain the runs, times
 * their scales. Runs are independent, which lets several warps share a row when entries are few. */
#include "backend/cuda/kernels/float_few.cuh"
#include "backend/cuda/kernels/float_stage.cuh"

enum { MMA_ROWS = 16, MMA_ENTRIES = 8, RUN_BYTES = 128, OCTET = 8 };

/* RUN_BYTES of weights, or one block if that many would cross a change of scale. */
template <float_weights WEIGHTS> DEVICE int blocks_in_run(const product &p, const float_tile &tile)
{
    constexpr int COLUMNS = RUN_BYTES / WEIGHT_BYTES<WEIGHTS>;
    const bool crosses = WEIGHTS == WEIGHTS_FP8 && p.matrices[tile.matrix].scale_columns % COLUMNS;
    return crosses ? 1 : COLUMNS / NUMERICS_BLOCK;
}

DEVICE int fragment_row()
{
    return (int)threadIdx.x % WARP / 4;
}

DEVICE int fragment_quarter()
{
    return (int)threadIdx.x % 4;
}

/* Every e4m3 value is a bf16 too. */
DEVICE uint32_t bf16_from_fp8_pair(uint32_t bits)
{
    const float2 pair = widen_fp8_pair(bits);
    return __byte_perm(float_bits(pair.x), float_bits(pair.y), 0x7632);
}

/* The thread's eight adjacent columns of a block, as bf16. The instruction takes them for other
 * columns, which does no harm, since it does so for weights and inputs alike. */
template <float_weights KIND> DEVICE uint4 read_octet(const uint8_t *block)
{
    const uint8_t *at = block + fragment_quarter() * OCTET * WEIGHT_BYTES<KIND>;
    if constexpr (KIND == WEIGHTS_BF16)
        return *(const uint4 *)at;
    const uint2 bits = *(const uint2 *)at;
    return make_uint4(bf16_from_fp8_pair(bits.x), bf16_from_fp8_pair(bits.x >> 16),
                      bf16_from_fp8_pair(bits.y), bf16_from_fp8_pair(bits.y >> 16));
}

/* One block of MMA_ROWS rows. */
struct weight_fragments {
    uint32_t first[4], second[4];
};

template <float_weights WEIGHTS>
DEVICE weight_fragments read_weights(const uint8_t *block, int pitch)
{
    const uint4 top = read_octet<WEIGHTS>(block + fragment_row() * pitch);
    const uint4 bottom = read_octet<WEIGHTS>(block + (fragment_row() + MMA_ROWS / 2) * pitch);
    return {{top.x, bottom.x, top.y, bottom.y}, {top.z, bottom.z, top.w, bottom.w}};
}

/* Loads leave a fragment's words in registers that are not adjacent, and the compiler gathers them
 * anew for every instruction. An operation that it cannot see through makes it do so once. */
DEVICE void gather_once(weight_fragments &w, uint32_t all_ones)
{
#pragma unroll
    for (int i = 0; i < 4; i++) {
        w.first[i] &= all_ones;
        w.second[i] &= all_ones;
    }
}

DEVICE void add_block(float (&run)[4], const weight_fragments &w, uint4 x)
{
    mma_bf16(run, w.first, x.x, x.y);
    mma_bf16(run, w.second, x.z, x.w);
}

/* ---- A few entries: each warp takes RUN_BYTES of a stage, and each thread chains one output ----
 */

template <float_weights KIND> struct native_core {
    static constexpr float_weights WEIGHTS = KIND;
    static constexpr int BLOCK_BYTES = NUMERICS_BLOCK * WEIGHT_BYTES<KIND>;
    static constexpr int WARP_BLOCKS = RUN_BYTES / BLOCK_BYTES;
    static constexpr int MAX_RUNS = FEW_THREADS / WARP * (KIND == WEIGHTS_FP8 ? WARP_BLOCKS : 1);

    float sum;
    int run_blocks;
    scale_feed<MMA_ENTRIES> scales;

    /* [run of the stage][row][entry] */
    DEVICE float *runs()
    {
        __shared__ float values[MAX_RUNS * MMA_ROWS * MMA_ENTRIES];
        return values;
    }

    DEVICE int input_pitch(const float_arguments &args)
    {
        return (held_columns(args) + NUMERICS_BLOCK) * (int)sizeof(uint16_t);
    }

    DEVICE void hold(const float_arguments &args, uint8_t *inputs, int entry, int column, uint4 x)
    {
        *(uint2 *)(inputs + entry * input_pitch(args) + column * sizeof(uint16_t)) =
            make_uint2(bf16_pair(x.x, x.y), bf16_pair(x.z, x.w));
    }

    MEMBER void start(const float_arguments &args, const float_tile &tile)
    {
        run_blocks = blocks_in_run<KIND>(args.p, tile);
        if constexpr (KIND == WEIGHTS_FP8)
            start_tile_scales(scales, args.p, tile, threadIdx.x / MMA_ENTRIES,
                              run_blocks * NUMERICS_BLOCK);
    }

    DEVICE void leave_run(float (&run)[4], int index)
    {
        float *to = runs() + index * MMA_ROWS * MMA_ENTRIES + 2 * (threadIdx.x % WARP);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            to[i / 2 * (MMA_ROWS / 2) * MMA_ENTRIES + i % 2] = run[i];
            run[i] = 0;
        }
    }

    MEMBER void multiply(const float_arguments &args, const float_tile &tile,
                         const few_stage &stage, const uint8_t *inputs, int column, int n_blocks)
    {
        constexpr int INPUT_BLOCK_BYTES = NUMERICS_BLOCK * sizeof(uint16_t);
        const int warp = (int)threadIdx.x / WARP, first = warp * WARP_BLOCKS;
        const uint8_t *x = inputs + column * sizeof(uint16_t) +
                           smaller(fragment_row(), tile.n_entries - 1) * input_pitch(args);
        float run[4] = {};
        const auto add = [&](int block) {
            add_block(run, read_weights<KIND>(stage.bytes + block * BLOCK_BYTES, stage.pitch),
                      read_octet<WEIGHTS_BF16>(x + block * INPUT_BLOCK_BYTES));
        };
        if (run_blocks == WARP_BLOCKS && first + WARP_BLOCKS <= n_blocks) {
#pragma unroll
            for (int i = 0; i < WARP_BLOCKS; i++)
                add(first + i);
        } else {
#pragma unroll 1
            for (int block = first; block < smaller(first + WARP_BLOCKS, n_blocks); block++) {
                add(block);
                if (run_blocks == 1)
                    leave_run(run, block);
            }
        }
        if (run_blocks > 1)
            leave_run(run, warp);
    }

    MEMBER void merge(int n_blocks)
    {
        const int n_runs = run_blocks == 1 ? n_blocks : (n_blocks + WARP_BLOCKS - 1) / WARP_BLOCKS;
#pragma unroll 4
        for (int run = 0; run < n_runs; run++)
            sum = fmaf(runs()[run * MMA_ROWS * MMA_ENTRIES + threadIdx.x],
                       KIND == WEIGHTS_FP8 ? next_scale(scales) : 1, sum);
    }

    MEMBER void finish(const float_arguments &, float *sums)
    {
        sums[threadIdx.x % MMA_ENTRIES * FEW_MAX_ROWS + threadIdx.x / MMA_ENTRIES] = sum;
    }
};

template <float_weights WEIGHTS>
static __global__ void __launch_bounds__(FEW_THREADS, 4) native_few(const float_arguments args)
{
    multiply_few<native_core<WEIGHTS>>(args);
}

const void *kernel_native_few(float_weights weights)
{
    return weights == WEIGHTS_FP8 ? KERNEL_HANDLE(native_few<WEIGHTS_FP8>)
                                  : KERNEL_HANDLE(native_few<WEIGHTS_BF16>);
}

/* ---- Many entries: each warp takes 32 rows by 64 entries ---- */

enum { ROW_TILES = 2, ENTRY_TILES = 8, STAGES = 3, STAGE_BLOCKS = 2 };
enum { WARP_ROWS = ROW_TILES * MMA_ROWS, WARP_ENTRIES = ENTRY_TILES * MMA_ENTRIES };
enum { ROW_WARPS = NATIVE_ROWS / WARP_ROWS, SUMS_PITCH = NATIVE_ROWS + 4 };

typedef float warp_sums[ROW_TILES][ENTRY_TILES][4];

/* Four threads share four rows, and quarter i has the scale of the i-th. */
template <bool SCALED> DEVICE void close_run(warp_sums &sums, warp_sums &run, float own_scale)
{
#pragma unroll
    for (int row = 0; row < 2 * ROW_TILES; row++) {
        const float scale =
            SCALED ? __shfl_sync(ALL_LANES, own_scale, 4 * fragment_row() + row) : 1;
#pragma unroll
        for (int i = 0; i < 2 * ENTRY_TILES; i++) {
            float &part = run[row / 2][i / 2][row % 2 * 2 + i % 2];
            float &sum = sums[row / 2][i / 2][row % 2 * 2 + i % 2];
            sum = fmaf(part, scale, sum);
            part = 0;
        }
    }
}

template <float_weights WEIGHTS>
static __global__ void __launch_bounds__(MANY_THREADS, 1) native_many(const float_arguments args)
{
    constexpr bool SCALED = WEIGHTS == WEIGHTS_FP8;
    using weight_rows = staged_rows<NATIVE_ROWS, STAGE_BLOCKS, WEIGHT_BYTES<WEIGHTS>>;
    using input_rows = staged_rows<NATIVE_ENTRIES, STAGE_BLOCKS, sizeof(uint16_t)>;
    constexpr int STAGE_BYTES = weight_rows::BYTES + input_rows::BYTES;
    static_assert(STAGES * STAGE_BYTES <= NATIVE_SHARED_BYTES, "the stages must fit");

    follow_earlier_kernels();
    const product &p = args.p;
    const float_tile tile = find_tile(args);
    if (tile.n_entries <= 0)
        return;
    weight_rows weights;
    input_rows inputs;
    weights.find_weights(p, tile);
    inputs.find_inputs(args, tile);
    const int n_blocks = (int)p.columns / NUMERICS_BLOCK, warp = (int)threadIdx.x / WARP;
    const int first_row = warp % ROW_WARPS * WARP_ROWS;
    const int first_entry = warp / ROW_WARPS * WARP_ENTRIES;
    const int run_blocks = blocks_in_run<WEIGHTS>(p, tile);
    scale_feed<1> scales = {};
    if constexpr (SCALED)
        start_tile_scales(scales, p, tile,
                          first_row + fragment_quarter() * (MMA_ROWS / 2) + fragment_row(),
                          run_blocks * NUMERICS_BLOCK);

    warp_sums sums = {}, open_run = {};
    const auto add = [&](warp_sums &run, const uint8_t *stage, int block) {
        const uint8_t *w = stage + block * weight_rows::PLANE + first_row * weight_rows::PITCH;
        const uint8_t *x = stage + weight_rows::BYTES + block * input_rows::PLANE +
                           (first_entry + fragment_row()) * input_rows::PITCH;
        weight_fragments fragments[ROW_TILES];
#pragma unroll
        for (int i = 0; i < ROW_TILES; i++) {
            fragments[i] =
                read_weights<WEIGHTS>(w + i * MMA_ROWS * weight_rows::PITCH, weight_rows::PITCH);
            if constexpr (WEIGHTS == WEIGHTS_BF16)
                gather_once(fragments[i], -args.rounds_inputs);
        }
#pragma unroll
        for (int j = 0; j < ENTRY_TILES; j++) {
            const uint4 octet = read_octet<WEIGHTS_BF16>(x + j * MMA_ENTRIES * input_rows::PITCH);
#pragma unroll
            for (int i = 0; i < ROW_TILES; i++)
                add_block(run[i][j], fragments[i], octet);
        }
    };
    for (int step = 1 - STAGES; step * STAGE_BLOCKS < n_blocks; step++) {
        const int ahead = step + STAGES - 1, first = step * STAGE_BLOCKS;
        if (step >= 0) {
            await_copies<STAGES - 2>();
            __syncthreads();
        }
        uint8_t *next = dynamic_shared() + ahead % STAGES * STAGE_BYTES;
        weights.fetch(next, ahead * STAGE_BLOCKS, n_blocks);
        inputs.fetch(next + weight_rows::BYTES, ahead * STAGE_BLOCKS, n_blocks);
        commit_copies();
        if (step < 0 || first_entry >= tile.n_entries)
            continue;
        const uint8_t *stage = dynamic_shared() + step % STAGES * STAGE_BYTES;
        /* A run of BF16 is a stage, and the compiler does better for seeing that it starts at 0. */
        warp_sums stage_run = {};
        warp_sums &run = SCALED ? open_run : stage_run;
        const auto end_block = [&](int done) {
            if (!SCALED || (done & (run_blocks - 1)) == 0 || done == n_blocks)
                close_run<SCALED>(sums, run, SCALED ? next_scale(scales) : 1);
        };
        if (run_blocks > 1 && first + STAGE_BLOCKS <= n_blocks) {
#pragma unroll
            for (int block = 0; block < STAGE_BLOCKS; block++)
                add(run, stage, block);
            end_block(first + STAGE_BLOCKS);
        } else { /* each of these blocks ends a run */
#pragma unroll 1
            for (int block = 0; block < smaller(STAGE_BLOCKS, n_blocks - first); block++) {
                add(run, stage, block);
                end_block(first + block + 1);
            }
        }
    }

    __syncthreads();
    float *results = (float *)dynamic_shared();
    float *own =
        results + (first_entry + 2 * fragment_quarter()) * SUMS_PITCH + first_row + fragment_row();
#pragma unroll
    for (int i = 0; i < ROW_TILES; i++)
#pragma unroll
        for (int j = 0; j < ENTRY_TILES; j++)
#pragma unroll
            for (int k = 0; k < 4; k++)
                own[(j * MMA_ENTRIES + k % 2) * SUMS_PITCH + i * MMA_ROWS +
                    k / 2 * (MMA_ROWS / 2)] = sums[i][j][k];
    __syncthreads();
    emit_tile<8>(p, tile, results, SUMS_PITCH);
}

const void *kernel_native_many(float_weights weights)
{
    return weights == WEIGHTS_FP8 ? KERNEL_HANDLE(native_many<WEIGHTS_FP8>)
                                  : KERNEL_HANDLE(native_many<WEIGHTS_BF16>);
}
