/* Times store_keys and attend on a device: decode at several depths, and prefill. */
#include <stdio.h>

#include "backend/quantised_page.h"
#include "support/twin.h"

enum {
    CONTEXT = 16384,
    PAGES = CONTEXT / NUMERICS_PAGE,
    ROWS = 2048,
    LAYERS = 4, /* whose pages together outgrow the card's cache */
};

static const double H100_FMA_RATE = 132 * 128 * 1.98e9;

typedef struct {
    backend_heads heads;
    twin_buffer table, rows, q, k, v, norm, angles, out;
    size_t depth, n_rows, n_calls;
    bool stores, attends, quantised;
} workload;

static void queue_layer(twin *pair, void *context)
{
    workload *work = context;
    const size_t first_page = work->n_calls++ % LAYERS * PAGES;
    if (work->stores)
        TWIN_RUN_ON_DEVICE(
            pair, store_keys, .q = work->q.on[side], .k = work->k.on[side], .v = work->v.on[side],
            .q_norm = work->norm.on[side], .k_norm = work->norm.on[side],
            .angles = work->angles.on[side], .rows = work->rows.on[side], .n_rows = work->n_rows,
            .first_page = first_page, .heads = work->heads, .rotary_dim = work->heads.head_dim,
            .epsilon = 1e-6f, .q_scale = 0.1f, .quantised = work->quantised);
    if (work->attends)
        TWIN_RUN_ON_DEVICE(pair, attend, .out = work->out.on[side], .q = work->q.on[side],
                           .rows = work->rows.on[side], .n_rows = work->n_rows,
                           .first_page = first_page, .heads = work->heads,
                           .n_positions = work->depth + work->n_rows, .quantised = work->quantised);
}

static workload make_workload(twin *pair, backend_heads heads)
{
    const size_t dim = heads.head_dim, n_halves = 2 * heads.n_kv_heads * dim * NUMERICS_PAGE;
    uint16_t *halves = twin_host(pair, n_halves * sizeof *halves);
    for (size_t i = 0; i < n_halves; i++)
        halves[i] = half_from_float(random_float(&pair->seed));
    twin_buffer pages[LAYERS * PAGES];
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = twin_copy(pair, halves, n_halves * sizeof *halves);
    return (workload){.heads = heads,
                      .table = twin_page_table(pair, pages, COUNT_OF(pages)),
                      .q = twin_floats(pair, ROWS * heads.n_heads * dim, 1),
                      .k = twin_floats(pair, ROWS * heads.n_kv_heads * dim, 1),
                      .v = twin_floats(pair, ROWS * heads.n_kv_heads * dim, 1),
                      .norm = twin_floats(pair, dim, 1),
                      .angles = twin_floats(pair, ROWS * dim, 1),
                      .out = twin_zeros(pair, ROWS * heads.n_heads * dim * sizeof(float))};
}

static double time_ops(twin *pair, workload work, bool stores, bool attends)
{
    work.stores = stores;
    work.attends = attends;
    return twin_time(pair, queue_layer, &work, work.n_rows <= 4 ? 48 * LAYERS : LAYERS);
}

static void time_rows(twin *pair, workload work, size_t depth, size_t n_rows)
{
    twin_row *rows = twin_host(pair, n_rows * sizeof *rows);
    for (size_t i = 0; i < n_rows; i++)
        rows[i] = (twin_row){
            .page_table = work.table, .position = (int32_t)(depth + i), .in_batch = (int32_t)i};
    work.rows = twin_rows(pair, rows, n_rows);
    work.depth = depth;
    work.n_rows = n_rows;
    const double storing = time_ops(pair, work, true, false);
    const double attending = time_ops(pair, work, false, true);
    const double both = time_ops(pair, work, true, true);
    const double n_keys = (double)n_rows * ((double)depth + (double)(n_rows + 1) / 2);
    const double fmas = n_keys * (double)(2 * work.heads.n_heads * work.heads.head_dim);
    const size_t key_bytes =
        work.quantised ? quantised_side_bytes((uint32_t)work.heads.head_dim) / NUMERICS_PAGE
                       : work.heads.head_dim * sizeof(uint16_t);
    const size_t bytes = (depth + n_rows) * 2 * work.heads.n_kv_heads * key_bytes;
    printf("%5zu %6zu %9.1f %9.1f %9.1f %7.0f %7.2f %6.1f%%\n", n_rows, depth, 1e6 * storing,
           1e6 * attending, 1e6 * both, 1e-9 * (double)bytes / attending, 1e-12 * fmas / attending,
           100 * fmas / attending / H100_FMA_RATE);
}

/* Two arguments, rows and a depth, replace the usual cases. */
int main(int argc, char **argv)
{
    if (!twin_is_real()) {
        puts("WEIR_TEST_DEVICE must name a real device");
        return 0;
    }
    const backend_heads shapes[] = {{32, 4, 128, 0}, {16, 2, 256, 0}};
    enum { EXACT, QUANTISED, NATIVE };
    const char *const modes[] = {[EXACT] = "f16", [QUANTISED] = "q8_0", [NATIVE] = "f16, native"};
    const size_t cases[][2] = {{1, 64},     {1, 500},     {1, 1000},  {1, 2000},
                               {1, 4000},   {1, 8000},    {1, 16000}, {4, 16000},
                               {32, 16000}, {128, 16000}, {ROWS, 0},  {ROWS, 14000}};
    for (size_t i = 0; i < COUNT_OF(modes) * COUNT_OF(shapes); i++) {
        const backend_heads heads = shapes[i / COUNT_OF(modes)];
        const size_t mode = i % COUNT_OF(modes);
        twin *pair = twin_open(&(twin_options){.limits = {.rows = ROWS,
                                                          .heads = heads.n_heads,
                                                          .group = heads.n_heads / heads.n_kv_heads,
                                                          .head_dim = heads.head_dim,
                                                          .context = CONTEXT},
                                               .native = mode == NATIVE});
        workload work = make_workload(pair, heads);
        work.quantised = mode == QUANTISED; /* which reads the same halves as bytes and scales */
        printf("attention: %zu heads of %zu, %zu KV heads in %s\n", heads.n_heads, heads.head_dim,
               heads.n_kv_heads, modes[mode]);
        puts(" rows  depth  store us attend us   both us    GB/s  TFMA/s of H100");
        if (argc > 2) {
            const size_t n_rows = size_min(strtoul(argv[1], NULL, 10), ROWS);
            time_rows(pair, work, size_min(strtoul(argv[2], NULL, 10), CONTEXT - n_rows), n_rows);
        }
        for (size_t j = 0; argc <= 2 && j < COUNT_OF(cases); j++)
            time_rows(pair, work, cases[j][1], cases[j][0]);
        twin_close(pair);
    }
    return 0;
}
