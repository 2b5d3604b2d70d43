/* Products that a device runs in floating point: float weights, and any weights when exact. */
#include <math.h>
#include <string.h>

#include "format/scalar.h"
#include "support/twin.h"

typedef enum { FAST, EXACT, NATIVE } precision;

static const format_id float_formats[] = {FORMAT_F32, FORMAT_F16, FORMAT_BF16, FORMAT_FP8};
static const format_id native_formats[] = {FORMAT_BF16, FORMAT_FP8};

static twin *open_for(precision mode, size_t rows, size_t columns)
{
    return twin_open(&(twin_options){.limits = {.rows = rows, .columns = columns, .ffn_width = 256},
                                     .exact = mode == EXACT,
                                     .native = mode == NATIVE});
}

static void multiply(twin *pair, int first_side, const twin_matrix *w, twin_buffer in,
                     size_t n_rows, twin_buffer out)
{
    TWIN_RUN_FROM(first_side, pair, matmul, .in = in.on[side], .n_rows = n_rows, .n_matrices = 1,
                  .matrices = {w->on[side]}, .out = {out.on[side]}, .scale = 1);
}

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
            twin_random_matrix(pair, twin_shape(native_formats[rows % 2], rows, 544));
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
    for (format_id id = 0; id < FORMAT_COUNT; id++) {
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

static backend_matrix fp8_shape(size_t rows, size_t columns, size_t variant)
{
    const backend_scales planes[] = {{format_get(FORMAT_F32), 128, 128, {0}},
                                     {format_get(FORMAT_BF16), 32, 32, {0}},
                                     {format_get(FORMAT_F16), 64, 96, {0}},
                                     {format_get(FORMAT_F32), 32, 256, {0}}};
    backend_matrix shape = twin_shape(FORMAT_FP8, rows, columns);
    shape.scales = planes[variant];
    return shape;
}

enum { FP8_VARIANTS = 4 };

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

/* ---- Every pattern ----
 * No op returns a weight, so each pattern gets a row, which an input of ones sums. The row's other
 * weights are -0, and its first block underflows to -0 in every lane, so even a zero keeps its
 * sign. An FMA flushes an f32 denormal to a zero of its sign, which is what BF16's denormals must
 * give; those of F16 and FP8 are normal in f32. A NaN must give a NaN, with any payload. */

enum { PATTERN_COLUMNS = 2 * NUMERICS_BLOCK };

static twin_matrix matrix_of_patterns(twin *pair, const format *kind)
{
    const size_t bytes = kind->block_bytes, n_patterns = (size_t)1 << 8 * bytes;
    uint8_t *weights = twin_host(pair, n_patterns * PATTERN_COLUMNS * bytes), *at = weights;
    for (size_t pattern = 0; pattern < n_patterns; pattern++) {
        for (size_t column = 0; column < PATTERN_COLUMNS; column++, at += bytes) {
            const size_t value = column < NUMERICS_BLOCK ? (bytes == 1 ? 0x01 : 0x0080)
                                 : column - NUMERICS_BLOCK == pattern % 31 ? pattern
                                                                           : n_patterns / 2;
            memcpy(at, &value, bytes);
        }
    }
    return twin_load(pair, twin_shape(kind->id, n_patterns, PATTERN_COLUMNS), weights,
                     (float[]){1, 1});
}

static void check_patterns(format_id id, precision mode, size_t n_rows)
{
    const format *kind = format_get(id);
    twin *pair = open_for(mode, n_rows, PATTERN_COLUMNS);
    const twin_matrix w = matrix_of_patterns(pair, kind);
    const size_t n_patterns = w.on[0].rows, n_inputs = n_rows * PATTERN_COLUMNS;
    /* These two start some sums from +0, whatever underflows. */
    const bool keeps_sign = mode == EXACT || (mode == FAST && id != FORMAT_FP8);
    float *inputs = twin_host(pair, n_inputs * sizeof *inputs);
    for (size_t i = 0; i < n_inputs; i++)
        inputs[i] = i % PATTERN_COLUMNS >= NUMERICS_BLOCK ? 1 : keeps_sign ? -0x1p-126f : 0;
    const twin_buffer out = twin_zeros(pair, n_rows * n_patterns * sizeof(float));
    multiply(pair, TWIN_CPU, &w, twin_copy(pair, inputs, n_inputs * sizeof *inputs), n_rows, out);
    REQUIRE_SAME_FLOATS(pair, out);
    const float *sums = twin_read(pair, out, TWIN_DEVICE);
    for (size_t i = 0; i < n_rows * n_patterns; i++) {
        const size_t pattern = i % n_patterns;
        float decoded;
        format_decode(kind, (const uint8_t *)&pattern, 1, &decoded);
        uint32_t expected = float_bits(decoded);
        if (!(expected & 0x7f800000))
            expected &= keeps_sign ? 0x80000000 : 0;
        if (isnan(decoded))
            REQUIRE(isnan(sums[i]));
        else
            assert_int_equal(float_bits(sums[i]), expected);
    }
    twin_close(pair);
}

TEST(every_bf16_pattern_decodes_as_on_the_cpu)
{
    check_patterns(FORMAT_BF16, FAST, 1);
    check_patterns(FORMAT_BF16, FAST, 17);
    check_patterns(FORMAT_BF16, NATIVE, 1);
}

TEST(every_f16_pattern_decodes_as_on_the_cpu)
{
    check_patterns(FORMAT_F16, FAST, 1);
    check_patterns(FORMAT_F16, FAST, 17);
}

TEST(every_fp8_pattern_decodes_as_on_the_cpu)
{
    for (precision mode = FAST; mode <= NATIVE; mode++) {
        check_patterns(FORMAT_FP8, mode, 1);
        check_patterns(FORMAT_FP8, mode, 33);
    }
}

/* ---- Against float64 ---- */

/* The error is counted in units of 2^-24 of the sum of the terms' magnitudes: each rounding on a
 * term's way to the result adds at most one. A lane has columns / 16 FMAs and at most half as many
 * for scales, the tree has 4 additions, and an exact product rounds each scaled weight.
 * A tensor core aligns 16 products and a sum to the largest, keeps 24 bits or more of each, and
 * truncates: under two units for each of the 17 and for the result. A run has at most 8 such steps,
 * and there is an FMA for each run. */
static double roundings(precision mode, size_t columns)
{
    const size_t n_blocks = columns / NUMERICS_BLOCK;
    return (double)(mode == NATIVE ? (size_t)8 * 2 * 18 + n_blocks : 3 * n_blocks + 5);
}

static void check_against_float64(precision mode, backend_matrix shape, size_t n_rows)
{
    const size_t columns = shape.columns, count = shape.rows * columns;
    twin *pair = open_for(mode, n_rows, columns);
    const uint8_t *stored = twin_random_weights(pair, shape.format, count);
    const uint8_t *plane = twin_random_scales(pair, &shape);
    const twin_matrix w = twin_load(pair, shape, stored, plane);
    const twin_buffer in = twin_floats(pair, n_rows * columns, 2);
    const twin_buffer out = twin_zeros(pair, n_rows * shape.rows * sizeof(float));
    multiply(pair, TWIN_DEVICE, &w, in, n_rows, out);
    const float *inputs = twin_read(pair, in, TWIN_CPU), *sums = twin_read(pair, out, TWIN_DEVICE);

    float *codes = twin_host(pair, count * sizeof *codes);
    double *weights = twin_host(pair, count * sizeof *weights);
    format_decode(shape.format, stored, count, codes);
    for (size_t i = 0; i < count; i++) {
        const backend_scales *scales = &shape.scales;
        float scale = 1;
        if (scales->format) {
            const size_t index =
                i / columns / scales->block_rows * size_divide_up(columns, scales->block_columns) +
                i % columns / scales->block_columns;
            format_decode(scales->format, plane + format_bytes(scales->format, index), 1, &scale);
        }
        weights[i] = (double)codes[i] * scale;
    }
    for (size_t i = 0; i < n_rows * shape.rows; i++) {
        const float *x = inputs + i / shape.rows * columns;
        double sum = 0, magnitude = 0;
        for (size_t k = 0; k < columns; k++) {
            const double term = weights[i % shape.rows * columns + k] *
                                (mode == EXACT ? x[k] : bf16_to_float(bf16_from_float(x[k])));
            sum += term;
            magnitude += fabs(term);
        }
        REQUIRE(magnitude > 0);
        REQUIRE(fabs(sums[i] - sum) <= roundings(mode, columns) * 0x1p-24 * magnitude);
    }
    twin_close(pair);
}

TEST(bf16_with_an_odd_width_and_an_odd_number_of_blocks_matches_float64)
{
    for (precision mode = FAST; mode <= NATIVE; mode++) {
        check_against_float64(mode, twin_shape(FORMAT_BF16, 131, 21 * (size_t)NUMERICS_BLOCK), 5);
        check_against_float64(mode, twin_shape(FORMAT_BF16, 131, 21 * (size_t)NUMERICS_BLOCK), 37);
    }
}

/* Scales are near 1/1800 and differ between blocks, so no other use of them comes close. */
TEST(fp8_is_scaled_exactly_once)
{
    for (precision mode = FAST; mode <= NATIVE; mode++) {
        for (size_t variant = 0; variant < FP8_VARIANTS; variant++) {
            check_against_float64(mode, fp8_shape(131, 672, variant), 3);
            check_against_float64(mode, fp8_shape(131, 672, variant), 33);
        }
    }
}

/* ---- The native precision ---- */

TEST(a_native_row_does_not_depend_on_the_rows_beside_it)
{
    const size_t counts[] = {1, 2, 3, 11, 70}, most = 133, rows = 37, columns = 4256;
    twin *pair = open_for(NATIVE, most, columns);
    const twin_buffer in = twin_floats(pair, most * columns, 2);
    const twin_buffer all = twin_zeros(pair, most * rows * sizeof(float));
    for (size_t variant = 0; variant <= FP8_VARIANTS; variant++) {
        const twin_matrix w = twin_random_matrix(
            pair, variant < FP8_VARIANTS ? fp8_shape(rows, columns, variant)
                                         : twin_shape(FORMAT_BF16, rows, columns));
        multiply(pair, TWIN_DEVICE, &w, in, most, all);
        const float *expected = twin_read(pair, all, TWIN_DEVICE);
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            const size_t first = most - counts[i];
            const twin_buffer out = twin_zeros(pair, counts[i] * rows * sizeof(float));
            multiply(pair, TWIN_DEVICE, &w, twin_part(in, first * columns * sizeof(float), 0),
                     counts[i], out);
            assert_memory_equal(twin_read(pair, out, TWIN_DEVICE), expected + first * rows,
                                out.bytes);
        }
    }
    twin_close(pair);
}

TEST(a_native_ffn_does_not_depend_on_the_rows_beside_it)
{
    const size_t most = 40, hidden = 288, width = 96;
    twin *pair = open_for(NATIVE, most, hidden);
    const twin_buffer in = twin_floats(pair, most * hidden, 1);
    for (size_t i = 0; i < COUNT_OF(native_formats); i++) {
        const format_id id = native_formats[i];
        const twin_matrix gate = twin_random_matrix(pair, twin_shape(id, width, hidden));
        const twin_matrix up = twin_random_matrix(pair, twin_shape(id, width, hidden));
        const twin_matrix down = twin_random_matrix(pair, twin_shape(id, hidden, width));
        const float *results[2];
        for (size_t alone = 0; alone < 2; alone++) {
            const twin_buffer out = twin_zeros(pair, most * hidden * sizeof(float));
            TWIN_RUN_ON_DEVICE(pair, ffn, .out = out.on[side], .in = in.on[side],
                               .n_rows = alone ? 1 : most,
                               .ffn = {gate.on[side], up.on[side], down.on[side]}, .scale = 1);
            results[alone] = twin_read(pair, out, TWIN_DEVICE);
        }
        REQUIRE(results[0][0] != 0 && isfinite(results[0][0]));
        assert_memory_equal(results[0], results[1], hidden * sizeof(float));
    }
    twin_close(pair);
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
    check_against_float64(NATIVE, twin_shape(FORMAT_BF16, 515, 6144), 140);
    check_against_float64(NATIVE, twin_shape(FORMAT_FP8, 515, 6144), 140);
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
        cmocka_unit_test(every_bf16_pattern_decodes_as_on_the_cpu),
        cmocka_unit_test(every_f16_pattern_decodes_as_on_the_cpu),
        cmocka_unit_test(every_fp8_pattern_decodes_as_on_the_cpu),
        cmocka_unit_test(bf16_with_an_odd_width_and_an_odd_number_of_blocks_matches_float64),
        cmocka_unit_test(fp8_is_scaled_exactly_once),
        cmocka_unit_test(a_native_row_does_not_depend_on_the_rows_beside_it),
        cmocka_unit_test(a_native_ffn_does_not_depend_on_the_rows_beside_it),
        cmocka_unit_test(float_weights_give_the_cpus_bits_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
