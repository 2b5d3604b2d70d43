/* Copies some columns of a large tile's rows, or of its entries' inputs, to shared memory. */
#pragma once

#include "backend/cuda/kernels/float_tile.cuh"

/* A stage is [BLOCKS][ROWS + 1][PITCH]. Neighbouring rows, which are read together, then lie in
 * different banks, and the spare row does the same for the blocks of a row, written together. */
template <int ROWS, int BLOCKS, int VALUE_BYTES, int PADDING = 0> struct staged_rows {
    static constexpr int BLOCK_BYTES = NUMERICS_BLOCK * VALUE_BYTES, PITCH = BLOCK_BYTES + PADDING;
    static constexpr int PLANE = (ROWS + 1) * PITCH, BYTES = BLOCKS * PLANE;
    static constexpr int ROW_THREADS = BLOCKS * BLOCK_BYTES / PIECE_BYTES;
    static constexpr int PASS_ROWS = MANY_THREADS / ROW_THREADS, PASSES = ROWS / PASS_ROWS;

    const uint8_t *from[PASSES];

    DEVICE int own_row(int pass)
    {
        return pass * PASS_ROWS + (int)threadIdx.x / ROW_THREADS;
    }

    DEVICE int own_byte()
    {
        return (int)threadIdx.x % ROW_THREADS * PIECE_BYTES;
    }

    MEMBER void find_weights(const product &p, const float_tile &tile)
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            from[pass] = tile_weights(p, tile, own_row(pass)) + own_byte();
    }

    MEMBER void find_inputs(const float_arguments &args, const float_tile &tile)
    {
        const product &p = args.p;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const uint32_t entry = tile_entry(p, tile, own_row(pass));
            if constexpr (VALUE_BYTES == sizeof(float))
                from[pass] = (const uint8_t *)entry_input(p, entry) + own_byte();
            else
                from[pass] = (const uint8_t *)(args.rounded +
                                               (size_t)(entry / p.entries_per_input) * p.columns) +
                             own_byte();
        }
    }

    MEMBER void fetch(uint8_t *stage, int first_block, int n_blocks) const
    {
        const int block = own_byte() / BLOCK_BYTES;
        if (first_block + block >= n_blocks)
            return;
        uint8_t *to = stage + block * PLANE + own_byte() % BLOCK_BYTES;
        uintptr_t addresses = 0;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            addresses |= (uintptr_t)from[pass];
        if (addresses % PIECE_BYTES == 0) {
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++)
                copy_async(to + own_row(pass) * PITCH, from[pass] + first_block * BLOCK_BYTES);
        } else {
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++)
                *(uint4 *)(to + own_row(pass) * PITCH) =
                    load_piece(from[pass] + first_block * BLOCK_BYTES);
        }
    }
};
