/* Matmul over the integer formats. One input is multiplied as the weights are unpacked. For more,
 * the weights are unpacked once into a panel that stays in the first-level cache. */
#include <pthread.h>

#include "backend/cpu/vector/integer_decode.h"
#include "base/size.h"

enum {
    PANEL_ROWS = MAX_VECTORS * VEC_LANES,
    PANEL_GROUPS = 256 / VEC_LANES, /* twice some whole stored blocks, in 28 KiB */
    FEW_INPUTS = 8,
};

/* Some columns of PANEL_ROWS rows, and the register tile's place in the inputs and outputs. */
typedef struct {
    const lane_group *groups; /* [n_groups][MAX_VECTORS] */
    size_t n_groups;
    bool continues; /* the outputs hold the sums over earlier columns */
    const uint8_t *inputs;
    size_t input_bytes;
    float *out;
    const uint8_t *prefetch;
    size_t prefetch_bytes; /* for each group and input */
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
    const uint8_t *prefetch = walk->prefetch;
    const size_t step = (size_t)n_inputs * walk->prefetch_bytes;
    for (; w < end; w += MAX_VECTORS, x++) {
        prefetch_step(&prefetch, step);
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
    /* Two halves' partials take a third set of registers. */
    const size_t most = has_multipliers(kind) ? 4 : MAX_INPUTS;
    /* No tile is left with one input, whose chains would be too few to hide their latency. */
    for (size_t left = n_inputs, count; left; left -= count) {
        count = left >= most + 2 || left == most ? most : left == 5 ? 3 : size_min(left, 4);
        if (count == most)
            multiply_inputs(walk, kind, (int)most);
        else if (count == 4)
            multiply_inputs(walk, kind, 4);
        else if (count == 3)
            multiply_inputs(walk, kind, 3);
        else
            multiply_inputs(walk, kind, 2);
    }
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

/* The next rows are fetched at an even pace throughout, since a burst stalls the arithmetic.
 * Unpacking fetches half as much as it reads, which is too fast a pace for more than a few inputs;
 * it is then sent over the rows that it is reading. */
static void multiply_many(const cpu_tile *tile)
{
    _Alignas(CACHE_LINE) lane_group panel[PANEL_GROUPS * MAX_VECTORS];
    const bool few = tile->n_inputs <= FEW_INPUTS;
    /* With few inputs, weights pass through the cache fast enough to push a full panel out. */
    const size_t most_groups = few ? PANEL_GROUPS / 2 : PANEL_GROUPS;
    const size_t step = size_divide_up(PANEL_ROWS * tile->row_bytes / (few ? 2 : 1),
                                       tile->n_blocks * tile->n_inputs);
    for (size_t row = 0; row < CPU_TILE; row += PANEL_ROWS) {
        const uint8_t *next_rows = rows_after(tile, row, PANEL_ROWS);
        for (panel_span span = {0}; span.first < tile->n_blocks; span.first += span.count) {
            const size_t done = PANEL_ROWS * format_bytes(tile->format, span.first * FORMAT_GROUP);
            span.count = size_min(tile->n_blocks - span.first, most_groups);
            span.prefetch = (few ? next_rows : tile->weights + row * tile->row_bytes) + done;
            for (size_t v = 0; v < MAX_VECTORS; v++) {
                span.row = row + v * VEC_LANES;
                span.groups = panel + v;
                walkers[tile->format->id].walk(tile, &span);
            }
            panel_walk walk = {.groups = panel,
                               .n_groups = span.count,
                               .continues = span.first > 0,
                               .inputs = tile->inputs + span.first * sizeof(cpu_int8_block),
                               .input_bytes = tile->input_bytes,
                               .out = tile->out + row,
                               .prefetch = few ? span.prefetch : next_rows + done,
                               .prefetch_bytes = step};
            multiply_panel(&walk, span.kind, tile->n_inputs);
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
#ifdef CPU_HAS_VBMI
    static pthread_once_t packed = PTHREAD_ONCE_INIT;
    pthread_once(&packed, pack_grids);
#endif
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        if (!walkers[id].walk)
            continue;
        kernels->fast[id] =
            (cpu_matmul){CPU_INPUT_INT8, multiply, walkers[id].interleaves ? VEC_LANES : 0};
        kernels->decode[id] = decode;
    }
    if (walkers[FORMAT_INT4].walk)
        kernels->decode[FORMAT_INT4] = decode_int4;
}
