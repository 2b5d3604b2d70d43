/* What a device's float products are worth, judged without the CPU's kernels: each stored pattern,
 * float64 references, and the promise of the native precision. */
#include <math.h>
#include <string.h>

#include "float_cases.h"
#include "format/scalar.h"
#include "support/twin_experts.h"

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

static const format_id native_formats[] = {FORMAT_BF16, FORMAT_FP8};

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

/* One row's choices each find their slot; many rows' are listed by expert. */
TEST(native_experts_do_not_depend_on_the_rows_beside_them)
{
    const size_t most = 90, hidden = 160, width = 96, n_experts = 3, n_chosen = 2;
    twin *pair = twin_open(&(twin_options){.limits = {.rows = most,
                                                      .columns = hidden,
                                                      .ffn_width = width,
                                                      .n_experts = n_experts,
                                                      .n_chosen = n_chosen,
                                                      .expert_width = width},
                                           .native = true});
    const twin_buffer in = twin_floats(pair, most * hidden, 1);
    const twin_buffer choices =
        twin_copy(pair, twin_random_choices(pair, most, n_chosen, n_experts),
                  most * n_chosen * sizeof(backend_choice));
    for (size_t i = 0; i < COUNT_OF(native_formats); i++) {
        const backend_matrix up = twin_shape(native_formats[i], width, hidden);
        const backend_ffn shapes = {up, up, twin_shape(native_formats[i], hidden, width)};
        const twin_experts experts = twin_random_experts(pair, shapes, n_experts, 2 * i);
        const twin_buffer slots = twin_slots(pair, &experts, 1);
        const float *results[2];
        for (size_t alone = 0; alone < 2; alone++) {
            const size_t n_rows = alone ? 1 : most;
            const twin_buffer sums = twin_zeros(pair, n_rows * hidden * sizeof(int64_t));
            const twin_buffer out = twin_zeros(pair, n_rows * hidden * sizeof(float));
            TWIN_RUN_ON_DEVICE(pair, slot_experts, .sums = sums.on[side], .in = in.on[side],
                               .choices = choices.on[side], .slots = slots.on[side],
                               .n_rows = n_rows, .n_experts = n_experts, .n_chosen = n_chosen,
                               .ffn = experts.ffn);
            TWIN_RUN_ON_DEVICE(pair, add_sums, .out = out.on[side], .sums = sums.on[side],
                               .n_rows = n_rows, .width = hidden, .scale = 1);
            results[alone] = twin_read(pair, out, TWIN_DEVICE);
        }
        REQUIRE(results[0][0] != 0);
        assert_memory_equal(results[0], results[1], hidden * sizeof(float));
    }
    twin_close(pair);
}

TEST(native_products_match_float64_at_real_widths)
{
    if (!twin_is_real())
        SKIP("too large for the emulation");
    check_against_float64(NATIVE, twin_shape(FORMAT_BF16, 515, 6144), 140);
    check_against_float64(NATIVE, twin_shape(FORMAT_FP8, 515, 6144), 140);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_bf16_pattern_decodes_as_on_the_cpu),
        cmocka_unit_test(every_f16_pattern_decodes_as_on_the_cpu),
        cmocka_unit_test(every_fp8_pattern_decodes_as_on_the_cpu),
        cmocka_unit_test(bf16_with_an_odd_width_and_an_odd_number_of_blocks_matches_float64),
        cmocka_unit_test(fp8_is_scaled_exactly_once),
        cmocka_unit_test(a_native_row_does_not_depend_on_the_rows_beside_it),
        cmocka_unit_test(a_native_ffn_does_not_depend_on_the_rows_beside_it),
        cmocka_unit_test(native_experts_do_not_depend_on_the_rows_beside_them),
        cmocka_unit_test(native_products_match_float64_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
