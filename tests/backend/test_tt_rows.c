/* The ops that treat each row on its own, on a Tenstorrent card, against the CPU's f32. */
#include <math.h>

#include "support/twin_tenstorrent.h"

static void compare_gather(size_t bytes, size_t skip, bool has_indices)
{
    twin *pair = tenstorrent_twin();
    const twin_buffer order = twin_copy(pair, (int32_t[]){4, 0, 4}, 3 * sizeof(int32_t));
    const twin_buffer indices = has_indices ? order : (twin_buffer){0};
    const twin_buffer in = twin_floats(pair, 3 * bytes + skip, 1),
                      out = twin_floats(pair, bytes, 1);
    TWIN_RUN(pair, gather, .out = out.on[side], .in = backend_at(in.on[side], skip),
             .indices = indices.on[side], .n_rows = 3, .row_bytes = bytes, .in_stride = 2 * bytes);
    REQUIRE_SAME_BYTES(pair, out);
}

TEST(gather_moves_rows_at_any_alignment)
{
    compare_gather(13, 3, true);
}

TEST(slow_gather_moves_rows_across_banks)
{
    compare_gather(40001, 0, false);
    compare_gather(65536, 64, true);
}

static void compare_norm(size_t n_rows, size_t width, bool in_place)
{
    twin *pair = tenstorrent_twin();
    const twin_buffer in = twin_floats(pair, n_rows * width, 4),
                      weight = twin_floats(pair, width, 2);
    const twin_buffer out = in_place ? in : twin_floats(pair, n_rows * width, 1);
    const twin_buffer total = twin_floats(pair, n_rows * width, 1);
    TWIN_RUN(pair, norm, .out = out.on[side], .in = in.on[side], .weight = weight.on[side],
             .n_rows = n_rows, .width = width, .epsilon = 0.01f,
             .total = in_place ? total.on[side] : (backend_ref){0});
    REQUIRE_CLOSE(out, CLOSE);
    REQUIRE_CLOSE(total, CLOSE);
}

TEST(norm_works_in_place_and_with_a_total)
{
    compare_norm(2, 80, true);
}

TEST(slow_norm_takes_long_rows)
{
    compare_norm(7, 2576, true);
    compare_norm(1, 7168, false);
}

static void compare_gate(size_t n_rows, size_t width, size_t stride, float bound)
{
    twin *pair = tenstorrent_twin();
    const twin_buffer values = twin_floats(pair, n_rows * width, 4);
    const twin_buffer gates = twin_floats(pair, n_rows * stride, bound);
    const twin_buffer total = twin_floats(pair, n_rows * width, 1);
    TWIN_RUN(pair, gate, .values = values.on[side], .gates = gates.on[side], .n_rows = n_rows,
             .width = width, .gate_stride = stride, .total = total.on[side]);
    REQUIRE_CLOSE(values, CLOSE);
    REQUIRE_CLOSE(total, CLOSE);
}

TEST(gate_takes_a_sigmoid_of_each_value)
{
    compare_gate(2, 48, 96, 8);
}

TEST(slow_gate_takes_one_gate_a_row_and_large_gates)
{
    compare_gate(5, 1040, 1, 3);
    compare_gate(2, 2064, 2064, 300);
}

static void compare_route(size_t n_rows, size_t n_experts, size_t n_chosen, backend_router router)
{
    twin *pair = tenstorrent_twin();
    const twin_buffer scores = twin_floats(pair, n_rows * n_experts, 4);
    const twin_buffer bias =
        router.kind == ROUTER_SOFTMAX ? (twin_buffer){0} : twin_floats(pair, n_experts, 1);
    const twin_buffer out = twin_zeros(pair, n_rows * n_chosen * sizeof(backend_choice));
    TWIN_RUN(pair, route, .out = out.on[side], .scores = scores.on[side], .n_rows = n_rows,
             .n_experts = n_experts, .n_chosen = n_chosen, .router = router, .bias = bias.on[side]);
    REQUIRE_CLOSE(out, CLOSE); /* of the weights: as a float, an index is next to nothing */
    const backend_choice *cpu = twin_read(pair, out, TWIN_CPU);
    const backend_choice *device = twin_read(pair, out, TWIN_DEVICE);
    for (size_t i = 0; i < n_rows * n_chosen; i++)
        assert_int_equal(device[i].index, cpu[i].index);
}

TEST(route_chooses_and_weighs_experts)
{
    compare_route(2, 12, 3, (backend_router){ROUTER_BIASED_SIGMOID, true, 2.5f, 0, 0});
}

TEST(slow_route_has_every_kind_of_router)
{
    for (int variant = 0; variant < 6; variant++) {
        const router_kind kind = (router_kind)(variant / 2);
        compare_route(1, 1, 1, (backend_router){kind, variant % 2, 1, 0, 0});
        compare_route(4, 1100, 32, (backend_router){kind, variant % 2, 2.5f, 0, 0});
        compare_route(4, 256, 8, (backend_router){kind, variant % 2, 2.5f, 8, 4});
    }
}

/* The CPU is given the total of what the device finds in two places. */
TEST(slow_add_sums_adds_the_hosts_sums_and_zeroes_both)
{
    enum { ROWS = 3, WIDTH = 224, COUNT = ROWS * WIDTH, BYTES = COUNT * sizeof(int64_t) };
    twin *pair = tenstorrent_twin();
    backend *card = pair->on[TWIN_DEVICE];
    int64_t *own = twin_host(pair, BYTES), *hosts = twin_host(pair, BYTES);
    int64_t *total = twin_host(pair, BYTES);
    for (size_t i = 0; i < COUNT; i++) {
        own[i] = (int64_t)ldexpf(random_float(&pair->seed), 35);
        hosts[i] = (int64_t)ldexpf(random_float(&pair->seed), 33);
        total[i] = own[i] + hosts[i];
    }
    const twin_buffer sums = twin_copy(pair, total, BYTES), out = twin_floats(pair, COUNT, 1);
    twin_write_side(pair, sums, TWIN_DEVICE, own);
    const twin_buffer pinned = {.on[TWIN_DEVICE].buffer = card->ops->pin(card, hosts, BYTES)};
    TWIN_RUN(pair, add_sums, .out = out.on[side], .sums = sums.on[side], .n_rows = ROWS,
             .width = WIDTH, .scale = 0.3f, .accumulate = true, .host_sums = pinned.on[side]);
    REQUIRE_CLOSE(out, CLOSE);
    REQUIRE_SAME_BYTES(pair, sums);
    assert_memory_equal(hosts, twin_host(pair, BYTES), BYTES);
    card->ops->unpin(card, pinned.on[TWIN_DEVICE].buffer);
}

TEST(slow_a_buffer_that_is_used_again_starts_as_zeros)
{
    enum { BYTES = 70000 };
    twin *pair = tenstorrent_twin();
    backend *card = pair->on[TWIN_DEVICE];
    const size_t n_free = card->ops->free_bytes(card);
    REQUIRE(!card->ops->allocate(card, n_free + 1));
    const twin_buffer first = {.on[TWIN_DEVICE].buffer = card->ops->allocate(card, BYTES),
                               .bytes = BYTES};
    twin_write_side(pair, first, TWIN_DEVICE,
                    twin_random_weights(pair, format_get(FORMAT_F32), BYTES / 4));
    card->ops->release(card, first.on[TWIN_DEVICE].buffer);
    assert_int_equal(card->ops->free_bytes(card), n_free);
    const twin_buffer second = twin_zeros(pair, BYTES);
    assert_ptr_equal(second.on[TWIN_DEVICE].buffer, first.on[TWIN_DEVICE].buffer);
    REQUIRE_SAME_BYTES(pair, second);
}

/* Each copy takes what the one before it left, so none may be lost or run out of turn. */
TEST(slow_commands_go_round_the_ring)
{
    enum { N_COPIES = 2500 };
    twin *pair = tenstorrent_twin();
    const twin_buffer chain = twin_floats(pair, N_COPIES + 1, 1);
    for (int side = 0; side < TWIN_SIDES; side++)
        for (size_t i = 0; i < N_COPIES; i++)
            backend_copy(pair->on[side], backend_at(chain.on[side], 4 * i + 4),
                         backend_at(chain.on[side], 4 * i), 4);
    REQUIRE_SAME_BYTES(pair, chain);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gather_moves_rows_at_any_alignment),
        cmocka_unit_test(norm_works_in_place_and_with_a_total),
        cmocka_unit_test(gate_takes_a_sigmoid_of_each_value),
        cmocka_unit_test(route_chooses_and_weighs_experts),
        cmocka_unit_test(slow_gather_moves_rows_across_banks),
        cmocka_unit_test(slow_norm_takes_long_rows),
        cmocka_unit_test(slow_gate_takes_one_gate_a_row_and_large_gates),
        cmocka_unit_test(slow_route_has_every_kind_of_router),
        cmocka_unit_test(slow_add_sums_adds_the_hosts_sums_and_zeroes_both),
        cmocka_unit_test(slow_a_buffer_that_is_used_again_starts_as_zeros),
        cmocka_unit_test(slow_commands_go_round_the_ring),
    };
    return tenstorrent_finish(RUN_TESTS(tests, argc, argv));
}
