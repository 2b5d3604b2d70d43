/* The loops of a float matmul: for one input, and for a register tile of several. */
#pragma once

#include "backend/cpu/vector/float_weights.h"

enum {
    TALL_INPUTS = 6, /* the most that a register tile of PANEL_ROWS rows takes */
    MAX_INPUTS = 12, /* with half as many rows, which costs loads and saves widening */
    MAX_ROWS = 8,
    HELD_BLOCKS = 96, /* of all a register tile's inputs, that stay in the first-level cache */
    USUAL_STRETCH = 4,
};

/* The register tile. */
typedef struct {
    weight_kind kind;
    int n_inputs, n_rows;
} float_shape;

typedef float lane_sums[CPU_TILE][NUMERICS_LANES];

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
    VEC_ACCUMULATE(sum, w, x);
    return sum;
}

/* One part of one block: `pairs` in the first row's weights, and `odd` in the first input. */
CPU_INLINE void add_part(const cpu_tile *tile, float_shape shape, const uint8_t *pairs,
                         const uint8_t *odd, vec_float sums[MAX_INPUTS][MAX_ROWS])
{
    const int n_steps = shape.kind == WEIGHTS_NATIVE_BF16 ? 1 : 2;
    const size_t row_bytes = is_panel(shape.kind) ? part_bytes(shape.kind) : tile->row_bytes;
    const uint8_t *halves[] = {odd, odd + TALL_INPUTS * tile->input_bytes};
    if (shape.n_inputs > TALL_INPUTS) /* or each input takes a register for its offset */
        __asm__("" : "+r"(halves[1]));
    CPU_UNROLL
    for (int step = 0; step < n_steps; step++) {
        vec_float w[MAX_ROWS];
        if (!is_fp8(shape.kind) && !is_panel(shape.kind)) /* load again, rather than spill a sum */
            __asm__("" : "+r"(pairs));
        CPU_UNROLL
        for (int r = 0; r < shape.n_rows; r++)
            w[r] = load_weights(shape.kind, pairs + (size_t)r * row_bytes, step == 0);
        CPU_UNROLL
        for (int t = 0; t < shape.n_inputs; t++) {
            vec_float x =
                vec_load(halves[t / TALL_INPUTS] + (size_t)(t % TALL_INPUTS) * tile->input_bytes +
                         (size_t)step * offsetof(cpu_float_block, even));
            if (shape.n_rows > 1)
                VEC_HOLD(x); /* one load for all rows, not one inside each FMA */
            CPU_UNROLL
            for (int r = 0; r < shape.n_rows; r++)
                sums[t][r] = add_products(shape.kind, sums[t][r], w[r], x);
        }
    }
}

/* One part of a stretch of blocks, which have one scale if any. `kept` is the first sum's lanes.
 * It prefetches `pace` bytes for each block. */
CPU_INLINE void add_stretch(const cpu_tile *tile, float_shape shape, const uint8_t *pairs,
                            const uint8_t *odd, size_t n_blocks, const float *scale, float *kept,
                            const uint8_t **prefetch, size_t pace)
{
    const size_t step = PARTS * part_bytes(shape.kind) * (is_panel(shape.kind) ? PANEL_ROWS : 1);
    const int n_sums = shape.n_inputs * shape.n_rows;
    vec_float sums[MAX_INPUTS][MAX_ROWS];
#pragma GCC unroll 32
    for (int i = 0; i < n_sums; i++) {
        const int r = i % shape.n_rows, t = i / shape.n_rows;
        sums[t][r] = is_scaled(shape.kind) ? (vec_float){0}
                                           : vec_load(kept + (t * CPU_TILE + r) * NUMERICS_LANES);
    }
    const uint8_t *end = odd + n_blocks * input_block_bytes(shape.kind);
    /* A burst stalls a tile that memory bounds; a fetch at every block slows one that it does not.
     */
    const bool fetches_evenly = !is_scaled(shape.kind) && !is_panel(shape.kind) &&
                                (shape.n_inputs < TALL_INPUTS || VEC_REGISTERS > 16);
    if (!fetches_evenly)
        prefetch_step(prefetch, n_blocks * pace);
    do {
        if (fetches_evenly)
            prefetch_step(prefetch, pace);
        add_part(tile, shape, pairs, odd, sums);
        odd += input_block_bytes(shape.kind);
        pairs += step;
    } while (odd < end);
    __asm__ volatile("" : "+r"(kept)); /* or the totals are copied to the stack beforehand */
    const vec_float factor = vec_splat(is_scaled(shape.kind) ? *scale : 1);
#pragma GCC unroll 32
    for (int i = 0; i < n_sums; i++) {
        const int r = i % shape.n_rows, t = i / shape.n_rows;
        float *lanes = kept + (t * CPU_TILE + r) * NUMERICS_LANES;
        vec_store(lanes, is_scaled(shape.kind) ? vec_fma(sums[t][r], factor, vec_load(lanes))
                                               : sums[t][r]);
    }
}

CPU_INLINE void store_sums(float *out, lane_sums *lanes, int n_inputs)
{
    ROLLED
    for (size_t t = 0; t < (size_t)n_inputs; t++)
        for (size_t row = 0; row < CPU_TILE; row += VEC_LANES)
            vec_store(out + t * CPU_TILE + row, vec_sum_rows(lanes[t][row]));
}

/* Blocks of one row by one input, added to a total for each part. */
CPU_INLINE void add_lone_stretch(const cpu_tile *tile, weight_kind kind, const uint8_t *pairs,
                                 const uint8_t *odd, size_t n_blocks, const uint8_t *prefetch,
                                 float scale, vec_float totals[PARTS])
{
    const size_t block_bytes = PARTS * part_bytes(kind);
    const bool is_usual = __builtin_constant_p(n_blocks);
    vec_float sums[PARTS][MAX_INPUTS][MAX_ROWS];
    CPU_UNROLL
    for (size_t part = 0; part < PARTS; part++)
        sums[part][0][0] = (vec_float){0};
    if (is_usual)
        prefetch_in_two(&prefetch, n_blocks * block_bytes);
#pragma GCC unroll 4
    for (size_t block = 0; block < n_blocks; block++) {
        if (!is_usual)
            prefetch_in_two(&prefetch, block_bytes);
        CPU_UNROLL
        for (size_t part = 0; part < PARTS; part++)
            add_part(tile, (float_shape){kind, 1, 1},
                     pairs + block * block_bytes + part * part_bytes(kind),
                     odd + block * input_block_bytes(kind) + part * sizeof(vec_float), sums[part]);
    }
    CPU_UNROLL
    for (size_t part = 0; part < PARTS; part++)
        totals[part] = is_scaled(kind) ? vec_fma(sums[part][0][0], vec_splat(scale), totals[part])
                                       : sums[part][0][0];
}

/* A lone input is bound by memory, which is fastest when it is read in order: a row at a time. */
CPU_INLINE void multiply_one(const cpu_tile *shared, weight_kind kind)
{
    const cpu_tile tile = *shared; /* stores to the sums cannot alias a copy */
    const size_t block_bytes = PARTS * part_bytes(kind);
    const size_t stretch = is_scaled(kind) ? tile.blocks_per_scale : tile.n_blocks;
    const size_t n_usual =
        is_scaled(kind) && stretch == USUAL_STRETCH ? tile.n_blocks / stretch * stretch : 0;
    const read_ahead ahead = read_ahead_by(&tile, ONE_INPUT_AHEAD, tile.row_bytes);
    _Alignas(CACHE_LINE) lane_sums lanes;
    for (size_t row = 0; row < CPU_TILE; row++) {
        const uint8_t *pairs = tile.weights + row * tile.row_bytes, *next = ahead_of(&ahead, pairs);
        const float *scale = tile.scales;
        vec_float totals[PARTS] = {0};
        size_t at = 0;
        for (; at < n_usual; at += USUAL_STRETCH)
            add_lone_stretch(&tile, kind, pairs + at * block_bytes,
                             tile.inputs + at * input_block_bytes(kind), USUAL_STRETCH,
                             next + at * block_bytes, *scale++, totals);
        for (; at < tile.n_blocks; at += stretch)
            add_lone_stretch(&tile, kind, pairs + at * block_bytes,
                             tile.inputs + at * input_block_bytes(kind),
                             size_min(stretch, tile.n_blocks - at), next + at * block_bytes,
                             is_scaled(kind) ? *scale++ : 1, totals);
        CPU_UNROLL
        for (size_t part = 0; part < PARTS; part++)
            vec_store(&lanes[row][part * VEC_LANES], totals[part]);
    }
    store_sums(tile.out, &lanes, 1);
}

CPU_INLINE int rows_for(weight_kind kind, int n_inputs)
{
    if (is_panel(kind))
        return PANEL_ROWS;
    if (n_inputs > (is_fp8(kind) ? 4 : TALL_INPUTS))
        return PANEL_ROWS / 2;
    return n_inputs <= 2 && !is_fp8(kind) ? 2 * PANEL_ROWS : PANEL_ROWS;
}

/* Inputs [first, first + n_inputs) against the whole tile. It fetches their share of the next tile,
 * which has `stored_bytes`, at an even pace. */
CPU_INLINE void multiply_inputs(const cpu_tile *shared, weight_kind kind, size_t stored_bytes,
                                size_t first, int n_inputs)
{
    const cpu_tile tile = *shared;
    const float_shape shape = {kind, n_inputs, rows_for(kind, n_inputs)};
    const size_t held =
        (size_t)HELD_BLOCKS / (size_t)(n_inputs > TALL_INPUTS ? MAX_INPUTS : TALL_INPUTS);
    const size_t stretch = is_scaled(kind) ? tile.blocks_per_scale : held;
    const size_t n_together = size_divide_up(held, stretch), span = n_together * stretch;
    const size_t part_step = part_bytes(kind) * (is_panel(kind) ? PANEL_ROWS : 1);
    const size_t share = stored_bytes / tile.n_inputs;
    const size_t pace =
        size_divide_up(share * (size_t)(n_inputs * shape.n_rows), CPU_TILE * PARTS * tile.n_blocks);
    const uint8_t *prefetch = tile.next + first * share;
    _Alignas(CACHE_LINE) lane_sums lanes[MAX_INPUTS];
    memset(lanes, 0, (size_t)n_inputs * sizeof *lanes);
    for (size_t start = 0, first_scale = 0; start < tile.n_blocks;
         start += span, first_scale += n_together) {
        const size_t n_blocks = size_min(span, tile.n_blocks - start);
        for (size_t row = 0; row < CPU_TILE; row += (size_t)shape.n_rows) {
            const uint8_t *pairs = tile.weights + row * tile.row_bytes + start * PARTS * part_step;
            const uint8_t *odd =
                tile.inputs + first * tile.input_bytes + start * input_block_bytes(kind);
            const float *scale = is_scaled(kind) ? tile.scales + first_scale : NULL;
            for (size_t left = n_blocks, count; left; left -= count) {
                count = size_min(stretch, left);
                ROLLED
                for (size_t part = 0; part < PARTS; part++)
                    add_stretch(&tile, shape, pairs + part * part_step,
                                odd + part * sizeof(vec_float), count, scale,
                                &lanes[0][row][part * VEC_LANES], &prefetch, pace);
                pairs += count * PARTS * part_step;
                odd += count * input_block_bytes(kind);
                if (is_scaled(kind))
                    scale++;
            }
        }
    }
    store_sums(tile.out + first * CPU_TILE, lanes, n_inputs);
}

/* For two inputs or more, in register tiles of up to TALL_INPUTS. */
CPU_INLINE void multiply_tall(const cpu_tile *tile, weight_kind kind, size_t stored_bytes)
{
    for (size_t first = 0, count; first < tile->n_inputs; first += count) {
        const size_t left = tile->n_inputs - first;
        count = left <= 4 ? left : left == 5 ? 3 : left == 7 ? 4 : TALL_INPUTS;
        if (count == TALL_INPUTS)
            multiply_inputs(tile, kind, stored_bytes, first, TALL_INPUTS);
        else if (count == 4)
            multiply_inputs(tile, kind, stored_bytes, first, 4);
        else if (count == 3)
            multiply_inputs(tile, kind, stored_bytes, first, 3);
        else
            multiply_inputs(tile, kind, stored_bytes, first, 2);
    }
}

CPU_INLINE void multiply(const cpu_tile *tile, weight_kind kind)
{
    if (tile->n_inputs == 1)
        multiply_one(tile, kind);
    else
        multiply_tall(tile, kind, CPU_TILE * tile->row_bytes);
}
