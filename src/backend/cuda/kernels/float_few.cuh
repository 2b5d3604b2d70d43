/* Streams a tile's weights past a few entries.
 *
 * The order of a sum leaves too few threads to cover the memory's latency with their own loads, so
 * weights go through a ring of stages in shared memory. It fills while the kernel before runs.
 *
 * A Core has WEIGHTS, and these, which the whole block calls:
 *   fetch(args, tile, stage, column)    only if the weights are decoded
 *   start(args, tile)                   once earlier kernels have finished
 *   hold(args, inputs, entry, column, bits)   keeps four f32 inputs
 *   multiply(args, tile, stage, inputs, column, n_blocks), and after a barrier merge(n_blocks)
 *   finish(args, sums)                  leaves sums[entry][FEW_MAX_ROWS] */
#pragma once

#include "backend/cuda/kernels/float_tile.cuh"

/* [tile_rows][pitch] */
struct few_stage {
    uint8_t *bytes;
    int pitch, columns;
};

template <float_weights WEIGHTS> struct few_ring {
    static constexpr bool DECODES = WEIGHTS == WEIGHTS_DECODED;
    static constexpr int STAGES = DECODES ? 1 : 4, BYTES = FEW_WEIGHT_BYTES / (DECODES ? 2 : 1);
    static constexpr int STAGE_BYTES = DECODES ? 16384 : 8192; /* less padding */
    /* Puts the rows that are read together in different banks. */
    static constexpr int PADDING =
        WEIGHT_BYTES<WEIGHTS> == 4 ? PIECE_BYTES : NUMERICS_BLOCK * WEIGHT_BYTES<WEIGHTS>;
    static_assert(STAGES * (STAGE_BYTES + FEW_MAX_ROWS * PADDING) <= BYTES, "the ring must fit");
};

/* The columns of each entry that are held at once. */
DEVICE int held_columns(const float_arguments &args)
{
    return FEW_INPUT_VALUES >> (__ffs((int)args.tile_entries) - 1);
}

/* The threads are shared out among the entries, and then along each. */
struct few_input {
    const float *values; /* from the thread's first column on */
    int entry, column, step;
};

DEVICE few_input find_input(const float_arguments &args, const float_tile &tile)
{
    const int n_threads = FEW_THREADS >> (__ffs((int)args.tile_entries) - 1);
    const int entry = (int)(threadIdx.x * args.tile_entries / FEW_THREADS);
    const int column = 4 * ((int)threadIdx.x & (n_threads - 1));
    return {entry_input(args.p, tile_entry(args.p, tile, entry)) + column, entry, column,
            4 * n_threads};
}

template <typename Core>
DEVICE void hold_inputs(const float_arguments &args, const few_input &own, uint8_t *inputs,
                        int first_column)
{
    constexpr int QUADS = FEW_INPUT_VALUES / 4 / FEW_THREADS;
    const int left = (int)args.p.columns - first_column - own.column;
    const float *values = own.values + first_column;
    if (!is_aligned(values)) {
#pragma unroll 1
        for (int at = 0; at < smaller(left, QUADS * own.step); at += own.step)
            Core::hold(args, inputs, own.entry, own.column + at,
                       load_piece((const uint8_t *)(values + at)));
        return;
    }
    uint4 quads[QUADS] = {};
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        if (i * own.step < left)
            quads[i] = *(const uint4 *)(values + i * own.step);
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        if (i * own.step < left)
            Core::hold(args, inputs, own.entry, own.column + i * own.step, quads[i]);
}

/* Copies those of PIECES pieces, `step` bytes apart, that start below `left`. */
template <int PIECES> DEVICE void fetch_pieces(uint8_t *to, const uint8_t *from, int step, int left)
{
    if (is_aligned(from)) {
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            if (i * step < left)
                copy_async(to + i * step, from + i * step);
    } else {
#pragma unroll 2
        for (int at = 0; at < smaller(left, PIECES * step); at += step)
            *(uint4 *)(to + at) = load_piece(from + at);
    }
    commit_copies();
}

template <typename Core> DEVICE void multiply_few(const float_arguments &args)
{
    using ring = few_ring<Core::WEIGHTS>;
    constexpr int BYTES = WEIGHT_BYTES<Core::WEIGHTS>;
    __shared__ float sums[FEW_NATIVE_ENTRIES * FEW_MAX_ROWS];
    const product &p = args.p;
    /* Decoding reads scales too, which load_rows need not have written. */
    const bool fetches_early = has_fixed_weights(p) && !ring::DECODES;
    if (!fetches_early)
        follow_earlier_kernels();
    const float_tile tile = find_tile(args);
    if (tile.n_entries <= 0) {
        if (fetches_early)
            follow_earlier_kernels();
        return;
    }

    const int row_shift = __ffs((int)args.tile_rows) - 1, columns = (int)p.columns;
    const int row_threads = FEW_THREADS >> row_shift, row_bytes = ring::STAGE_BYTES >> row_shift;
    const int own_row = (int)(threadIdx.x << row_shift) / FEW_THREADS;
    const int own_byte = (int)(threadIdx.x & (row_threads - 1)) * PIECE_BYTES;
    const uint8_t *own_weights = tile_weights(p, tile, own_row) + own_byte;
    uint8_t *inputs = dynamic_shared() + ring::BYTES;
    const few_input own_input = find_input(args, tile);
    const int held = held_columns(args);
    few_stage stage = {nullptr, row_bytes + ring::PADDING, row_bytes / BYTES};

    Core core = {};
    for (int step = -ring::STAGES; step * stage.columns < columns; step++) {
        const int column = step * stage.columns;
        stage.bytes = dynamic_shared() + (step & (ring::STAGES - 1)) * (ring::BYTES / ring::STAGES);
        if (step == 0) {
            if (fetches_early)
                follow_earlier_kernels();
            core.start(args, tile);
        }
        if (step >= 0) {
            const int n_blocks = smaller(stage.columns, columns - column) / NUMERICS_BLOCK;
            if ((column & (held - 1)) == 0)
                hold_inputs<Core>(args, own_input, inputs, column);
            await_copies<ring::STAGES - 1>();
            __syncthreads();
            core.multiply(args, tile, stage, inputs, column & (held - 1), n_blocks);
            __syncthreads();
            core.merge(n_blocks);
        }
        const int ahead = column + ring::STAGES * stage.columns;
        if constexpr (ring::DECODES)
            Core::fetch(args, tile, stage, ahead);
        else
            fetch_pieces<ring::STAGE_BYTES / PIECE_BYTES / FEW_THREADS>(
                stage.bytes + own_row * stage.pitch + own_byte, own_weights + ahead * BYTES,
                row_threads * PIECE_BYTES, (columns - ahead) * BYTES - own_byte);
    }
    core.finish(args, sums);
    __syncthreads();
    emit_tile<1>(p, tile, sums, FEW_MAX_ROWS);
}
