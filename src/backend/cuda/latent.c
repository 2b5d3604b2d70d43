/* Latent attention and its indexer. What passes between their kernels grows with rows times
 * positions, so both work in waves that fit the scratch. */
#include "backend/cuda/kernels/latent.h"
#include "backend/cuda/card.h"

enum {
    WARP_THREADS = 32,
    WAVE_BYTES = 160 << 20, /* unless the least that can be done at a time needs more */
    WAVE_ROWS = 256,
    REPLAYED_ROWS = 32, /* ops with more are not decoding, and need not repeat their launches */
};

/* A length that holds n, and that seldom changes while a few rows grow. */
static size_t steady_length(size_t n, size_t n_rows, size_t unit)
{
    if (n_rows > REPLAYED_ROWS)
        return size_round_up(n, unit);
    while (unit < n)
        unit *= 2;
    return unit;
}

/* The size of the fewest equal waves that have at most `most` each. */
static size_t even_wave(size_t count, size_t most)
{
    return size_divide_up(count, size_divide_up(count, size_max(most, 1)));
}

static size_t wave_bytes(const cuda_card *card, size_t least)
{
    return size_min(card->scratch_bytes, size_max(WAVE_BYTES, least));
}

static size_t quad_threads(size_t n_values)
{
    return size_round_up(n_values / 4, WARP_THREADS);
}

static size_t query_stride(size_t width)
{
    return size_round_up(width, LATENT_PADDING);
}

static latent_rows rows_from(const backend_latent_rows *at, size_t first)
{
    return (latent_rows){.rows = (const card_row *)card_address(at->rows) + first,
                         .angles = card_address(at->angles),
                         .lists = card_address(at->lists),
                         .first_page = (int32_t)at->first_page,
                         .top_k = (int32_t)at->indexer.top_k,
                         .rank = (int32_t)at->latent.rank,
                         .rotary_dim = (int32_t)at->latent.rotary_dim};
}

static void prepare_queries(cuda_card *card, query_arguments args, size_t n_rows)
{
    const card_shape heads = {{(size_t)args.n_heads, n_rows}, quad_threads((size_t)args.stride), 0};
    card_launch(card, kernel_latent_queries(), heads, args);
}

void card_op_store_latents(backend *self, const op_store_latents *op)
{
    cuda_card *card = (cuda_card *)self;
    const store_latents_arguments args = {.at = rows_from(&op->at, 0),
                                          .latents = card_address(op->latents),
                                          .norm = card_address(op->norm),
                                          .index_keys = card_address(op->index_keys),
                                          .index_norm = card_address(op->index_norm),
                                          .index_bias = card_address(op->index_bias),
                                          .index_dim = (int32_t)op->at.indexer.head_dim,
                                          .exact = card->exact,
                                          .adjacent_pairs = op->at.latent.adjacent_pairs,
                                          .index_adjacent_pairs = op->at.indexer.adjacent_pairs,
                                          .epsilon = op->epsilon,
                                          .index_epsilon = op->index_epsilon};
    const card_shape rows = {{op->at.n_rows, args.index_keys ? 2 : 1}, LATENT_THREADS, 0};
    card_launch(card, kernel_store_latents(), rows, args);
}

/* ---- The indexer ---- */

static size_t count_segments(size_t n_positions)
{
    return size_divide_up(n_positions, (size_t)SELECT_MAX_THREADS * SELECT_RUN);
}

/* Returns the bytes that a wave takes. */
static size_t carve_index(uint8_t *block, const backend_indexer *indexer, size_t n_rows,
                          size_t n_positions, index_arguments *args)
{
    card_carver carver = {.block = block};
    const size_t n_segments = n_rows * count_segments(n_positions);
    args->queries = card_carve(&carver, n_rows * indexer->n_heads *
                                            query_stride(indexer->head_dim) * sizeof(float));
    args->ranks = card_carve(&carver, n_rows * n_positions * sizeof(uint32_t));
    args->counts = card_carve(&carver, n_segments * sizeof(uint32_t[SELECT_PASSES][SELECT_DIGITS]));
    args->progress = card_carve(&carver, n_segments * sizeof(select_progress));
    return carver.used;
}

static size_t index_row_bytes(const backend_indexer *indexer, size_t n_positions)
{
    return carve_index(NULL, indexer, 1, n_positions, &(index_arguments){0});
}

static void list_highest(cuda_card *card, index_arguments args)
{
    const size_t n_positions = (size_t)args.rank_stride, n_segments = count_segments(n_positions);
    const card_shape segments = {
        {n_segments, (size_t)args.n_rows},
        size_min(SELECT_MAX_THREADS, size_round_up(n_positions / SELECT_RUN, WARP_THREADS)),
        0};
    for (; args.first_stage <= SELECT_PASSES; args.first_stage = args.end_stage) {
        args.end_stage = n_segments > 1 ? args.first_stage + 1 : SELECT_PASSES + 1;
        card_launch(card, kernel_index_select(), segments, args);
    }
}

static void select_for_wave(cuda_card *card, const op_select_keys *op, size_t first, size_t n_rows,
                            size_t n_positions)
{
    const backend_indexer *indexer = &op->at.indexer;
    const size_t first_head = first * indexer->n_heads;
    index_arguments args = {.at = rows_from(&op->at, first),
                            .weights = (const float *)card_address(op->weights) + first_head,
                            .n_heads = (int32_t)indexer->n_heads,
                            .head_dim = (int32_t)indexer->head_dim,
                            .query_stride = (int32_t)query_stride(indexer->head_dim),
                            .rank_stride = (int32_t)n_positions,
                            .n_rows = (int32_t)n_rows};
    carve_index(card->scratch, indexer, n_rows, n_positions, &args);
    const float *given = (const float *)card_address(op->queries) + first_head * indexer->head_dim;
    prepare_queries(card,
                    (query_arguments){.at = args.at,
                                      .out = args.queries,
                                      .plain = given,
                                      .rotary = given,
                                      .stride = args.query_stride,
                                      .plain_stride = args.head_dim,
                                      .rotary_stride = args.head_dim,
                                      .n_heads = args.n_heads,
                                      .width = args.head_dim,
                                      .adjacent_pairs = indexer->adjacent_pairs,
                                      .scale = 1},
                    n_rows);
    const size_t n_outputs = n_rows * n_positions;
    const bool small = n_outputs / TILE_INDEX_COLUMNS < card->facts.n_processors;
    const card_shape tiles = {
        {n_outputs / (small ? TILE_SMALL_COLUMNS : TILE_INDEX_COLUMNS)}, LATENT_THREADS, 0};
    card_launch(card, kernel_index_scores(card->exact, small), tiles, args);
    list_highest(card, args);
}

void card_op_select_keys(backend *self, const op_select_keys *op)
{
    cuda_card *card = (cuda_card *)self;
    const backend_latent_rows *at = &op->at;
    if (!at->n_rows || !at->lists.buffer || at->n_positions <= at->indexer.top_k)
        return;
    const size_t n_positions = steady_length(at->n_positions, at->n_rows, TILE_INDEX_COLUMNS);
    const size_t row_bytes = index_row_bytes(&at->indexer, n_positions);
    const size_t wave = even_wave(at->n_rows, wave_bytes(card, row_bytes) / row_bytes);
    for (size_t first = 0; first < at->n_rows; first += wave)
        select_for_wave(card, op, first, size_min(wave, at->n_rows - first), n_positions);
}

/* ---- Attention ---- */

typedef struct {
    size_t n_rows, n_spans; /* of each row */
    size_t span_keys;
} attend_wave;

static attend_wave whole_row(size_t n_keys)
{
    return (attend_wave){1, size_divide_up(n_keys, NUMERICS_SPAN), size_min(n_keys, NUMERICS_SPAN)};
}

/* Returns the bytes that a wave takes. */
static size_t carve_attend(uint8_t *block, const backend_latent *latent, attend_wave wave,
                           attend_latents_arguments *args)
{
    card_carver carver = {.block = block};
    const size_t n_heads = wave.n_rows * latent->n_heads, n_partials = n_heads * wave.n_spans;
    const size_t stride = query_stride(latent->rank + latent->rotary_dim);
    args->queries = card_carve(&carver, n_heads * stride * sizeof(float));
    args->total = card_carve(&carver, n_heads * latent->rank * sizeof(float));
    args->total_softmax = card_carve(&carver, n_heads * sizeof(latent_softmax));
    args->scores = card_carve(&carver, n_partials * wave.span_keys * sizeof(float));
    args->weighted = card_carve(&carver, n_partials * latent->rank * sizeof(float));
    args->softmax = card_carve(&carver, n_partials * sizeof(latent_softmax));
    return carver.used;
}

/* For one row. */
static size_t attend_bytes(const backend_latent *latent, size_t n_spans, size_t span_keys)
{
    return carve_attend(NULL, latent, (attend_wave){1, n_spans, span_keys},
                        &(attend_latents_arguments){0});
}

/* Whole rows if one fits, and else some spans of one row. */
static attend_wave plan_wave(const cuda_card *card, const backend_latent_rows *at, attend_wave row)
{
    const backend_latent *latent = &at->latent;
    const size_t room = wave_bytes(card, attend_bytes(latent, 1, row.span_keys));
    const size_t n_rows = room / attend_bytes(latent, row.n_spans, row.span_keys);
    attend_wave wave = row;
    wave.n_rows = even_wave(at->n_rows, size_min(n_rows, WAVE_ROWS));
    for (size_t n_waves = 2; wave.n_spans > 1; n_waves++) {
        if (attend_bytes(latent, wave.n_spans, row.span_keys) <= room)
            break;
        wave.n_spans = size_divide_up(row.n_spans, n_waves);
    }
    return wave;
}

static void attend_spans(cuda_card *card, const backend_latent *latent, attend_wave wave,
                         attend_latents_arguments args)
{
    const size_t n_large = wave.n_rows * wave.n_spans *
                           size_divide_up(latent->n_heads, TILE_ATTEND_HEADS) *
                           size_divide_up(wave.span_keys, TILE_ATTEND_COLUMNS);
    const bool small = latent->n_heads <= TILE_SMALL_HEADS || n_large < card->facts.n_processors;
    const size_t columns = small ? TILE_SMALL_COLUMNS : TILE_ATTEND_COLUMNS;
    const size_t n_head_tiles =
        size_divide_up(latent->n_heads, small ? TILE_SMALL_HEADS : TILE_ATTEND_HEADS);
    args.n_head_tiles = (int32_t)n_head_tiles;
    card_shape spans = {{0, wave.n_spans, wave.n_rows}, LATENT_THREADS, 0};
    spans.grid[0] = n_head_tiles * size_divide_up(wave.span_keys, columns);
    card_launch(card, kernel_latent_scores(card->exact, small), spans, args);
    spans.grid[0] = size_divide_up(latent->n_heads, LATENT_SOFTMAX_HEADS);
    card_launch(card, kernel_latent_softmax(), spans, args);
    spans.grid[0] = n_head_tiles * size_divide_up(latent->rank, columns);
    card_launch(card, kernel_latent_weigh(card->exact, small), spans, args);
    const card_shape heads = {{latent->n_heads, wave.n_rows}, quad_threads(latent->rank), 0};
    card_launch(card, kernel_latent_merge(), heads, args);
}

static void attend_rows(cuda_card *card, const op_attend_latents *op, size_t first,
                        attend_wave wave, size_t n_spans)
{
    const backend_latent *latent = &op->at.latent;
    const size_t first_head = first * latent->n_heads, width = latent->rank + latent->rotary_dim;
    const size_t q_dim = latent->plain_dim + latent->rotary_dim;
    attend_latents_arguments args = {.at = rows_from(&op->at, first),
                                     .out = (float *)card_address(op->absorbed) +
                                            first_head * latent->rank,
                                     .n_heads = (int32_t)latent->n_heads,
                                     .query_stride = (int32_t)query_stride(width),
                                     .n_spans = (int32_t)wave.n_spans,
                                     .span_keys = (int32_t)wave.span_keys};
    carve_attend(card->scratch, latent, wave, &args);
    const float *q = (const float *)card_address(op->q) + first_head * q_dim;
    prepare_queries(card,
                    (query_arguments){.at = args.at,
                                      .out = args.queries,
                                      .plain = args.out,
                                      .rotary = q + latent->plain_dim,
                                      .stride = args.query_stride,
                                      .plain_stride = args.at.rank,
                                      .rotary_stride = (int32_t)q_dim,
                                      .n_heads = args.n_heads,
                                      .width = (int32_t)width,
                                      .first_rotary = args.at.rank,
                                      .adjacent_pairs = latent->adjacent_pairs,
                                      .scale = op->q_scale},
                    wave.n_rows);
    for (; (size_t)args.first_span < n_spans; args.first_span += args.n_spans)
        attend_spans(card, latent, wave, args);
}

void card_op_attend_latents(backend *self, const op_attend_latents *op)
{
    cuda_card *card = (cuda_card *)self;
    const backend_latent_rows *at = &op->at;
    if (!at->n_rows)
        return;
    size_t n_keys = steady_length(at->n_positions, at->n_rows, LATENT_PADDING);
    if (at->lists.buffer)
        n_keys = size_min(n_keys, size_round_up(at->indexer.top_k, LATENT_PADDING));
    const attend_wave row = whole_row(n_keys), wave = plan_wave(card, at, row);
    for (size_t first = 0; first < at->n_rows; first += wave.n_rows) {
        attend_wave own = wave;
        own.n_rows = size_min(wave.n_rows, at->n_rows - first);
        attend_rows(card, op, first, own, row.n_spans);
    }
}

/* Enough for all the rows at once, within the bounds on a wave. */
static size_t bounded_bytes(const backend_limits *limits, size_t row_bytes, size_t least)
{
    return size_max(least, size_min(WAVE_BYTES, size_min(limits->rows, WAVE_ROWS) * row_bytes));
}

size_t card_latent_scratch(const cuda_card *card, const backend_limits *limits)
{
    (void)card;
    const backend_latent *latent = &limits->latent;
    if (!latent->n_heads)
        return 0;
    const attend_wave row = whole_row(steady_length(limits->context, 1, LATENT_PADDING));
    const size_t attention = bounded_bytes(limits, attend_bytes(latent, row.n_spans, row.span_keys),
                                           attend_bytes(latent, 1, row.span_keys));
    if (!limits->indexer.top_k)
        return attention;
    const size_t index_row =
        index_row_bytes(&limits->indexer, steady_length(limits->context, 1, TILE_INDEX_COLUMNS));
    return size_max(attention, bounded_bytes(limits, index_row, index_row));
}
