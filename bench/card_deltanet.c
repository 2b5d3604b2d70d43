/* Times Gated DeltaNet on a device, at Qwen3.5's widths. */
#include <stdio.h>

#include "support/twin.h"

enum { LAYERS = 30 }; /* so that the states do not stay in the cache */

typedef struct {
    backend_deltanet shape;
    size_t n_rows, layer;
    twin_buffer qkv, gates, steps, betas, taps, rates, step_bias, norm, rows;
} timed_layer;

static void queue_layer(twin *pair, void *context)
{
    timed_layer *own = context;
    const size_t offset = own->layer++ % LAYERS * deltanet_state_bytes(&own->shape);
    TWIN_RUN_ON_DEVICE(pair, deltanet, .qkv = own->qkv.on[side], .gates = own->gates.on[side],
                       .steps = own->steps.on[side], .betas = own->betas.on[side],
                       .taps = own->taps.on[side], .rates = own->rates.on[side],
                       .step_bias = own->step_bias.on[side], .norm = own->norm.on[side],
                       .rows = own->rows.on[side], .n_rows = own->n_rows, .state_offset = offset,
                       .shape = own->shape, .epsilon = 1e-6f);
}

static void time_rows(backend_deltanet shape, size_t n_rows)
{
    twin *pair = twin_open(&(twin_options){.limits = {.rows = n_rows, .deltanet = shape}});
    const size_t n_channels = deltanet_channels(&shape), n_heads = shape.n_value_heads;
    const twin_buffer before = twin_zeros(pair, LAYERS * deltanet_state_bytes(&shape));
    const twin_buffer after = twin_zeros(pair, before.bytes);
    twin_row *rows = twin_host(pair, n_rows * sizeof *rows);
    for (size_t i = 0; i < n_rows; i++)
        rows[i] = (twin_row){.state_before = i ? after : before, .state_after = after};
    timed_layer own = {.shape = shape,
                       .n_rows = n_rows,
                       .qkv = twin_floats(pair, n_rows * n_channels, 1),
                       .gates = twin_floats(pair, n_rows * n_heads * shape.value_dim, 1),
                       .steps = twin_floats(pair, n_rows * n_heads, 1),
                       .betas = twin_floats(pair, n_rows * n_heads, 1),
                       .taps = twin_floats(pair, n_channels * shape.n_taps, 1),
                       .rates = twin_zeros(pair, n_heads * sizeof(float)),
                       .step_bias = twin_floats(pair, n_heads, 1),
                       .norm = twin_floats(pair, shape.value_dim, 1),
                       .rows = twin_rows(pair, rows, n_rows)};
    const double seconds = twin_time(pair, queue_layer, &own, n_rows > 64 ? 2 : LAYERS);
    printf("deltanet, %2zu value heads, %4zu rows: %8.1f us, %6.3f us a row\n", n_heads, n_rows,
           seconds * 1e6, seconds * 1e6 / (double)n_rows);
    twin_close(pair);
}

int main(void)
{
    static const size_t counts[] = {1, 4, 256, 2048};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        time_rows((backend_deltanet){16, 32, 128, 128, 4, false}, counts[i]);
    time_rows((backend_deltanet){16, 64, 128, 128, 4, false}, 1);
    time_rows((backend_deltanet){16, 64, 128, 128, 4, false}, 2048);
    return 0;
}
