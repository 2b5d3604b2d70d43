/* Times a device's float products, and the row-wise ops of a decoded token. */
#include <stdio.h>

#include "support/twin.h"

enum { MOST_ROWS = 2048, MOST_COLUMNS = 16384, MOST_COPIES = 48, N_HEADS = 64 };

/* Copies of a matrix take turns, so that none is still in the second-level cache. */
static const size_t COLD_BYTES = 160 * MIB;

typedef struct {
    twin_matrix copies[MOST_COPIES];
    size_t n_copies, turn, n_rows;
    twin_buffer in, out;
    bool transposed;
} product_case;

static size_t matrix_bytes(const backend_matrix *shape)
{
    return shape->rows * format_bytes(shape->format, shape->columns);
}

static void load_copies(twin *pair, product_case *timed, backend_matrix shape)
{
    const void *weights = twin_random_weights(pair, shape.format, shape.rows * shape.columns);
    const void *scales = twin_random_scales(pair, &shape);
    timed->n_copies = size_min(size_divide_up(COLD_BYTES, matrix_bytes(&shape)), MOST_COPIES);
    for (size_t i = 0; i < timed->n_copies; i++)
        timed->copies[i] = twin_load(pair, shape, weights, scales);
}

static void queue_matmul(twin *pair, void *context)
{
    product_case *timed = context;
    const twin_matrix *w = &timed->copies[timed->turn++ % timed->n_copies];
    TWIN_RUN_ON_DEVICE(pair, matmul, .in = timed->in.on[side], .n_rows = timed->n_rows,
                       .n_matrices = 1, .matrices = {w->on[side]}, .out = {timed->out.on[side]},
                       .scale = 1);
}

static void time_matmul(format_id id, size_t rows, size_t columns, bool native)
{
    twin *pair = twin_open(
        &(twin_options){.limits = {.rows = MOST_ROWS, .columns = columns}, .native = native});
    const backend_matrix shape = twin_shape(id, rows, columns);
    product_case timed = {.in = twin_floats(pair, MOST_ROWS * columns, 1),
                          .out = twin_zeros(pair, MOST_ROWS * rows * sizeof(float))};
    load_copies(pair, &timed, shape);
    printf("%-7s %5zu x %-5zu %-6s", shape.format->name, rows, columns, native ? "native" : "fast");
    const size_t counts[] = {1, 4, 16, 32, MOST_ROWS};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        timed.n_rows = counts[i];
        const bool many = counts[i] == MOST_ROWS;
        timed.turn = 0;
        const double seconds = twin_time(pair, queue_matmul, &timed,
                                         size_round_up(many ? 1 : MOST_COPIES, timed.n_copies));
        printf(" | %zu: %6.1f us", counts[i], seconds * 1e6);
        if (counts[i] == 1)
            printf(" %4.0f GB/s", (double)matrix_bytes(&shape) / seconds * 1e-9);
        if (many)
            printf(" %5.1f TFLOP/s\n", 2e-12 * (double)(MOST_ROWS * rows * columns) / seconds);
    }
    twin_close(pair);
}

/* GLM-5.2's kv_b. */
enum { RANK = 512, KEY_ROWS = 192, VALUE_ROWS = 256, HEAD_ROWS = KEY_ROWS + VALUE_ROWS };

static void queue_heads(twin *pair, void *context)
{
    product_case *timed = context;
    const twin_matrix *w = &timed->copies[timed->turn++ % timed->n_copies];
    const bool keys = timed->transposed;
    TWIN_RUN_ON_DEVICE(pair, matmul_heads, .out = timed->out.on[side], .in = timed->in.on[side],
                       .n_rows = timed->n_rows, .n_heads = N_HEADS, .in_stride = RANK,
                       .matrix = w->on[side], .first_row = keys ? 0 : KEY_ROWS,
                       .row_stride = HEAD_ROWS, .n_own = keys ? KEY_ROWS : VALUE_ROWS,
                       .transposed = keys);
}

static void time_heads(format_id id)
{
    const size_t most = 512, count = most * N_HEADS * RANK;
    const backend_latent latent = {
        .n_heads = N_HEADS, .rank = RANK, .plain_dim = KEY_ROWS, .value_dim = VALUE_ROWS};
    twin *pair = twin_open(&(twin_options){
        .limits = {.rows = most, .columns = MOST_COLUMNS, .heads = N_HEADS, .latent = latent}});
    product_case timed = {.in = twin_floats(pair, count, 1),
                          .out = twin_zeros(pair, count * sizeof(float))};
    load_copies(pair, &timed, twin_shape(id, (size_t)N_HEADS * HEAD_ROWS, RANK));
    for (int variant = 0; variant < 4; variant++) {
        timed.transposed = variant / 2;
        timed.n_rows = variant % 2 ? most : 1;
        printf("%-7s heads %-10s %3zu rows: %7.1f us\n", format_get(id)->name,
               timed.transposed ? "transposed" : "", timed.n_rows,
               twin_time(pair, queue_heads, &timed, 2 * timed.n_copies) * 1e6);
    }
    twin_close(pair);
}

typedef struct {
    twin_buffer in, out, weight;
    size_t n_rows, width;
    backend_router router;
} row_case;

static void queue_norm(twin *pair, void *context)
{
    const row_case *timed = context;
    TWIN_RUN_ON_DEVICE(pair, norm, .out = timed->out.on[side], .in = timed->in.on[side],
                       .weight = timed->weight.on[side], .n_rows = timed->n_rows,
                       .width = timed->width, .epsilon = 1e-6f);
}

static void queue_route(twin *pair, void *context)
{
    const row_case *timed = context;
    const bool biased = timed->router.kind != ROUTER_SOFTMAX;
    TWIN_RUN_ON_DEVICE(pair, route, .out = timed->out.on[side], .scores = timed->in.on[side],
                       .n_rows = timed->n_rows, .n_experts = timed->width, .n_chosen = 8,
                       .router = timed->router,
                       .bias = biased ? timed->weight.on[side] : (backend_ref){0});
}

static void queue_add_sums(twin *pair, void *context)
{
    const row_case *timed = context;
    TWIN_RUN_ON_DEVICE(pair, add_sums, .out = timed->out.on[side], .sums = timed->in.on[side],
                       .n_rows = timed->n_rows, .width = timed->width, .scale = 1,
                       .accumulate = true);
}

static void time_rows(const char *name, void (*queue)(twin *, void *), size_t width,
                      backend_router router)
{
    twin *pair = twin_open(&(twin_options){0});
    row_case timed = {.in = twin_floats(pair, MOST_ROWS * width * 2, 4),
                      .out = twin_zeros(pair, MOST_ROWS * width * sizeof(float)),
                      .weight = twin_floats(pair, width, 0.1f),
                      .n_rows = 1,
                      .width = width,
                      .router = router};
    const double one = twin_time(pair, queue, &timed, 100);
    timed.n_rows = MOST_ROWS;
    printf("%-16s %4zu | 1: %5.2f us | %d: %6.1f us\n", name, width, one * 1e6, MOST_ROWS,
           twin_time(pair, queue, &timed, 20) * 1e6);
    twin_close(pair);
}

int main(void)
{
    if (!twin_is_real()) {
        puts("Set WEIR_TEST_DEVICE to a real card.");
        return 0;
    }
    const backend_router softmax = {ROUTER_SOFTMAX, true, 1, 0, 0};
    time_rows("norm", queue_norm, 2048, softmax);
    time_rows("norm", queue_norm, 6144, softmax);
    time_rows("route", queue_route, 128, softmax);
    time_rows("route", queue_route, 512, softmax);
    time_rows("route, in groups", queue_route, 256,
              (backend_router){ROUTER_SIGMOID_THEN_BIAS, true, 1, 8, 4});
    time_rows("add_sums", queue_add_sums, 2048, softmax);
    time_matmul(FORMAT_F32, 128, 2048, false); /* a router */
    for (int native = 0; native < 2; native++) {
        for (format_id id = FORMAT_BF16; id <= FORMAT_FP8; id++) {
            time_matmul(id, 2048, 4096, native);
            time_matmul(id, 16384, 6144, native);
        }
    }
    time_heads(FORMAT_FP8);
    time_heads(FORMAT_INT4);
    return 0;
}
