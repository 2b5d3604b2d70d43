/* Which rows and entries a block of a float product takes, and what becomes of their sums. */
#pragma once

#include "backend/cuda/kernels/float_weights.cuh"

struct float_tile {
    product_part part;
    uint32_t matrix, first_row;
    uint32_t n_outputs; /* rows of that matrix. In a pair, as many of the second follow them. */
    uint32_t first_entry;
    int n_entries; /* not positive if there is nothing to do */
};

DEVICE float_tile find_tile(const float_arguments &args)
{
    const product &p = args.p;
    float_tile tile;
    tile.part = find_part(p, blockIdx.z);
    tile.n_outputs = p.emit == EMIT_PAIRED ? args.tile_rows / 2 : args.tile_rows;
    tile.matrix = 0;
    tile.first_row = blockIdx.x / args.band_tiles * tile.n_outputs;
    while (tile.first_row >= p.matrices[tile.matrix].rows)
        tile.first_row -= (p.matrices[tile.matrix++].rows + tile.n_outputs - 1) & -tile.n_outputs;
    tile.first_entry =
        (blockIdx.y * args.band_tiles + blockIdx.x % args.band_tiles) * args.tile_entries;
    tile.n_entries = smaller((int)tile.part.count - (int)tile.first_entry, (int)args.tile_entries);
    return tile;
}

DEVICE const product_matrix &tile_matrix(const product &p, const float_tile &tile, uint32_t row)
{
    return p.matrices[tile.matrix + (row >= tile.n_outputs)];
}

/* Rows and entries past the last repeat it, so that only the results need a guard. */
DEVICE uint32_t matrix_row(const product &p, const float_tile &tile, uint32_t row)
{
    return smaller((int)(tile.first_row + (row & (tile.n_outputs - 1))),
                   (int)p.matrices[tile.matrix].rows - 1);
}

DEVICE uint32_t tile_entry(const product &p, const float_tile &tile, int index)
{
    return part_entry(p, tile.part, tile.first_entry + smaller(index, tile.n_entries - 1));
}

DEVICE const uint8_t *tile_weights(const product &p, const float_tile &tile, uint32_t row)
{
    return row_weights(tile_matrix(p, tile, row), tile.part, matrix_row(p, tile, row));
}

template <int SHARERS>
DEVICE void start_tile_scales(scale_feed<SHARERS> &feed, const product &p, const float_tile &tile,
                              uint32_t row, uint32_t run_columns)
{
    const product_matrix &m = tile_matrix(p, tile, row);
    start_scales(feed, m, row_scales(m, tile.part, matrix_row(p, tile, row)), p.columns,
                 run_columns);
}

/* Takes sums[entry][stride]. A thread loads what BATCH results need before it stores any, since
 * the compiler may not move a load above a store. */
template <int BATCH>
DEVICE void emit_tile(const product &p, const float_tile &tile, const float *sums, int stride)
{
    const product_matrix &m = p.matrices[tile.matrix];
    const uint32_t own = threadIdx.x & (tile.n_outputs - 1), row = tile.first_row + own;
    const int step = (int)(blockDim.x / tile.n_outputs);
    if (row >= m.rows)
        return;
    for (int first = (int)(threadIdx.x / tile.n_outputs); first < tile.n_entries;
         first += BATCH * step) {
        uint32_t entries[BATCH];
        float values[BATCH], operands[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            entries[i] = tile_entry(p, tile, first + i * step);
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const bool inside = first + i * step < tile.n_entries;
            const float *sum = sums + (inside ? first + i * step : first) * stride + own;
            values[i] = add_bias(m, tile.part, row, *sum);
            operands[i] = 0;
            if (p.emit == EMIT_PAIRED)
                operands[i] = add_bias(p.matrices[1], tile.part, row, sum[tile.n_outputs]);
            else if (p.emit == EMIT_SUMS)
                operands[i] = p.choices[entries[i]].weight;
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (first + i * step >= tile.n_entries)
                break;
            if (p.emit == EMIT_SUMS)
                add_fixed(p, entry_sums(p, entries[i]), row, values[i] * operands[i]);
            else
                emit_value(p, m, entries[i], row,
                           p.emit == EMIT_PAIRED ? swiglu(values[i], operands[i]) : values[i]);
        }
    }
}
