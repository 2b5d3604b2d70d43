/* Chooses the kernel and the tiles for a product that runs in floating point. */
#include "backend/cuda/kernels/float_products.h"
#include "backend/cuda/products.h"

enum {
    /* Up to these, reading the weights again for each few entries beats a mostly empty tile. */
    MOST_FEW_ENTRIES = 4 * FEW_ENTRIES,
    MOST_FEW_NATIVE_ENTRIES = 4 * FEW_NATIVE_ENTRIES,
    BAND_ENTRIES = 1024, /* whose inputs stay in the second-level cache while the weights pass */
};

static float_weights weights_for(format_id id, bool exact)
{
    switch (id) {
    case FORMAT_F32:
        return WEIGHTS_F32;
    case FORMAT_F16:
        return WEIGHTS_F16;
    case FORMAT_BF16:
        return WEIGHTS_BF16;
    case FORMAT_FP8: /* an exact product scales each weight, not each run's sums */
        return exact ? WEIGHTS_DECODED : WEIGHTS_FP8;
    default:
        return WEIGHTS_DECODED;
    }
}

static size_t count_row_tiles(const product *p, size_t tile_rows)
{
    if (p->emit == EMIT_PAIRED)
        return size_divide_up(p->matrices[0].rows, tile_rows / 2);
    size_t count = 0;
    for (size_t i = 0; i < p->n_matrices; i++)
        count += size_divide_up(p->matrices[i].rows, tile_rows);
    return count;
}

typedef struct {
    const void *kernel;
    size_t rows, entries, n_threads, shared_bytes;
} tiling;

static void launch_tiles(cuda_card *card, float_arguments args, tiling tile)
{
    const size_t entry_tiles = size_divide_up(args.p.part_entries, tile.entries);
    const size_t n_bands = size_divide_up(args.p.part_entries, BAND_ENTRIES);
    args.tile_rows = (uint32_t)tile.rows;
    args.tile_entries = (uint32_t)tile.entries;
    args.band_tiles = (uint32_t)size_divide_up(entry_tiles, n_bands);
    const card_shape shape = {
        {count_row_tiles(&args.p, tile.rows) * args.band_tiles, n_bands, args.p.n_parts},
        tile.n_threads,
        tile.shared_bytes};
    card_launch(card, tile.kernel, shape, args);
}

/* A small matrix gets tiles of fewer rows: they reach more processors, and more of each row is
 * fetched before the input is ready. */
static tiling tile_few(const cuda_card *card, const product *p, float_weights weights)
{
    const bool one_entry = p->part_entries == 1;
    const size_t entries = one_entry ? 1 : FEW_ENTRIES;
    const size_t copies = p->n_parts * size_divide_up(p->part_entries, entries);
    size_t rows = FEW_MAX_ROWS;
    while (rows > (one_entry ? FEW_MIN_ROWS : 2 * FEW_MIN_ROWS) &&
           count_row_tiles(p, rows) * copies < card->facts.n_processors * 3 / 4)
        rows /= 2;
    const size_t held = one_entry ? size_min(p->columns, FEW_INPUT_VALUES) : FEW_INPUT_VALUES;
    const size_t ring = weights == WEIGHTS_DECODED ? FEW_WEIGHT_BYTES / 2 : FEW_WEIGHT_BYTES;
    return (tiling){kernel_float_few(weights, one_entry), rows, entries, FEW_THREADS,
                    ring + held * sizeof(float)};
}

static tiling tile_few_native(const product *p, float_weights weights)
{
    size_t entries = 1;
    while (entries < size_min(p->part_entries, FEW_NATIVE_ENTRIES))
        entries *= 2;
    const size_t held = FEW_INPUT_VALUES + entries * NUMERICS_BLOCK; /* with padding */
    return (tiling){kernel_native_few(weights), FEW_MAX_ROWS, entries, FEW_THREADS,
                    FEW_WEIGHT_BYTES + held * sizeof(uint16_t)};
}

static void multiply(cuda_card *card, const product *p, bool exact, card_room room)
{
    const float_weights weights = weights_for((format_id)p->matrices[0].format, exact);
    const bool rounds = !exact && (weights == WEIGHTS_BF16 || weights == WEIGHTS_FP8);
    const bool native = rounds && card->native;
    float_arguments args = {.p = *p, .rounds_inputs = rounds};
    if (p->part_entries <= (native ? MOST_FEW_NATIVE_ENTRIES : MOST_FEW_ENTRIES)) {
        launch_tiles(card, args, native ? tile_few_native(p, weights) : tile_few(card, p, weights));
        return;
    }
    if (rounds) {
        const size_t quads = p->columns / 4;
        const card_shape shape = {{p->n_inputs, size_divide_up(quads, MANY_THREADS)},
                                  .n_threads = size_min(size_round_up(quads, 32), MANY_THREADS)};
        args.rounded = (uint16_t *)room.start;
        card_launch(card, kernel_round_inputs(), shape, args);
    }
    if (native)
        launch_tiles(card, args,
                     (tiling){kernel_native_many(weights), NATIVE_ROWS, NATIVE_ENTRIES,
                              MANY_THREADS, NATIVE_SHARED_BYTES});
    else
        launch_tiles(card, args,
                     (tiling){kernel_float_many(weights, rounds),
                              weights == WEIGHTS_FP8 ? MANY_ROWS / 2 : MANY_ROWS, MANY_ENTRIES,
                              MANY_THREADS, MANY_SHARED_BYTES});
}

void card_multiply_floats(cuda_card *card, const product *p, bool exact, card_room room)
{
    if (!p->part_entries || !p->n_parts)
        return;
    if (p->emit != EMIT_PAIRED || p->matrices[0].scale_columns == p->matrices[1].scale_columns) {
        multiply(card, p, exact, room);
        return;
    }
    /* The rows of a tile must change scale at the same columns. */
    product one = *p;
    one.n_matrices = 1;
    one.emit = EMIT_STORE;
    multiply(card, &one, exact, room);
    one.matrices[0] = p->matrices[1];
    one.matrices[0].out = p->matrices[0].out;
    one.emit = EMIT_GATED;
    multiply(card, &one, exact, room);
}
