/* Matrices, FFNs and routed experts on a Tenstorrent card, against the CPU's f32. */
#include <math.h>

#include "support/twin_experts.h"
#include "support/twin_tenstorrent.h"

/* With `more`, there is a bias, a scale and an output to add to. */
static void compare_product(format_id id, size_t rows, size_t columns, size_t n_inputs, bool more)
{
    twin *pair = tenstorrent_twin();
    twin_matrix matrix = twin_random_matrix(pair, twin_shape(id, rows, columns));
    const twin_buffer bias = more ? twin_floats(pair, rows, 1) : (twin_buffer){0};
    for (int side = 0; side < TWIN_SIDES; side++)
        matrix.on[side].bias = bias.on[side];
    const twin_buffer in = twin_floats(pair, n_inputs * columns, 1);
    const twin_buffer out = twin_floats(pair, n_inputs * rows, 1);
    TWIN_RUN(pair, matmul, .in = in.on[side], .n_rows = n_inputs, .n_matrices = 1,
             .matrices = {matrix.on[side]}, .out = {out.on[side]}, .scale = more ? 0.7f : 1,
             .accumulate = more);
    REQUIRE_CLOSE(out, CLOSE);
}

TEST(bf16_weights_multiply)
{
    compare_product(FORMAT_BF16, 7, 128, 1, false);
}

TEST(f32_and_f16_weights_multiply_with_a_bias)
{
    compare_product(FORMAT_F32, 5, 96, 2, true);
    compare_product(FORMAT_F16, 5, 32, 1, true);
}

TEST(slow_products_of_any_shape)
{
    const format_id ids[] = {FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_Q4_K};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        const size_t block = ids[i] == FORMAT_Q4_K ? 256 : 32;
        compare_product(ids[i], 1, block, 1, false);
        compare_product(ids[i], 3301, block, 1, true);
        compare_product(ids[i], 109, 2048 + 3 * block, 11, i % 2);
    }
}

/* Against float64: where a sum nearly cancels, the CPU's own f32 is no reference. */
static void compare_long_q4_k(size_t rows)
{
    enum { K = 5120 };
    twin *pair = tenstorrent_twin();
    const backend_matrix shape = twin_shape(FORMAT_Q4_K, rows, K);
    const void *stored = twin_random_weights(pair, shape.format, rows * K);
    const twin_matrix matrix = twin_load(pair, shape, stored, NULL);
    const twin_buffer in = twin_floats(pair, K, 1), out = twin_floats(pair, rows, 1);
    TWIN_RUN_ON_DEVICE(pair, matmul, .in = in.on[side], .n_rows = 1, .n_matrices = 1,
                       .matrices = {matrix.on[side]}, .out = {out.on[side]}, .scale = 1);
    const float *x = twin_read(pair, in, TWIN_CPU), *device = twin_read(pair, out, TWIN_DEVICE);
    float *weights = twin_host(pair, rows * K * sizeof *weights);
    format_decode(shape.format, stored, rows * K, weights);
    double worst = 0;
    for (size_t r = 0; r < rows; r++) {
        double exact = 0;
        for (size_t i = 0; i < K; i++)
            exact += (double)weights[r * K + i] * x[i];
        REQUIRE(isfinite(device[r]));
        worst = fmax(worst, fabs((device[r] - exact) / exact));
    }
    print_message("worst relative error %.2g\n", worst);
    REQUIRE(worst < 2e-4);
}

TEST(q4_k_sums_5120_products_in_f32)
{
    compare_long_q4_k(4);
}

TEST(slow_q4_k_sums_5120_products_in_many_rows)
{
    compare_long_q4_k(64);
}

static backend_ffn shapes_of(format_id gate, format_id up, format_id down, size_t columns,
                             size_t width)
{
    return (backend_ffn){twin_shape(gate, width, columns), twin_shape(up, width, columns),
                         twin_shape(down, columns, width)};
}

TEST(slow_an_ffn_takes_more_rows_than_the_scratch)
{
    enum { ROWS = 35, COLUMNS = 64 };
    twin *pair = tenstorrent_twin();
    const backend_ffn shapes = shapes_of(FORMAT_BF16, FORMAT_F16, FORMAT_Q4_K, COLUMNS, 256);
    const twin_matrix gate = twin_random_matrix(pair, shapes.gate);
    const twin_matrix up = twin_random_matrix(pair, shapes.up);
    const twin_matrix down = twin_random_matrix(pair, shapes.down);
    const twin_buffer in = twin_floats(pair, (size_t)ROWS * COLUMNS, 1);
    const twin_buffer out = twin_floats(pair, (size_t)ROWS * COLUMNS, 1);
    TWIN_RUN(pair, ffn, .out = out.on[side], .in = in.on[side], .n_rows = ROWS,
             .ffn = {gate.on[side], up.on[side], down.on[side]}, .scale = 0.7f, .accumulate = true);
    REQUIRE_CLOSE(out, CLOSE);
}

/* Every other expert has a slot. */
static twin_routing make_layer(backend_ffn shapes, size_t n_rows, size_t n_experts, size_t skew)
{
    twin *pair = tenstorrent_twin();
    twin_routing layer = {pair, .n_rows = n_rows, .n_chosen = size_min(n_experts, 3), .every = 2};
    layer.experts = twin_random_experts(pair, shapes, n_experts, skew);
    layer.choices = twin_random_choices(pair, n_rows, layer.n_chosen, n_experts);
    layer.in = twin_floats(pair, n_rows * shapes.gate.columns, 1);
    layer.sums = twin_zeros(pair, n_rows * shapes.gate.columns * sizeof(int64_t));
    return layer;
}

static void compare_experts(backend_ffn shapes, size_t n_rows, size_t n_experts, size_t skew)
{
    const twin_routing layer = make_layer(shapes, n_rows, n_experts, skew);
    const twin_buffer out = twin_zeros(layer.pair, layer.in.bytes);
    twin_route_on_cpu(&layer);
    twin_route_on_device(&layer);
    TWIN_RUN(layer.pair, add_sums, .out = out.on[side], .sums = layer.sums.on[side],
             .n_rows = n_rows, .width = shapes.gate.columns, .scale = 1);
    REQUIRE_CLOSE(out, CLOSE);
    REQUIRE_SAME_BYTES(layer.pair, layer.sums);
}

TEST(an_fp8_expert_runs_from_its_slot)
{
    compare_experts(shapes_of(FORMAT_FP8, FORMAT_FP8, FORMAT_FP8, 32, 32), 1, 2, 0);
}

TEST(slow_experts_of_any_format_and_alignment)
{
    backend_ffn fp8 = shapes_of(FORMAT_FP8, FORMAT_FP8, FORMAT_FP8, 1184, 160);
    compare_experts(fp8, 2, 4, 0);
    fp8.gate.scales =
        (backend_scales){format_get(FORMAT_BF16), .block_rows = 32, .block_columns = 96};
    compare_experts(fp8, 1, 3, 2);
    compare_experts(shapes_of(FORMAT_Q4_K, FORMAT_Q4_K, FORMAT_Q4_K, 256, 1280), 1, 3, 0);
    compare_experts(shapes_of(FORMAT_Q4_K, FORMAT_BF16, FORMAT_F16, 256, 32), 2, 5, 6);
    compare_experts(shapes_of(FORMAT_F32, FORMAT_FP8, FORMAT_BF16, 64, 32), 35, 7, 7);
}

TEST(slow_an_output_that_does_not_fit_fails_the_next_wait)
{
    const twin_routing layer =
        make_layer(shapes_of(FORMAT_F32, FORMAT_F32, FORMAT_F32, 32, 32), 1, 1, 0);
    layer.choices->weight = 1e30f;
    twin_route_on_device(&layer);
    weir_error why;
    REQUIRE(backend_finish(layer.pair->on[TWIN_DEVICE], &why) == WEIR_NUMERIC);
    REQUIRE_OK(backend_finish(layer.pair->on[TWIN_DEVICE], &why), why);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bf16_weights_multiply),
        cmocka_unit_test(f32_and_f16_weights_multiply_with_a_bias),
        cmocka_unit_test(q4_k_sums_5120_products_in_f32),
        cmocka_unit_test(an_fp8_expert_runs_from_its_slot),
        cmocka_unit_test(slow_products_of_any_shape),
        cmocka_unit_test(slow_q4_k_sums_5120_products_in_many_rows),
        cmocka_unit_test(slow_an_ffn_takes_more_rows_than_the_scratch),
        cmocka_unit_test(slow_experts_of_any_format_and_alignment),
        cmocka_unit_test(slow_an_output_that_does_not_fit_fails_the_next_wait),
    };
    return tenstorrent_finish(RUN_TESTS(tests, argc, argv));
}
