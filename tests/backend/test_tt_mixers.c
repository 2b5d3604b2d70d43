/* Attention and Gated DeltaNet on a Tenstorrent card, against the CPU's f32. */
#include <math.h>

#include "support/twin_tenstorrent.h"

enum { FIRST_PAGE = 2, BATCH = 40, STATE_OFFSET = 384 };

typedef struct {
    backend_heads heads;
    size_t rotary_dim; /* 0 for no norms either */
    size_t n_positions, n_attending;
    float q_scale;
} scene;

/* Stores the positions from `first`, and returns their rows. */
static twin_buffer store(const scene *plan, twin_buffer table, size_t first, size_t n_rows,
                         twin_buffer q)
{
    twin *pair = tenstorrent_twin();
    const size_t dim = plan->heads.head_dim, count = n_rows * plan->heads.n_kv_heads * dim;
    twin_row *listed = twin_host(pair, n_rows * sizeof *listed);
    for (size_t i = 0; i < n_rows; i++)
        listed[i] = (twin_row){table, (int32_t)(first + i), .in_batch = (int32_t)(n_rows - 1 - i)};
    const twin_buffer rows = twin_rows(pair, listed, n_rows), none = {0};
    const twin_buffer k = twin_floats(pair, count, 2), v = twin_floats(pair, count, 2);
    const twin_buffer q_norm = plan->rotary_dim ? twin_floats(pair, dim, 2) : none;
    const twin_buffer k_norm = plan->rotary_dim ? twin_floats(pair, dim, 2) : none;
    const twin_buffer angles =
        plan->rotary_dim ? twin_floats(pair, n_rows * plan->rotary_dim, 1) : none;
    TWIN_RUN(pair, store_keys, .q = q.on[side], .k = k.on[side], .v = v.on[side],
             .q_norm = q_norm.on[side], .k_norm = k_norm.on[side], .angles = angles.on[side],
             .rows = rows.on[side], .n_rows = n_rows, .first_page = FIRST_PAGE,
             .heads = plan->heads, .rotary_dim = plan->rotary_dim, .epsilon = 1e-6f,
             .q_scale = plan->q_scale);
    return rows;
}

/* The two sides lay their pages out differently, so attention is what checks the stored keys. */
static void compare_attention(scene plan)
{
    twin *pair = tenstorrent_twin();
    const backend *cpu = pair->on[TWIN_CPU];
    const size_t n_pages = FIRST_PAGE + size_divide_up(plan.n_positions, NUMERICS_PAGE);
    twin_buffer *pages = twin_host(pair, n_pages * sizeof *pages);
    for (size_t i = FIRST_PAGE; i < n_pages; i++)
        pages[i] = twin_zeros(
            pair, cpu->ops->page_bytes(cpu, 2 * plan.heads.n_kv_heads * plan.heads.head_dim));
    const twin_buffer table = twin_page_table(pair, pages, n_pages);
    const size_t n_earlier = plan.n_positions - plan.n_attending;
    for (size_t first = 0; first < n_earlier; first += BATCH)
        store(&plan, table, first, size_min(BATCH, n_earlier - first), (twin_buffer){0});

    const size_t count = plan.n_attending * plan.heads.n_heads * plan.heads.head_dim;
    const twin_buffer q = twin_floats(pair, count, 2), out = twin_floats(pair, count, 1);
    const twin_buffer rows = store(&plan, table, n_earlier, plan.n_attending, q);
    REQUIRE_CLOSE(q, CLOSE);
    TWIN_RUN(pair, attend, .out = out.on[side], .q = q.on[side], .rows = rows.on[side],
             .n_rows = plan.n_attending, .first_page = FIRST_PAGE, .heads = plan.heads,
             .n_positions = plan.n_positions);
    REQUIRE_CLOSE(out, CLOSE);
}

TEST(a_row_attends_within_its_window)
{
    compare_attention((scene){{2, 1, 16, 3}, 8, 4, 1, 0.3f});
}

TEST(slow_rows_attend_across_pages_and_spans)
{
    compare_attention((scene){{1, 1, 16, 0}, 16, 1, 1, 0.3f});
    compare_attention((scene){{6, 2, 80, 0}, 22, 70, 9, 0.1f});
    compare_attention((scene){{4, 1, 256, 7}, 64, 67, 2, 0.1f});
    compare_attention((scene){{2, 1, 128, 0}, 0, 1026, 3, 0.1f});
    compare_attention((scene){{2, 2, 32, 513}, 0, 1030, 8, 3});
}

typedef struct {
    backend_deltanet shape;
    twin_buffer qkv, gates, steps, betas, taps, rates, step_bias, norm;
} layer;

static layer make_layer(backend_deltanet shape, size_t n_rows)
{
    twin *pair = tenstorrent_twin();
    const size_t n_heads = shape.n_value_heads, n_channels = deltanet_channels(&shape);
    float *rates = twin_host(pair, n_heads * sizeof *rates);
    for (size_t i = 0; i < n_heads; i++)
        rates[i] = -0.26f + 0.25f * random_float(&pair->seed);
    layer out = {shape, .rates = twin_copy(pair, rates, n_heads * sizeof *rates)};
    out.qkv = twin_floats(pair, n_rows * n_channels, 2);
    out.gates = twin_floats(pair, n_rows * n_heads * shape.value_dim, 4);
    out.steps = twin_floats(pair, n_rows * n_heads, 4);
    out.betas = twin_floats(pair, n_rows * n_heads, 4);
    out.taps = twin_floats(pair, n_channels * shape.n_taps, 1);
    out.step_bias = twin_floats(pair, n_heads, 1);
    out.norm = twin_floats(pair, shape.value_dim, 2);
    return out;
}

static twin_buffer make_state(const backend_deltanet *shape)
{
    return twin_floats(tenstorrent_twin(),
                       (STATE_OFFSET + deltanet_state_bytes(shape)) / sizeof(float), 1);
}

static void advance(const layer *own, const twin_row *rows, size_t n_rows)
{
    twin *pair = tenstorrent_twin();
    const twin_buffer table = twin_rows(pair, rows, n_rows);
    TWIN_RUN(pair, deltanet, .qkv = own->qkv.on[side], .gates = own->gates.on[side],
             .steps = own->steps.on[side], .betas = own->betas.on[side], .taps = own->taps.on[side],
             .rates = own->rates.on[side], .step_bias = own->step_bias.on[side],
             .norm = own->norm.on[side], .rows = table.on[side], .n_rows = n_rows,
             .state_offset = STATE_OFFSET, .shape = own->shape, .epsilon = 1e-6f);
}

/* Columns of the state, and of v, have sizes from 1e-6 to 1e3. */
static void compare_wide_step(backend_deltanet shape)
{
    twin *pair = tenstorrent_twin();
    const layer own = make_layer(shape, 1);
    const twin_buffer whole = make_state(&shape);
    const size_t dim = shape.value_dim, n_values = shape.n_value_heads * dim;
    const twin_buffer state =
        twin_part(whole, STATE_OFFSET, sizeof(float) * shape.key_dim * n_values);
    const twin_buffer v =
        twin_part(own.qkv, own.qkv.bytes - sizeof(float) * n_values, sizeof(float) * n_values);
    const twin_buffer widened[] = {state, v};
    for (size_t b = 0; b < COUNT_OF(widened); b++) {
        float *values = twin_read(pair, widened[b], TWIN_CPU);
        for (size_t i = 0; i < widened[b].bytes / sizeof *values; i++)
            values[i] *= powf(10, -6 + 9 * (float)(i % dim) / (float)(dim - 1));
        twin_write(pair, widened[b], values);
    }
    advance(&own, &(twin_row){.state_before = whole, .state_after = whole}, 1);
    REQUIRE_CLOSE(state, 1e-7);
    REQUIRE_CLOSE(own.gates, CLOSE);
}

TEST(a_deltanet_step_keeps_a_wide_state_in_f32)
{
    compare_wide_step((backend_deltanet){1, 1, 32, 64, 2, false});
}

TEST(slow_a_deltanet_step_keeps_wide_states_of_a_real_size)
{
    compare_wide_step((backend_deltanet){2, 6, 128, 128, 4, false});
}

/* Rows start from nothing, from another buffer and in place, and two sequences interleave. */
TEST(slow_deltanet_rows_of_any_shape_and_order)
{
    const backend_deltanet shapes[] = {{1, 1, 32, 32, 1, false},
                                       {2, 6, 64, 96, 2, true},
                                       {1, 2, 160, 256, 3, false},
                                       {2, 4, 256, 32, 5, false}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const twin_buffer a = make_state(&shapes[i]), b = make_state(&shapes[i]);
        const twin_buffer c = make_state(&shapes[i]);
        const twin_row rows[] = {
            {.state_after = a},
            {.state_before = a, .state_after = a},
            {.state_before = b, .state_after = b},
            {.state_before = a, .state_after = c},
            {.state_before = c, .state_after = a},
        };
        const layer own = make_layer(shapes[i], COUNT_OF(rows));
        advance(&own, rows, COUNT_OF(rows));
        REQUIRE_CLOSE(own.gates, CLOSE);
        REQUIRE_CLOSE(a, CLOSE);
        REQUIRE_CLOSE(b, CLOSE);
        REQUIRE_CLOSE(c, CLOSE);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_attends_within_its_window),
        cmocka_unit_test(a_deltanet_step_keeps_a_wide_state_in_f32),
        cmocka_unit_test(slow_rows_attend_across_pages_and_spans),
        cmocka_unit_test(slow_a_deltanet_step_keeps_wide_states_of_a_real_size),
        cmocka_unit_test(slow_deltanet_rows_of_any_shape_and_order),
    };
    return tenstorrent_finish(RUN_TESTS(tests, argc, argv));
}
