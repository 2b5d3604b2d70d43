/* Products in which each head has its own rows of a matrix give the CPU's bits on a device. */
#include "card_formats.h"

enum { N_HEADS = 3, MOST_ROWS = 70 };

static twin *open_for(size_t longest, bool exact)
{
    const backend_limits limits = {
        .rows = MOST_ROWS,
        .columns = longest,
        .heads = N_HEADS,
        .latent = {
            .n_heads = N_HEADS, .rank = longest, .plain_dim = longest, .value_dim = longest}};
    return twin_open(&(twin_options){.limits = limits, .exact = exact});
}

/* Heads start in the middle of tiles and of blocks of scales, and inputs at any float. */
static void compare_heads(twin *pair, backend_matrix shape, size_t n_own, size_t n_rows,
                          bool transposed)
{
    const size_t first_row = 5, row_stride = n_own + 21;
    const size_t n_in = transposed ? n_own : shape.columns, in_stride = n_in + n_rows % 4;
    const size_t n_out = transposed ? shape.columns : n_own;
    shape.rows = first_row + (N_HEADS - 1) * row_stride + n_own;
    if (shape.scales.block_rows > 1)
        shape.scales.block_rows = NUMERICS_BLOCK;
    const twin_matrix w = twin_random_matrix(pair, shape);
    const twin_buffer in = twin_floats(pair, n_rows * N_HEADS * in_stride, 2);
    const twin_buffer out = twin_floats(pair, (n_rows * N_HEADS + 1) * n_out, 1);
    TWIN_RUN(pair, matmul_heads, .out = out.on[side], .in = in.on[side], .n_rows = n_rows,
             .n_heads = N_HEADS, .in_stride = in_stride, .matrix = w.on[side],
             .first_row = first_row, .row_stride = row_stride, .n_own = n_own,
             .transposed = transposed);
    REQUIRE_SAME_FLOATS(pair, out);
}

static void compare_every_format(bool exact, bool transposed, size_t n_own, size_t n_rows)
{
    twin *pair = open_for(256, exact);
    for (format_id id = taken_from(pair, 0); id < FORMAT_COUNT; id = taken_from(pair, id + 1)) {
        const size_t columns = format_get(id)->block_weights > NUMERICS_BLOCK ? 256 : 160;
        compare_heads(pair, twin_shape(id, 0, columns), n_own, n_rows, transposed);
    }
    twin_close(pair);
}

TEST(heads_of_every_format_give_the_cpus_bits)
{
    for (int exact = 0; exact < 2; exact++) {
        compare_every_format(exact, false, 37, 1);
        compare_every_format(exact, false, 16, 4);
        compare_every_format(exact, false, 37, 19);
    }
}

TEST(transposed_heads_of_every_format_give_the_cpus_bits)
{
    compare_every_format(false, true, 141, 1);
    compare_every_format(true, true, 64, 11);
    compare_every_format(false, true, 7, MOST_ROWS);
}

TEST(heads_take_scales_that_change_within_a_block)
{
    twin *pair = open_for(96, false);
    backend_matrix shape = twin_shape(FORMAT_INT4, 0, 96);
    shape.scales.block_columns = 48;
    compare_heads(pair, shape, 40, 2, false);
    compare_heads(pair, shape, 40, 2, true);
    twin_close(pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heads_of_every_format_give_the_cpus_bits),
        cmocka_unit_test(transposed_heads_of_every_format_give_the_cpus_bits),
        cmocka_unit_test(heads_take_scales_that_change_within_a_block),
    };
    return RUN_TESTS(tests, argc, argv);
}
