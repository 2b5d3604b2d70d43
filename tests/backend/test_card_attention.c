/* store_keys and attend on a device, against the CPU's bits. The shapes reach every kernel on the
 * emulation's four processors: up to 32 rows go one by one, and more in tiles, whose spans get
 * blocks of their own unless the tiles fill the processors. */
#include <math.h>
#include <string.h>

#include "backend/quantised_page.h"
#include "support/twin.h"

enum { FIRST_PAGE = 3, MAX_STRETCHES = 6, N_SEQUENCES = 3, POISONED_DIM = 5 };

typedef struct {
    int sequence, first, count; /* rows at consecutive positions */
} stretch;

typedef enum {
    ORDINARY,
    STEEP,    /* most weights are zero, and the spans' maxima lie far apart */
    TINY,     /* outputs underflow, to zeros of either sign */
    POISONED, /* the middle row of each stretch has a NaN key and the last an infinite value */
} flavour;

typedef struct {
    backend_heads heads;
    stretch stretches[MAX_STRETCHES];
    flavour flavour;
    size_t context; /* if more than the rows need; the op is told no better bound */
} scene;

typedef enum { HALVES, FLOATS, QUANTISED, N_KINDS } page_kind;

typedef struct {
    twin *pair;
    const scene *plan;
    page_kind kind;
    size_t n_rows, n_positions, n_pages;
    twin_buffer *pages[N_SEQUENCES], rows;
} stage;

static bool is_seen(const scene *plan, int sequence, int position)
{
    const int window = (int)plan->heads.window;
    for (const stretch *own = plan->stretches; own->count; own++)
        if (own->sequence == sequence && position < own->first + own->count &&
            (!window || position > own->first - window))
            return true;
    return false;
}

static float stored_value(const stage *set, int sequence, int position, bool is_key, size_t index)
{
    const scene *plan = set->plan;
    for (const stretch *own = plan->stretches; plan->flavour == POISONED && own->count; own++)
        if (own->sequence == sequence && index == POISONED_DIM &&
            position == own->first + (is_key ? own->count / 2 : own->count - 1))
            return is_key ? NAN : INFINITY;
    const float value = random_float(&set->pair->seed);
    return plan->flavour == TINY && !is_key ? value * (set->kind == FLOATS ? 0x1p-124f : 0x1p-23f)
                                            : value;
}

/* What no row sees is NaN, and a page that holds nothing else does not exist. */
static twin_buffer make_page(const stage *set, int sequence, int first)
{
    const size_t dim = set->plan->heads.head_dim, n_sides = 2 * set->plan->heads.n_kv_heads;
    const size_t size = set->kind == FLOATS ? sizeof(float) : sizeof(uint16_t);
    const size_t side_bytes =
        set->kind == QUANTISED ? quantised_side_bytes((uint32_t)dim) : dim * NUMERICS_PAGE * size;
    const size_t bytes = n_sides * side_bytes;
    uint8_t *host = memset(testing_alloc(bytes, 1), 0xff, bytes);
    bool exists = false;
    for (int slot = 0; slot < NUMERICS_PAGE; slot++) {
        if (!is_seen(set->plan, sequence, first + slot))
            continue;
        exists = true;
        for (size_t at = 0; at < n_sides * dim; at++) {
            const size_t side = at / dim, i = at % dim;
            const bool is_key = side % 2 == 0;
            /* Keys are poisoned in one head only, so that the others show the values' poison. */
            const float value = stored_value(set, sequence, first + slot, is_key, is_key ? at : i);
            const uint32_t bits = set->kind == FLOATS ? float_bits(value)
                                  : isinf(value)      ? 0x7c00
                                                      : half_from_float(value);
            const size_t place = is_key ? i * NUMERICS_PAGE + (size_t)slot : (size_t)slot * dim + i;
            uint8_t *own = host + side * side_bytes;
            if (set->kind != QUANTISED) {
                memcpy(own + place * size, &bits, size);
                continue;
            }
            /* Any byte; and as its block's scale, the value of the dim that may be poisoned. */
            own[place] = (uint8_t)random_bits(&set->pair->seed);
            const size_t scale = i / NUMERICS_BLOCK * NUMERICS_PAGE + (size_t)slot;
            if (i % NUMERICS_BLOCK == POISONED_DIM)
                memcpy(own + dim * NUMERICS_PAGE + scale * size, &bits, size);
        }
    }
    const twin_buffer page = exists ? twin_copy(set->pair, host, bytes) : (twin_buffer){0};
    free(host);
    return page;
}

static stage open_stage(const scene *plan, page_kind kind, bool native)
{
    stage set = {.plan = plan, .kind = kind};
    for (const stretch *own = plan->stretches; own->count; own++) {
        set.n_rows += (size_t)own->count;
        set.n_positions = size_max(set.n_positions, (size_t)own->first + (size_t)own->count);
    }
    set.n_pages = FIRST_PAGE + size_divide_up(set.n_positions, NUMERICS_PAGE);
    set.pair =
        twin_open(&(twin_options){.limits = {.rows = set.n_rows,
                                             .heads = plan->heads.n_heads,
                                             .group = plan->heads.n_heads / plan->heads.n_kv_heads,
                                             .head_dim = plan->heads.head_dim,
                                             .context = size_max(plan->context, set.n_positions)},
                                  .exact = kind == FLOATS,
                                  .native = native});
    twin_buffer tables[N_SEQUENCES];
    for (int sequence = 0; sequence < N_SEQUENCES; sequence++) {
        twin_buffer *pages = twin_host(set.pair, set.n_pages * sizeof *pages);
        for (size_t i = FIRST_PAGE; i < set.n_pages; i++)
            pages[i] = make_page(&set, sequence, (int)(i - FIRST_PAGE) * NUMERICS_PAGE);
        set.pages[sequence] = pages;
        tables[sequence] = twin_page_table(set.pair, pages, set.n_pages);
    }
    twin_row *rows = twin_host(set.pair, set.n_rows * sizeof *rows);
    size_t row = 0;
    for (const stretch *own = plan->stretches; own->count; own++)
        for (int i = 0; i < own->count; i++, row++)
            rows[row] = (twin_row){.page_table = tables[own->sequence],
                                   .position = own->first + i,
                                   .in_batch = (int32_t)(set.n_rows - 1 - row)};
    set.rows = twin_rows(set.pair, rows, set.n_rows);
    return set;
}

static void check_attend(const scene *plan, page_kind kind)
{
    const stage set = open_stage(plan, kind, false);
    const size_t count = set.n_rows * plan->heads.n_heads * plan->heads.head_dim;
    const float bound =
        plan->flavour == STEEP || (plan->flavour == TINY && kind != FLOATS) ? 60 : 1;
    const twin_buffer q = twin_floats(set.pair, count, kind == QUANTISED ? bound / 128 : bound);
    const twin_buffer out = twin_floats(set.pair, count + NUMERICS_PAGE, 1);
    TWIN_RUN(set.pair, attend, .out = out.on[side], .q = q.on[side], .rows = set.rows.on[side],
             .n_rows = set.n_rows, .first_page = FIRST_PAGE, .heads = plan->heads,
             .n_positions = size_max(plan->context, set.n_positions),
             .quantised = kind == QUANTISED);
    REQUIRE_SAME_FLOATS(set.pair, out);
    twin_close(set.pair);
}

/* The queries are halves already and every value is within 1, so an output may move by as much as
 * rounding a weight to 11 bits does. It may not move at all with the way that rows are cut. */
static void check_native(const scene *plan)
{
    const stage set = open_stage(plan, HALVES, true);
    twin *pair = set.pair;
    const size_t width = plan->heads.n_heads * plan->heads.head_dim, count = set.n_rows * width;
    const size_t row_bytes = width * sizeof(float),
                 bound = size_max(plan->context, set.n_positions);
    float *queries = twin_host(pair, count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        queries[i] = half_to_float(
            half_from_float(random_float(&pair->seed) * (plan->flavour == STEEP ? 10.0f : 1.0f)));
    const twin_buffer q = twin_copy(pair, queries, count * sizeof(float));
    const twin_buffer out = twin_floats(pair, count + NUMERICS_PAGE, 1);
    TWIN_RUN(pair, attend, out.on[side], q.on[side], set.rows.on[side], set.n_rows, FIRST_PAGE,
             plan->heads, bound, false);
    const float *wanted = twin_read(pair, out, TWIN_CPU), *got = twin_read(pair, out, TWIN_DEVICE);
    for (size_t i = 0; i < count + NUMERICS_PAGE; i++)
        if (!(fabsf(got[i] - wanted[i]) <= (i < count ? 0x1p-11f : 0)))
            fail_msg("value %zu is %g, and the CPU's %g", i, (double)got[i], (double)wanted[i]);

    const size_t cuts[] = {1, 5, 37};
    const twin_buffer again = twin_zeros(pair, out.bytes);
    for (size_t i = 0; i < COUNT_OF(cuts) && cuts[i] < set.n_rows; i++) {
        for (size_t row = 0; row < set.n_rows; row += cuts[i])
            TWIN_RUN_ON_DEVICE(pair, attend, backend_at(again.on[side], row * row_bytes),
                               backend_at(q.on[side], row * row_bytes),
                               backend_at(set.rows.on[side], row * sizeof(backend_row)),
                               size_min(cuts[i], set.n_rows - row), FIRST_PAGE, plan->heads, bound,
                               false);
        assert_memory_equal(twin_read(pair, again, TWIN_DEVICE), got, count * sizeof(float));
    }
    twin_close(pair);
}

static void check_scenes(const scene *plans, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (page_kind kind = 0; kind < N_KINDS; kind++)
            check_attend(&plans[i], kind);
    }
}

typedef struct {
    bool has_q, has_norms, has_angles;
    size_t rotary_dim;
    float bound;
} storing;

static void check_store(const scene *plan, storing how, page_kind kind)
{
    const stage set = open_stage(plan, kind, false);
    twin *pair = set.pair;
    const size_t dim = plan->heads.head_dim, count = set.n_rows * plan->heads.n_kv_heads * dim;
    const twin_buffer none = {0};
    const twin_buffer q = twin_floats(pair, set.n_rows * plan->heads.n_heads * dim, how.bound);
    const twin_buffer k = twin_floats(pair, count, how.bound);
    const twin_buffer v = twin_floats(pair, count, how.bound);
    const twin_buffer q_norm = how.has_norms ? twin_floats(pair, dim, 2) : none;
    const twin_buffer k_norm = how.has_norms ? twin_floats(pair, dim, 2) : none;
    const twin_buffer angles =
        how.has_angles ? twin_floats(pair, set.n_rows * how.rotary_dim, 1) : none;
    TWIN_RUN(pair, store_keys, .q = (how.has_q ? q : none).on[side], .k = k.on[side],
             .v = v.on[side], .q_norm = q_norm.on[side], .k_norm = k_norm.on[side],
             .angles = angles.on[side], .rows = set.rows.on[side], .n_rows = set.n_rows,
             .first_page = FIRST_PAGE, .heads = plan->heads, .rotary_dim = how.rotary_dim,
             .epsilon = 1e-6f, .q_scale = 0.3f, .quantised = kind == QUANTISED);
    REQUIRE_SAME_FLOATS(pair, q);
    for (int sequence = 0; sequence < N_SEQUENCES; sequence++)
        for (size_t i = 0; i < set.n_pages; i++)
            if (set.pages[sequence][i].bytes)
                REQUIRE_SAME_BYTES(pair, set.pages[sequence][i]);
    twin_close(pair);
}

TEST(keys_are_normed_rotated_and_stored)
{
    const size_t dims[] = {16, 80, 128, 1024};
    for (size_t i = 0; i < COUNT_OF(dims); i++) {
        const size_t dim = dims[i];
        const scene plan = {.heads = {6, 2, dim, 1}, .stretches = {{0, 62, 4}, {1, 0, 1}}};
        const storing ways[] = {
            {true, true, true, dim, 3},          {true, true, true, dim / 4 + 2, 1e-3f},
            {false, true, true, dim / 2, 1e25f}, {true, false, true, dim, 1e5f},
            {true, false, false, dim, 0x1p-15f}, {true, false, true, dim, 0x1p-124f},
        };
        for (size_t way = 0; way < COUNT_OF(ways); way++) {
            for (page_kind kind = 0; kind < N_KINDS; kind++)
                check_store(&plan, ways[way], kind);
        }
    }
}

TEST(one_row_attends_at_every_edge_of_a_page_and_a_span)
{
    const int positions[] = {0, 1, 15, 16, 63, 64, 127, 128, 300, 511, 512, 1023, 1024, 1100};
    for (size_t i = 0; i < COUNT_OF(positions); i++) {
        const scene plans[] = {
            {.heads = {3, 1, 32, 0}, .stretches = {{0, positions[i], 1}}},
            {.heads = {16, 2, 128, 0}, .stretches = {{0, positions[i], 1}}, .context = 1500},
        };
        check_scenes(plans, COUNT_OF(plans));
    }
}

TEST(a_few_rows_attend_in_any_shape)
{
    const scene plans[] = {
        {.heads = {2, 2, 16, 0}, .stretches = {{0, 700, 3}, {1, 4, 1}, {2, 511, 2}}},
        {.heads = {22, 2, 80, 0}, .stretches = {{0, 90, 2}, {1, 600, 1}}},
        {.heads = {8, 1, 256, 0}, .stretches = {{0, 530, 1}}},
        {.heads = {5, 1, 272, 0}, .stretches = {{0, 70, 2}}},
        {.heads = {2, 1, 1024, 0}, .stretches = {{0, 513, 1}}},
        {.heads = {1, 1, 16, 0}, .stretches = {{0, 17000, 1}, {1, 16383, 2}}},
    };
    check_scenes(plans, COUNT_OF(plans));
}

TEST(many_rows_attend_in_any_shape)
{
    const scene plans[] = {
        {.heads = {8, 1, 128, 0}, .stretches = {{0, 0, 70}}},
        {.heads = {4, 1, 128, 0}, .stretches = {{0, 1000, 64}}},
        {.heads = {3, 1, 64, 0}, .stretches = {{0, 1000, 41}}},
        {.heads = {2, 2, 16, 0}, .stretches = {{0, 1490, 100}}},
        {.heads = {6, 2, 272, 0}, .stretches = {{0, 495, 35}}},
        {.heads = {2, 1, 144, 0}, .stretches = {{0, 495, 35}}},
        {.heads = {70, 1, 16, 0}, .stretches = {{0, 10, 33}}},
        {.heads = {1, 1, 1024, 0}, .stretches = {{0, 40, 33}}},
    };
    check_scenes(plans, COUNT_OF(plans));
}

TEST(a_tile_may_hold_rows_of_several_sequences)
{
    for (size_t n_kv_heads = 1; n_kv_heads <= 2; n_kv_heads++) {
        const scene plan = {
            .heads = {3 * n_kv_heads, n_kv_heads, 32, 0},
            .stretches = {{0, 500, 15}, {1, 515, 9}, {1, 20, 1}, {2, 1020, 10}, {0, 514, 2}}};
        check_scenes(&plan, 1);
    }
}

TEST(a_window_hides_earlier_keys_and_their_pages)
{
    const size_t windows[] = {1, 7, 64, 130, 513, 700};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        const int edge = 1023 + (int)windows[i]; /* whose window starts with a span */
        const scene plans[] = {
            {.heads = {2, 1, 16, windows[i]}, .stretches = {{0, edge - 1, 1}}},
            {.heads = {8, 1, 64, windows[i]}, .stretches = {{0, edge - 1, 3}, {1, 3, 1}}},
            {.heads = {2, 1, 32, windows[i]}, .stretches = {{0, edge - 20, 40}, {1, 1000, 30}}},
            {.heads = {2, 2, 80, windows[i]}, .stretches = {{0, edge - 20, 40}, {1, 1000, 30}}},
        };
        check_scenes(plans, COUNT_OF(plans));
    }
}

TEST(extreme_values_reach_only_the_rows_that_see_them)
{
    for (flavour kind = STEEP; kind <= POISONED; kind++) {
        const size_t window = kind == POISONED ? 9 : 0;
        const scene plans[] = {
            {{4, 2, 16, window}, {{0, 200, 1}}, kind, 0},
            {{8, 2, 64, window}, {{0, 1020, 24}}, kind, 0},
            {{4, 2, 80, window}, {{0, 1000, 60}}, kind, 0},
            {{2, 2, 32, window}, {{0, 1000, 60}}, kind, 0},
            {{2, 2, 32, 0}, {{0, 0, 60}}, kind, 0},
        };
        check_scenes(plans, COUNT_OF(plans));
    }
}

TEST(rows_go_in_waves_where_scratch_is_short)
{
    const scene plans[] = {
        {.heads = {8, 1, 1024, 0}, .stretches = {{0, 0, 21}, {1, 512, 1}}, .context = 32768},
        {.heads = {1, 1, 1024, 0}, .stretches = {{0, 490, 35}}, .context = 262144},
    };
    for (size_t i = 0; i < COUNT_OF(plans); i++)
        check_attend(&plans[i], HALVES);
}

TEST(native_rows_are_near_the_cpus_and_do_not_depend_on_each_other)
{
    const scene plans[] = {
        {.heads = {3, 1, 16, 0}, .stretches = {{0, 0, 70}}},
        {.heads = {8, 1, 128, 0}, .stretches = {{0, 500, 40}}},
        {.heads = {4, 2, 80, 0}, .stretches = {{0, 1010, 38}}, .flavour = STEEP},
        {.heads = {2, 1, 144, 0}, .stretches = {{0, 490, 40}}, .context = 3000},
        {.heads = {70, 1, 256, 0}, .stretches = {{0, 63, 2}}},
        {.heads = {6, 2, 32, 0},
         .stretches = {{0, 500, 15}, {1, 515, 9}, {1, 20, 1}, {2, 1020, 10}, {0, 514, 4}}},
        {.heads = {2, 2, 64, 7}, .stretches = {{0, 1010, 40}, {1, 1000, 30}}},
        {.heads = {2, 1, 32, 513}, .stretches = {{0, 1516, 40}, {1, 1000, 30}}},
    };
    for (size_t i = 0; i < COUNT_OF(plans); i++)
        check_native(&plans[i]);
}

TEST(rows_attend_at_real_widths)
{
    if (!twin_is_real())
        SKIP("too slow without a card");
    const scene plans[] = {
        {.heads = {32, 4, 128, 0}, .stretches = {{0, 16000, 1}}},
        {.heads = {32, 4, 128, 0}, .stretches = {{0, 20000, 30}}, .context = 65536},
        {.heads = {32, 4, 128, 0}, .stretches = {{0, 9000, 300}}},
        {.heads = {32, 4, 128, 0}, .stretches = {{0, 700, 2048}}},
        {.heads = {16, 2, 256, 0}, .stretches = {{0, 700, 1000}}},
        {.heads = {64, 8, 64, 128}, .stretches = {{0, 700, 1000}}},
    };
    check_scenes(plans, COUNT_OF(plans));
    for (size_t i = 0; i < COUNT_OF(plans); i++)
        check_native(&plans[i]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_are_normed_rotated_and_stored),
        cmocka_unit_test(one_row_attends_at_every_edge_of_a_page_and_a_span),
        cmocka_unit_test(a_few_rows_attend_in_any_shape),
        cmocka_unit_test(many_rows_attend_in_any_shape),
        cmocka_unit_test(a_tile_may_hold_rows_of_several_sequences),
        cmocka_unit_test(a_window_hides_earlier_keys_and_their_pages),
        cmocka_unit_test(extreme_values_reach_only_the_rows_that_see_them),
        cmocka_unit_test(rows_go_in_waves_where_scratch_is_short),
        cmocka_unit_test(native_rows_are_near_the_cpus_and_do_not_depend_on_each_other),
        cmocka_unit_test(rows_attend_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
