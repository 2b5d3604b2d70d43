/* Matmul over the integer formats. One input is multiplied as the weights are unpacked. For more,
 * the weights are unpacked once into a panel that stays in the first-level cache. */
#include "backend/cpu/vector/integer_decode.h"
#include "base/size.h"

enum {
    PANEL_ROWS = MAX_VECTORS * VEC_LANES,
    PANEL_GROUPS = 256 / VEC_LANES, /* twice some whole stored blocks, in 28 KiB */
};

/* Some columns of PANEL_ROWS rows, and the register tile's place in the inputs and outputs. */
typedef struct {
    const lane_group *groups; /* [n_groups][MAX_VECTORS] */
    size_t n_groups;
    bool continues; /* the outputs hold the sums over earlier columns */
    const uint8_t *inputs;
    size_t input_bytes;
    float *out;
    /* Unpacking fetches half of the next rows and multiplying the rest, so memory is never idle. */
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
    /* With few inputs, weights pass through the cache fast enough to push a full panel out. */
    const size_t most_groups = tile->n_inputs <= 2 * MAX_INPUTS ? PANEL_GROUPS / 2 : PANEL_GROUPS;
    for (size_t row = 0; row < CPU_TILE; row += PANEL_ROWS) {
        const uint8_t *next_rows = rows_after(tile, row, PANEL_ROWS);
        panel_span span = {.prefetch = next_rows};
        for (; span.first < tile->n_blocks; span.first += span.count) {
            span.count = size_min(tile->n_blocks - span.first, most_groups);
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
    kernels->decode[FORMAT_INT4] = decode_int4;
}
