/* The ops that treat each row on its own give the CPU's bits on a device. */
#include <math.h>
#include <string.h>

#include "support/twin.h"

static twin_buffer random_bytes(twin *pair, size_t bytes)
{
    uint8_t *host = twin_host(pair, bytes);
    for (size_t i = 0; i < bytes; i++)
        host[i] = (uint8_t)(random_bits(&pair->seed) >> 24);
    return twin_copy(pair, host, bytes);
}

/* One value in `rarity` is one of the first n_kinds of these. */
static twin_buffer odd_floats(twin *pair, size_t count, size_t n_kinds, uint32_t rarity)
{
    const float odd[] = {0,  -0.0f, 1e-40f, -1e-40f,   1,        -1,
                         90, -90,   3e38f,  -INFINITY, INFINITY, NAN};
    float *host = twin_host(pair, count * sizeof *host);
    for (size_t i = 0; i < count; i++)
        host[i] = n_kinds && (random_bits(&pair->seed) >> 8) % rarity == 0
                      ? odd[(random_bits(&pair->seed) >> 8) % n_kinds]
                      : 4 * random_float(&pair->seed);
    return twin_copy(pair, host, count * sizeof *host);
}

enum { ZEROS = 4, SMALL = 8, NOT_NAN = 11, ALL_ODD = 12 };

TEST(gather_moves_rows_of_any_size_and_alignment)
{
    const size_t sizes[] = {1, 12, 16, 4096 + 16, 17001};
    twin *pair = twin_open(&(twin_options){0});
    const twin_buffer order = twin_copy(pair, (int32_t[]){4, 0, 4}, 3 * sizeof(int32_t));
    for (size_t i = 0; i < 8 * COUNT_OF(sizes); i++) {
        const size_t bytes = sizes[i / 8], stride = i & 1 ? 2 * bytes : bytes, skip = i & 4;
        const twin_buffer in = random_bytes(pair, 5 * stride + skip);
        const twin_buffer out = random_bytes(pair, 4 * bytes);
        const twin_buffer indices = i & 2 ? order : (twin_buffer){0};
        TWIN_RUN(pair, gather, .out = out.on[side], .in = backend_at(in.on[side], skip),
                 .indices = indices.on[side], .n_rows = 3, .row_bytes = bytes, .in_stride = stride);
        REQUIRE_SAME_BYTES(pair, out);
    }
    twin_close(pair);
}

TEST(norm_matches_in_place_and_with_a_total)
{
    const size_t widths[] = {16, 272, 2048, 7168, 8192 + 48, 20000}, rows = 3;
    twin *pair = twin_open(&(twin_options){0});
    for (size_t i = 0; i < 6 * COUNT_OF(widths); i++) {
        const size_t width = widths[i / 6], count = (rows + 1) * width;
        const size_t kinds[] = {0, SMALL, ALL_ODD};
        const twin_buffer in = odd_floats(pair, count, kinds[i % 3], (uint32_t)width / 4);
        const twin_buffer weight = odd_floats(pair, width, SMALL, 8);
        const twin_buffer out = i & 1 ? in : twin_floats(pair, count, 1);
        const twin_buffer total = twin_floats(pair, count, 1);
        TWIN_RUN(pair, norm, .out = out.on[side], .in = in.on[side], .weight = weight.on[side],
                 .n_rows = rows, .width = width, .epsilon = 1e-6f,
                 .total = i % 6 < 4 ? total.on[side] : (backend_ref){0});
        REQUIRE_SAME_FLOATS(pair, out);
        REQUIRE_SAME_FLOATS(pair, total);
    }
    twin_close(pair);
}

TEST(gate_matches_with_a_gate_for_each_value_or_each_row)
{
    const size_t widths[] = {16, 256, 720}, rows = 21;
    twin *pair = twin_open(&(twin_options){0});
    for (size_t i = 0; i < 4 * COUNT_OF(widths); i++) {
        const size_t width = widths[i / 4], stride = i & 1 ? 2 * width : 1;
        const twin_buffer values = odd_floats(pair, (rows + 1) * width, ALL_ODD, 8);
        const twin_buffer gates = odd_floats(pair, rows * stride, ALL_ODD, 3);
        const twin_buffer total = twin_floats(pair, (rows + 1) * width, 1);
        TWIN_RUN(pair, gate, .values = values.on[side], .gates = gates.on[side], .n_rows = rows,
                 .width = width, .gate_stride = stride,
                 .total = i & 2 ? total.on[side] : (backend_ref){0});
        REQUIRE_SAME_FLOATS(pair, values);
        REQUIRE_SAME_FLOATS(pair, total);
    }
    twin_close(pair);
}

typedef struct {
    size_t n_experts, n_chosen, n_groups, n_chosen_groups;
} route_shape;

static void compare_routes(twin *pair, route_shape shape, size_t n_rows, twin_buffer scores)
{
    for (int variant = 0; variant < 6; variant++) {
        const backend_router router = {(router_kind)(variant / 2), variant % 2, 2.5f,
                                       shape.n_groups, shape.n_chosen_groups};
        const twin_buffer bias = router.kind == ROUTER_SOFTMAX
                                     ? (twin_buffer){0}
                                     : odd_floats(pair, shape.n_experts, ZEROS, 1 + variant % 2);
        const size_t count = n_rows * shape.n_chosen;
        const twin_buffer out = twin_zeros(pair, (count + 1) * sizeof(backend_choice));
        TWIN_RUN(pair, route, .out = out.on[side], .scores = scores.on[side], .n_rows = n_rows,
                 .n_experts = shape.n_experts, .n_chosen = shape.n_chosen, .router = router,
                 .bias = bias.on[side]);
        REQUIRE_SAME_FLOATS(pair, out); /* as bits, so the indices too */
        const backend_choice *chosen = twin_read(pair, out, TWIN_DEVICE);
        for (size_t i = 0; i < count; i++) {
            REQUIRE(chosen[i].index >= 0 && (size_t)chosen[i].index < shape.n_experts);
            for (size_t before = i - i % shape.n_chosen; before < i; before++)
                REQUIRE(chosen[before].index != chosen[i].index);
        }
    }
}

static const route_shape route_shapes[] = {
    {1, 1, 0, 0},    {6, 6, 0, 0},   {33, 32, 0, 0},   {128, 8, 0, 0}, {700, 10, 0, 0},
    {4096, 3, 0, 0}, {256, 8, 8, 4}, {64, 32, 32, 16}, {21, 5, 3, 1},
};

static void compare_all_routes(size_t n_kinds, uint32_t rarity)
{
    twin *pair = twin_open(&(twin_options){0});
    for (size_t i = 0; i < COUNT_OF(route_shapes); i++) {
        const size_t n_experts = route_shapes[i].n_experts, n_rows = n_experts > 256 ? 1 : 7;
        compare_routes(pair, route_shapes[i], n_rows,
                       odd_floats(pair, n_rows * n_experts, n_kinds, rarity));
    }
    twin_close(pair);
}

TEST(route_matches_for_every_kind_of_router)
{
    compare_all_routes(0, 1);
}

/* Both zeros and both denormals rank as equal. */
TEST(route_gives_ties_to_the_lower_index)
{
    compare_all_routes(ZEROS, 1);
    compare_all_routes(NOT_NAN, 2);
}

TEST(route_chooses_as_the_cpu_does_among_nans)
{
    compare_all_routes(ALL_ODD, 1);
    compare_all_routes(ALL_ODD, 8);
}

TEST(route_matches_when_rows_fill_the_card)
{
    twin *pair = twin_open(&(twin_options){0});
    const size_t n_rows = 200;
    compare_routes(pair, (route_shape){160, 6, 8, 3}, n_rows,
                   odd_floats(pair, n_rows * 160, ALL_ODD, 20));
    twin_close(pair);
}

static int64_t random_sum(twin *pair)
{
    const uint64_t high = random_bits(&pair->seed), bits = high << 32 | random_bits(&pair->seed);
    return (int64_t)bits / ((int64_t)2 << (random_bits(&pair->seed) >> 8) % 62);
}

/* The CPU is given the total of what the device finds in two places. */
TEST(add_sums_adds_the_hosts_sums_and_zeroes_both)
{
    const size_t widths[] = {32, 608}, rows = 5;
    twin *pair = twin_open(&(twin_options){0});
    backend *card = pair->on[TWIN_DEVICE];
    for (size_t i = 0; i < 4 * COUNT_OF(widths); i++) {
        const size_t width = widths[i / 4], count = rows * width, bytes = count * sizeof(int64_t);
        int64_t *own = twin_host(pair, bytes), *hosts = twin_host(pair, bytes);
        int64_t *total = twin_host(pair, bytes);
        for (size_t at = 0; at < count; at++) {
            own[at] = random_sum(pair);
            hosts[at] = i & 1 ? random_sum(pair) : 0;
            total[at] = own[at] + hosts[at];
        }
        const twin_buffer sums = twin_copy(pair, total, bytes);
        const twin_buffer out = twin_floats(pair, count + 1, 1);
        twin_write_side(pair, sums, TWIN_DEVICE, own);
        twin_buffer pinned = {0};
        if (i & 1) {
            pinned.on[TWIN_DEVICE].buffer = card->ops->pin(card, hosts, bytes);
            REQUIRE(pinned.on[TWIN_DEVICE].buffer);
        }
        TWIN_RUN(pair, add_sums, .out = out.on[side], .sums = sums.on[side], .n_rows = rows,
                 .width = width, .scale = 0.3f, .accumulate = i & 2, .host_sums = pinned.on[side]);
        REQUIRE_SAME_FLOATS(pair, out);
        REQUIRE_SAME_BYTES(pair, sums);
        assert_memory_equal(hosts, twin_host(pair, bytes), bytes);
        card->ops->unpin(card, pinned.on[TWIN_DEVICE].buffer);
    }
    twin_close(pair);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gather_moves_rows_of_any_size_and_alignment),
        cmocka_unit_test(norm_matches_in_place_and_with_a_total),
        cmocka_unit_test(gate_matches_with_a_gate_for_each_value_or_each_row),
        cmocka_unit_test(route_matches_for_every_kind_of_router),
        cmocka_unit_test(route_gives_ties_to_the_lower_index),
        cmocka_unit_test(route_chooses_as_the_cpu_does_among_nans),
        cmocka_unit_test(route_matches_when_rows_fill_the_card),
        cmocka_unit_test(add_sums_adds_the_hosts_sums_and_zeroes_both),
    };
    return RUN_TESTS(tests, argc, argv);
}
