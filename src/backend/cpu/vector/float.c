/* Matmul over the float formats, from the file's bytes or from a panel. Lanes run along a row.
 * Where a vector holds fewer than NUMERICS_LANES, a block has several parts, whose sums never meet
 * before the final tree. */
#include "backend/cpu/vector/common.h"
#include "base/size.h"

typedef enum {
    WEIGHTS_F32,
    WEIGHTS_F16,
    WEIGHTS_BF16,
    WEIGHTS_NATIVE_BF16,
    WEIGHTS_FP8,   /* at 1/256 of their value, for inputs at 256 times theirs */
    WEIGHTS_PANEL, /* f32; for each VEC_LANES pairs, the odd weights and then the even ones */
    WEIGHTS_SCALED_PANEL, /* the same, from a format with a scale plane */
} weight_kind;

enum {
    PARTS = NUMERICS_LANES / VEC_LANES,
    MAX_INPUTS = 6,
    MAX_ROWS = 8,
    PANEL_FROM = 16, /* inputs, for which separating odd and even weights once pays */
    STRETCH = 16,    /* blocks of MAX_INPUTS inputs that stay in the first-level cache */
};

/* The register tile. */
typedef struct {
    weight_kind kind;
    int n_inputs, n_rows;
} float_shape;

typedef float lane_sums[MAX_INPUTS][CPU_TILE][NUMERICS_LANES];

/* Where a register tile works. */
typedef struct {
    const uint8_t *inputs;
    size_t row, part;
    size_t stretch, first_block, end_block; /* a stretch of blocks has one scale, if any */
    const uint8_t *prefetch, *prefetch_end;
} float_walk;

CPU_INLINE size_t weight_bytes(weight_kind kind)
{
    return kind == WEIGHTS_F32 || kind >= WEIGHTS_PANEL ? 4 : kind == WEIGHTS_FP8 ? 1 : 2;
}

CPU_INLINE bool is_scaled(weight_kind kind)
{
    return kind == WEIGHTS_FP8 || kind == WEIGHTS_SCALED_PANEL;
}

/* As widen_fp8 does it, from signed bytes times 128, but for the factor of 256. Bit 14 is a copy of
 * the sign, and must be set for a NaN alone, which is the one magnitude that carries into it. */
CPU_INLINE vec_float widen_fp8(vec_shorts shifted, bool second)
{
    return vec_widen_halves(shifted ^ ((shifted + 0x80) & 0x4000), second);
}

/* The odd or the even weights of VEC_LANES pairs. The native kind takes both at once. */
CPU_INLINE vec_float load_weights(weight_kind kind, const uint8_t *pairs, bool odd)
{
    if (kind == WEIGHTS_FP8)
        return widen_fp8(vec_split_byte_pairs(pairs), !odd);
    if (kind >= WEIGHTS_PANEL)
        return vec_load(odd ? pairs : pairs + sizeof(vec_float));
    if (kind == WEIGHTS_F32)
        return vec_alternate(vec_load(pairs), vec_load(pairs + sizeof(vec_float)), odd);
    const vec_bits words = vec_load_bits(pairs);
    if (kind == WEIGHTS_F16)
        return vec_from_halves(odd ? words >> 16 : words & 0xffff);
    if (kind == WEIGHTS_BF16)
        return (vec_float)(odd ? words & 0xffff0000 : words << 16);
    return (vec_float)words;
}

CPU_INLINE size_t input_block_bytes(weight_kind kind)
{
    return cpu_input_block_bytes(kind == WEIGHTS_NATIVE_BF16 ? CPU_INPUT_PACKED_BF16
                                                             : CPU_INPUT_F32);
}

CPU_INLINE vec_float add_products(weight_kind kind, vec_float sum, vec_float w, vec_float x)
{
#ifdef CPU_HAS_BF16
    if (kind == WEIGHTS_NATIVE_BF16)
        return vec_dot_bf16(sum, (vec_bits)w, (vec_bits)x);
#endif
    (void)kind;
    return vec_fma(w, x, sum);
}

/* One part of one block: `pairs` in the first row's weights, and `odd` in the first input. */
CPU_INLINE void add_part(const cpu_tile *tile, float_shape shape, const uint8_t *pairs,
                         const uint8_t *odd, vec_float sums[MAX_INPUTS][MAX_ROWS])
{
    const int n_steps = shape.kind == WEIGHTS_NATIVE_BF16 ? 1 : 2;
    CPU_UNROLL
    for (int step = 0; step < n_steps; step++) {
        vec_float w[MAX_ROWS];
        if (shape.kind !=
            WEIGHTS_FP8) /* load the weights again, rather than spill a sum for them */
            __asm__("" : "+r"(pairs));
        CPU_UNROLL
        for (int r = 0; r < shape.n_rows; r++)
            w[r] = load_weights(shape.kind, pairs + (size_t)r * tile->row_bytes, step == 0);
        CPU_UNROLL
        for (int t = 0; t < shape.n_inputs; t++) {
            vec_float x = vec_load(odd + (size_t)t * tile->input_bytes +
                                   (size_t)step * offsetof(cpu_float_block, even));
            if (shape.n_rows > 1)
                VEC_HOLD(x); /* one load for all rows, not one inside each FMA */
            CPU_UNROLL
            for (int r = 0; r < shape.n_rows; r++)
                sums[t][r] = add_products(shape.kind, sums[t][r], w[r], x);
        }
    }
}

CPU_INLINE void add_stretch(const cpu_tile *tile, float_shape shape, float_walk *walk,
                            lane_sums lanes)
{
    vec_float sums[MAX_INPUTS][MAX_ROWS];
    float *first = &lanes[0][walk->row][walk->part * VEC_LANES];
    const int n_sums = shape.n_inputs * shape.n_rows;
#pragma GCC unroll 32
    for (int i = 0; i < n_sums; i++) {
        const int r = i % shape.n_rows, t = i / shape.n_rows;
        const float *kept = first + (t * CPU_TILE + r) * NUMERICS_LANES;
        sums[t][r] = walk->first_block && !is_scaled(shape.kind) ? vec_load(kept) : (vec_float){0};
    }
    const size_t part_bytes = 2 * VEC_LANES * weight_bytes(shape.kind);
    const size_t n_blocks = walk->end_block - walk->first_block;
    const uint8_t *pairs = tile->weights + walk->row * tile->row_bytes +
                           (walk->first_block * PARTS + walk->part) * part_bytes;
    const uint8_t *odd = walk->inputs + walk->first_block * input_block_bytes(shape.kind) +
                         walk->part * sizeof(vec_float);
    const uint8_t *end = odd + n_blocks * input_block_bytes(shape.kind);
    if (walk->prefetch < walk->prefetch_end)
        prefetch_step(&walk->prefetch, n_blocks * (size_t)shape.n_rows * part_bytes);
    for (; odd < end; odd += input_block_bytes(shape.kind), pairs += PARTS * part_bytes)
        add_part(tile, shape, pairs, odd, sums);
#pragma GCC unroll 32
    for (int i = 0; i < n_sums; i++) {
        const int r = i % shape.n_rows, t = i / shape.n_rows;
        float *kept = first + (t * CPU_TILE + r) * NUMERICS_LANES;
        if (is_scaled(shape.kind))
            sums[t][r] = vec_fma(sums[t][r], vec_splat(tile->scales[walk->stretch]),
                                 walk->first_block ? vec_load(kept) : (vec_float){0});
        vec_store(kept, sums[t][r]);
    }
}

/* Moves to a stretch of the row, and says whether there is one. */
CPU_INLINE bool enter_stretch(const cpu_tile *tile, weight_kind kind, size_t unscaled_blocks,
                              size_t stretch, float_walk *walk)
{
    const size_t blocks = is_scaled(kind) ? tile->blocks_per_scale : unscaled_blocks;
    walk->stretch = stretch;
    walk->first_block = stretch * blocks;
    walk->end_block = size_min(walk->first_block + blocks, tile->n_blocks);
    return walk->first_block < tile->n_blocks;
}

CPU_INLINE void store_sums(float *out, float lanes[][CPU_TILE][NUMERICS_LANES], int n_inputs)
{
    for (size_t t = 0; t < (size_t)n_inputs; t++)
        for (size_t row = 0; row < CPU_TILE; row += VEC_LANES)
            vec_store(out + t * CPU_TILE + row, vec_sum_rows(lanes[t][row]));
}

/* A lone input is bound by memory, which is fastest when it is read in order: a row at a time. */
CPU_INLINE void multiply_one(const cpu_tile *shared, weight_kind kind)
{
    const cpu_tile tile = *shared; /* stores to the sums cannot alias a copy */
    const size_t part_bytes = 2 * VEC_LANES * weight_bytes(kind);
    const size_t row_bytes = tile.n_blocks * PARTS * part_bytes;
    const size_t stretch_bytes =
        is_scaled(kind) ? tile.blocks_per_scale * PARTS * part_bytes : row_bytes;
    const size_t input_ratio = input_block_bytes(kind) / (PARTS * part_bytes);
    const read_ahead ahead = read_ahead_by(&tile, READ_AHEAD, tile.row_bytes);
    _Alignas(CACHE_LINE) float lanes[1][CPU_TILE][NUMERICS_LANES];
    for (size_t row = 0; row < CPU_TILE; row++) {
        const uint8_t *pairs = tile.weights + row * tile.row_bytes;
        const uint8_t *next = ahead_of(&ahead, pairs);
        vec_float totals[PARTS] = {0};
        for (size_t i = 0, at = 0; at < row_bytes; i++) {
            vec_float sums[PARTS][MAX_INPUTS][MAX_ROWS];
            CPU_UNROLL
            for (size_t part = 0; part < PARTS; part++)
                sums[part][0][0] = (vec_float){0};
            const size_t end = size_min(at + stretch_bytes, row_bytes);
            do {
                const uint8_t *prefetch = next + at, *odd = tile.inputs + at * input_ratio;
                prefetch_step(&prefetch, PARTS * part_bytes);
                CPU_UNROLL
                for (size_t part = 0; part < PARTS; part++)
                    add_part(&tile, (float_shape){kind, 1, 1}, pairs + at + part * part_bytes,
                             odd + part * sizeof(vec_float), sums[part]);
                at += PARTS * part_bytes;
            } while (at < end);
            CPU_UNROLL
            for (size_t part = 0; part < PARTS; part++)
                totals[part] = is_scaled(kind) ? vec_fma(sums[part][0][0],
                                                         vec_splat(tile.scales[i]), totals[part])
                                               : sums[part][0][0];
        }
        CPU_UNROLL
        for (size_t part = 0; part < PARTS; part++)
            vec_store(&lanes[0][row][part * VEC_LANES], totals[part]);
    }
    store_sums(tile.out, lanes, 1);
}

/* Inputs [first, first + n_inputs) against the whole tile. */
CPU_INLINE void multiply_inputs(const cpu_tile *shared, weight_kind kind, size_t first,
                                int n_inputs)
{
    const cpu_tile tile = *shared;
    const int n_rows = (n_inputs > 2 ? 2 : 4) * VEC_REGISTERS / 16;
    float_walk walk = {.inputs = tile.inputs + first * tile.input_bytes,
                       .prefetch = tile.next,
                       .prefetch_end = tile.next + (first ? 0 : CPU_TILE * tile.row_bytes)};
    _Alignas(CACHE_LINE) lane_sums lanes;
    /* Short stretches go several at a time, so that each row is still read in long runs. */
    const size_t together = is_scaled(kind) ? size_divide_up(STRETCH, tile.blocks_per_scale) : 1;
    for (size_t start = 0; enter_stretch(&tile, kind, STRETCH, start, &walk); start += together) {
        for (walk.row = 0; walk.row < CPU_TILE; walk.row += (size_t)n_rows) {
            for (size_t i = 0;
                 i < together && enter_stretch(&tile, kind, STRETCH, start + i, &walk); i++) {
                ROLLED
                for (walk.part = 0; walk.part < PARTS; walk.part++)
                    add_stretch(&tile, (float_shape){kind, n_inputs, n_rows}, &walk, lanes);
            }
        }
    }
    store_sums(tile.out + first * CPU_TILE, lanes, n_inputs);
}

CPU_INLINE void multiply(const cpu_tile *tile, weight_kind kind)
{
    for (size_t first = 0, count; first < tile->n_inputs; first += count) {
        const size_t left = tile->n_inputs - first;
        count = left <= 4 ? left : left == 5 ? 3 : left == 7 ? 4 : MAX_INPUTS;
        if (count == MAX_INPUTS)
            multiply_inputs(tile, kind, first, MAX_INPUTS);
        else if (count == 4)
            multiply_inputs(tile, kind, first, 4);
        else if (count == 3)
            multiply_inputs(tile, kind, first, 3);
        else if (count == 2)
            multiply_inputs(tile, kind, first, 2);
        else /* never what is left of several */
            multiply_one(tile, kind);
    }
}

cpu_installer CPU_INSTALL(float);

#ifdef CPU_HAS_BF16

static void multiply_native_bf16(const cpu_tile *tile)
{
    multiply(tile, WEIGHTS_NATIVE_BF16);
}

void CPU_INSTALL(float)(cpu_kernels *kernels)
{
    kernels->fast[FORMAT_BF16] = (cpu_matmul){CPU_INPUT_PACKED_BF16, multiply_native_bf16, 0};
}

#else

static void multiply_panel(const cpu_tile *tile)
{
    if (tile->format->has_scale_plane)
        multiply(tile, WEIGHTS_SCALED_PANEL);
    else
        multiply(tile, WEIGHTS_PANEL);
}

CPU_INLINE void multiply_through_panel(const cpu_tile *tile, weight_kind kind)
{
    cpu_tile panel = *tile;
    panel.weights = panel.next = tile->panel;
    panel.row_bytes = cpu_panel_bytes(tile->n_blocks) / CPU_TILE;
    for (size_t row = 0; row < CPU_TILE; row++) {
        const uint8_t *pairs = tile->weights + row * tile->row_bytes;
        float *out = (float *)(tile->panel + row * panel.row_bytes);
        for (size_t i = 0; i < panel.n_blocks * PARTS; i++, out += 2 * VEC_LANES) {
            const vec_float odd = load_weights(kind, pairs, true),
                            even = load_weights(kind, pairs, false);
            vec_store(out, kind == WEIGHTS_FP8 ? 256 * odd : odd);
            vec_store(out + VEC_LANES, kind == WEIGHTS_FP8 ? 256 * even : even);
            pairs += 2 * VEC_LANES * weight_bytes(kind);
        }
    }
    multiply_panel(&panel);
}

CPU_INLINE void multiply_either_way(const cpu_tile *tile, weight_kind kind)
{
    if (tile->n_inputs < PANEL_FROM)
        multiply(tile, kind);
    else
        multiply_through_panel(tile, kind);
}

static void multiply_f32(const cpu_tile *tile)
{
    multiply_either_way(tile, WEIGHTS_F32);
}

static void multiply_f16(const cpu_tile *tile)
{
    multiply_either_way(tile, WEIGHTS_F16);
}

static void multiply_bf16(const cpu_tile *tile)
{
    multiply(tile, WEIGHTS_BF16);
}

/* Gives the tile a copy of its inputs times 256, in its panel. False if one is then not finite. */
static bool enlarge_inputs(cpu_tile *tile)
{
    const size_t n = tile->n_blocks * NUMERICS_BLOCK,
                 row_bytes = cpu_panel_bytes(tile->n_blocks) / CPU_TILE;
    vec_bits carries = {0}; /* out of the exponent */
    for (size_t input = 0; input < tile->n_inputs; input++) {
        const float *in = (const float *)(tile->inputs + input * tile->input_bytes);
        float *out = (float *)(tile->panel + input * row_bytes);
        for (size_t i = 0; i < n; i += VEC_LANES) {
            const vec_float enlarged = 256 * vec_load(in + i);
            carries |= ((vec_bits)enlarged & 0x7f800000) + 0x00800000;
            vec_store(out + i, enlarged);
        }
    }
    tile->inputs = tile->panel;
    tile->input_bytes = row_bytes;
    uint32_t any = 0;
    for (int lane = 0; lane < VEC_LANES; lane++)
        any |= carries[lane];
    return !(any >> 31);
}

/* Moving a power of two from the weights to the inputs changes no product. */
static void multiply_fp8(const cpu_tile *tile)
{
    cpu_tile enlarged = *tile;
    if (tile->n_inputs < PANEL_FROM && enlarge_inputs(&enlarged))
        multiply(&enlarged, WEIGHTS_FP8);
    else
        multiply_through_panel(tile, WEIGHTS_FP8);
}

/* 2 VEC_LANES weights, in order. */
CPU_INLINE vec_float load_in_order(weight_kind kind, const uint8_t *weights, bool second)
{
    if (kind == WEIGHTS_FP8)
        return 256 * widen_fp8(vec_bytes_to_shorts(weights) * 128, second);
    weights += second * VEC_LANES * weight_bytes(kind);
    return kind == WEIGHTS_F16 ? vec_load_halves(weights)
                               : (vec_float)(vec_shorts_to_bits(weights) << 16);
}

CPU_INLINE void decode(const cpu_tile *shared, weight_kind kind, float *out)
{
    const cpu_tile tile = *shared;
    const uint8_t *weights = tile.weights;
    float_walk walk = {0};
    for (size_t row = 0; row < CPU_TILE; row++) {
        for (size_t i = 0; enter_stretch(&tile, kind, tile.n_blocks, i, &walk); i++) {
            const float scale = is_scaled(kind) ? tile.scales[i] : 1;
            for (size_t part = walk.first_block * PARTS; part < walk.end_block * PARTS; part++) {
                __builtin_prefetch(weights + READ_AHEAD);
                const vec_float first = load_in_order(kind, weights, false);
                const vec_float second = load_in_order(kind, weights, true);
                vec_store(out, is_scaled(kind) ? first * scale : first);
                vec_store(out + VEC_LANES, is_scaled(kind) ? second * scale : second);
                weights += 2 * VEC_LANES * weight_bytes(kind);
                out += 2 * VEC_LANES;
            }
        }
    }
}

static void decode_f16(const cpu_tile *tile, float *out)
{
    decode(tile, WEIGHTS_F16, out);
}

static void decode_bf16(const cpu_tile *tile, float *out)
{
    decode(tile, WEIGHTS_BF16, out);
}

static void decode_fp8(const cpu_tile *tile, float *out)
{
    decode(tile, WEIGHTS_FP8, out);
}

void CPU_INSTALL(float)(cpu_kernels *kernels)
{
    kernels->decode[FORMAT_F16] = decode_f16;
    kernels->decode[FORMAT_BF16] = decode_bf16;
    kernels->decode[FORMAT_FP8] = decode_fp8;
    kernels->fast[FORMAT_FP8].multiply = multiply_fp8;
    kernels->exact[FORMAT_F32] = kernels->fast[FORMAT_F32].multiply = multiply_f32;
    kernels->exact[FORMAT_F16] = kernels->fast[FORMAT_F16].multiply = multiply_f16;
    kernels->exact[FORMAT_BF16] = kernels->fast[FORMAT_BF16].multiply = multiply_bf16;
}

#endif
