/* Times each matmul kernel on one thread, over weights far larger than the caches.
 * Usage: bench_kernels [FORMAT [COLUMNS]] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernels.h"
#include "base/clock.h"
#include "base/float_mode.h"
#include "base/mem.h"
#include "base/size.h"

#define WEIGHT_BYTES (512 * MIB)
enum { MOST_INPUTS = 512, TRIALS = 5 };

/* Seconds for a tile, in the best trial. Each trial goes on where the last one ended. */
static double time_tile(cpu_matmul kernel, cpu_tile tile)
{
    const uint8_t *start = tile.weights;
    const size_t tile_bytes = CPU_TILE * tile.row_bytes, n_tiles = WEIGHT_BYTES / tile_bytes - 1;
    const size_t per_trial = size_max(n_tiles / (tile.n_inputs + 1), 1);
    double best = 1e9;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        const double began = clock_seconds();
        for (size_t i = trial * per_trial; i < (trial + 1) * per_trial; i++) {
            tile.weights = start + i % n_tiles * tile_bytes;
            tile.next = tile.weights + tile_bytes;
            kernel.multiply(&tile);
        }
        const double seconds = (clock_seconds() - began) / (double)per_trial;
        best = seconds < best ? seconds : best;
    }
    return best;
}

static void print_row(cpu_matmul kernel, cpu_tile tile)
{
    static const size_t counts[] = {1, 2, 4, 8, 32, MOST_INPUTS};
    printf("%-8s%-10s", tile.format->name, tile.interleaved ? "resident" : "as filed");
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        tile.n_inputs = counts[i];
        const double giga_rows = 1e-9 * CPU_TILE / time_tile(kernel, tile);
        if (i == 0)
            printf("%8.1f", giga_rows * (double)tile.row_bytes);
        printf("%8.1f", giga_rows * (double)(tile.n_blocks * NUMERICS_BLOCK * counts[i]));
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    const size_t columns = argc > 2 ? strtoul(argv[2], NULL, 10) : 2048;
    if (columns == 0 || columns % 256 || columns > 65536) {
        fputs("COLUMNS must be a multiple of 256, up to 65536\n", stderr);
        return 2;
    }
    cpu_tier tier = CPU_TIER_COUNT - 1;
    while (!cpu_tier_present(tier))
        tier--;
    cpu_kernels kernels;
    cpu_kernels_init(&kernels, tier);
    uint8_t *weights = mem_alloc(NULL, WEIGHT_BYTES, 1);
    uint8_t *inputs = mem_alloc(NULL, MOST_INPUTS, columns * sizeof(float) + MEM_ALIGNMENT);
    float *out = mem_alloc(NULL, MOST_INPUTS * CPU_TILE, sizeof *out);
    uint8_t *panel = mem_alloc(NULL, cpu_panel_bytes(columns / NUMERICS_BLOCK), 1);
    if (!weights || !inputs || !out || !panel) {
        fputs("out of memory\n", stderr);
        return 1;
    }
    memset(weights, 0x31, WEIGHT_BYTES); /* no kernel's time depends on the values */
    memset(inputs, 0x31, MOST_INPUTS * (columns * sizeof(float) + MEM_ALIGNMENT));
    float_mode_enter();

    printf("%s, one thread, rows of %zu. GB/s for one input, then GMAC/s by number of inputs.\n"
           "format  layout       GB/s       1       2       4       8      32     512\n",
           cpu_tier_name(tier), columns);
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
        const format *kind = format_get(id);
        const size_t n_blocks = columns / NUMERICS_BLOCK;
        const size_t input_bytes = n_blocks * cpu_input_block_bytes(kernels.fast[id].input);
        if (argc > 1 && strcmp(argv[1], kind->name) != 0)
            continue;
        for (int interleaved = 0; interleaved <= (kernels.fast[id].lanes > 0); interleaved++)
            print_row(kernels.fast[id], (cpu_tile){.format = kind,
                                                   .weights = weights,
                                                   .row_bytes = format_bytes(kind, columns),
                                                   .n_blocks = n_blocks,
                                                   .inputs = inputs,
                                                   .input_bytes = input_bytes | MEM_ALIGNMENT,
                                                   .out = out,
                                                   .panel = panel,
                                                   .scales = (const float *)inputs,
                                                   .blocks_per_scale = 4,
                                                   .interleaved = interleaved});
    }
    return 0;
}
