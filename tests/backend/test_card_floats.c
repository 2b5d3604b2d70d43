/* Products that a device runs in floating point: float weights, and any weights when exact. */
#include <math.h>

#include "card_formats.h"
#include "float_cases.h"

static const format_id float_formats[] = {FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_FP8};

static void compare_product(twin *pair, const twin_matrix *w, size_t n_rows, bool exact)
{
    const twin_buffer in = twin_floats(pair, n_rows * w->on[0].columns, 2);
    const twin_buffer out = twin_floats(pair, (n_rows + 1) * w->on[0].rows, 1);
    TWIN_RUN(pair, matmul, .in = in.on[side], .n_rows = n_rows, .n_matrices = 1,
             .matrices = {w->on[side]}, .out = {out.on[side]}, .scale = 0.7f,
             .accumulate = n_rows % 2, .exact = exact);
    REQUIRE_SAME_FLOATS(pair, out);
}

/* One entry, a few, and a tile and a bit of the many-row kernel. */
static void compare_each_kernel(twin *pair, const twin_matrix *w, bool exact)
{
    compare_product(pair, w, 1, exact);
    compare_product(pair, w, 6, exact);
    compare_product(pair, w, 35, exact);
}

static void give_bias(twin *pair, twin_matrix *w)
{
    const twin_buffer bias = twin_floats(pair, w->on[0].rows, 1);
    for (int side = 0; side < TWIN_SIDES; side++)
        w->on[side].bias = bias.on[side];
}

/* The longest rows wrap the ring of stages, and outlast the inputs that are held at once. */
TEST(float_weights_give_the_cpus_bits)
{
    const size_t shapes[][2] = {{1, 32}, {67, 96}, {131, 672}, {9, 8192 + 2208}};
    for (precision mode = FAST; mode <= EXACT; mode++) {
        twin *pair = open_for(mode, 35, shapes[3][1]);
        for (size_t i = 0; i < COUNT_OF(float_formats) * COUNT_OF(shapes); i++) {
            const size_t *shape = shapes[i % COUNT_OF(shapes)];
            twin_matrix w = twin_random_matrix(
                pair, twin_shape(float_formats[i / COUNT_OF(shapes)], shape[0], shape[1]));
            if (i % 2)
                give_bias(pair, &w);
            compare_each_kernel(pair, &w, false);
        }
        twin_close(pair);
    }
}

/* The rows in a tile depend on how many processors the matrix would fill. */
TEST(tiles_of_every_height_give_the_cpus_bits)
{
    twin *pair = open_for(FAST, 1100, 544);
    for (size_t rows = 19; rows < 2500; rows = rows * 7 / 4) {
        const twin_matrix w =
            twin_random_matrix(pair, twin_shape(rows % 2 ? FORMAT_FP8 : FORMAT_BF16, rows, 544));
        compare_product(pair, &w, 1, false);
        compare_product(pair, &w, 2, false);
    }
    const twin_matrix narrow = twin_random_matrix(pair, twin_shape(FORMAT_BF16, 70, 32));
    compare_product(pair, &narrow, 1100, false); /* two bands of entries */
    twin_close(pair);
}

TEST(an_exact_product_decodes_every_format)
{
    twin *pair = open_for(NATIVE, 35, 1280); /* which must not touch an exact product */
    for (format_id id = taken_from(pair, 0); id < FORMAT_COUNT; id = taken_from(pair, id + 1)) {
        const size_t columns = format_get(id)->block_weights > NUMERICS_BLOCK ? 1280 : 1120;
        const twin_matrix w = twin_random_matrix(pair, twin_shape(id, 21, columns));
        compare_each_kernel(pair, &w, true);
    }
    twin_close(pair);
}

TEST(scales_that_change_within_a_block_give_the_cpus_bits)
{
    twin *pair = open_for(FAST, 35, 160);
    for (size_t group = 16; group <= 48; group += 32) {
        backend_matrix shape = twin_shape(FORMAT_INT4, 37, 160);
        shape.scales.block_columns = group;
        const twin_matrix w = twin_random_matrix(pair, shape);
        compare_each_kernel(pair, &w, false);
    }
    twin_close(pair);
}

TEST(fp8_takes_scales_of_any_format_and_block)
{
    for (precision mode = FAST; mode <= EXACT; mode++) {
        twin *pair = open_for(mode, 35, 1184);
        for (size_t variant = 0; variant < FP8_VARIANTS; variant++) {
            const twin_matrix w = twin_random_matrix(pair, fp8_shape(70, 1184, variant));
            compare_each_kernel(pair, &w, false);
        }
        twin_close(pair);
    }
}

static twin_buffer copy_shifted(twin *pair, const void *host, size_t bytes, size_t shift)
{
    const twin_buffer buffer = twin_part(twin_zeros(pair, shift + bytes), shift, bytes);
    twin_write(pair, buffer, host);
    return buffer;
}

TEST(weights_and_scales_may_have_any_alignment)
{
    const size_t shifts[] = {1, 2, 7, 8}, rows = 33, columns = 160;
    twin *pair = open_for(FAST, 35, columns);
    for (size_t i = 0; i < COUNT_OF(float_formats) * COUNT_OF(shifts); i++) {
        backend_matrix shape = twin_shape(float_formats[i / COUNT_OF(shifts)], rows, columns);
        shape.in_file_order = true;
        const size_t shift = shifts[i % COUNT_OF(shifts)], count = rows * columns;
        const twin_buffer weights =
            copy_shifted(pair, twin_random_weights(pair, shape.format, count),
                         format_bytes(shape.format, count), shift);
        twin_buffer scales = {0};
        if (shape.scales.format)
            scales = copy_shifted(pair, twin_random_scales(pair, &shape), twin_scales_bytes(&shape),
                                  shift);
        twin_matrix w = {{shape, shape}};
        for (int side = 0; side < TWIN_SIDES; side++) {
            w.on[side].weights = weights.on[side];
            w.on[side].scales.values = scales.on[side];
        }
        compare_each_kernel(pair, &w, false);
        compare_product(pair, &w, 2, true);
    }
    twin_close(pair);
}

TEST(extreme_inputs_give_the_cpus_bits)
{
    const float extremes[] = {0,         -0.0f,     1e-40f,  0x1.fffp-127f, -2e-38f,
                              0x1.01p0f, 0x1.03p0f, 3.4e38f, -INFINITY,     NAN};
    const size_t rows = 20, columns = 160;
    twin *pair = open_for(FAST, rows, columns);
    float *values = twin_host(pair, rows * columns * sizeof *values);
    for (size_t i = 0; i < rows * columns; i++) /* later rows take more kinds */
        values[i] = extremes[(random_bits(&pair->seed) >> 8) % (1 + i / columns / 2)];
    const twin_buffer in = twin_copy(pair, values, rows * columns * sizeof *values);
    for (size_t i = 0; i < 2 * COUNT_OF(float_formats); i++) {
        const twin_matrix w =
            twin_random_matrix(pair, twin_shape(float_formats[i / 2], 40, columns));
        const size_t first = i % 2 ? 4 : 0;
        const twin_buffer out = twin_zeros(pair, rows * 40 * sizeof(float));
        multiply(pair, TWIN_CPU, &w, twin_part(in, first * columns * sizeof(float), 0),
                 rows - first, out);
        REQUIRE_SAME_FLOATS(pair, out);
    }
    twin_close(pair);
}

TEST(several_matrices_share_a_launch)
{
    const size_t counts[] = {1, 5, 20}, heights[] = {35, 1, 64, 70}, columns = 288;
    twin *pair = open_for(FAST, 20, columns);
    for (size_t i = 0; i < 2 * COUNT_OF(counts); i++) {
        const size_t n_rows = counts[i / 2];
        const twin_buffer in = twin_floats(pair, n_rows * columns, 1);
        twin_matrix w[OP_MATMUL_MAX_MATRICES];
        twin_buffer out[OP_MATMUL_MAX_MATRICES];
        for (size_t m = 0; m < COUNT_OF(w); m++) {
            w[m] = twin_random_matrix(pair, i % 2 ? fp8_shape(heights[m], columns, m)
                                                  : twin_shape(FORMAT_BF16, heights[m], columns));
            out[m] = twin_floats(pair, n_rows * heights[m] + 1, 1);
        }
        give_bias(pair, &w[2]);
        TWIN_RUN(pair, matmul, .in = in.on[side], .n_rows = n_rows, .n_matrices = COUNT_OF(w),
                 .matrices = {w[0].on[side], w[1].on[side], w[2].on[side], w[3].on[side]},
                 .out = {out[0].on[side], out[1].on[side], out[2].on[side], out[3].on[side]},
                 .scale = 1);
        for (size_t m = 0; m < COUNT_OF(w); m++)
            REQUIRE_SAME_FLOATS(pair, out[m]);
    }
    twin_close(pair);
}

/* Gate and up share a tile, unless their scales change at different columns. */
TEST(an_ffn_of_float_weights_gives_the_cpus_bits)
{
    const size_t counts[] = {1, 5, 35}, hidden = 288, width = 96;
    const backend_matrix pairs[][2] = {
        {twin_shape(FORMAT_BF16, width, hidden), twin_shape(FORMAT_BF16, width, hidden)},
        {twin_shape(FORMAT_F16, width, hidden), twin_shape(FORMAT_F32, width, hidden)},
        {fp8_shape(width, hidden, 1), fp8_shape(width, hidden, 1)},
        {fp8_shape(width, hidden, 0), fp8_shape(width, hidden, 2)}};
    for (precision mode = FAST; mode <= EXACT; mode++) {
        twin *pair = open_for(mode, 35, hidden);
        for (size_t i = 0; i < COUNT_OF(pairs) * COUNT_OF(counts); i++) {
            const backend_matrix *shapes = pairs[i / COUNT_OF(counts)];
            const size_t n_rows = counts[i % COUNT_OF(counts)];
            twin_matrix gate = twin_random_matrix(pair, shapes[0]);
            twin_matrix up = twin_random_matrix(pair, shapes[1]);
            const twin_matrix down =
                twin_random_matrix(pair, twin_shape(shapes[0].format->id, hidden, width));
            give_bias(pair, i % 2 ? &gate : &up);
            const twin_buffer in = twin_floats(pair, n_rows * hidden, 1);
            const twin_buffer out = twin_floats(pair, n_rows * hidden, 1);
            TWIN_RUN(pair, ffn, .out = out.on[side], .in = in.on[side], .n_rows = n_rows,
                     .ffn = {gate.on[side], up.on[side], down.on[side]}, .scale = 0.5f,
                     .accumulate = i % 2);
            REQUIRE_SAME_FLOATS(pair, out);
        }
        twin_close(pair);
    }
}

TEST(float_weights_give_the_cpus_bits_at_real_widths)
{
    if (!twin_is_real())
        SKIP("too large for the emulation");
    twin *pair = open_for(FAST, 300, 6144);
    for (size_t i = 0; i < COUNT_OF(float_formats); i++) {
        const twin_matrix w = twin_random_matrix(pair, twin_shape(float_formats[i], 4099, 6144));
        compare_each_kernel(pair, &w, false);
        compare_product(pair, &w, 300, false);
    }
    twin_close(pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float_weights_give_the_cpus_bits),
        cmocka_unit_test(tiles_of_every_height_give_the_cpus_bits),
        cmocka_unit_test(an_exact_product_decodes_every_format),
        cmocka_unit_test(scales_that_change_within_a_block_give_the_cpus_bits),
        cmocka_unit_test(fp8_takes_scales_of_any_format_and_block),
        cmocka_unit_test(weights_and_scales_may_have_any_alignment),
        cmocka_unit_test(extreme_inputs_give_the_cpus_bits),
        cmocka_unit_test(several_matrices_share_a_launch),
        cmocka_unit_test(an_ffn_of_float_weights_gives_the_cpus_bits),
        cmocka_unit_test(float_weights_give_the_cpus_bits_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
