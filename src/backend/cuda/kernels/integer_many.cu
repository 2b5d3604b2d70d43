#include "backend/cuda/kernels/integer_many.h"

#include "backend/cuda/kernels/integer_tile.cuh"

/* A warp's share is up to 4 pieces of 16 inputs, by 4 strips of 8 rows. */
enum { PIECE = 16, STRIP = 8, PIECES = MANY_ENTRIES / PIECE / 2, STRIPS = WARP / STRIP };

typedef float warp_sums[PIECES][STRIPS][4];

/* ---- Multiplying ---- */

DEVICE uint32_t warp_first_row()
{
    return threadIdx.x & (tables().n_rows - WARP);
}

DEVICE uint32_t warp_first_input()
{
    return threadIdx.x < tables().n_rows ? 0 : PIECE;
}

/* Where a lane reads a group, for the first piece and the first strip. */
struct lane_places {
    const uint8_t *inputs, *weights;
    const float2 *input_factors, *weight_factors;
    const float2 *halves;
};

template <int FLAG> DEVICE lane_places find_places()
{
    const uint32_t lane = threadIdx.x % WARP, input = warp_first_input();
    const unpacked_rows &rows = unpacked(warp_first_row());
    return {staged_input(input + lane % PIECE) + lane / PIECE * 16,
            rows.values[lane / 16 * STRIP + lane % STRIP] + lane / STRIP % 2 * 16,
            (const float2 *)(staged_input(input + lane / 4) + QUAD_COLUMNS),
            rows.factors[0] + lane % 4 * 2,
            rows.halves[0] + (FLAG == WITH_MINIMUMS ? lane / 4 : lane % 4 * 2)};
}

DEVICE lane_places in_group(const lane_places &at, uint32_t group)
{
    return {at.inputs + group * NUMERICS_BLOCK, at.weights + group * NUMERICS_BLOCK,
            at.input_factors + group, at.weight_factors + group * WARP, at.halves + group * WARP};
}

DEVICE void small_dots(float (&dots)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    int32_t c[4] = {RAISED_BITS, RAISED_BITS, RAISED_BITS, RAISED_BITS};
    mma_int8_k32(c, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        dots[i] = __int_as_float(c[i]) - RAISED;
}

/* Of the lane's two rows. No dot product reaches 2^24, so none of this rounds. */
DEVICE void multiplied_dots(float (&dots)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                            float4 factors, float4 by)
{
    int32_t low[4] = {RAISED_BITS, RAISED_BITS, RAISED_BITS, RAISED_BITS};
    int32_t high[4] = {RAISED_BITS, RAISED_BITS, RAISED_BITS, RAISED_BITS};
    mma_int8_k16(low, a[0], a[1], b0);
    mma_int8_k16(high, a[2], a[3], b1);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float first =
            fmaf(__int_as_float(low[i]), i % 2 ? by.z : by.x, i % 2 ? factors.w : factors.y);
        dots[i] = fmaf(__int_as_float(high[i]) - RAISED, i % 2 ? by.w : by.y, first);
    }
}

/* Two strips of one group's weights, as a lane holds them. */
struct strip_pair {
    uint32_t values[4];
    float4 factors[2]; /* the scale and offset of each of its two rows */
    float4 halves[2];
};

template <int FLAG> DEVICE strip_pair load_strips(const lane_places &at, int first)
{
    strip_pair w = {};
    load_fragments(w.values, at.weights + first * STRIP * MANY_WEIGHT_PITCH);
#pragma unroll
    for (int s = 0; s < 2; s++) {
        const int row = (first + s) * STRIP;
        w.factors[s] = *(const float4 *)(at.weight_factors + row);
        if (FLAG == WITH_MULTIPLIERS)
            w.halves[s] = *(const float4 *)(at.halves + row);
        if (FLAG == WITH_MINIMUMS)
            w.halves[s] = make_float4(at.halves[row].x, at.halves[row].y, 0, 0);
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
        multiplied_dots(dots, a, w.values[2 * s], w.values[2 * s + 1], w.factors[s], w.halves[s]);
    else
        small_dots(dots, a, w.values[2 * s], w.values[2 * s + 1]);
    if (FLAG == WITH_MINIMUMS)
        small_dots(unders, a, float_bits(w.halves[s].x), float_bits(w.halves[s].y));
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

/* Inputs past the last give sums that nothing reads. The branch before each piece also keeps the
 * compiler from starting all their products at once, for which there are no registers; and so
 * formats with more to hold for each row take their strips in two turns. */
template <int FLAG> DEVICE void add_quad(warp_sums &sums, uint32_t n_groups)
{
    constexpr int AT_ONCE = FLAG == WITH_MULTIPLIERS || FLAG == WITH_MINIMUMS ? 2 : STRIPS;
    constexpr int PITCH = MANY_INPUT_PITCH;
    /* The shuffle tells the compiler that a warp's lanes stay together. */
    const int n_left = __shfl_sync(ALL_LANES, (int)(tables().n_entries - warp_first_input()), 0);
    if (n_left <= 0)
        return;
    const lane_places places = find_places<FLAG>();
#pragma unroll 1
    for (uint32_t group = 0; group < n_groups; group++) {
        const lane_places at = in_group(places, group);
#pragma unroll
        for (int first = 0; first < STRIPS; first += AT_ONCE) {
            strip_pair w[AT_ONCE / 2];
#pragma unroll
            for (int s = 0; s < AT_ONCE; s += 2)
                w[s / 2] = load_strips<FLAG>(at, first + s);
#pragma unroll
            for (int piece = 0; piece < PIECES; piece++) {
                const int input = 2 * piece * PIECE;
                if (input >= n_left)
                    break;
                uint32_t a[4];
                load_fragments(a, at.inputs + input * PITCH);
                const float2 x[2] = {at.input_factors[input * PITCH / sizeof(float2)],
                                     at.input_factors[(input + 8) * PITCH / sizeof(float2)]};
#pragma unroll
                for (int s = 0; s < AT_ONCE; s++)
                    add_strip<FLAG>(sums[piece][first + s], a, x, w[s / 2], s % 2);
            }
        }
    }
}

/* ---- Results ---- */

DEVICE void leave_results(const warp_sums &sums)
{
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t input = warp_first_input() + lane / 4, row = warp_first_row() + lane % 4 * 2;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                *(float2 *)(results_of(input + 2 * piece * PIECE + 8 * i) + row + s * STRIP) =
                    make_float2(sums[piece][s][2 * i], sums[piece][s][2 * i + 1]);
        }
    }
}

/* A thread keeps to one row. Where there is no bias it adds -0, which changes nothing. */
DEVICE void emit_results(const many_arguments &args)
{
    const product &p = args.p;
    const tile_tables &block = tables();
    const product_matrix m = p.matrices[block.matrix];
    const uint32_t shift = args.row_shift - (p.emit == EMIT_PAIRED), n_entries = block.n_entries;
    const uint32_t own = threadIdx.x & ((1u << shift) - 1), row = (block.tile << shift) + own;
    const uint32_t first = threadIdx.x >> shift, stride = blockDim.x >> shift;
    if (row >= m.rows)
        return;
    const float bias = add_bias(m, block.part, row, -0.f);
    if (p.emit == EMIT_PAIRED) {
        const float up_bias = add_bias(p.matrices[1], block.part, row, -0.f);
#pragma unroll 2
        for (uint32_t i = first; i < n_entries; i += stride) {
            float *results = results_of(i) + own;
            const float value = swiglu(results[0] + bias, results[1u << shift] + up_bias);
            if (args.hidden)
                results[0] = value;
            else
                m.out[(size_t)block.entries[i].entry * m.rows + row] = value;
        }
    } else if (p.emit == EMIT_SUMS) {
#pragma unroll 4
        for (uint32_t i = first; i < n_entries; i += stride)
            add_fixed(p, p.sums + block.entries[i].sum_row * NUMERICS_BLOCK, row,
                      (results_of(i)[own] + bias) * block.entries[i].weight);
    } else {
#pragma unroll 4
        for (uint32_t i = first; i < n_entries; i += stride)
            emit_value(p, m, block.entries[i].entry, row, results_of(i)[own] + bias);
    }
}

DEVICE void quantise_hidden(const many_arguments &args)
{
    const tile_tables &block = tables();
    const uint32_t width = args.p.matrices[0].rows, n_eighths = block.n_rows / 2 / QUANTISE_VALUES;
    const uint32_t own = threadIdx.x % n_eighths, eighth = block.tile * n_eighths + own;
    for (uint32_t first = 0; first < block.n_entries; first += blockDim.x / n_eighths) {
        const uint32_t i = first + threadIdx.x / n_eighths;
        float values[QUANTISE_VALUES];
        load_eight(values, results_of(i) + own * QUANTISE_VALUES);
        input_quad *row = nullptr;
        if (i < block.n_entries && eighth * QUANTISE_VALUES < width)
            row = args.hidden + (size_t)block.entries[i].entry * count_quads(width);
        quantise_eight(row, eighth, values);
    }
}

static __global__ void __launch_bounds__(2 << MANY_MAX_ROW_SHIFT, MANY_BLOCKS_PER_PROCESSOR)
    integer_many(const many_arguments args)
{
    follow_earlier_kernels();
    const product_part part = find_part(args.p, blockIdx.y);
    if (part.count == 0)
        return;
    fill_tables(args, part);
    __syncthreads();
    fetch_weights(args, 0);

    const uint32_t n_groups = args.p.columns / NUMERICS_BLOCK;
    warp_sums sums = {};
    for (uint32_t quad = 0; quad * QUAD_GROUPS < n_groups; quad++) {
        const uint32_t n_left = n_groups - quad * QUAD_GROUPS;
        await_copies<0>();
        __syncthreads();
        fetch_inputs(args, quad);
        const int flags = unpack_quad(args, quad);
        await_copies<0>();
        __syncthreads();
        if ((quad + 1) % MANY_STAGED_QUADS == 0 && n_left > QUAD_GROUPS)
            fetch_weights(args, quad + 1);
        const uint32_t n_now = min(n_left, (uint32_t)QUAD_GROUPS);
        if (flags & WITH_OFFSET)
            add_quad<WITH_OFFSET>(sums, n_now);
        else if (flags & WITH_MINIMUMS)
            add_quad<WITH_MINIMUMS>(sums, n_now);
        else if (flags & WITH_MULTIPLIERS)
            add_quad<WITH_MULTIPLIERS>(sums, n_now);
        else
            add_quad<0>(sums, n_now);
    }
    __syncthreads();
    leave_results(sums);
    __syncthreads();
    emit_results(args);
    if (args.hidden) {
        __syncthreads();
        quantise_hidden(args);
    }
}

const void *kernel_integer_many(void)
{
    return KERNEL_HANDLE(integer_many);
}
