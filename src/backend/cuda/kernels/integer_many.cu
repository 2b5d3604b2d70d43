#include "backend/cuda/kernels/integer_many.h"

#include "backend/cuda/kernels/integer.cuh"
#include "backend/cuda/kernels/unpack.cuh"

/* A warp's share is up to 4 pieces of 16 inputs, by 4 strips of 8 rows. */
enum { PIECE = 16, STRIP = 8, PIECES = MANY_ENTRIES / PIECE / 2, STRIPS = WARP / STRIP };

typedef float warp_sums[PIECES][STRIPS][4];

struct many_entry {
    uint32_t entry;
    uint32_t first_quad; /* of its input */
    uint32_t sum_row;
    float weight;
};
static_assert(sizeof(many_entry) * MANY_ENTRIES == MANY_TABLE_BYTES);

/* What stays the same for a block. */
struct many_block {
    product_part part;
    uint32_t matrix, tile, n_rows, n_entries;
};

/* ---- Shared memory ---- */

DEVICE many_entry *entry_table()
{
    return (many_entry *)dynamic_shared();
}

DEVICE uint8_t *staged_input(uint32_t input)
{
    return dynamic_shared() + MANY_TABLE_BYTES + input * MANY_INPUT_PITCH;
}

DEVICE uint8_t *unpacked_values(uint32_t row)
{
    return staged_input(MANY_ENTRIES) + row * MANY_WEIGHT_PITCH;
}

/* Each row's scale and offset. */
DEVICE float2 *unpacked_factors(const many_block &block, uint32_t group)
{
    return (float2 *)unpacked_values(block.n_rows) + group * block.n_rows;
}

/* For each half of each row, its multiplier, or its minimum in every byte. */
DEVICE int2 *unpacked_halves(const many_block &block, uint32_t group)
{
    return (int2 *)unpacked_factors(block, QUAD_GROUPS + group);
}

DEVICE uint8_t *staged_row(const many_arguments &args, const many_block &block, uint32_t row)
{
    return (uint8_t *)unpacked_halves(block, QUAD_GROUPS) + row * args.pitch;
}

DEVICE float *results_of(const many_block &block, uint32_t input)
{
    return (float *)staged_input(0) + input * (block.n_rows + MANY_RESULT_PADDING);
}

/* ---- Loading ---- */

DEVICE void list_entries(const product &p, const many_block &block)
{
    for (uint32_t i = threadIdx.x; i < block.n_entries; i += blockDim.x) {
        const uint32_t entry = part_entry(p, block.part, blockIdx.z * MANY_ENTRIES + i);
        const bool sums = p.emit == EMIT_SUMS;
        entry_table()[i] = {entry, entry / p.entries_per_input * count_quads(p.columns),
                            sums ? entry / p.n_chosen : 0, sums ? p.choices[entry].weight : 0};
    }
}

DEVICE void fetch_inputs(const many_arguments &args, const many_block &block, uint32_t quad)
{
    constexpr uint32_t N_PIECES = sizeof(input_quad) / 16;
#pragma unroll 5
    for (uint32_t i = threadIdx.x; i < block.n_entries * N_PIECES; i += blockDim.x) {
        const uint32_t input = i / N_PIECES, at = (i - input * N_PIECES) * 16;
        copy_async(staged_input(input) + at,
                   (const uint8_t *)(args.inputs + (entry_table()[input].first_quad + quad)) + at);
    }
    commit_copies();
}

DEVICE uint32_t staged_bytes(const product &p, const many_block &block)
{
    return p.matrices[block.matrix].row_bytes * (MANY_STAGED_QUADS * QUAD_GROUPS) /
           (p.columns / NUMERICS_BLOCK);
}

/* n_bytes of every row, from `first` on. */
DEVICE void fetch_weights(const many_arguments &args, const many_block &block, uint32_t first,
                          uint32_t n_bytes)
{
    constexpr uint32_t N_SHARING = 4;
    const product &p = args.p;
    n_bytes = min(n_bytes, p.matrices[block.matrix].row_bytes - first);
#pragma unroll 1
    for (uint32_t row = threadIdx.x / N_SHARING; row < block.n_rows;
         row += blockDim.x / N_SHARING) {
        const tile_row at = find_tile_row(p, block.matrix, block.tile, args.row_shift, row);
        stage_bytes(staged_row(args, block, row),
                    row_weights(p.matrices[at.matrix], block.part, at.row) + first, n_bytes,
                    threadIdx.x % N_SHARING, N_SHARING);
    }
    commit_copies();
}

/* With minimums, values times multipliers fit a byte. */
template <typename KIND>
DEVICE void store_group(const many_block &block, uint32_t row, uint32_t group,
                        const weight_group &w)
{
    uint4 *values = (uint4 *)(unpacked_values(row) + group * NUMERICS_BLOCK);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const uint32_t *v = w.values + 4 * half;
        const uint32_t by = KIND::has_minimums ? (uint32_t)w.multiplier[half] : 1;
        values[half] = make_uint4(v[0] * by, v[1] * by, v[2] * by, v[3] * by);
    }
    unpacked_factors(block, group)[row] = make_float2(w.scale, w.offset);
    if (KIND::has_minimums)
        unpacked_halves(block, group)[row] =
            make_int2(w.minimum[0] * (int)EACH_BYTE, w.minimum[1] * (int)EACH_BYTE);
    else if (KIND::has_multipliers)
        unpacked_halves(block, group)[row] = make_int2(w.multiplier[0], w.multiplier[1]);
}

/* A thread takes two groups. Returns the format's flags. */
DEVICE int unpack_quad(const many_arguments &args, const many_block &block, uint32_t quad,
                       uint32_t first_byte)
{
    const product &p = args.p;
    const uint32_t row = threadIdx.x & (block.n_rows - 1), first = row == threadIdx.x ? 0 : 2;
    const tile_row at = find_tile_row(p, block.matrix, block.tile, args.row_shift, row);
    const uint8_t *stored =
        staged_row(args, block, row) +
        skew_of(row_weights(p.matrices[at.matrix], block.part, at.row) + first_byte);
    int flags = 0;
    with_integer_format(p.matrices[block.matrix].format, [&](auto kind) {
        using KIND = decltype(kind);
        weight_group w[2];
        unpack_groups<KIND::id>(w, stored, quad % MANY_STAGED_QUADS, first, p.codebooks);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if (KIND::has_scale_plane)
                w[i].scale = plane_scale(p, block.part, at, quad * QUAD_GROUPS + first + i);
            store_group<KIND>(block, row, first + i, w[i]);
        }
        flags = KIND::flags;
    });
    return flags;
}

/* ---- Multiplying ---- */

DEVICE uint32_t warp_first_row(const many_block &block)
{
    return threadIdx.x & (block.n_rows - WARP);
}

DEVICE uint32_t warp_first_input(const many_block &block)
{
    return threadIdx.x < block.n_rows ? 0 : PIECE;
}

/* A sum that starts at the bits of 1.5 * 2^23, and moves by less than 2^22, is still a float. That
 * spares a conversion, which most cards do at a quarter of the rate of a subtraction. */
DEVICE void small_dots(float (&dots)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    constexpr int32_t START = 0x4b400000;
    int32_t c[4] = {START, START, START, START};
    mma_int8_k32(c, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        dots[i] = __int_as_float(c[i]) - 0x1.8p23f;
}

/* `by` holds the multipliers of the lane's two rows. */
DEVICE void multiplied_dots(float (&dots)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                            int4 by)
{
    int32_t low[4] = {}, high[4] = {};
    mma_int8_k16(low, a[0], a[1], b0);
    mma_int8_k16(high, a[2], a[3], b1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        dots[i] = (float)(low[i] * (i % 2 ? by.z : by.x) + high[i] * (i % 2 ? by.w : by.y));
}

/* Two strips of one group's weights, as a lane holds them. */
struct strip_pair {
    uint32_t values[4];
    float4 factors[2]; /* the scale and offset of each of its two rows */
    int4 halves[2];
};

template <int FLAG>
DEVICE strip_pair load_strips(const many_block &block, uint32_t first_row, uint32_t group)
{
    const uint32_t lane = threadIdx.x % WARP;
    strip_pair w = {};
    load_fragments(w.values, unpacked_values(first_row + lane / 16 * STRIP + lane % STRIP) +
                                 group * NUMERICS_BLOCK + lane / STRIP % 2 * 16);
#pragma unroll
    for (int s = 0; s < 2; s++) {
        const uint32_t row = first_row + s * STRIP;
        w.factors[s] = *(const float4 *)(unpacked_factors(block, group) + row + lane % 4 * 2);
        if (FLAG == WITH_MULTIPLIERS)
            w.halves[s] = *(const int4 *)(unpacked_halves(block, group) + row + lane % 4 * 2);
        if (FLAG == WITH_MINIMUMS) {
            const int2 minimums = unpacked_halves(block, group)[row + lane / 4];
            w.halves[s] = make_int4(minimums.x, minimums.y, 0, 0);
        }
    }
    return w;
}

/* x holds the scale and total of each of the lane's two inputs. */
template <int FLAG>
DEVICE void add_strip(float (&sums)[4], const uint32_t (&a)[4], const float2 (&x)[2],
                      const strip_pair &w, int s)
{
    float dots[4], unders[4] = {};
    if (FLAG == WITH_MULTIPLIERS)
        multiplied_dots(dots, a, w.values[2 * s], w.values[2 * s + 1], w.halves[s]);
    else
        small_dots(dots, a, w.values[2 * s], w.values[2 * s + 1]);
    if (FLAG == WITH_MINIMUMS)
        small_dots(unders, a, (uint32_t)w.halves[s].x, (uint32_t)w.halves[s].y);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float scale = i % 2 ? w.factors[s].z : w.factors[s].x;
        const float offset = i % 2 ? w.factors[s].w : w.factors[s].y;
        sums[i] = fmaf(dots[i], scale * x[i / 2].x, sums[i]);
        if (FLAG == WITH_MINIMUMS)
            sums[i] = fmaf(-unders[i], offset * x[i / 2].x, sums[i]);
        if (FLAG == WITH_OFFSET)
            sums[i] = fmaf(-offset, x[i / 2].y, sums[i]);
    }
}

/* Formats with more to hold for each row take their strips in two turns, to fit the registers. */
template <int FLAG, int N_PIECES>
DEVICE void add_groups(warp_sums &sums, const many_block &block, uint32_t n_groups)
{
    constexpr int AT_ONCE = FLAG == WITH_MULTIPLIERS || FLAG == WITH_MINIMUMS ? 2 : STRIPS;
    const uint32_t lane = threadIdx.x % WARP;
#pragma unroll 1
    for (uint32_t group = 0; group < n_groups; group++) {
#pragma unroll
        for (int first = 0; first < STRIPS; first += AT_ONCE) {
            strip_pair w[AT_ONCE / 2];
#pragma unroll
            for (int s = 0; s < AT_ONCE; s += 2)
                w[s / 2] =
                    load_strips<FLAG>(block, warp_first_row(block) + (first + s) * STRIP, group);
#pragma unroll
            for (int piece = 0; piece < N_PIECES; piece++) {
                const uint32_t input = warp_first_input(block) + 2 * piece * PIECE;
                uint32_t a[4];
                load_fragments(a, staged_input(input + lane % PIECE) + group * NUMERICS_BLOCK +
                                      lane / PIECE * 16);
                float2 x[2];
#pragma unroll
                for (int i = 0; i < 2; i++)
                    x[i] = ((const float2 *)(staged_input(input + lane / 4 + 8 * i) +
                                             QUAD_COLUMNS))[group];
#pragma unroll
                for (int s = 0; s < AT_ONCE; s++)
                    add_strip<FLAG>(sums[piece][first + s], a, x, w[s / 2], s % 2);
            }
        }
    }
}

/* Inputs past the last give sums that nothing reads. */
template <int FLAG>
DEVICE void add_quad(warp_sums &sums, const many_block &block, uint32_t n_groups)
{
    static_assert(PIECES == 4);
    const uint32_t first = warp_first_input(block);
    if (block.n_entries > first + 6 * PIECE)
        add_groups<FLAG, 4>(sums, block, n_groups);
    else if (block.n_entries > first + 4 * PIECE)
        add_groups<FLAG, 3>(sums, block, n_groups);
    else if (block.n_entries > first + 2 * PIECE)
        add_groups<FLAG, 2>(sums, block, n_groups);
    else if (block.n_entries > first)
        add_groups<FLAG, 1>(sums, block, n_groups);
}

/* ---- Results ---- */

DEVICE void leave_results(const warp_sums &sums, const many_block &block)
{
    const uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            float *row =
                results_of(block, warp_first_input(block) + 2 * piece * PIECE + lane / 4 + 8 * i) +
                warp_first_row(block) + lane % 4 * 2;
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                *(float2 *)(row + s * STRIP) =
                    make_float2(sums[piece][s][2 * i], sums[piece][s][2 * i + 1]);
        }
    }
}

/* `own` counts in the tile, and `row` in the matrix. */
DEVICE float hidden_value(const product &p, const many_block &block, uint32_t input, uint32_t own,
                          uint32_t row)
{
    const float *results = results_of(block, input) + own;
    return swiglu(add_bias(p.matrices[0], block.part, row, results[0]),
                  add_bias(p.matrices[1], block.part, row, results[block.n_rows / 2]));
}

/* A thread keeps to one row. */
DEVICE void emit_results(const many_arguments &args, const many_block &block)
{
    const product &p = args.p;
    const product_matrix &m = p.matrices[block.matrix];
    const uint32_t shift = args.row_shift - (p.emit == EMIT_PAIRED);
    const uint32_t own = threadIdx.x & ((1u << shift) - 1), row = (block.tile << shift) + own;
    const uint32_t first = threadIdx.x >> shift, stride = blockDim.x >> shift;
    if (row >= m.rows)
        return;
    if (p.emit == EMIT_PAIRED) {
        for (uint32_t i = first; i < block.n_entries; i += stride) {
            const float value = hidden_value(p, block, i, own, row);
            if (args.hidden)
                results_of(block, i)[own] = value;
            else
                m.out[(size_t)entry_table()[i].entry * m.rows + row] = value;
        }
        return;
    }
    const float bias = add_bias(m, block.part, row, -0.f); /* adding -0 changes nothing */
    if (p.emit == EMIT_SUMS) {
#pragma unroll 4
        for (uint32_t i = first; i < block.n_entries; i += stride)
            add_fixed(p, p.sums + entry_table()[i].sum_row * NUMERICS_BLOCK, row,
                      (results_of(block, i)[own] + bias) * entry_table()[i].weight);
        return;
    }
#pragma unroll 4
    for (uint32_t i = first; i < block.n_entries; i += stride)
        emit_value(p, m, entry_table()[i].entry, row, results_of(block, i)[own] + bias);
}

DEVICE void quantise_hidden(const many_arguments &args, const many_block &block)
{
    const uint32_t width = args.p.matrices[0].rows, n_eighths = block.n_rows / 2 / QUANTISE_VALUES;
    const uint32_t own = threadIdx.x & (n_eighths - 1), eighth = block.tile * n_eighths + own;
    for (uint32_t first = 0; first < block.n_entries; first += blockDim.x / n_eighths) {
        const uint32_t i = first + threadIdx.x / n_eighths;
        float values[QUANTISE_VALUES];
        load_eight(values, results_of(block, i) + own * QUANTISE_VALUES);
        const bool exists = i < block.n_entries && eighth * QUANTISE_VALUES < width;
        quantise_eight(exists ? args.hidden + (size_t)entry_table()[i].entry * count_quads(width)
                              : nullptr,
                       eighth, values);
    }
}

static __global__ void __launch_bounds__(2 << MANY_MAX_ROW_SHIFT, 1)
    integer_many(const many_arguments args)
{
    follow_earlier_kernels();
    const product &p = args.p;
    const product_part part = find_part(p, blockIdx.y);
    if (part.count == 0)
        return;
    const uint32_t matrix = find_matrix(args.first_block);
    const many_block block = {part, matrix, blockIdx.x - args.first_block[matrix], blockDim.x / 2,
                              min(part.count - blockIdx.z * MANY_ENTRIES, (uint32_t)MANY_ENTRIES)};
    const uint32_t n_bytes = staged_bytes(p, block), n_quads = count_quads(p.columns);
    fetch_weights(args, block, 0, n_bytes);
    list_entries(p, block);

    warp_sums sums = {};
    for (uint32_t quad = 0; quad < n_quads; quad++) {
        await_copies<0>();
        __syncthreads();
        fetch_inputs(args, block, quad);
        const int flags = unpack_quad(args, block, quad, quad / MANY_STAGED_QUADS * n_bytes);
        await_copies<0>();
        __syncthreads();
        if ((quad + 1) % MANY_STAGED_QUADS == 0 && quad + 1 < n_quads)
            fetch_weights(args, block, (quad + 1) / MANY_STAGED_QUADS * n_bytes, n_bytes);
        const uint32_t n_groups =
            min(p.columns / NUMERICS_BLOCK - quad * QUAD_GROUPS, (uint32_t)QUAD_GROUPS);
        if (flags & WITH_OFFSET)
            add_quad<WITH_OFFSET>(sums, block, n_groups);
        else if (flags & WITH_MINIMUMS)
            add_quad<WITH_MINIMUMS>(sums, block, n_groups);
        else if (flags & WITH_MULTIPLIERS)
            add_quad<WITH_MULTIPLIERS>(sums, block, n_groups);
        else
            add_quad<0>(sums, block, n_groups);
    }
    __syncthreads();
    leave_results(sums, block);
    __syncthreads();
    emit_results(args, block);
    if (args.hidden) {
        __syncthreads();
        quantise_hidden(args, block);
    }
}

const void *kernel_integer_many(void)
{
    return KERNEL_HANDLE(integer_many);
}
