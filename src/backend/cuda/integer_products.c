#include "backend/cuda/integer_products.h"

#include "backend/cuda/kernels/integer_few.h"
#include "backend/cuda/kernels/integer_many.h"

enum {
    WARP_THREADS = 32,
    DRIVER_SHARED_BYTES = 1024, /* that each resident block costs beyond its own */
};

static size_t count_quads(const product *p)
{
    return size_divide_up(p->columns, QUAD_COLUMNS);
}

static size_t count_outputs(const product *p)
{
    return p->emit == EMIT_PAIRED ? 1 : p->n_matrices;
}

static size_t count_tiles(const product *p, size_t matrix, size_t row_shift)
{
    return size_divide_up(p->matrices[matrix].rows,
                          (size_t)1 << (row_shift - (p->emit == EMIT_PAIRED)));
}

static size_t count_all_tiles(const product *p, size_t row_shift)
{
    size_t n = 0;
    for (size_t m = 0; m < count_outputs(p); m++)
        n += count_tiles(p, m, row_shift);
    return n * p->n_parts;
}

static void share_out_blocks(uint32_t *first_block, const product *p, size_t row_shift,
                             size_t block_tiles)
{
    for (size_t m = 0; m < PRODUCT_MAX_MATRICES; m++) {
        const size_t n_tiles = m < count_outputs(p) ? count_tiles(p, m, row_shift) : 0;
        first_block[m + 1] = first_block[m] + (uint32_t)size_divide_up(n_tiles, block_tiles);
    }
}

static size_t quad_bytes(const product *p, size_t matrix)
{
    return (size_t)p->matrices[matrix].row_bytes * QUAD_COLUMNS / p->columns;
}

/* Room for n_quads of any matrix's row, at any skew. An odd multiple of 16 bytes keeps the same
 * place in 8 rows in different banks. */
static uint32_t staged_pitch(const product *p, size_t n_quads)
{
    size_t longest = 0;
    for (size_t m = 0; m < p->n_matrices; m++)
        longest = size_max(longest, quad_bytes(p, m));
    return (uint32_t)size_round_up(longest * n_quads + 15, 16) | 16;
}

/* ---- Few entries ---- */

bool card_has_few_entries(const product *p)
{
    return p->batch != BATCH_LISTS && p->part_entries <= FEW_MAX_ENTRIES;
}

/* Whole rows if 8 of them fit a step. Longer ones go 16 at a time, so that their chains, which take
 * as long for one row as for many, keep up with memory. A step is whole stored blocks. */
static void shape_step(few_arguments *args, size_t n_threads)
{
    const size_t n_quads = args->n_quads;
    const size_t widest = size_max(args->p.part_entries, 8 * n_quads <= n_threads ? n_quads : 16);
    args->row_shift = 32 * widest <= n_threads ? 5 : 16 * widest <= n_threads ? 4 : 3;
    const size_t n_steps = size_divide_up(n_quads, n_threads >> args->row_shift);
    args->step_quads =
        (uint32_t)(n_steps == 1 ? n_quads : size_round_up(size_divide_up(n_quads, n_steps), 2));
    args->pitch = staged_pitch(&args->p, args->step_quads);
}

/* Returns the bytes of shared memory. */
static size_t lay_out_few(few_arguments *args)
{
    const product *p = &args->p;
    uint32_t traits = 0;
    for (size_t m = 0; m < p->n_matrices; m++)
        traits |= p->matrices[m].traits;
    const uint32_t terms = (args->step_quads << args->row_shift) * QUAD_GROUPS * sizeof(float);
    args->inputs_at = FEW_TABLE_BYTES + (args->n_stages << args->row_shift) * args->pitch;
    args->scales_at = args->inputs_at + p->part_entries * args->held_quads * sizeof(input_quad);
    args->offsets_at = args->scales_at + terms;
    args->dots_at = args->offsets_at + (traits & (TRAIT_OFFSET | TRAIT_MINIMUMS) ? terms : 0);
    args->unders_at = args->dots_at + p->part_entries * terms;
    return args->unders_at + (traits & TRAIT_MINIMUMS ? p->part_entries * terms : 0);
}

static size_t shared_bytes_among(const cuda_card *card, size_t n_blocks)
{
    return (card->facts.shared_bytes + DRIVER_SHARED_BYTES) / n_blocks - DRIVER_SHARED_BYTES;
}

/* Takes the largest step that fits, and holds whole inputs if half a processor's memory allows. */
static size_t fit_one_stage(const cuda_card *card, few_arguments *args)
{
    args->n_stages = 1;
    for (size_t n_threads = FEW_THREADS;; n_threads /= 2) {
        shape_step(args, n_threads);
        args->held_quads = args->n_quads;
        if (lay_out_few(args) > shared_bytes_among(card, 2))
            args->held_quads = args->step_quads;
        if (lay_out_few(args) <= card->facts.shared_bytes)
            return lay_out_few(args);
    }
}

static void multiply_few(cuda_card *card, const product *p, bool settled)
{
    few_arguments args = {.p = *p, .n_quads = (uint32_t)count_quads(p), .settled = settled};
    for (size_t m = 0; m < p->n_matrices; m++)
        args.quad_bytes[m] = (uint32_t)quad_bytes(p, m);
    const size_t least_bytes = fit_one_stage(card, &args);
    size_t n_resident = FEW_BLOCKS_PER_PROCESSOR(card->facts.architecture);
    while (n_resident > 1 && least_bytes > shared_bytes_among(card, n_resident))
        n_resident--;

    const size_t block_tiles =
        size_divide_up(count_all_tiles(p, args.row_shift), n_resident * card->facts.n_processors);
    const size_t n_steps = block_tiles * size_divide_up(count_quads(p), args.step_quads);
    const size_t n_fitting =
        1 + (shared_bytes_among(card, n_resident) - least_bytes) / (args.pitch << args.row_shift);
    args.n_stages = (uint32_t)size_min(size_min(n_steps, n_fitting), FEW_MAX_STAGES);
    share_out_blocks(args.first_block, p, args.row_shift, block_tiles);

    while (1u << args.sharing_shift < size_max(args.step_quads, p->part_entries) ||
           1u << (args.sharing_shift + args.row_shift) < WARP_THREADS)
        args.sharing_shift++;
    const size_t n_threads = (size_t)1 << (args.sharing_shift + args.row_shift);
    const card_shape shape = {
        {args.first_block[PRODUCT_MAX_MATRICES], p->n_parts}, n_threads, lay_out_few(&args)};
    card_launch(card, kernel_integer_few(), shape, args);
}

/* ---- Many entries ---- */

static input_quad *quantise(cuda_card *card, const product *p, card_carver *carver)
{
    const quantise_arguments args = {
        *p, card_carve(carver, p->n_inputs * card_quantised_bytes(p->columns))};
    const size_t n_all = p->n_inputs * count_quads(p) * (QUAD_COLUMNS / QUANTISE_VALUES);
    const card_shape shape = {{size_divide_up(n_all, QUANTISE_THREADS)}, QUANTISE_THREADS, 0};
    card_launch(card, kernel_quantise(), shape, args);
    return args.out;
}

static size_t many_shared_bytes(const many_arguments *args)
{
    const size_t n_rows = (size_t)1 << args->row_shift;
    return MANY_TABLE_BYTES +
           size_max((size_t)MANY_ENTRIES * MANY_INPUT_PITCH +
                        n_rows * (MANY_ROW_BYTES + args->pitch),
                    MANY_ENTRIES * (n_rows + MANY_RESULT_PADDING) * sizeof(float));
}

/* Tiles shrink until they fit, and until there are enough of them to fill the card. */
static void multiply_many(cuda_card *card, const product *p, const input_quad *inputs,
                          input_quad *hidden)
{
    many_arguments args = {.p = *p,
                           .inputs = inputs,
                           .hidden = hidden,
                           .row_shift = MANY_MAX_ROW_SHIFT,
                           .pitch = staged_pitch(p, MANY_STAGED_QUADS)};
    const size_t n_runs = size_divide_up(p->part_entries, MANY_ENTRIES);
    const size_t n_wanted = MANY_BLOCKS_PER_PROCESSOR * card->facts.n_processors;
    while (args.row_shift > MANY_MIN_ROW_SHIFT + (hidden ? 1u : 0u) &&
           (many_shared_bytes(&args) > card->facts.shared_bytes ||
            4 * n_runs * count_all_tiles(p, args.row_shift) < 3 * n_wanted))
        args.row_shift--;
    share_out_blocks(args.first_block, p, args.row_shift, 1);
    const card_shape shape = {{args.first_block[PRODUCT_MAX_MATRICES], p->n_parts, n_runs},
                              (size_t)2 << args.row_shift,
                              many_shared_bytes(&args)};
    card_launch(card, kernel_integer_many(), shape, args);
}

void card_multiply_integers(cuda_card *card, const product *p, card_room room)
{
    if (card_has_few_entries(p))
        multiply_few(card, p, false);
    else
        multiply_many(card, p, quantise(card, p, &(card_carver){room.start, 0}), NULL);
}

void card_multiply_integer_ffn(cuda_card *card, const product *paired, const product *down,
                               card_room room)
{
    if (card_has_few_entries(paired)) {
        multiply_few(card, paired, false);
        multiply_few(card, down, true);
        return;
    }
    card_carver carver = {room.start, 0};
    input_quad *hidden = card_carve(&carver, down->n_inputs * card_quantised_bytes(down->columns));
    multiply_many(card, paired, quantise(card, paired, &carver), hidden);
    multiply_many(card, down, hidden, NULL);
}
