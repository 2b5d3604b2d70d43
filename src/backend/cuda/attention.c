/* Chooses attention's kernels, and fits their rows to the scratch in waves. */
#include "backend/cuda/kernels/attention.h"

#include "backend/cuda/card.h"

enum {
    /* The host cannot see whether rows share a sequence. Up to here, taking each on its own loses
     * less when they do than tiles lose when they do not. */
    FEW_ROWS = 32,
    WAVE_BYTES = 64 << 20,     /* unless one row needs more */
    NARROW_BLOCKS_AT_ONCE = 2, /* on a processor, before they slow each other */
};

static attention_layer describe_layer(backend_ref rows, size_t first_page, backend_heads heads)
{
    return (attention_layer){.rows = card_address(rows),
                             .first_page = (uint32_t)first_page,
                             .n_heads = (uint32_t)heads.n_heads,
                             .n_kv_heads = (uint32_t)heads.n_kv_heads,
                             .group = (uint32_t)(heads.n_heads / heads.n_kv_heads),
                             .head_dim = (uint32_t)heads.head_dim,
                             .window = (uint32_t)size_min(heads.window, INT32_MAX)};
}

static page_form form_of(const cuda_card *card, bool quantised)
{
    return quantised ? PAGE_QUANTISED : card->exact ? PAGE_FLOATS : PAGE_HALVES;
}

static card_shape shape_of(attention_kernel kernel, size_t x, size_t y, size_t z)
{
    return (card_shape){{x, y, z}, kernel.n_threads, kernel.shared_bytes};
}

void card_op_store_keys(backend *self, const op_store_keys *op)
{
    cuda_card *card = (cuda_card *)self;
    const store_keys_arguments args = {
        .layer = describe_layer(op->rows, op->first_page, op->heads),
        .q = card_address(op->q),
        .k = card_address(op->k),
        .v = card_address(op->v),
        .q_norm = card_address(op->q_norm),
        .k_norm = card_address(op->k_norm),
        .angles = card_address(op->angles),
        .n_queries = op->q.buffer ? (uint32_t)op->heads.n_heads : 0,
        .n_turned = op->angles.buffer ? (uint32_t)op->rotary_dim : 0,
        .epsilon = op->epsilon,
        .q_scale = op->q_scale,
    };
    const attention_kernel store =
        kernel_store_keys(form_of(card, op->quantised), args.layer.head_dim);
    card_launch(card, store.kernel,
                shape_of(store, op->n_rows, args.n_queries + op->heads.n_kv_heads, 1), args);
}

/* The most pages or spans that a row's keys can lie in. */
static size_t count_blocks(size_t n_positions, size_t window, size_t block)
{
    const size_t all = size_divide_up(n_positions, block);
    return window ? size_min(all, size_divide_up(window - 1, block) + 1) : all;
}

/* Of one query in one span. */
static size_t slot_bytes(size_t head_dim, bool has_scores)
{
    return (head_dim + (has_scores ? NUMERICS_SPAN : 0)) * sizeof(float) + sizeof(span_softmax);
}

size_t card_attention_scratch(const cuda_card *card, const backend_limits *limits)
{
    (void)card;
    const size_t n_slots = limits->heads * size_divide_up(limits->context, NUMERICS_SPAN);
    const size_t lone_row = n_slots * slot_bytes(limits->head_dim, true);
    const size_t tiled_row =
        limits->context > NUMERICS_SPAN ? n_slots * slot_bytes(limits->head_dim, false) : 0;
    const size_t all_rows =
        size_max(size_min(limits->rows, FEW_ROWS) * lone_row, limits->rows * tiled_row);
    return size_max(lone_row, size_min(all_rows, WAVE_BYTES));
}

static size_t count_bundles(const attend_arguments *args, attention_kernel kernel)
{
    return args->layer.n_kv_heads * size_divide_up(args->layer.group, kernel.n_queries);
}

static size_t count_slices(const attend_arguments *args, attention_kernel kernel)
{
    return count_bundles(args, kernel) * size_divide_up(args->layer.head_dim, kernel.n_dims);
}

static void attend_each_row(cuda_card *card, page_form form, const attend_arguments *args,
                            size_t n_pages)
{
    const attention_kernel score = kernel_score_page(form, args->layer.head_dim);
    card_launch(card, score.kernel,
                shape_of(score, n_pages, count_bundles(args, score), args->n_rows), *args);
    const size_t n_narrow =
        count_slices(args, kernel_weigh_span(form, false)) * args->n_slots * args->n_rows;
    const attention_kernel weigh =
        kernel_weigh_span(form, n_narrow > NARROW_BLOCKS_AT_ONCE * card->facts.n_processors);
    card_launch(card, weigh.kernel,
                shape_of(weigh, count_slices(args, weigh), args->n_slots, args->n_rows), *args);
}

static size_t count_tiles(const attend_arguments *args, attention_kernel tile)
{
    return args->layer.n_kv_heads *
           size_divide_up((size_t)args->n_rows * args->layer.group, tile.n_queries);
}

/* With `apart`, no tile holds two rows. */
static void attend_tiles(cuda_card *card, attention_kernel tile, const attend_arguments *args,
                         bool apart)
{
    const size_t n_tiles = apart ? count_bundles(args, tile) : count_tiles(args, tile);
    const size_t n_spans = args->softmax ? args->n_slots : 1;
    card_launch(card, tile.kernel, shape_of(tile, n_tiles, n_spans, apart ? args->n_rows : 1),
                *args);
}

/* A processor runs one tile at a time. Giving spans their own blocks costs about an eighth, and
 * beside the tensor cores' speed, as much again as the work itself. */
static bool tiles_fill_card(const cuda_card *card, size_t n_tiles, bool native)
{
    return 8 * n_tiles >= (native ? 4 : 7) * size_round_up(n_tiles, card->facts.n_processors);
}

/* Some of the rows of `all`, with their slots. The pieces stay on 16 bytes in this order. */
static attend_arguments cut_wave(const cuda_card *card, attend_arguments all, size_t first,
                                 size_t n_rows, bool has_scores)
{
    const size_t width = (size_t)all.layer.n_heads * all.layer.head_dim;
    const size_t n_slots = n_rows * all.layer.n_heads * all.n_slots;
    attend_arguments wave = all;
    wave.layer.rows += first;
    wave.q += first * width;
    wave.out += first * width;
    wave.n_rows = (uint32_t)n_rows;
    wave.scores = has_scores ? (float *)card->scratch : NULL;
    if (all.n_slots > 1) {
        wave.span_out = (float *)card->scratch + (has_scores ? n_slots * NUMERICS_SPAN : 0);
        wave.softmax = (span_softmax *)(wave.span_out + n_slots * all.layer.head_dim);
    }
    return wave;
}

void card_op_attend(backend *self, const op_attend *op)
{
    cuda_card *card = (cuda_card *)self;
    const page_form form = form_of(card, op->quantised);
    const uint32_t dim = (uint32_t)op->heads.head_dim;
    const bool native = card->native && form == PAGE_HALVES && dim <= ATTENTION_MAX_NATIVE_DIM;
    const attention_kernel tile =
        native ? kernel_attend_native(dim) : kernel_attend_tile(form, dim);
    const bool few = op->n_rows <= FEW_ROWS, has_scores = few && !native;
    size_t n_positions = few ? NUMERICS_SPAN : op->n_positions;
    while (n_positions < op->n_positions)
        n_positions *= 2;
    n_positions = size_min(n_positions, card->limits.context);
    const attend_arguments all = {
        .layer = describe_layer(op->rows, op->first_page, op->heads),
        .q = card_address(op->q),
        .out = card_address(op->out),
        .n_rows = (uint32_t)op->n_rows,
        .n_slots = (uint32_t)count_blocks(n_positions, op->heads.window, NUMERICS_SPAN),
    };
    if (!few && (all.n_slots == 1 || tiles_fill_card(card, count_tiles(&all, tile), native))) {
        attend_tiles(card, tile, &all, false);
        return;
    }
    const size_t row_bytes = op->heads.n_heads * all.n_slots * slot_bytes(dim, has_scores);
    const size_t n_waves = size_divide_up(op->n_rows, card->scratch_bytes / row_bytes);
    for (size_t i = 0; i < n_waves; i++) {
        const size_t first = op->n_rows * i / n_waves, end = op->n_rows * (i + 1) / n_waves;
        const attend_arguments wave = cut_wave(card, all, first, end - first, has_scores);
        if (has_scores)
            attend_each_row(card, form, &wave,
                            count_blocks(n_positions, op->heads.window, NUMERICS_PAGE));
        else
            attend_tiles(card, tile, &wave, few);
        if (wave.softmax) {
            const attention_kernel merge = kernel_merge_spans(dim);
            card_launch(card, merge.kernel, shape_of(merge, op->heads.n_heads, wave.n_rows, 1),
                        wave);
        }
    }
}
