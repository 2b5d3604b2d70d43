/* Matmul over the integer formats. One input is multiplied as the weights are unpacked. For more,
 * the weights are unpacked once into a panel that stays in the first-level cache. */
#include "backend/cpu/vector/integer_unpack.h"

enum {
    PANEL_ROWS = MAX_VECTORS * VEC_LANES,
    PANEL_GROUPS = 256 / VEC_LANES, /* whole stored blocks, in 22 KiB */
};

/* Some columns of PANEL_ROWS rows, and the register tile's place in the inputs and outputs. */
typedef struct {
    const lane_group *groups; /* [n_groups][MAX_VECTORS] */
    size_t n_groups;
    bool continues; /* the outputs hold the sums over earlier columns */
    const uint8_t *inputs;
    size_t input_bytes;
    float *out;
    const uint8_t *prefetch, *prefetch_end;
} panel_walk;

CPU_INLINE void multiply_inputs(panel_walk *walk, code_kind kind, int n_inputs)
{
    const dot_shape shape = {kind, n_inputs, MAX_VECTORS, walk->input_bytes};
    vec_float sums[MAX_INPUTS][MAX_VECTORS];
    CPU_UNROLL
    for (int i = 0; i < n_inputs * MAX_VECTORS; i++) {
        const int t = i / MAX_VECTORS, v = i % MAX_VECTORS;
        sums[t][v] =
            walk->continues ? vec_load(walk->out + t * CPU_TILE + v * VEC_LANES) : (vec_float){0};
    }
    const cpu_int8_block *x = (const cpu_int8_block *)walk->inputs;
    const lane_group *w = walk->groups, *end = w + walk->n_groups * MAX_VECTORS;
    const uint8_t *prefetch = walk->prefetch, *prefetch_end = walk->prefetch_end;
    for (; w < end; w += MAX_VECTORS, x++) {
        if (prefetch < prefetch_end)
            prefetch_step(&prefetch, PANEL_ROWS * 16);
        add_groups(shape, w, x, sums);
    }
    CPU_UNROLL
    for (int i = 0; i < n_inputs * MAX_VECTORS; i++) {
        const int t = i / MAX_VECTORS, v = i % MAX_VECTORS;
        vec_store(walk->out + t * CPU_TILE + v * VEC_LANES, sums[t][v]);
    }
    walk->prefetch = prefetch;
    walk->inputs += (size_t)n_inputs * walk->input_bytes;
    walk->out += n_inputs * CPU_TILE;
}

CPU_INLINE void multiply_all_inputs(panel_walk *walk, code_kind kind, size_t n_inputs)
{
    for (; n_inputs >= MAX_INPUTS; n_inputs -= MAX_INPUTS)
        multiply_inputs(walk, kind, MAX_INPUTS);
    if (n_inputs == 3)
        multiply_inputs(walk, kind, 3);
    else if (n_inputs == 2)
        multiply_inputs(walk, kind, 2);
    else if (n_inputs == 1)
        multiply_inputs(walk, kind, 1);
}

static void multiply_panel(panel_walk *walk, code_kind kind, size_t n_inputs)
{
    if (kind == CODES_4BIT)
        multiply_all_inputs(walk, CODES_4BIT, n_inputs);
    else if (kind == CODES_5BIT)
        multiply_all_inputs(walk, CODES_5BIT, n_inputs);
    else if (kind == CODES_6BIT_PLUS)
        multiply_all_inputs(walk, CODES_6BIT_PLUS, n_inputs);
    else
        multiply_all_inputs(walk, CODES_SIGNED, n_inputs);
}

/* A constant in each of the kernels below. */
typedef enum { LAYOUT_BYTES, LAYOUT_NIBBLES, LAYOUT_K_NIBBLES, LAYOUT_K_SIX } block_layout;

/* Sends groups [first, first + count) of VEC_LANES rows to the sink. */
CPU_INLINE void unpack_groups(const cpu_tile *tile, block_layout layout, code_kind kind, size_t row,
                              size_t first, size_t count, group_sink *sink)
{
    const size_t groups_per_block = layout >= LAYOUT_K_NIBBLES ? FORMAT_MAX_GROUPS : 1;
    const size_t block_bytes = tile->format->block_bytes * (sink->interleaved ? VEC_LANES : 1);
    const uint8_t *block =
        tile->weights + row * tile->row_bytes + first / groups_per_block * block_bytes;
    for (size_t done = 0; done < count; done += groups_per_block, block += block_bytes) {
        if (layout == LAYOUT_BYTES)
            unpack_q8_0(block, sink);
        else if (layout == LAYOUT_NIBBLES)
            unpack_nibble_block(block, sink, kind == CODES_5BIT);
        else if (layout == LAYOUT_K_NIBBLES)
            unpack_k_block(block, sink, kind == CODES_5BIT);
        else
            unpack_q6_k(block, sink);
    }
}

CPU_INLINE void multiply_one(const cpu_tile *tile, block_layout layout, code_kind kind,
                             bool interleaved)
{
    for (size_t row = 0; row < CPU_TILE; row += VEC_LANES) {
        group_sink sink = {.row_bytes = tile->row_bytes,
                           .interleaved = interleaved,
                           .input = (const cpu_int8_block *)tile->inputs,
                           .prefetch = interleaved
                                           ? tile->weights + row * tile->row_bytes + READ_AHEAD
                                           : rows_after(tile, row, VEC_LANES)};
        unpack_groups(tile, layout, kind, row, 0, tile->n_blocks, &sink);
        vec_store(tile->out + row, sink.sums[0][0]);
    }
    /* Reading ahead has run on past this tile, which is the wrong place if the next lies apart. */
    const uint8_t *next = tile->next;
    if (interleaved && next != tile->weights + CPU_TILE * tile->row_bytes)
        prefetch_step(&next, READ_AHEAD);
}

CPU_INLINE void multiply_many(const cpu_tile *tile, block_layout layout, code_kind kind,
                              bool interleaved)
{
    lane_group panel[PANEL_GROUPS * MAX_VECTORS];
    for (size_t row = 0; row < CPU_TILE; row += PANEL_ROWS) {
        panel_walk walk = {.groups = panel,
                           .input_bytes = tile->input_bytes,
                           .prefetch = rows_after(tile, row, PANEL_ROWS)};
        walk.prefetch_end = walk.prefetch + PANEL_ROWS * tile->row_bytes;
        for (size_t first = 0; first < tile->n_blocks; first += PANEL_GROUPS) {
            const size_t left = tile->n_blocks - first;
            walk.n_groups = left < PANEL_GROUPS ? left : PANEL_GROUPS;
#pragma GCC unroll 1
            for (size_t v = 0; v < MAX_VECTORS; v++) {
                group_sink sink = {.row_bytes = tile->row_bytes,
                                   .interleaved = interleaved,
                                   .to_panel = true,
                                   .panel = panel + v};
                unpack_groups(tile, layout, kind, row + v * VEC_LANES, first, walk.n_groups, &sink);
            }
            walk.continues = first > 0;
            walk.inputs = tile->inputs + first * sizeof(cpu_int8_block);
            walk.out = tile->out + row;
            multiply_panel(&walk, kind, tile->n_inputs);
        }
    }
}

CPU_INLINE void multiply(const cpu_tile *tile, block_layout layout, code_kind kind)
{
    if (tile->n_inputs == 1 && tile->interleaved)
        multiply_one(tile, layout, kind, true);
    else if (tile->n_inputs == 1)
        multiply_one(tile, layout, kind, false);
    else if (tile->interleaved)
        multiply_many(tile, layout, kind, true);
    else
        multiply_many(tile, layout, kind, false);
}

static void multiply_q8_0(const cpu_tile *tile)
{
    multiply(tile, LAYOUT_BYTES, CODES_SIGNED);
}

static void multiply_q4_0(const cpu_tile *tile)
{
    multiply(tile, LAYOUT_NIBBLES, CODES_4BIT);
}

static void multiply_q5_0(const cpu_tile *tile)
{
    multiply(tile, LAYOUT_NIBBLES, CODES_5BIT);
}

static void multiply_q4_k(const cpu_tile *tile)
{
    multiply(tile, LAYOUT_K_NIBBLES, CODES_4BIT);
}

static void multiply_q5_k(const cpu_tile *tile)
{
    multiply(tile, LAYOUT_K_NIBBLES, CODES_5BIT);
}

static void multiply_q6_k(const cpu_tile *tile)
{
    multiply(tile, LAYOUT_K_SIX, CODES_6BIT_PLUS);
}

cpu_installer CPU_INSTALL(integer);
void CPU_INSTALL(integer)(cpu_kernels *kernels)
{
    kernels->fast[FORMAT_Q8_0] = (cpu_matmul){CPU_INPUT_INT8, multiply_q8_0, VEC_LANES};
    kernels->fast[FORMAT_Q4_0] = (cpu_matmul){CPU_INPUT_INT8, multiply_q4_0, VEC_LANES};
    kernels->fast[FORMAT_Q5_0] = (cpu_matmul){CPU_INPUT_INT8, multiply_q5_0, VEC_LANES};
    kernels->fast[FORMAT_Q4_K] = (cpu_matmul){CPU_INPUT_INT8, multiply_q4_k, VEC_LANES};
    kernels->fast[FORMAT_Q5_K] = (cpu_matmul){CPU_INPUT_INT8, multiply_q5_k, VEC_LANES};
    kernels->fast[FORMAT_Q6_K] = (cpu_matmul){CPU_INPUT_INT8, multiply_q6_k, VEC_LANES};
}
