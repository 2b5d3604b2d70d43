/* Matmul over the integer formats. One input is multiplied as the weights are unpacked. For more,
 * and to decode, the weights are unpacked once into a panel that stays in the first-level cache. */
#include "backend/cpu/vector/integer_walk.h"
#include "base/size.h"

enum {
    PANEL_ROWS = MAX_VECTORS * VEC_LANES,
    PANEL_GROUPS =
        256 / VEC_LANES, /* whole stored blocks, of which most kinds use 24 KiB or less */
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
    const dot_shape shape = {kind, zero_code(kind), n_inputs, MAX_VECTORS, walk->input_bytes};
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
    switch (kind) {
    case CODES_2BIT:
        multiply_all_inputs(walk, CODES_2BIT, n_inputs);
        break;
    case CODES_4BIT:
        multiply_all_inputs(walk, CODES_4BIT, n_inputs);
        break;
    case CODES_5BIT:
        multiply_all_inputs(walk, CODES_5BIT, n_inputs);
        break;
    case CODES_5BIT_PLUS:
        multiply_all_inputs(walk, CODES_5BIT_PLUS, n_inputs);
        break;
    case CODES_6BIT_PLUS:
        multiply_all_inputs(walk, CODES_6BIT_PLUS, n_inputs);
        break;
    case CODES_7BIT_PLUS:
        multiply_all_inputs(walk, CODES_7BIT_PLUS, n_inputs);
        break;
    case CODES_SIGNED:
        multiply_all_inputs(walk, CODES_SIGNED, n_inputs);
        break;
    case CODES_SIGNED_TIMES:
        multiply_all_inputs(walk, CODES_SIGNED_TIMES, n_inputs);
        break;
    }
}

static void multiply_many(const cpu_tile *tile)
{
    _Alignas(CACHE_LINE) lane_group panel[PANEL_GROUPS * MAX_VECTORS];
    for (size_t row = 0; row < CPU_TILE; row += PANEL_ROWS) {
        const uint8_t *next_rows = rows_after(tile, row, PANEL_ROWS);
        panel_span span = {.prefetch = next_rows};
        for (; span.first < tile->n_blocks; span.first += PANEL_GROUPS) {
            span.count = size_min(tile->n_blocks - span.first, PANEL_GROUPS);
            for (size_t v = 0; v < MAX_VECTORS; v++) {
                span.row = row + v * VEC_LANES;
                span.groups = panel + v;
                walkers[tile->format->id].walk(tile, &span);
            }
            const size_t used =
                format_bytes(tile->format, (span.first + span.count) * FORMAT_GROUP);
            panel_walk walk = {.groups = panel,
                               .n_groups = span.count,
                               .continues = span.first > 0,
                               .inputs = tile->inputs + span.first * sizeof(cpu_int8_block),
                               .input_bytes = tile->input_bytes,
                               .out = tile->out + row,
                               .prefetch = span.prefetch,
                               .prefetch_end = next_rows + PANEL_ROWS * used};
            multiply_panel(&walk, span.kind, tile->n_inputs);
            span.prefetch = walk.prefetch;
        }
    }
}

static void multiply(const cpu_tile *tile)
{
    if (tile->n_inputs == 1)
        walkers[tile->format->id].walk(tile, NULL);
    else
        multiply_many(tile);
}

/* 16 columns of VEC_LANES rows, whose weights are scale * value - offset. */
typedef struct {
    vec_bits values[4]; /* [row % 4][row / 4][16], signed bytes */
    vec_float scale, offset;
} plain_run;

CPU_INLINE vec_float multiplier_as_float(vec_bits multiplier)
{
    return vec_to_float((vec_int)(multiplier << 16) >> 16);
}

/* The first half of decode_group in format/format.c. */
CPU_INLINE void make_plain(const lane_group *group, int half, code_kind kind, int zero_point,
                           plain_run *out)
{
    vec_bits values[4];
    CPU_UNROLL
    for (int i = 0; i < 4; i++) {
        const vec_bits codes = group->codes[4 * half + i];
        values[i] = is_signed(kind)
                        ? vec_signed_weights(codes)
                        : (vec_bits)((vec_bytes)codes - (int8_t)(zero_code(kind) + zero_point));
    }
    vec_transpose_words(values, out->values);
    out->scale = group->scale;
    if (has_multipliers(kind) || kind == CODES_SIGNED_TIMES)
        out->scale *= multiplier_as_float(group->multiplier[half]);
    out->offset = kind == CODES_2BIT ? group->offset * multiplier_as_float(group->minimum[half])
                  : has_offset(kind) && !zero_point ? group->offset
                                                    : (vec_float){0};
}

CPU_INLINE void store_row(const plain_run *runs, size_t n_runs, size_t lane, float *out)
{
    for (const plain_run *run = runs; run < runs + n_runs; run++) {
        const uint8_t *values = (const uint8_t *)&run->values[lane % 4] + lane / 4 * 16;
        const vec_float scale = vec_splat(run->scale[lane]), offset = vec_splat(run->offset[lane]);
        CPU_UNROLL
        for (size_t i = 0; i < 16; i += VEC_LANES, out += VEC_LANES)
            vec_store(out, scale * vec_to_float(vec_bytes_to_int(values + i)) - offset);
    }
}

static void decode(const cpu_tile *tile, float *out)
{
    enum { GROUPS = FORMAT_MAX_GROUPS };
    lane_group panel[GROUPS * MAX_VECTORS];
    plain_run runs[2 * GROUPS];
    for (size_t row = 0; row < CPU_TILE; row += VEC_LANES) {
        panel_span span = {.row = row,
                           .groups = panel,
                           .prefetch = tile->weights + (row + VEC_LANES) * tile->row_bytes};
        for (; span.first < tile->n_blocks; span.first += GROUPS) {
            span.count = size_min(tile->n_blocks - span.first, GROUPS);
            walkers[tile->format->id].walk(tile, &span);
            /* The walk fetched half as much as it read. */
            prefetch_step(&span.prefetch,
                          VEC_LANES / 2 * format_bytes(tile->format, span.count * FORMAT_GROUP));
            for (size_t i = 0; i < 2 * span.count; i++)
                make_plain(&panel[i / 2 * MAX_VECTORS], (int)(i % 2), span.kind,
                           tile->format->zero_point, &runs[i]);
            for (size_t lane = 0; lane < VEC_LANES; lane++)
                store_row(runs, 2 * span.count, lane,
                          out + ((row + lane) * tile->n_blocks + span.first) * FORMAT_GROUP);
        }
    }
}

cpu_installer CPU_INSTALL(integer);
void CPU_INSTALL(integer)(cpu_kernels *kernels)
{
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        if (!walkers[id].walk)
            continue;
        kernels->fast[id] =
            (cpu_matmul){CPU_INPUT_INT8, multiply, walkers[id].interleaves ? VEC_LANES : 0};
        kernels->decode[id] = decode;
    }
}
