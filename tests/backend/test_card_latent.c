/* Latent attention and its indexer on a device, against the CPU's bits. */
#include <math.h>
#include <string.h>

#include "format/scalar.h"
#include "support/twin.h"

enum { FIRST_PAGE = 3, MAX_SEQUENCES = 3 };

typedef enum {
    VALUES_RANDOM,
    VALUES_TIED,    /* a few distinct index keys */
    VALUES_EXTREME, /* zeros of both signs, denormals, and sizes that saturate or overflow */
} value_kind;

/* Each sequence brings n_new rows, the last of them at length - 1. */
typedef struct {
    backend_latent latent;
    backend_indexer indexer;
    size_t lengths[MAX_SEQUENCES], n_new;
    value_kind values;
    size_t reserved_rows, reserved_context; /* to starve the scratch, if they are not 0 */
} trial;

typedef struct {
    const trial *plan;
    twin *pair;
    bool exact;
    twin_buffer *pages[MAX_SEQUENCES];
    twin_buffer rows, angles, lists;
    size_t n_rows, n_positions;
} layer;

static const backend_latent SMALL = {4, 32, 24, 16, 8, true};

static twin_buffer make_floats(const layer *own, size_t count, float bound)
{
    static const float extremes[] = {0, -0.0f, 1e-40f, -1e-25f, 6e-8f, 300, -7e4f, 1e15f};
    uint64_t *seed = &own->pair->seed;
    float *values = twin_host(own->pair, count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = own->plan->values == VALUES_EXTREME && random_bits(seed) % 2
                        ? extremes[random_bits(seed) % COUNT_OF(extremes)]
                        : bound * random_float(seed);
    return twin_copy(own->pair, values, count * sizeof *values);
}

/* Only the first n_stored positions have values. The others are stale, and not numbers. */
static twin_buffer make_page(const layer *own, size_t n_stored)
{
    const size_t width = own->plan->latent.rank + own->plan->latent.rotary_dim;
    const size_t n_latents = NUMERICS_PAGE * width;
    const size_t count = n_latents + NUMERICS_PAGE * own->plan->indexer.head_dim;
    const size_t bytes = count * (own->exact ? sizeof(float) : sizeof(uint16_t));
    void *page = testing_alloc(bytes, 1);
    for (size_t i = 0; i < count; i++) {
        const size_t slot = i < n_latents ? i / width : i % NUMERICS_PAGE;
        float value = random_float(&own->pair->seed);
        if (own->plan->values == VALUES_TIED && i >= n_latents)
            value = i < n_latents + NUMERICS_PAGE ? roundf(2 * value) : 0;
        if (own->plan->values == VALUES_EXTREME && random_bits(&own->pair->seed) % 2)
            value *= 1e-6f;
        value = slot < n_stored ? value : NAN;
        if (own->exact)
            ((float *)page)[i] = value;
        else
            ((uint16_t *)page)[i] = half_from_float(value);
    }
    const twin_buffer out = twin_copy(own->pair, page, bytes);
    free(page);
    return out;
}

static twin_buffer make_sequence(layer *own, size_t sequence)
{
    const size_t length = own->plan->lengths[sequence], n_old = length - own->plan->n_new;
    const size_t n_pages = size_divide_up(length, NUMERICS_PAGE);
    twin_buffer *pages = twin_host(own->pair, (FIRST_PAGE + n_pages) * sizeof *pages);
    for (size_t i = 0; i < n_pages; i++)
        pages[FIRST_PAGE + i] = make_page(own, n_old - size_min(n_old, i * NUMERICS_PAGE));
    own->pages[sequence] = pages + FIRST_PAGE;
    return twin_page_table(own->pair, pages, FIRST_PAGE + n_pages);
}

static layer open_layer(const trial *plan, bool exact)
{
    layer own = {.plan = plan, .exact = exact};
    for (size_t i = 0; i < MAX_SEQUENCES && plan->lengths[i]; i++) {
        own.n_rows += plan->n_new;
        own.n_positions = size_max(own.n_positions, plan->lengths[i]);
    }
    const backend_limits limits = {.rows = plan->reserved_rows ? plan->reserved_rows : own.n_rows,
                                   .context = plan->reserved_context ? plan->reserved_context
                                                                     : own.n_positions,
                                   .latent = plan->latent,
                                   .indexer = plan->indexer};
    own.pair = twin_open(&(twin_options){.limits = limits, .exact = exact});
    twin_row *rows = twin_host(own.pair, own.n_rows * sizeof *rows);
    for (size_t i = 0; i < own.n_rows; i++) {
        const size_t sequence = i / plan->n_new, step = i % plan->n_new;
        rows[i].page_table = step ? rows[i - 1].page_table : make_sequence(&own, sequence);
        rows[i].position = (int32_t)(plan->lengths[sequence] - plan->n_new + step);
        rows[i].in_batch = (int32_t)(own.n_rows - i);
    }
    own.rows = twin_rows(own.pair, rows, own.n_rows);
    own.angles = twin_floats(own.pair, (own.n_rows + 1) * plan->latent.rotary_dim, 1);
    if (plan->indexer.top_k)
        own.lists = twin_zeros(own.pair, (own.n_rows + 2) * plan->indexer.top_k * sizeof(int32_t));
    return own;
}

static backend_latent_rows rows_on(const layer *own, int side)
{
    return (backend_latent_rows){.rows = own->rows.on[side],
                                 .angles = own->angles.on[side],
                                 .n_rows = own->n_rows,
                                 .first_page = FIRST_PAGE,
                                 .latent = own->plan->latent,
                                 .indexer = own->plan->indexer,
                                 .lists = own->lists.on[side],
                                 .n_positions = own->n_positions};
}

static void compare_stores(const layer *own)
{
    const trial *plan = own->plan;
    const size_t rank = plan->latent.rank, dim = plan->indexer.head_dim;
    const twin_buffer latents = make_floats(own, own->n_rows * (rank + plan->latent.rotary_dim), 3);
    const twin_buffer norm = twin_floats(own->pair, rank, 1), none = {0};
    const twin_buffer keys = dim ? make_floats(own, own->n_rows * dim, 3) : none;
    const twin_buffer index_norm = dim ? twin_floats(own->pair, dim, 1) : none;
    const twin_buffer index_bias = dim ? twin_floats(own->pair, dim, 1) : none;
    TWIN_RUN(own->pair, store_latents, .at = rows_on(own, side), .latents = latents.on[side],
             .norm = norm.on[side], .index_keys = keys.on[side], .index_norm = index_norm.on[side],
             .index_bias = index_bias.on[side], .epsilon = 1e-5f, .index_epsilon = 1e-6f);
    for (size_t i = 0; i < own->n_rows / plan->n_new; i++)
        for (size_t page = (plan->lengths[i] - plan->n_new) / NUMERICS_PAGE;
             page * NUMERICS_PAGE < plan->lengths[i]; page++)
            REQUIRE_SAME_BYTES(own->pair, own->pages[i][page]);
}

static void compare_lists(const layer *own)
{
    const size_t n_heads = own->n_rows * own->plan->indexer.n_heads;
    const twin_buffer queries = make_floats(own, n_heads * own->plan->indexer.head_dim, 1);
    const twin_buffer weights = make_floats(own, n_heads, 1);
    if (own->plan->values ==
        VALUES_EXTREME) /* gives infinities, and NaNs where a dot is not above 0 */
        twin_write(own->pair, twin_part(weights, 0, sizeof(float)), &(float){INFINITY});
    TWIN_RUN(own->pair, select_keys, .at = rows_on(own, side), .queries = queries.on[side],
             .weights = weights.on[side]);
    REQUIRE_SAME_BYTES(own->pair, own->lists);
}

static void compare_attention(const layer *own)
{
    const backend_latent *latent = &own->plan->latent;
    const size_t n_heads = own->n_rows * latent->n_heads, count = n_heads * latent->rank;
    const twin_buffer absorbed = make_floats(own, count, 2);
    const twin_buffer q = make_floats(own, n_heads * (latent->plain_dim + latent->rotary_dim), 2);
    TWIN_RUN(own->pair, attend_latents, .at = rows_on(own, side), .absorbed = absorbed.on[side],
             .q = q.on[side], .q_scale = 0.3f);
    REQUIRE_SAME_FLOATS(own->pair, absorbed);
    const float *out = twin_read(own->pair, absorbed, TWIN_DEVICE);
    for (size_t i = 0; i < count; i++)
        REQUIRE(isfinite(out[i]));
}

static void compare(trial plan)
{
    for (int exact = 0; exact < 2; exact++) {
        const layer own = open_layer(&plan, exact);
        compare_stores(&own);
        if (plan.indexer.top_k)
            compare_lists(&own);
        compare_attention(&own);
        twin_close(own.pair);
    }
}

TEST(one_row_at_the_edges_of_pages_and_spans)
{
    static const size_t lengths[] = {1, 2, 17, 64, 65, 511, 512, 513, 1100};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        compare((trial){SMALL, .lengths = {lengths[i]}, .n_new = 1});
}

TEST(any_shape)
{
    compare((trial){{1, 32, 1, 16, 1, false}, {1, 16, 5, true}, {70}, .n_new = 2});
    compare((trial){{33, 96, 7, 48, 8, false}, {35, 80, 70, false}, {300}, .n_new = 1});
    compare((trial){{65, 64, 8, 16, 8, true}, {35, 80, 70, true}, {250}, .n_new = 1});
    compare((trial){{3, 1024, 8, 256, 8, true}, {2, 1024, 33, true}, {40}, .n_new = 2});
}

/* Enough rows that large tiles keep a card busy. */
TEST(many_heads_and_rows)
{
    const size_t n_new = twin_is_real() ? 40 : 3;
    compare((trial){{70, 160, 8, 16, 8, true}, .lengths = {600, 131}, .n_new = n_new});
    compare((trial){{33, 32, 8, 32, 8, false}, {40, 48, 530, true}, {1300}, .n_new = n_new});
}

TEST(rows_of_several_sequences_with_and_without_lists)
{
    compare((trial){SMALL, {3, 32, 20, false}, {23, 700, 6}, .n_new = 6});
    compare((trial){SMALL, {3, 32, 20, false}, {20}, .n_new = 20});
    compare((trial){SMALL, {3, 32, 20, false}, {70}, .n_new = 70});
}

TEST(ties_go_to_the_lower_position)
{
    compare((trial){SMALL, {2, 16, 100, true}, {900, 101}, 3, .values = VALUES_TIED});
    compare((trial){SMALL, {1, 16, 1, true}, {300}, 4, .values = VALUES_TIED});
}

TEST(lists_from_several_segments)
{
    compare((trial){SMALL, {2, 16, 300, true}, {33000, 500}, .n_new = 1});
    compare((trial){SMALL, {1, 16, 9000, true}, {19000}, 2, .values = VALUES_TIED});
}

TEST(extreme_inputs)
{
    compare((trial){SMALL, .lengths = {530, 3}, .n_new = 3, .values = VALUES_EXTREME});
    compare((trial){SMALL, {3, 32, 150, true}, {200}, 5, .values = VALUES_EXTREME});
}

TEST(waves_of_rows_and_of_spans)
{
    compare((trial){SMALL, {2, 16, 600, true}, {1000}, 11, .reserved_rows = 2});
    compare((trial){SMALL, .lengths = {3300, 1024, 40}, .n_new = 2, .reserved_rows = 1,
                    .reserved_context = 1024});
}

TEST(glm_and_deepseek_at_real_widths)
{
    if (!twin_is_real())
        SKIP("too slow without a card");
    const backend_latent glm = {64, 512, 192, 64, 256, true};
    const backend_indexer indexer = {32, 128, 2048, true};
    compare((trial){glm, indexer, {40000}, .n_new = 1});
    compare((trial){glm, indexer, {2100}, .n_new = 130});
    compare((trial){{128, 512, 128, 64, 128, true}, .lengths = {5000}, .n_new = 3});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_row_at_the_edges_of_pages_and_spans),
        cmocka_unit_test(any_shape),
        cmocka_unit_test(many_heads_and_rows),
        cmocka_unit_test(rows_of_several_sequences_with_and_without_lists),
        cmocka_unit_test(ties_go_to_the_lower_position),
        cmocka_unit_test(lists_from_several_segments),
        cmocka_unit_test(extreme_inputs),
        cmocka_unit_test(waves_of_rows_and_of_spans),
        cmocka_unit_test(glm_and_deepseek_at_real_widths),
    };
    return RUN_TESTS(tests, argc, argv);
}
