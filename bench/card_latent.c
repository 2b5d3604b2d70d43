/* Times latent attention and its indexer on a device, at GLM-5.2's and DeepSeek-V3's widths. */
#include <stdio.h>

#include "support/twin.h"

enum { MAX_ROWS = 512, CONTEXT = 200000 };

typedef struct {
    backend_latent latent;
    backend_indexer indexer;
    size_t n_rows, n_positions;
    twin_buffer table, rows, angles, lists;
    twin_buffer absorbed, inputs; /* the second serves as every other input, and is never written */
} timed_layer;

static backend_latent_rows rows_on(const timed_layer *own, int side)
{
    return (backend_latent_rows){.rows = own->rows.on[side],
                                 .angles = own->angles.on[side],
                                 .n_rows = own->n_rows,
                                 .latent = own->latent,
                                 .indexer = own->indexer,
                                 .lists = own->lists.on[side],
                                 .n_positions = own->n_positions};
}

static void queue_store(twin *pair, void *context)
{
    const timed_layer *own = context;
    const backend_ref in = own->inputs.on[TWIN_DEVICE];
    TWIN_RUN_ON_DEVICE(pair, store_latents, .at = rows_on(own, side), .latents = in, .norm = in,
                       .index_keys = in, .index_norm = in, .index_bias = in, .epsilon = 1e-6f);
}

static void queue_select(twin *pair, void *context)
{
    const timed_layer *own = context;
    TWIN_RUN_ON_DEVICE(pair, select_keys, .at = rows_on(own, side), .queries = own->inputs.on[side],
                       .weights = own->inputs.on[side]);
}

static void queue_attend(twin *pair, void *context)
{
    const timed_layer *own = context;
    TWIN_RUN_ON_DEVICE(pair, attend_latents, .at = rows_on(own, side),
                       .absorbed = own->absorbed.on[side], .q = own->inputs.on[side],
                       .q_scale = 0.1f);
}

static twin_buffer make_pages(twin *pair, size_t values_per_position)
{
    const size_t n_pages = size_divide_up(CONTEXT, NUMERICS_PAGE);
    const size_t count = values_per_position * NUMERICS_PAGE, bytes = count * sizeof(uint16_t);
    uint16_t *halves = twin_host(pair, bytes + n_pages * sizeof *halves);
    for (size_t i = 0; i < count + n_pages; i++) /* of either sign, from 1/4 to 1 */
        halves[i] = (uint16_t)(0x3400 + (random_bits(&pair->seed) & 0x87ff));
    twin_buffer *pages = twin_host(pair, n_pages * sizeof *pages);
    for (size_t i = 0; i < n_pages; i++) {
        pages[i] = twin_zeros(pair, bytes);
        twin_write_side(pair, pages[i], TWIN_DEVICE, halves + i);
    }
    return twin_page_table(pair, pages, n_pages);
}

static void report(twin *pair, timed_layer *own, const char *name,
                   void (*queue)(twin *pair, void *context), size_t n_products)
{
    const double seconds = twin_time(pair, queue, own, own->n_rows > 8 ? 1 : 20);
    printf("%s, %3zu heads, %3zu rows at %6zu: %8.1f us, %4.1f TFLOP/s\n", name,
           own->latent.n_heads, own->n_rows, own->n_positions, seconds * 1e6,
           2e-12 * (double)n_products / seconds);
}

static void time_rows(twin *pair, timed_layer *own, size_t n_rows, size_t n_positions)
{
    const backend_indexer *indexer = &own->indexer;
    twin_row *rows = twin_host(pair, n_rows * sizeof *rows);
    size_t n_scored = 0, n_seen = 0;
    for (size_t i = 0; i < n_rows; i++) {
        const size_t length = n_positions - n_rows + i + 1;
        rows[i] = (twin_row){own->table, (int32_t)length - 1, .in_batch = (int32_t)i};
        n_scored += length;
        n_seen += own->lists.bytes ? size_min(length, indexer->top_k) : length;
    }
    own->rows = twin_rows(pair, rows, n_rows);
    own->n_rows = n_rows;
    own->n_positions = n_positions;
    if (own->lists.bytes && n_positions <= indexer->top_k)
        report(pair, own, "store ", queue_store, 0);
    else if (own->lists.bytes)
        report(pair, own, "select", queue_select, n_scored * indexer->n_heads * indexer->head_dim);
    report(pair, own, "attend", queue_attend,
           n_seen * own->latent.n_heads * (2 * own->latent.rank + own->latent.rotary_dim));
}

int main(void)
{
    const backend_latent glm = {64, 512, 192, 64, 256, true};
    const backend_latent deepseek = {128, 512, 128, 64, 128, true};
    timed_layer own = {.latent = glm, .indexer = {32, 128, 2048, true}};
    const backend_limits limits = {
        .rows = MAX_ROWS, .context = CONTEXT, .latent = deepseek, .indexer = own.indexer};
    twin *pair = twin_open(&(twin_options){.limits = limits});
    own.table = make_pages(pair, glm.rank + glm.rotary_dim + own.indexer.head_dim);
    own.angles = twin_floats(pair, MAX_ROWS * glm.rotary_dim, 1);
    own.lists = twin_zeros(pair, MAX_ROWS * own.indexer.top_k * sizeof(int32_t));
    own.absorbed = twin_floats(pair, MAX_ROWS * deepseek.n_heads * deepseek.rank, 1);
    own.inputs = twin_floats(pair, own.absorbed.bytes / sizeof(float), 1);
    static const size_t indexed[][2] = {{1, 500},          {1, 4000},     {1, 16000},
                                        {1, CONTEXT},      {4, 16000},    {MAX_ROWS, 2048},
                                        {MAX_ROWS, 16000}, {128, CONTEXT}};
    for (size_t i = 0; i < COUNT_OF(indexed); i++)
        time_rows(pair, &own, indexed[i][0], indexed[i][1]);
    own.latent = deepseek;
    own.lists = (twin_buffer){0};
    static const size_t dense[][2] = {{1, 500}, {1, 4000}, {1, 16000}, {1, 130000}, {64, 16000}};
    for (size_t i = 0; i < COUNT_OF(dense); i++)
        time_rows(pair, &own, dense[i][0], dense[i][1]);
    twin_close(pair);
    return 0;
}
