/* Times each format's kernels on one thread, beside that core's limits.
 * Usage: bench_kernels [FORMAT|all [COLUMNS [TIER]]] */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernels.h"
#include "base/float_mode.h"
#include "base/mem.h"
#include "base/size.h"
#include "core_limits.h"

#define WEIGHT_BYTES (1024 * MIB) /* far more than the caches hold */
#define TRIAL_PRODUCTS 16000000
enum { MOST_INPUTS = 192, TRIALS = 15 };

typedef struct {
    cpu_tier tier;
    cpu_kernels kernels;
    size_t columns;
    uint8_t *weights, *inputs, *panel;
    float *values, *out;
    size_t used; /* bytes of weights that earlier trials have read */
} bench;

/* Billions of products a second, or of decoded weights if there is no input; and how near that is
 * to whichever limit is lower, of memory and of arithmetic. */
typedef struct {
    double rate, share;
} speed;

static const uint8_t *take_cold(bench *b, size_t bytes)
{
    bytes = size_round_up(bytes, MEM_ALIGNMENT);
    b->used = b->used + bytes > WEIGHT_BYTES ? bytes : b->used + bytes;
    return b->weights + b->used - bytes;
}

static speed measure(bench *b, cpu_tile tile, size_t n_inputs)
{
    const size_t products = CPU_TILE * b->columns * size_max(n_inputs, 1);
    const size_t n_tiles = size_divide_up(TRIAL_PRODUCTS, products);
    const size_t tile_bytes = CPU_TILE * tile.row_bytes,
                 scale_bytes = CPU_TILE * tile.scale_row_bytes;
    double rates[TRIALS], shares[TRIALS];
    tile.n_inputs = n_inputs;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        const double reads = core_read_rate(take_cold(b, 8 * MIB), 8 * MIB);
        const double peak = tile.format->unpack ? core_int8_rate(b->tier) : core_fma_rate(b->tier);
        const uint8_t *weights = take_cold(b, (n_tiles + 1) * tile_bytes),
                      *scales = take_cold(b, n_tiles * scale_bytes);
        const double began = thread_seconds();
        for (size_t i = 0; i < n_tiles; i++) {
            tile.weights = weights + i * tile_bytes;
            tile.next = tile.weights + tile_bytes;
            tile.row_scales = scales + i * scale_bytes;
            if (n_inputs)
                b->kernels.fast[tile.format->id].multiply(&tile);
            else
                b->kernels.decode[tile.format->id](&tile, b->out);
        }
        const double seconds = (thread_seconds() - began) / (double)n_tiles;
        rates[trial] = 1e-9 * (double)products / seconds;
        shares[trial] =
            fmax((double)(tile_bytes + scale_bytes) / reads, (double)products / peak) / seconds;
    }
    return (speed){median(rates, TRIALS), median(shares, TRIALS)};
}

static void print_row(bench *b, cpu_tile tile)
{
    static const size_t counts[] = {1, 4, 16, MOST_INPUTS};
    printf("%-15s%-9s", tile.format->name, tile.interleaved ? "resident" : "as filed");
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const speed found = measure(b, tile, counts[i]);
        printf("%7.1f%4.0f%%", found.rate, 100 * found.share);
    }
    printf("%8.1f\n", measure(b, tile, 0).rate);
}

/* Scale planes are as published: FP8's for 128 columns, int8's for a row, and the rest for 64. */
static void time_format(bench *b, const format *kind)
{
    const cpu_matmul matmul = b->kernels.fast[kind->id];
    const size_t n_blocks = b->columns / NUMERICS_BLOCK;
    cpu_tile tile = {.format = kind,
                     .row_bytes = format_bytes(kind, b->columns),
                     .n_blocks = n_blocks,
                     .inputs = b->inputs,
                     .input_bytes = n_blocks * cpu_input_block_bytes(matmul.input) | MEM_ALIGNMENT,
                     .out = b->out,
                     .panel = b->panel,
                     .blocks_per_scale = kind->widen               ? 4
                                         : kind->id == FORMAT_INT8 ? n_blocks
                                                                   : 2,
                     .scales = kind->widen ? b->values : NULL};
    if (kind->unpack && kind->has_scale_plane)
        tile.scale_row_bytes = n_blocks / tile.blocks_per_scale * sizeof(float);
    for (size_t i = 0; i < MOST_INPUTS; i++)
        b->kernels.prepare[matmul.input](b->values, n_blocks, b->inputs + i * tile.input_bytes);
    print_row(b, tile);
    tile.interleaved = true;
    if (matmul.lanes)
        print_row(b, tile);
}

/* A grid's speed depends on which entries are picked, so the bytes are random. None is a NaN in
 * FP8, or the top of one in another float. */
static void fill_weights(uint8_t *weights)
{
    uint64_t state = 1;
    for (size_t i = 0; i < WEIGHT_BYTES; i++) {
        state = state * 6364136223846793005u + 1;
        const uint8_t byte = (uint8_t)(state >> 56);
        weights[i] = (byte & 0x7c) == 0x7c ? byte ^ 0x40 : byte;
    }
}

int main(int argc, char **argv)
{
    const size_t columns = argc > 2 ? strtoul(argv[2], NULL, 10) : 2048;
    if (columns == 0 || columns % 256 || columns > 65536) {
        fputs("COLUMNS must be a multiple of 256, up to 65536\n", stderr);
        return 2;
    }
    const cpu_tier tier = core_find_tier(argc > 3 ? argv[3] : NULL);
    if (tier == CPU_PORTABLE) {
        fputs("TIER must be a vector tier that this CPU has\n", stderr);
        return 2;
    }
    bench b = {.tier = tier,
               .columns = columns,
               .weights = mem_alloc(NULL, WEIGHT_BYTES, 1),
               .inputs = mem_alloc(NULL, MOST_INPUTS, columns * sizeof(float) + MEM_ALIGNMENT),
               .panel = mem_alloc(NULL, cpu_panel_bytes(columns / NUMERICS_BLOCK), 1),
               .values = mem_alloc(NULL, columns, sizeof(float)),
               .out = mem_alloc(NULL, size_max(MOST_INPUTS, columns) * CPU_TILE, sizeof(float))};
    if (!b.weights || !b.inputs || !b.panel || !b.values || !b.out) {
        fputs("out of memory\n", stderr);
        return 1;
    }
    cpu_kernels_init(&b.kernels, tier);
    fill_weights(b.weights);
    for (size_t i = 0; i < columns; i++)
        b.values[i] = (float)(i % 7) - 3.5f;
    float_mode_enter();

    printf("%s, one thread, rows of %zu, from memory. For each number of inputs: GMAC/s, and that\n"
           "over the limit, which is the lower of memory's and arithmetic's. Last, billions of "
           "weights\n"
           "a second decoded to f32.\n"
           "format         layout         1           4          16         192       to f32\n",
           cpu_tier_name(tier), columns);
    for (format_id id = 0; id < FORMAT_COUNT; id++)
        if (argc < 2 || !strcmp(argv[1], "all") || !strcmp(argv[1], format_get(id)->name))
            time_format(&b, format_get(id));
    return 0;
}
