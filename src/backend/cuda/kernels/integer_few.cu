#include "backend/cuda/kernels/integer_few.h"

#include "backend/cuda/kernels/integer.cuh"
#include "backend/cuda/kernels/unpack.cuh"

#ifdef __CUDA_ARCH__
enum { RESIDENT_BLOCKS = FEW_BLOCKS_PER_PROCESSOR(__CUDA_ARCH__ / 10) };
#else
enum { RESIDENT_BLOCKS = 1 };
#endif

/* What stays the same for a block. A copy in shared memory spares registers. */
struct few_block {
    product_part part;
    uint32_t matrix, n_tiles, tile_stride;
    uint32_t format, traits, quad_bytes;
};

struct few_tables {
    few_block block;
    uint8_t skews[FEW_MAX_STAGES][WARP]; /* of each staged row */
};
static_assert(sizeof(few_tables) == FEW_TABLE_BYTES);

struct few_step {
    uint32_t tile, first_quad;
};

template <typename T> DEVICE T *shared_at(uint32_t offset)
{
    return (T *)(dynamic_shared() + offset);
}

DEVICE few_step next_step(const few_arguments &args, const few_block &block, few_step step)
{
    const uint32_t quad = step.first_quad + args.step_quads;
    return quad < args.n_quads ? few_step{step.tile, quad}
                               : few_step{step.tile + block.tile_stride, 0};
}

DEVICE few_tables &tables()
{
    return *shared_at<few_tables>(0);
}

/* The row whose dot products, or whose chain, this thread takes. */
DEVICE uint32_t own_row(const few_arguments &args)
{
    return threadIdx.x & ((1u << args.row_shift) - 1);
}

DEVICE uint8_t *staged_row(const few_arguments &args, uint32_t stage, uint32_t row)
{
    return shared_at<uint8_t>(FEW_TABLE_BYTES + ((stage << args.row_shift) + row) * args.pitch);
}

/* Commits a group even past the last step, so that groups and steps stay in line. */
DEVICE void fetch_step(const few_arguments &args, const few_block &block, few_step step,
                       uint32_t stage)
{
    if (step.tile < block.n_tiles) {
        const uint32_t row = threadIdx.x >> args.sharing_shift,
                       n_sharing = 1u << args.sharing_shift;
        const tile_row at = find_tile_row(args.p, block.matrix, step.tile, args.row_shift, row);
        const product_matrix &m = args.p.matrices[at.matrix];
        const uint32_t first = step.first_quad * block.quad_bytes;
        const uint8_t *from = row_weights(m, block.part, at.row) + first;
        stage_bytes(staged_row(args, stage, row), from,
                    min(m.row_bytes - first, args.step_quads * block.quad_bytes),
                    threadIdx.x & (n_sharing - 1), n_sharing);
        if ((threadIdx.x & (n_sharing - 1)) == 0)
            tables().skews[stage][row] = (uint8_t)skew_of(from);
    }
    commit_copies();
}

/* Two at a time, so that their loads overlap. */
DEVICE void quantise_inputs(const few_arguments &args, const few_block &block, uint32_t first_quad)
{
    const product &p = args.p;
    const uint32_t first = first_quad * QUAD_COLUMNS;
    const uint32_t n_eighths =
        min(args.held_quads * QUAD_COLUMNS, p.columns - first) / QUANTISE_VALUES;
    const uint32_t n_all = block.part.count * n_eighths, lane = threadIdx.x % WARP;
    for (uint32_t start = threadIdx.x - lane; start < n_all; start += 2 * blockDim.x) {
        float values[2][QUANTISE_VALUES] = {};
        input_quad *rows[2] = {};
        uint32_t eighths[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const uint32_t index = start + i * blockDim.x + lane;
            const uint32_t input = index < n_eighths ? 0 : index / n_eighths;
            eighths[i] = index - input * n_eighths;
            if (index < n_all) {
                load_eight(values[i], entry_input(p, part_entry(p, block.part, input)) + first +
                                          eighths[i] * QUANTISE_VALUES);
                rows[i] = shared_at<input_quad>(args.inputs_at) + input * args.held_quads;
            }
        }
        quantise_eight(rows[0], eighths[0], values[0]);
        if (start + blockDim.x < n_all)
            quantise_eight(rows[1], eighths[1], values[1]);
    }
}

DEVICE const input_quad *step_inputs(const few_arguments &args, few_step step)
{
    return shared_at<input_quad>(args.inputs_at) +
           (args.held_quads > args.step_quads ? step.first_quad : 0);
}

DEVICE int dot_sixteen(const uint32_t *w, uint4 x, int sum)
{
    sum = __dp4a((int)w[0], (int)x.x, sum);
    sum = __dp4a((int)w[1], (int)x.y, sum);
    sum = __dp4a((int)w[2], (int)x.z, sum);
    return __dp4a((int)w[3], (int)x.w, sum);
}

template <typename KIND> DEVICE float dot_group(const weight_group &w, uint4 low, uint4 high)
{
    const int first = dot_sixteen(w.values, low, 0);
    if (!KIND::has_multipliers)
        return (float)dot_sixteen(w.values + 4, high, first);
    return (float)(first * w.multiplier[0] + dot_sixteen(w.values + 4, high, 0) * w.multiplier[1]);
}

DEVICE float sum_under_minimums(const weight_group &w, uint4 low, uint4 high)
{
    const uint32_t a = (uint32_t)w.minimum[0] * EACH_BYTE, b = (uint32_t)w.minimum[1] * EACH_BYTE;
    const uint32_t first[] = {a, a, a, a}, second[] = {b, b, b, b};
    return (float)dot_sixteen(second, high, dot_sixteen(first, low, 0));
}

DEVICE void store_terms(uint32_t offset, uint32_t place, uint32_t first, const float (&terms)[2])
{
    shared_at<float2>(offset)[2 * place + first / 2] = make_float2(terms[0], terms[1]);
}

DEVICE void store_terms(uint32_t offset, uint32_t place, uint32_t, const float (&terms)[4])
{
    shared_at<float4>(offset)[place] = make_float4(terms[0], terms[1], terms[2], terms[3]);
}

/* Of N groups of a quad, from `first` on. */
template <typename KIND, int N>
DEVICE void leave_terms(const few_arguments &args, const weight_group (&w)[N], uint32_t first,
                        const input_quad *x, uint32_t place, uint32_t n_inputs)
{
    float scales[N], offsets[N];
#pragma unroll
    for (int g = 0; g < N; g++)
        scales[g] = w[g].scale, offsets[g] = w[g].offset;
    store_terms(args.scales_at, place, first, scales);
    if (KIND::has_offset || KIND::has_minimums)
        store_terms(args.offsets_at, place, first, offsets);
#pragma unroll 1
    for (uint32_t input = 0; input < n_inputs; input++) {
        float dots[N], unders[N];
#pragma unroll
        for (int g = 0; g < N; g++) {
            const uint4 *halves = (const uint4 *)x->values + 2 * (first + g);
            dots[g] = dot_group<KIND>(w[g], halves[0], halves[1]);
            unders[g] = KIND::has_minimums ? sum_under_minimums(w[g], halves[0], halves[1]) : 0;
        }
        store_terms(args.dots_at, place, first, dots);
        if (KIND::has_minimums)
            store_terms(args.unders_at, place, first, unders);
        x += args.held_quads;
        place += args.step_quads << args.row_shift;
    }
}

/* A whole quad at once pays where its groups share bytes, if the registers allow it. */
template <typename KIND, bool ALIGNED>
DEVICE void dot_quad(const few_arguments &args, const few_block &block, few_step step,
                     const uint8_t *row, uint32_t own)
{
    constexpr int N = (ALIGNED && KIND::id == FORMAT_Q4_K) || KIND::id == FORMAT_Q6_K ? 4 : 2;
    const product &p = args.p;
#pragma unroll 1
    for (uint32_t first = 0; first < QUAD_GROUPS; first += N) {
        weight_group w[N];
        unpack_groups<KIND::id, ALIGNED>(w, row, own, first & 2, p.codebooks);
        if (KIND::has_scale_plane) {
            const tile_row at =
                find_tile_row(p, block.matrix, step.tile, args.row_shift, own_row(args));
            const uint8_t *scales = row_scales(p.matrices[at.matrix], block.part, at.row);
#pragma unroll
            for (int g = 0; g < N; g++)
                w[g].scale = plane_scale(p, at.matrix, scales,
                                         (step.first_quad + own) * QUAD_GROUPS + first + g);
        }
        leave_terms<KIND>(args, w, first, step_inputs(args, step) + own,
                          (own << args.row_shift) + own_row(args), block.part.count);
    }
}

/* Staged rows start on 16 bytes, so lanes that read the same word of those meet in 8 banks. Where
 * blocks are an odd number of halfwords, a warp takes quads two blocks apart, which lie a word off.
 */
DEVICE uint32_t own_quad(const few_arguments &args, const few_block &block)
{
    const uint32_t quad = threadIdx.x >> args.row_shift;
    const bool trades =
        block.quad_bytes % 2 && (quad | 7) < args.step_quads && (quad ^ quad >> 2) & 1;
    return trades ? quad ^ 5 : quad;
}

/* Groups past the row's end give terms that nothing reads. */
DEVICE void take_dots(const few_arguments &args, const few_block &block, few_step step,
                      uint32_t stage)
{
    const uint32_t own = own_quad(args, block);
    if (own >= min(args.step_quads, args.n_quads - step.first_quad))
        return;
    const uint32_t skew = tables().skews[stage][own_row(args)];
    const uint8_t *row = staged_row(args, stage, own_row(args)) + skew;
    with_integer_format(block.format, [&](auto kind) {
        using KIND = decltype(kind);
        if constexpr (KIND::reads_aligned) {
            if (skew == 0)
                return dot_quad<KIND, true>(args, block, step, row, own);
        }
        dot_quad<KIND, false>(args, block, step, row, own);
    });
}

template <int TRAIT>
DEVICE float add_group(float sum, float dot, float under, float scale, float offset, float x_scale,
                       float x_total)
{
    sum = fmaf(dot, scale * x_scale, sum);
    if (TRAIT == TRAIT_MINIMUMS)
        return fmaf(-under, offset * x_scale, sum);
    return TRAIT == TRAIT_OFFSET ? fmaf(-offset, x_total, sum) : sum;
}

/* The first n_groups of a quad. `own` is its place among one entry's terms, and `place` among all.
 */
template <int TRAIT>
DEVICE float add_quad(const few_arguments &args, float sum, uint32_t own, uint32_t place,
                      const input_quad &x, uint32_t n_groups)
{
    const float4 dots = shared_at<float4>(args.dots_at)[place];
    const float4 unders = TRAIT == TRAIT_MINIMUMS ? shared_at<float4>(args.unders_at)[place] : dots;
    const float4 scales = shared_at<float4>(args.scales_at)[own];
    const float4 offsets = TRAIT ? shared_at<float4>(args.offsets_at)[own] : scales;
    const float4 a = ((const float4 *)x.factors)[0], b = ((const float4 *)x.factors)[1];
    sum = add_group<TRAIT>(sum, dots.x, unders.x, scales.x, offsets.x, a.x, a.y);
    if (n_groups > 1)
        sum = add_group<TRAIT>(sum, dots.y, unders.y, scales.y, offsets.y, a.z, a.w);
    if (n_groups > 2)
        sum = add_group<TRAIT>(sum, dots.z, unders.z, scales.z, offsets.z, b.x, b.y);
    if (n_groups > 3)
        sum = add_group<TRAIT>(sum, dots.w, unders.w, scales.w, offsets.w, b.z, b.w);
    return sum;
}

template <int TRAIT>
DEVICE float continue_chain(const few_arguments &args, few_step step, float sum)
{
    const uint32_t input = threadIdx.x >> args.row_shift, n_rows = 1u << args.row_shift;
    const uint32_t n_groups = min(args.step_quads * QUAD_GROUPS,
                                  args.p.columns / NUMERICS_BLOCK - step.first_quad * QUAD_GROUPS);
    const uint32_t first = input * args.step_quads * n_rows;
    const input_quad *x = step_inputs(args, step) + input * args.held_quads;
    uint32_t own = own_row(args);
#pragma unroll 4
    for (uint32_t quad = 0; quad < n_groups / QUAD_GROUPS; quad++, own += n_rows, x++)
        sum = add_quad<TRAIT>(args, sum, own, first + own, *x, QUAD_GROUPS);
    if (n_groups % QUAD_GROUPS)
        sum = add_quad<TRAIT>(args, sum, own, first + own, *x, n_groups % QUAD_GROUPS);
    return sum;
}

/* The whole warp calls it. */
DEVICE void finish_tile(const few_arguments &args, const few_block &block, uint32_t tile, float sum)
{
    const product &p = args.p;
    const tile_row at = find_tile_row(p, block.matrix, tile, args.row_shift, own_row(args));
    const uint32_t input = threadIdx.x >> args.row_shift;
    float value = add_bias(p.matrices[at.matrix], block.part, at.row, sum);
    if (p.emit == EMIT_PAIRED)
        value = swiglu(value, __shfl_xor_sync(ALL_LANES, value, 1 << (args.row_shift - 1)));
    if (input < block.part.count && at.exists && at.matrix == block.matrix)
        emit_value(p, p.matrices[block.matrix], part_entry(p, block.part, input), at.row, value);
}

DEVICE few_block find_block(const few_arguments &args)
{
    const product &p = args.p;
    const uint32_t matrix = find_matrix(args.first_block);
    const uint32_t shift = args.row_shift - (p.emit == EMIT_PAIRED);
    return {find_part(p, blockIdx.y),
            matrix,
            ((p.matrices[matrix].rows - 1) >> shift) + 1,
            args.first_block[matrix + 1] - args.first_block[matrix],
            p.matrices[matrix].format,
            p.matrices[matrix].traits,
            args.quad_bytes[matrix]};
}

DEVICE void walk_steps(const few_arguments &args, few_step step)
{
    const few_block &block = tables().block;
    const bool holds_inputs = args.held_quads == args.n_quads;
    bool is_first = true, stage = false;
    for (float sum = 0; step.tile < block.n_tiles; is_first = false) {
        if (is_first || !holds_inputs)
            quantise_inputs(args, block, step.first_quad);
        if (args.n_stages == 2)
            await_copies<1>();
        else
            await_copies<0>();
        __syncthreads();
        take_dots(args, block, step, stage);
        __syncthreads();
        const few_step next = next_step(args, block, step);
        fetch_step(args, block, args.n_stages == 2 ? next_step(args, block, next) : next, stage);
        stage = args.n_stages == 2 && !stage;

        const uint32_t n_chains = block.part.count << args.row_shift;
        if (threadIdx.x < n_chains)
            sum = block.traits & TRAIT_OFFSET     ? continue_chain<TRAIT_OFFSET>(args, step, sum)
                  : block.traits & TRAIT_MINIMUMS ? continue_chain<TRAIT_MINIMUMS>(args, step, sum)
                                                  : continue_chain<0>(args, step, sum);
        if (next.first_quad == 0 && threadIdx.x / WARP * WARP < n_chains) {
            finish_tile(args, block, step.tile, sum);
            sum = 0;
        }
        step = next;
        if (!holds_inputs)
            __syncthreads();
    }
}

static __global__ void __launch_bounds__(FEW_THREADS, RESIDENT_BLOCKS)
    integer_few(const few_arguments args)
{
    const bool starts_early = has_fixed_weights(args.p) || args.settled;
    if (!starts_early)
        follow_earlier_kernels();
    const few_block block = find_block(args);
    const few_step first = {blockIdx.x - args.first_block[block.matrix], 0};
    if (block.part.count) {
        fetch_step(args, block, first, 0);
        if (args.n_stages == 2)
            fetch_step(args, block, next_step(args, block, first), 1);
    }
    if (threadIdx.x == 0)
        tables().block = block;
    __syncthreads();
    if (starts_early)
        follow_earlier_kernels();
    if (block.part.count)
        walk_steps(args, first);
}

const void *kernel_integer_few(void)
{
    return KERNEL_HANDLE(integer_few);
}
