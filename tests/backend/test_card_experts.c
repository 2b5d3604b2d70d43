/* A device's FFNs, dense and routed, give the CPU's bits. */
#include <math.h>
#include <string.h>

#include "support/twin_experts.h"

typedef struct {
    format_id gate, up, down;
    size_t columns, width;
} ffn_kind;

static const ffn_kind kinds[] = {
    {FORMAT_Q4_K, FORMAT_Q4_K, FORMAT_Q6_K, 256, 256},
    {FORMAT_Q8_0, FORMAT_Q8_0, FORMAT_Q5_0, 96, 160},
    {FORMAT_INT4, FORMAT_INT4, FORMAT_INT4, 64, 32},
    {FORMAT_Q2_K, FORMAT_IQ2_XS, FORMAT_MXFP4, 256, 96},
    {FORMAT_E8, FORMAT_E8, FORMAT_E8, 256, 256},
    {FORMAT_BF16, FORMAT_Q4_0, FORMAT_FP8, 64, 96},
    {FORMAT_FP8, FORMAT_FP8, FORMAT_Q8_0, 160, 64},
};

static backend_ffn shapes_of(const ffn_kind *kind)
{
    return (backend_ffn){twin_shape(kind->gate, kind->width, kind->columns),
                         twin_shape(kind->up, kind->width, kind->columns),
                         twin_shape(kind->down, kind->columns, kind->width)};
}

static twin_matrix biased_matrix(twin *pair, backend_matrix shape)
{
    twin_matrix matrix = twin_random_matrix(pair, shape);
    const twin_buffer bias = twin_floats(pair, shape.rows, 1);
    for (int side = 0; side < TWIN_SIDES; side++)
        matrix.on[side].bias = bias.on[side];
    return matrix;
}

/* The device's scratch is sized for device_rows. */
static void compare_ffn(const ffn_kind *kind, size_t n_rows, size_t device_rows, bool exact)
{
    backend_limits limits = {.rows = n_rows, .columns = kind->columns, .ffn_width = kind->width};
    twin *pair = twin_open(&(twin_options){.limits = limits, .exact = exact});
    backend *card = pair->on[TWIN_DEVICE];
    weir_error why;
    limits.rows = device_rows;
    REQUIRE_OK(card->ops->reserve(card, &limits, &why), why);
    const backend_ffn shapes = shapes_of(kind);
    const twin_matrix gate = biased_matrix(pair, shapes.gate), up = biased_matrix(pair, shapes.up);
    const twin_matrix down = biased_matrix(pair, shapes.down);
    const twin_buffer in = twin_floats(pair, n_rows * kind->columns, 1);
    const twin_buffer out = twin_floats(pair, n_rows * kind->columns, 1);
    TWIN_RUN(pair, ffn, .out = out.on[side], .in = in.on[side], .n_rows = n_rows,
             .ffn = {gate.on[side], up.on[side], down.on[side]}, .scale = 0.7f,
             .accumulate = n_rows % 2);
    REQUIRE_SAME_FLOATS(pair, out);
    twin_close(pair);
}

TEST(dense_ffns_take_any_three_formats)
{
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        compare_ffn(&kinds[k], 1, 1, false);
        compare_ffn(&kinds[k], 6, 6, false);
        compare_ffn(&kinds[k], k == 1 ? 141 : 20, 141, false);
        compare_ffn(&kinds[k], 3, 3, true);
    }
}

typedef struct {
    size_t n_rows, n_experts, n_chosen;
    size_t every;      /* only the multiples of this have a slot */
    size_t limit_rows; /* which size the scratch, and so the waves */
    size_t skew;
    bool exact;
} routing;

static twin_routing open_layer(const ffn_kind *kind, const routing *how)
{
    twin *pair = twin_open(&(twin_options){.limits = {.rows = how->limit_rows,
                                                      .columns = kind->columns,
                                                      .ffn_width = kind->width,
                                                      .n_experts = how->n_experts,
                                                      .n_chosen = how->n_chosen,
                                                      .expert_width = kind->width},
                                           .exact = how->exact});
    twin_routing layer = {
        .pair = pair, .n_rows = how->n_rows, .n_chosen = how->n_chosen, .every = how->every};
    layer.experts = twin_random_experts(pair, shapes_of(kind), how->n_experts, how->skew);
    layer.choices = twin_random_choices(pair, how->n_rows, how->n_chosen, how->n_experts);
    layer.in = twin_floats(pair, how->n_rows * kind->columns, 1);
    layer.sums = twin_floats(pair, 2 * how->n_rows * kind->columns, 1e-30f); /* any int64 will do */
    return layer;
}

static void compare_experts(const ffn_kind *kind, routing how)
{
    const twin_routing layer = open_layer(kind, &how);
    twin_route_on_cpu(&layer);
    twin_route_on_device(&layer);
    REQUIRE_SAME_BYTES(layer.pair, layer.sums);
    twin_close(layer.pair);
}

TEST(few_choices_find_their_slots_or_are_skipped)
{
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        compare_experts(&kinds[k], (routing){1, 6, 3, .every = 1, .limit_rows = 1});
        compare_experts(&kinds[k], (routing){3, 9, 3, .every = 2, .limit_rows = 3, .skew = 7});
        compare_experts(&kinds[k], (routing){2, 4, 2, .every = 2, .limit_rows = 2, .exact = true});
    }
}

TEST(many_choices_are_listed_by_expert)
{
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        compare_experts(&kinds[k],
                        (routing){23, 5, 2, .every = 2, .limit_rows = 23, .skew = 2 * k});
        compare_experts(&kinds[k], (routing){5, 3, 2, .every = 2, .limit_rows = 5, .exact = true});
    }
    compare_experts(&kinds[1], (routing){256, 2, 2, .every = 1, .limit_rows = 256});
    compare_experts(&kinds[2], (routing){4500, 7, 2, .every = 6, .limit_rows = 4500});
    compare_experts(&kinds[2], (routing){300, 1100, 4, .every = 150, .limit_rows = 300});
}

TEST(more_rows_than_the_scratch_holds_run_in_waves)
{
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        compare_experts(&kinds[k], (routing){k < 3 ? 61 : 11, 4, 2, .every = 3, .limit_rows = 2});
        compare_ffn(&kinds[k], k < 3 ? 40 : 9, 1 + k % 3, false);
    }
}

TEST(an_output_that_does_not_fit_fails_the_next_wait)
{
    const float weights[] = {1e30f, -1e30f, NAN};
    for (size_t i = 0; i < 2 * COUNT_OF(weights); i++) {
        const routing how = {i % 2 ? 12 : 1, 4, 2, .every = 1, .limit_rows = 12};
        const twin_routing layer = open_layer(&kinds[1], &how);
        layer.choices[1].weight = weights[i / 2];
        twin_route_on_device(&layer);
        weir_error why;
        REQUIRE(backend_finish(layer.pair->on[TWIN_DEVICE], &why) != WEIR_OK);
        REQUIRE_OK(backend_finish(layer.pair->on[TWIN_DEVICE], &why), why);
        twin_close(layer.pair);
    }
}

TEST(experts_agree_at_real_widths)
{
    if (!twin_is_real())
        SKIP("it needs a card");
    const ffn_kind kind = {FORMAT_Q4_K, FORMAT_Q4_K, FORMAT_Q6_K, 2048, 768};
    compare_experts(&kind, (routing){1, 32, 8, .every = 1, .limit_rows = 1});
    compare_experts(&kind, (routing){1500, 64, 8, .every = 2, .limit_rows = 128});
    compare_ffn(&(ffn_kind){FORMAT_Q4_K, FORMAT_Q4_K, FORMAT_Q6_K, 2560, 9728}, 2, 2, false);
    compare_ffn(&(ffn_kind){FORMAT_Q4_K, FORMAT_Q4_K, FORMAT_Q6_K, 2560, 9728}, 201, 201, false);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense_ffns_take_any_three_formats),
        cmocka_unit_test(few_choices_find_their_slots_or_are_skipped),
        cmocka_unit_test(many_choices_are_listed_by_expert),
        cmocka_unit_test(more_rows_than_the_scratch_holds_run_in_waves),
        cmocka_unit_test(an_output_that_does_not_fit_fails_the_next_wait),
        cmocka_unit_test(experts_agree_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
