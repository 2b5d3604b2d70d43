/* Matmul over the float formats, straight from the file's bytes. Lanes run along a row. Where a
 * vector holds fewer than NUMERICS_LANES, a block has several parts, whose sums never meet before
 * the final tree. */
#include "backend/cpu/vector/common.h"

typedef enum { WEIGHTS_F32, WEIGHTS_F16, WEIGHTS_BF16, WEIGHTS_NATIVE_BF16 } weight_kind;

enum {
    PARTS = NUMERICS_LANES / VEC_LANES,
    MAX_INPUTS = 6,
    MAX_ROWS = 8,
    STRETCH = 16, /* blocks of MAX_INPUTS inputs that stay in the first-level cache */
};

/* The register tile. */
typedef struct {
    weight_kind kind;
    int n_inputs, n_rows, n_parts;
} float_shape;

typedef float lane_sums[MAX_INPUTS][CPU_TILE][NUMERICS_LANES];

/* Where a register tile works. */
typedef struct {
    const uint8_t *inputs;
    size_t row, part, first_block, end_block;
    const uint8_t *prefetch, *prefetch_end;
} float_walk;

CPU_INLINE size_t weight_bytes(weight_kind kind)
{
    return kind == WEIGHTS_F32 ? 4 : 2;
}

/* The odd or the even weights of VEC_LANES pairs. The native kind takes both at once. */
CPU_INLINE vec_float load_weights(weight_kind kind, const uint8_t *pairs, bool odd)
{
    if (kind == WEIGHTS_F32)
        return vec_alternate(vec_load(pairs), vec_load(pairs + sizeof(vec_float)), odd);
    const vec_bits words = vec_load_bits(pairs);
    if (kind == WEIGHTS_F16)
        return vec_from_halves(odd ? words >> 16 : words & 0xffff);
    if (kind == WEIGHTS_BF16)
        return (vec_float)(odd ? words & 0xffff0000 : words << 16);
    return (vec_float)words;
}

CPU_INLINE vec_float load_inputs(weight_kind kind, const uint8_t *input, size_t block, size_t part,
                                 bool odd)
{
    if (kind == WEIGHTS_NATIVE_BF16)
        return vec_load(input + block * cpu_input_block_bytes(CPU_INPUT_PACKED_BF16));
    const cpu_float_block *x = (const cpu_float_block *)input + block;
    vec_float values = vec_load((odd ? x->odd : x->even) + part * VEC_LANES);
    VEC_HOLD(values); /* one load for all rows, not one inside each FMA */
    return values;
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

CPU_INLINE void add_block(const cpu_tile *tile, float_shape shape, const float_walk *walk,
                          size_t block, int part, vec_float sums[MAX_INPUTS][MAX_ROWS])
{
    const size_t column = block * NUMERICS_BLOCK + (walk->part + (size_t)part) * 2 * VEC_LANES;
    const uint8_t *pairs =
        tile->weights + walk->row * tile->row_bytes + column * weight_bytes(shape.kind);
    const int n_steps = shape.kind == WEIGHTS_NATIVE_BF16 ? 1 : 2;
    CPU_UNROLL
    for (int step = 0; step < n_steps; step++) {
        vec_float w[MAX_ROWS];
        __asm__("" : "+r"(pairs)); /* load the weights again, rather than spill a sum for them */
        CPU_UNROLL
        for (int r = 0; r < shape.n_rows; r++)
            w[r] = load_weights(shape.kind, pairs + (size_t)r * tile->row_bytes, step == 0);
        CPU_UNROLL
        for (int t = 0; t < shape.n_inputs; t++) {
            const vec_float x =
                load_inputs(shape.kind, walk->inputs + (size_t)t * tile->input_bytes, block,
                            walk->part + (size_t)part, step == 0);
            CPU_UNROLL
            for (int r = 0; r < shape.n_rows; r++)
                sums[t][r] = add_products(shape.kind, sums[t][r], w[r], x);
        }
    }
}

CPU_INLINE void add_stretch(const cpu_tile *tile, float_shape shape, float_walk *walk,
                            lane_sums lanes)
{
    vec_float sums[PARTS][MAX_INPUTS][MAX_ROWS];
    float *first = &lanes[0][walk->row][walk->part * VEC_LANES];
    const int n_sums = shape.n_parts * shape.n_inputs * shape.n_rows;
#pragma GCC unroll 32
    for (int i = 0; i < n_sums; i++) {
        const int r = i % shape.n_rows, t = i / shape.n_rows % shape.n_inputs;
        const int part = i / shape.n_rows / shape.n_inputs;
        const float *kept = first + (t * CPU_TILE + r) * NUMERICS_LANES + part * VEC_LANES;
        sums[part][t][r] = walk->first_block ? vec_load(kept) : (vec_float){0};
    }
    for (size_t block = walk->first_block; block < walk->end_block; block++) {
        if (walk->prefetch < walk->prefetch_end)
            prefetch_step(&walk->prefetch, (size_t)(shape.n_rows * shape.n_parts) * 2 * VEC_LANES *
                                               weight_bytes(shape.kind));
        CPU_UNROLL
        for (int part = 0; part < shape.n_parts; part++)
            add_block(tile, shape, walk, block, part, sums[part]);
    }
#pragma GCC unroll 32
    for (int i = 0; i < n_sums; i++) {
        const int r = i % shape.n_rows, t = i / shape.n_rows % shape.n_inputs;
        const int part = i / shape.n_rows / shape.n_inputs;
        vec_store(first + (t * CPU_TILE + r) * NUMERICS_LANES + part * VEC_LANES, sums[part][t][r]);
    }
}

/* Inputs [first, first + n_inputs) against the whole tile. */
CPU_INLINE void multiply_inputs(const cpu_tile *shared, weight_kind kind, size_t first,
                                int n_inputs)
{
    const cpu_tile tile = *shared; /* stores to the sums cannot alias a copy */
    const int n_rows = (n_inputs > 3 ? 2 : 4) * VEC_REGISTERS / 16;
    const float_shape shape = {kind, n_inputs, n_rows, n_inputs == 1 ? PARTS : 1};
    /* A lone input is bound by memory, so it takes whole rows, and prefetches only the next few. */
    const bool alone = tile.n_inputs == 1;
    const size_t stretch = n_inputs == 1 ? tile.n_blocks : STRETCH;
    float_walk walk = {.inputs = tile.inputs + first * tile.input_bytes,
                       .prefetch = tile.next,
                       .prefetch_end = tile.next + (first ? 0 : CPU_TILE * tile.row_bytes)};
    _Alignas(CACHE_LINE) lane_sums lanes;
    for (; walk.first_block < tile.n_blocks; walk.first_block += stretch) {
        const size_t left = tile.n_blocks - walk.first_block;
        walk.end_block = walk.first_block + (left < stretch ? left : stretch);
        for (walk.row = 0; walk.row < CPU_TILE; walk.row += (size_t)n_rows) {
            if (alone) {
                walk.prefetch = rows_after(&tile, walk.row, (size_t)n_rows);
                walk.prefetch_end = walk.prefetch + (size_t)n_rows * tile.row_bytes;
            }
#pragma GCC unroll 1
            for (walk.part = 0; walk.part < PARTS; walk.part += (size_t)shape.n_parts)
                add_stretch(&tile, shape, &walk, lanes);
        }
    }
    for (size_t t = 0; t < (size_t)n_inputs; t++)
        for (size_t row = 0; row < CPU_TILE; row += VEC_LANES)
            vec_store(tile.out + (first + t) * CPU_TILE + row, vec_sum_rows(lanes[t][row]));
}

CPU_INLINE void multiply(const cpu_tile *tile, weight_kind kind)
{
    for (size_t first = 0, count; first < tile->n_inputs; first += count) {
        const size_t left = tile->n_inputs - first;
        count = left >= MAX_INPUTS ? MAX_INPUTS : left == 5 ? 3 : left;
        if (count == MAX_INPUTS)
            multiply_inputs(tile, kind, first, MAX_INPUTS);
        else if (count == 4)
            multiply_inputs(tile, kind, first, 4);
        else if (count == 3)
            multiply_inputs(tile, kind, first, 3);
        else if (count == 2)
            multiply_inputs(tile, kind, first, 2);
        else
            multiply_inputs(tile, kind, first, 1);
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
    kernels->fast[FORMAT_BF16] = (cpu_matmul){CPU_INPUT_PACKED_BF16, multiply_native_bf16};
}

#else

static void multiply_f32(const cpu_tile *tile)
{
    multiply(tile, WEIGHTS_F32);
}

static void multiply_f16(const cpu_tile *tile)
{
    multiply(tile, WEIGHTS_F16);
}

static void multiply_bf16(const cpu_tile *tile)
{
    multiply(tile, WEIGHTS_BF16);
}

void CPU_INSTALL(float)(cpu_kernels *kernels)
{
    kernels->exact[FORMAT_F32] = kernels->fast[FORMAT_F32].multiply = multiply_f32;
    kernels->exact[FORMAT_F16] = kernels->fast[FORMAT_F16].multiply = multiply_f16;
    kernels->exact[FORMAT_BF16] = kernels->fast[FORMAT_BF16].multiply = multiply_bf16;
}

#endif
