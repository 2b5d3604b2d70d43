/* The shared memory of integer_many.cu, and how a block fills it. */
#pragma once

#include "backend/cuda/kernels/integer.cuh"
#include "backend/cuda/kernels/integer_many.h"
#include "backend/cuda/kernels/unpack.cuh"

/* An integer sum that starts at the bits of this float, and moves by less than 2^22, is the bits of
 * that float plus the sum. Taking it off again is a conversion, at up to 8 times the rate. */
static constexpr float RAISED = 0x1.8p23f;
static constexpr int32_t RAISED_BITS = 0x4b400000;

struct tile_entry {
    uint32_t entry;
    uint32_t start; /* of its input, in bytes */
    uint32_t sum_row;
    float weight;
};

/* What stays the same for a block. The sums leave no registers for it. */
struct tile_tables {
    product_part part;
    uint32_t matrix, tile, n_rows, n_entries;
    uint32_t format, row_bytes;
    uint32_t staged_bytes; /* of MANY_STAGED_QUADS */
    alignas(16) tile_entry entries[MANY_ENTRIES];
    const uint8_t *rows[1 << MANY_MAX_ROW_SHIFT];
};
static_assert(sizeof(tile_tables) == MANY_TABLE_BYTES);

/* One quad of a warp's rows. */
struct unpacked_rows {
    uint8_t values[WARP][MANY_WEIGHT_PITCH];
    float2 factors[QUAD_GROUPS][WARP]; /* the scale; and the offset, or -RAISED * multiplier[0] */
    float2 halves[QUAD_GROUPS][WARP];  /* each half's multiplier, or its minimum in every byte */
};
static_assert(sizeof(unpacked_rows) == WARP * MANY_ROW_BYTES);

DEVICE tile_tables &tables()
{
    return *(tile_tables *)dynamic_shared();
}

DEVICE uint8_t *staged_input(uint32_t input)
{
    return dynamic_shared() + MANY_TABLE_BYTES + input * MANY_INPUT_PITCH;
}

DEVICE unpacked_rows &unpacked(uint32_t row)
{
    return ((unpacked_rows *)staged_input(MANY_ENTRIES))[row / WARP];
}

DEVICE uint8_t *staged_row(const many_arguments &args, uint32_t row)
{
    return staged_input(MANY_ENTRIES) + tables().n_rows * MANY_ROW_BYTES + row * args.pitch;
}

DEVICE float *results_of(uint32_t input)
{
    return (float *)staged_input(0) + input * (blockDim.x / 2 + MANY_RESULT_PADDING);
}

DEVICE void fill_tables(const many_arguments &args, const product_part &part)
{
    const product &p = args.p;
    tile_tables &block = tables();
    const uint32_t matrix = find_matrix(args.first_block), n_rows = blockDim.x / 2;
    const uint32_t tile = blockIdx.x - args.first_block[matrix], first = blockIdx.z * MANY_ENTRIES;
    const uint32_t n_entries = min(part.count - first, (uint32_t)MANY_ENTRIES);
    if (threadIdx.x == 0) {
        block.part = part;
        block.matrix = matrix, block.tile = tile;
        block.n_rows = n_rows, block.n_entries = n_entries;
        block.format = p.matrices[matrix].format;
        block.row_bytes = p.matrices[matrix].row_bytes;
        block.staged_bytes =
            block.row_bytes * (MANY_STAGED_QUADS * QUAD_GROUPS) / (p.columns / NUMERICS_BLOCK);
    }
    if (threadIdx.x < n_rows) {
        const tile_row at = find_tile_row(p, matrix, tile, args.row_shift, threadIdx.x);
        block.rows[threadIdx.x] = row_weights(p.matrices[at.matrix], part, at.row);
    }
    const uint32_t input_bytes = count_quads(p.columns) * sizeof(input_quad);
    for (uint32_t i = threadIdx.x; i < n_entries; i += blockDim.x) {
        const uint32_t entry = part_entry(p, part, first + i);
        const bool sums = p.emit == EMIT_SUMS;
        block.entries[i] = {entry, entry / p.entries_per_input * input_bytes,
                            sums ? entry / p.n_chosen : 0, sums ? p.choices[entry].weight : 0};
    }
}

/* Ten lanes take an input, so each thread keeps to one piece of them. */
DEVICE void fetch_inputs(const many_arguments &args, uint32_t quad)
{
    constexpr uint32_t N_PIECES = sizeof(input_quad) / 16, AT_ONCE = 6;
    const uint32_t n_entries = tables().n_entries, stride = 2 * tables().n_rows / N_PIECES;
    /* The mask changes nothing, but what follows can then take no registers between quads. */
    const uint32_t thread = threadIdx.x & (2 * tables().n_rows - 1);
    const uint32_t first = thread / N_PIECES, at = thread % N_PIECES * 16;
    const uint8_t *from = (const uint8_t *)(args.inputs + quad) + at;
    for (uint32_t i = first < stride ? first : n_entries; i < n_entries; i += AT_ONCE * stride) {
        uint32_t starts[AT_ONCE];
#pragma unroll
        for (uint32_t k = 0; k < AT_ONCE; k++)
            starts[k] = tables().entries[i + k * stride < n_entries ? i + k * stride : i].start;
#pragma unroll
        for (uint32_t k = 0; k < AT_ONCE; k++)
            if (i + k * stride < n_entries)
                copy_async(staged_input(i + k * stride) + at, from + starts[k]);
    }
    commit_copies();
}

DEVICE void fetch_weights(const many_arguments &args, uint32_t quad)
{
    constexpr uint32_t N_SHARING = 4;
    const tile_tables &block = tables();
    const uint32_t first = quad / MANY_STAGED_QUADS * block.staged_bytes;
    const uint32_t n_bytes = min(block.staged_bytes, block.row_bytes - first);
#pragma unroll
    for (uint32_t turn = 0; turn < N_SHARING / 2; turn++) {
        const uint32_t row = (threadIdx.x + turn * 2 * block.n_rows) / N_SHARING;
        stage_bytes(staged_row(args, row), block.rows[row] + first, n_bytes,
                    threadIdx.x % N_SHARING, N_SHARING);
    }
    commit_copies();
}

/* With minimums, values times multipliers fit a byte. */
template <typename KIND>
DEVICE void store_group(uint32_t row, uint32_t group, const weight_group &w)
{
    unpacked_rows &to = unpacked(row);
    uint4 *values = (uint4 *)(to.values[row % WARP] + group * NUMERICS_BLOCK);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const uint32_t *v = w.values + 4 * half;
        const uint32_t by = KIND::has_minimums ? (uint32_t)w.multiplier[half] : 1;
        values[half] = make_uint4(v[0] * by, v[1] * by, v[2] * by, v[3] * by);
    }
    float offset = w.offset;
    if (KIND::has_minimums) {
        to.halves[group][row % WARP] =
            make_float2(float_from_bits((uint32_t)w.minimum[0] * EACH_BYTE),
                        float_from_bits((uint32_t)w.minimum[1] * EACH_BYTE));
    } else if (KIND::has_multipliers) {
        to.halves[group][row % WARP] = make_float2((float)w.multiplier[0], (float)w.multiplier[1]);
        offset = -RAISED * (float)w.multiplier[0];
    }
    to.factors[group][row % WARP] = make_float2(w.scale, offset);
}

/* A thread takes two groups. Returns the format's flags. */
DEVICE int unpack_quad(const many_arguments &args, uint32_t quad)
{
    const product &p = args.p;
    const tile_tables &block = tables();
    const uint32_t row = threadIdx.x & (block.n_rows - 1);
    const uint32_t first = threadIdx.x >> (31 - __clz((int)block.n_rows)) << 1 & 2;
    const uint32_t skew = skew_of(block.rows[row] + quad / MANY_STAGED_QUADS * block.staged_bytes);
    const uint8_t *stored = staged_row(args, row) + skew;
    const uint32_t own = quad % MANY_STAGED_QUADS;
    int flags = 0;
    with_integer_format(block.format, [&](auto kind) {
        using KIND = decltype(kind);
        weight_group w[2];
        if (KIND::reads_aligned && skew == 0)
            unpack_groups<KIND::id, KIND::reads_aligned>(w, stored, own, first, p.codebooks);
        else
            unpack_groups<KIND::id, false>(w, stored, own, first, p.codebooks);
        if (KIND::has_scale_plane) {
            const tile_row at = find_tile_row(p, block.matrix, block.tile, args.row_shift, row);
            const uint8_t *scales = row_scales(p.matrices[at.matrix], block.part, at.row);
#pragma unroll
            for (int i = 0; i < 2; i++)
                w[i].scale = plane_scale(p, at.matrix, scales, quad * QUAD_GROUPS + first + i);
        }
        store_group<KIND>(row, first, w[0]);
        store_group<KIND>(row, first + 1, w[1]);
        flags = KIND::flags;
    });
    return flags;
}
