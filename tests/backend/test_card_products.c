/* A device's matmul over integer weights gives the CPU's bits. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "card_formats.h"

/* The first from `id` on, or FORMAT_COUNT. */
static format_id integer_from(const twin *pair, format_id id)
{
    while ((id = taken_from(pair, id)) < FORMAT_COUNT && !format_get(id)->unpack)
        id++;
    return id;
}

/* One for each way of adding a group. */
static const format_id kinds[] = {FORMAT_Q8_0, FORMAT_Q4_K, FORMAT_Q6_K, FORMAT_Q2_K};

static twin *open_for(size_t n_rows, size_t columns)
{
    return twin_open(&(twin_options){.limits = {.rows = n_rows, .columns = columns}});
}

static void compare_product(twin *pair, twin_matrix matrix, twin_buffer in, size_t n_rows)
{
    const twin_buffer out = twin_floats(pair, n_rows * matrix.on[0].rows + 1, 1);
    TWIN_RUN(pair, matmul, .in = in.on[side], .n_rows = n_rows, .n_matrices = 1,
             .matrices = {matrix.on[side]}, .out = {out.on[side]}, .scale = 1);
    REQUIRE_SAME_FLOATS(pair, out);
}

static void compare_shape(twin *pair, backend_matrix shape, size_t n_rows)
{
    compare_product(pair, twin_random_matrix(pair, shape),
                    twin_floats(pair, n_rows * shape.columns, 2), n_rows);
}

/* Its last quad is short if the format allows. */
static size_t odd_columns(format_id id)
{
    return size_round_up(672, format_get(id)->block_weights);
}

static twin_buffer copy_skewed(twin *pair, const void *host, size_t bytes, size_t skew)
{
    uint8_t *padded = twin_host(pair, skew + bytes);
    memcpy(padded + skew, host, bytes);
    return twin_part(twin_copy(pair, padded, skew + bytes), skew, bytes);
}

static twin_matrix load_skewed(twin *pair, backend_matrix shape, const void *weights, size_t skew)
{
    shape.in_file_order = true;
    const twin_buffer stored =
        copy_skewed(pair, weights, shape.rows * format_bytes(shape.format, shape.columns), skew);
    const twin_buffer plane =
        shape.scales.format
            ? copy_skewed(pair, twin_random_scales(pair, &shape), twin_scales_bytes(&shape), skew)
            : (twin_buffer){0};
    twin_matrix matrix = {{shape, shape}};
    for (int side = 0; side < TWIN_SIDES; side++) {
        matrix.on[side].weights = stored.on[side];
        matrix.on[side].scales.values = plane.on[side];
    }
    return matrix;
}

TEST(a_format_without_kernels_is_refused_by_name)
{
    twin *pair = open_for(1, 256);
    size_t n_taken = 0;
    for (format_id id = taken_from(pair, 0); id < FORMAT_COUNT; id = taken_from(pair, id + 1))
        n_taken++;
    assert_true(n_taken >= 29); /* so that the other tests cannot lose one in silence */

    format later = *format_get(FORMAT_Q4_0);
    later.id = FORMAT_COUNT;
    later.name = "Q4_LATER";
    const backend_matrix matrix = {.format = &later, .rows = 32, .columns = 256};
    const backend *device = pair->on[TWIN_DEVICE];
    weir_error why;
    assert_int_equal(device->ops->check_matrix(device, &matrix, &why), WEIR_UNSUPPORTED);
    assert_non_null(strstr(why.message, "Q4_LATER"));
    twin_close(pair);
}

TEST(every_format_multiplies_few_and_many_rows)
{
    twin *pair = open_for(19, 768);
    for (format_id id = integer_from(pair, 0); id < FORMAT_COUNT; id = integer_from(pair, id + 1)) {
        compare_shape(pair, twin_shape(id, 45, odd_columns(id)), 1 + id % 8);
        compare_shape(pair, twin_shape(id, 45, odd_columns(id)), 19);
    }
    twin_close(pair);
}

TEST(weights_scales_and_inputs_may_be_unaligned)
{
    twin *pair = open_for(9, 768);
    for (format_id id = integer_from(pair, 0); id < FORMAT_COUNT; id = integer_from(pair, id + 1)) {
        const backend_matrix shape = twin_shape(id, 21, odd_columns(id));
        const void *weights = twin_random_weights(pair, shape.format, shape.rows * shape.columns);
        const size_t bytes = 9 * shape.columns * sizeof(float);
        const twin_buffer in = twin_part(twin_floats(pair, 9 * shape.columns + 1, 1), 4, bytes);
        for (size_t skew = 1; skew < 16; skew += 7)
            compare_product(pair, load_skewed(pair, shape, weights, skew), in, 1);
        compare_product(pair, load_skewed(pair, shape, weights, 11), in, 9);
    }
    twin_close(pair);
}

/* Rows of the largest codes of either sign, then blocks that are zero, tiny, huge or not finite. */
static twin_buffer extreme_inputs(twin *pair, size_t n_rows, size_t columns)
{
    const float peaks[] = {0, -0.f, FLT_MIN / 4, FLT_MIN, 127 * FLT_MIN, 1e-30f, 1e30f};
    float *in = twin_host(pair, n_rows * columns * sizeof *in);
    for (size_t i = 0; i < n_rows * columns; i++) {
        const size_t row = i / columns, block = i / NUMERICS_BLOCK;
        in[i] = row < 2    ? 1 - 2 * (float)row
                : row == 2 ? (i % NUMERICS_BLOCK ? (float)(i % 254) - 126.5f : 127) /* ties */
                : row == 3 ? peaks[block % 5] * random_float(&pair->seed)
                           : peaks[block % COUNT_OF(peaks)] * random_float(&pair->seed);
    }
    in[5 * columns + 40] = INFINITY;
    in[6 * columns + 3] = NAN;
    in[7 * columns + 70] = FLT_MAX;
    return twin_copy(pair, in, n_rows * columns * sizeof *in);
}

/* Rows of one byte throughout, and then rows of any bytes, whose scales may be anything. */
TEST(extreme_weights_and_inputs_give_the_same_bits)
{
    enum { ROWS = 24, COLUMNS = 256 };
    const uint8_t fills[] = {0, 1, 0x77, 0x7f, 0x80, 0x88, 0xf7, 0xff};
    twin *pair = open_for(10, COLUMNS);
    const twin_buffer in = extreme_inputs(pair, 10, COLUMNS);
    for (format_id id = integer_from(pair, 0); id < FORMAT_COUNT; id = integer_from(pair, id + 1)) {
        const backend_matrix shape = twin_shape(id, ROWS, COLUMNS);
        const format *kind = shape.format;
        const size_t row_bytes = format_bytes(kind, COLUMNS), n_filled = 2 * COUNT_OF(fills);
        uint8_t *weights = twin_host(pair, ROWS * row_bytes);
        for (size_t i = 0; i < ROWS * row_bytes; i++) {
            const size_t row = i / row_bytes;
            const bool in_scale = !kind->has_scale_plane && i % kind->block_bytes - kind->scale_at <
                                                                (kind->has_offset ? 4u : 2u);
            weights[i] = row >= n_filled       ? (uint8_t)(random_bits(&pair->seed) >> 24)
                         : row % 2 && in_scale ? 0x3b
                                               : fills[row / 2];
        }
        const twin_matrix matrix =
            twin_load(pair, shape, weights, twin_random_scales(pair, &shape));
        compare_product(pair, matrix, in, 8);
        compare_product(pair, matrix, in, 10);
    }
    twin_close(pair);
}

TEST(any_number_of_rows_fills_its_tiles)
{
    const size_t counts[] = {1, 8, 9, 33, 64, 81, 113, 128, 150};
    twin *pair = open_for(150, 256);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        for (size_t k = 0; k < COUNT_OF(kinds); k++)
            compare_shape(pair, twin_shape(kinds[k], k == i % 4 ? 701 : 33, 256), counts[i]);
    twin_close(pair);
}

/* These take several steps, and the longest cannot hold their inputs whole. */
TEST(long_rows_continue_their_chains)
{
    const size_t widths[] = {32, 2560, 4096, 5120, 17408};
    twin *pair = open_for(8, 17440);
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        for (size_t k = 0; k < (i ? COUNT_OF(kinds) : 1); k++) {
            const size_t columns = widths[i] + (i && k == 0 ? NUMERICS_BLOCK : 0);
            compare_shape(pair, twin_shape(kinds[k], i == 3 ? 250 : 19, columns), 1);
            compare_shape(pair, twin_shape(kinds[k], 19, columns), 8);
        }
    }
    compare_shape(pair, twin_shape(FORMAT_Q4_K, 2500, 512), 2);
    twin_close(pair);
}

TEST(scale_planes_take_any_block_length)
{
    const size_t lengths[] = {16, 32, 48, 96, 128, 448};
    twin *pair = open_for(9, 448);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        backend_matrix shape = twin_shape(i % 2 ? FORMAT_INT4 : FORMAT_INT8, 35, 448);
        shape.scales.block_columns = lengths[i];
        compare_shape(pair, shape, 2);
        compare_shape(pair, shape, 9);
    }
    twin_close(pair);
}

TEST(rotations_cover_every_segment)
{
    const size_t widths[] = {256, 1792, 6144, 16384 + 256, 65536 + 512};
    twin *pair = open_for(2, 65536 + 512);
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        compare_shape(pair, twin_shape(FORMAT_E8, 3, widths[i]), 2);
    twin_close(pair);
}

static void compare_four(twin *pair, const format_id *ids, size_t n_rows, bool accumulate,
                         bool exact)
{
    enum { COLUMNS = 512, N = OP_MATMUL_MAX_MATRICES };
    const size_t heights[N] = {70, 1, 33, 130};
    const twin_buffer in = twin_floats(pair, n_rows * COLUMNS, 1);
    twin_matrix w[N];
    twin_buffer out[N];
    for (size_t m = 0; m < N; m++) {
        w[m] = twin_random_matrix(pair, twin_shape(ids[m], heights[m], COLUMNS));
        out[m] = twin_floats(pair, n_rows * heights[m], 1);
        const twin_buffer bias = m == 1 ? (twin_buffer){0} : twin_floats(pair, heights[m], 1);
        for (int side = 0; side < TWIN_SIDES; side++)
            w[m].on[side].bias = bias.on[side];
    }
    TWIN_RUN(pair, matmul, .in = in.on[side], .n_rows = n_rows, .n_matrices = N,
             .matrices = {w[0].on[side], w[1].on[side], w[2].on[side], w[3].on[side]},
             .out = {out[0].on[side], out[1].on[side], out[2].on[side], out[3].on[side]},
             .scale = 0.3f, .accumulate = accumulate, .exact = exact);
    for (size_t m = 0; m < N; m++)
        REQUIRE_SAME_FLOATS(pair, out[m]);
}

TEST(matrices_of_any_kinds_share_an_op_with_bias_and_scale)
{
    const format_id mixed[] = {FORMAT_E8, FORMAT_INT3, FORMAT_BF16, FORMAT_Q5_K};
    twin *pair = open_for(21, 512);
    for (size_t n_rows = 3; n_rows <= 21; n_rows += 18) {
        compare_four(pair, kinds, n_rows, false, false);
        compare_four(pair, kinds, n_rows, true, false);
        compare_four(pair, mixed, n_rows, true, false);
        compare_four(pair, mixed, n_rows, false, true);
    }
    twin_close(pair);
}

/* The device gets scratch for fewer rows, as a real model's is capped. */
TEST(products_larger_than_the_scratch_run_in_waves)
{
    const format_id mixed[] = {FORMAT_Q4_K, FORMAT_Q6_K, FORMAT_E8, FORMAT_F16};
    twin *pair = open_for(41, 512);
    backend *card = pair->on[TWIN_DEVICE];
    weir_error why;
    REQUIRE_OK(card->ops->reserve(card, &(backend_limits){.rows = 4, .columns = 512}, &why), why);
    compare_four(pair, mixed, 41, true, false);
    twin_close(pair);
}

TEST(products_agree_at_real_widths)
{
    if (!twin_is_real())
        SKIP("it needs a card");
    const size_t counts[] = {1, 5, 40, 700};
    twin *pair = open_for(700, 4096);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        compare_shape(pair, twin_shape(FORMAT_Q4_K, 2048, 4096), counts[i]);
        compare_shape(pair, twin_shape(FORMAT_Q6_K, i < 2 ? 40000 : 5000, 2048), counts[i]);
        compare_shape(pair, twin_shape(FORMAT_Q8_0, 5000, 2880), counts[i]);
    }
    twin_close(pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_format_without_kernels_is_refused_by_name),
        cmocka_unit_test(every_format_multiplies_few_and_many_rows),
        cmocka_unit_test(weights_scales_and_inputs_may_be_unaligned),
        cmocka_unit_test(extreme_weights_and_inputs_give_the_same_bits),
        cmocka_unit_test(any_number_of_rows_fills_its_tiles),
        cmocka_unit_test(long_rows_continue_their_chains),
        cmocka_unit_test(scale_planes_take_any_block_length),
        cmocka_unit_test(rotations_cover_every_segment),
        cmocka_unit_test(matrices_of_any_kinds_share_an_op_with_bias_and_scale),
        cmocka_unit_test(products_larger_than_the_scratch_run_in_waves),
        cmocka_unit_test(products_agree_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
