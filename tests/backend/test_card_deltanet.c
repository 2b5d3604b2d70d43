/* Gated DeltaNet on a device, against the CPU's bits. */
#include <math.h>
#include <string.h>

#include "support/twin.h"

enum { MAX_SEQUENCES = 4, STATE_OFFSET = 384 };

typedef struct {
    twin *pair;
    backend_deltanet shape;
    twin_buffer taps, rates, step_bias, norm;
    twin_buffer states[MAX_SEQUENCES][2]; /* each sequence's committed state, and its next */
} layer;

typedef struct {
    twin_buffer qkv, gates, steps, betas;
} inputs;

static const backend_deltanet SMALL = {2, 4, 32, 32, 4, false};

static twin_buffer floats_between(twin *pair, size_t count, float low, float high)
{
    float *values = twin_host(pair, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = low + (high - low) * (0.5f + 0.5f * random_float(&pair->seed));
    return twin_copy(pair, values, count * sizeof *values);
}

static layer open_layer(backend_deltanet shape, size_t n_rows)
{
    twin *pair = twin_open(&(twin_options){.limits = {.rows = n_rows, .deltanet = shape}});
    layer out = {.pair = pair,
                 .shape = shape,
                 .taps = twin_floats(pair, deltanet_channels(&shape) * shape.n_taps, 1),
                 .rates = floats_between(pair, shape.n_value_heads, -0.5f, -0.001f),
                 .step_bias = twin_floats(pair, shape.n_value_heads, 1),
                 .norm = twin_floats(pair, shape.value_dim, 2)};
    const size_t n_floats =
        (2 * (size_t)STATE_OFFSET + deltanet_state_bytes(&shape)) / sizeof(float);
    for (size_t i = 0; i < MAX_SEQUENCES; i++)
        for (size_t j = 0; j < 2; j++)
            out.states[i][j] = twin_floats(pair, n_floats, 1);
    return out;
}

static inputs random_inputs(const layer *own, size_t n_rows)
{
    const size_t n_heads = n_rows * own->shape.n_value_heads;
    return (inputs){twin_floats(own->pair, n_rows * deltanet_channels(&own->shape), 2),
                    twin_floats(own->pair, n_heads * own->shape.value_dim, 4),
                    twin_floats(own->pair, n_heads, 4), twin_floats(own->pair, n_heads, 4)};
}

static void compare(const layer *own, inputs in, const twin_row *rows, size_t n_rows)
{
    const twin_buffer table = twin_rows(own->pair, rows, n_rows);
    TWIN_RUN(own->pair, deltanet, .qkv = in.qkv.on[side], .gates = in.gates.on[side],
             .steps = in.steps.on[side], .betas = in.betas.on[side], .taps = own->taps.on[side],
             .rates = own->rates.on[side], .step_bias = own->step_bias.on[side],
             .norm = own->norm.on[side], .rows = table.on[side], .n_rows = n_rows,
             .state_offset = STATE_OFFSET, .shape = own->shape, .epsilon = 1e-6f);
    REQUIRE_SAME_FLOATS(own->pair, in.gates);
    for (size_t i = 0; i < MAX_SEQUENCES; i++)
        for (size_t j = 0; j < 2; j++)
            REQUIRE_SAME_FLOATS(own->pair, own->states[i][j]);
}

/* Rows of the first sequence, which start from `before`. */
static void compare_run(const layer *own, inputs in, twin_buffer before, size_t n_rows)
{
    twin_row *rows = twin_host(own->pair, n_rows * sizeof *rows);
    for (size_t i = 0; i < n_rows; i++)
        rows[i] = (twin_row){.state_before = i ? own->states[0][1] : before,
                             .state_after = own->states[0][1]};
    compare(own, in, rows, n_rows);
}

/* From no state, from another buffer, and in place. */
static void compare_starts(backend_deltanet shape, size_t n_rows)
{
    const layer own = open_layer(shape, n_rows);
    compare_run(&own, random_inputs(&own, n_rows), (twin_buffer){0}, n_rows);
    compare_run(&own, random_inputs(&own, n_rows), own.states[0][0], n_rows);
    compare_run(&own, random_inputs(&own, n_rows), own.states[0][1], n_rows);
    twin_close(own.pair);
}

static const backend_deltanet SHAPES[] = {
    {1, 1, 32, 32, 1, false},  {2, 6, 64, 96, 2, true},    {2, 10, 96, 32, 16, false},
    {1, 2, 128, 128, 4, true}, {1, 1, 160, 256, 3, false}, {2, 2, 256, 64, 5, true},
    {1, 35, 32, 32, 4, false},
};

TEST(one_row_of_any_shape)
{
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++)
        compare_starts(SHAPES[i], 1);
}

TEST(several_rows_of_any_shape)
{
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        compare_starts(SHAPES[i], 2);
        compare_starts(SHAPES[i], 19);
    }
}

/* A row is a letter, for its sequence. Odd sequences are new, and the last starts in place. */
static void compare_batch(const char *letters)
{
    const size_t n_rows = strlen(letters);
    const layer own = open_layer(SMALL, n_rows);
    twin_row *rows = twin_host(own.pair, n_rows * sizeof *rows);
    for (size_t i = 0; i < n_rows; i++) {
        const size_t sequence = (size_t)(letters[i] - 'a');
        const twin_buffer *states = own.states[sequence];
        rows[i].state_after = states[1];
        if (memchr(letters, letters[i], i) || sequence + 1 == MAX_SEQUENCES)
            rows[i].state_before = states[1];
        else if (sequence % 2 == 0)
            rows[i].state_before = states[0];
    }
    compare(&own, random_inputs(&own, n_rows), rows, n_rows);
    twin_close(own.pair);
}

TEST(rows_of_several_sequences)
{
    compare_batch("abcd");
    compare_batch("aaaaabbcddddddddddddd");
    compare_batch("adbdadcabbacdd");
    compare_batch("daabccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccdabd");
}

TEST(each_row_may_leave_its_state_in_a_new_place)
{
    const layer own = open_layer(SMALL, 5);
    const twin_row rows[] = {
        {.state_before = own.states[0][0], .state_after = own.states[0][1]},
        {.state_before = own.states[0][1], .state_after = own.states[1][0]},
        {.state_before = own.states[0][1], .state_after = own.states[1][1]},
        {.state_before = own.states[1][0], .state_after = own.states[0][0]},
        {.state_before = own.states[0][0], .state_after = own.states[0][0]},
    };
    compare(&own, random_inputs(&own, COUNT_OF(rows)), rows, COUNT_OF(rows));
    twin_close(own.pair);
}

/* Columns of v have sizes from 1e-6 to 1e3 and the state hardly decays, so that any operand cut
 * short, as tf32 would cut it, shows in some column and stays there. */
TEST(a_long_run_over_a_wide_range)
{
    enum { ROWS = 600, DIM = 128 };
    layer own = open_layer((backend_deltanet){1, 1, DIM, DIM, 4, false}, ROWS);
    own.rates = floats_between(own.pair, 1, -0.002f, -0.001f);
    const inputs in = random_inputs(&own, ROWS);
    float(*qkv)[3][DIM] = twin_read(own.pair, in.qkv, TWIN_CPU);
    for (size_t row = 0; row < ROWS; row++)
        for (size_t i = 0; i < DIM; i++)
            qkv[row][2][i] *= powf(10, -6 + 9 * (float)i / (DIM - 1));
    twin_write(own.pair, in.qkv, qkv);
    compare_run(&own, in, (twin_buffer){0}, ROWS);
    twin_close(own.pair);
}

static void scatter(twin *pair, twin_buffer buffer, const float *choices, size_t n_choices,
                    size_t one_in)
{
    float *values = twin_read(pair, buffer, TWIN_CPU);
    for (size_t i = 0; i < buffer.bytes / sizeof *values; i++)
        if (random_bits(&pair->seed) % one_in == 0)
            values[i] = choices[random_bits(&pair->seed) % n_choices];
    twin_write(pair, buffer, values);
}

TEST(extreme_inputs)
{
    static const float finite[] = {0, -0.0f, 1e-40f, -1e-30f, 19.5f, 20, -88, 90, -200, 1e15f};
    static const float others[] = {INFINITY, -INFINITY, NAN, 3e38f};
    for (size_t round = 0; round < 8; round++) {
        const size_t n_rows = round % 2 ? 9 : 1;
        const layer own = open_layer((backend_deltanet){4, 8, 32, 64, 4, false}, n_rows);
        const inputs in = random_inputs(&own, n_rows);
        const twin_buffer all[] = {in.qkv, in.gates, in.steps, in.betas, own.states[0][0]};
        for (size_t i = 0; i < COUNT_OF(all); i++)
            scatter(own.pair, all[i], finite, COUNT_OF(finite), round < 4 ? 1 : 3);
        if (round >= 6)
            scatter(own.pair, in.qkv, others, COUNT_OF(others), 300 * n_rows);
        compare_run(&own, in, own.states[0][0], n_rows);
        twin_close(own.pair);
    }
}

TEST(qwen35_at_real_widths)
{
    if (!twin_is_real())
        SKIP("too slow without a card");
    compare_starts((backend_deltanet){16, 32, 128, 128, 4, false}, 1);
    compare_starts((backend_deltanet){16, 64, 128, 128, 4, true}, 300);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_row_of_any_shape),
        cmocka_unit_test(several_rows_of_any_shape),
        cmocka_unit_test(rows_of_several_sequences),
        cmocka_unit_test(each_row_may_leave_its_state_in_a_new_place),
        cmocka_unit_test(a_long_run_over_a_wide_range),
        cmocka_unit_test(extreme_inputs),
        cmocka_unit_test(qwen35_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
