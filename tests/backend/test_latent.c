/* Latent attention and its indexer at sizes that no fixture has, against float64. */
#include <math.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/size.h"
#include "support/testing.h"

enum {
    HEADS = 37, /* more than one group, and a ragged one */
    RANK = 32,
    PLAIN = 8,
    ROTARY = 16,
    WIDTH = RANK + ROTARY,
    INDEX_HEADS = 2, /* so few that many scores are exactly 0 */
    INDEX_DIM = 32,
    N = 33 * NUMERICS_SPAN + 77, /* more spans than threads share at once */
    N_PAGES = N / NUMERICS_PAGE + 1,
};

typedef struct {
    thread_team *team;
    backend *cpu;
    backend_buffer *pages[N_PAGES];
    backend_row rows[N];
    float angles[2][ROTARY]; /* of a row's place in the batch: no turn */
    float latents[N][WIDTH], keys[N][INDEX_DIM];
    int32_t lists[2 * N];
    backend_latent_rows at;
} cache;

static backend_ref ref(const void *address)
{
    return (backend_ref){.buffer = (backend_buffer *)address};
}

static void fill(float *values, size_t n, uint64_t seed)
{
    for (size_t i = 0; i < n; i++)
        values[i] = 2 * random_float(&seed);
}

/* Storing norms its inputs in place, so afterwards they are what the pages hold. Index keys are
 * normed to nothing and replaced by their bias, which makes them whole numbers. */
static void store_all(cache *c)
{
    float ones[RANK], zeros[INDEX_DIM] = {0}, bias[INDEX_DIM];
    uint64_t seed = 3;
    for (size_t i = 0; i < RANK; i++)
        ones[i] = 1;
    fill(&c->latents[0][0], (size_t)N * WIDTH, 1);
    for (int32_t position = 0; position < N; position++) {
        for (size_t i = 0; i < INDEX_DIM; i++)
            bias[i] = (float)(random_bits(&seed) >> 20 & 7) - 4;
        c->rows[position] = (backend_row){(backend_buffer *)c->pages, position, .in_batch = 0};
        c->at.rows = ref(&c->rows[position]);
        c->cpu->ops->store_latents(c->cpu,
                                   &(op_store_latents){c->at, ref(c->latents[position]), ref(ones),
                                                       ref(c->keys[position]), ref(zeros),
                                                       ref(bias), 1e-6f, 1e-6f});
    }
    c->rows[N - 1].in_batch = 1;
}

static cache *open_cache(size_t top_k)
{
    weir_error why;
    cache *c = testing_alloc(1, sizeof *c);
    c->at = (backend_latent_rows){.angles = ref(c->angles),
                                  .n_rows = 1,
                                  .latent = {HEADS, RANK, PLAIN, ROTARY, RANK, false},
                                  .indexer = {INDEX_HEADS, INDEX_DIM, top_k, false},
                                  .lists = top_k ? ref(c->lists) : (backend_ref){0}};
    for (size_t i = 0; i < ROTARY / 2; i++)
        c->angles[0][i] = c->angles[1][i] = 1;
    cpu_options options = {.tier = CPU_TIER_COUNT - 1, .exact = true};
    while (!cpu_tier_present(options.tier))
        options.tier--;
    const backend_limits limits = {.context = N, .latent = c->at.latent, .indexer = c->at.indexer};
    REQUIRE_OK(team_open(&c->team, NULL, 3, &why), why);
    options.team = c->team;
    REQUIRE_OK(cpu_open(&c->cpu, NULL, &options, &why), why);
    REQUIRE_OK(c->cpu->ops->reserve(c->cpu, &limits, &why), why);
    for (size_t i = 0; i < N_PAGES; i++)
        c->pages[i] =
            c->cpu->ops->allocate(c->cpu, c->cpu->ops->page_bytes(c->cpu, WIDTH + INDEX_DIM));
    store_all(c);
    return c;
}

static void close_cache(cache *c)
{
    for (size_t i = 0; i < N_PAGES; i++)
        c->cpu->ops->release(c->cpu, c->pages[i]);
    c->cpu->ops->close(c->cpu);
    team_close(c->team);
    free(c);
}

static void take_last_rows(cache *c, size_t n_rows)
{
    c->at.rows = ref(&c->rows[N - n_rows]);
    c->at.n_rows = n_rows;
}

static void require_head(const cache *c, const int32_t *list, size_t n_keys, const float *absorbed,
                         const float *q, const float *found)
{
    double sum = 0, out[RANK] = {0};
    for (size_t k = 0; k < n_keys; k++) {
        const float *key = c->latents[list ? (size_t)list[k] : k];
        double score = 0;
        for (size_t i = 0; i < WIDTH; i++)
            score += (double)key[i] * (i < RANK ? absorbed[i] : q[PLAIN + i - RANK]);
        const double weight = exp(score / 4);
        sum += weight;
        for (size_t i = 0; i < RANK; i++)
            out[i] += weight * key[i];
    }
    for (size_t i = 0; i < RANK; i++)
        REQUIRE(fabs(found[i] - out[i] / sum) < 1e-5);
}

/* The last row, alone and after another. */
static void require_attention(cache *c, const int32_t *list, size_t n_keys)
{
    float absorbed[2][HEADS][RANK], q[2][HEADS][PLAIN + ROTARY], pair[2][HEADS][RANK];
    float alone[HEADS][RANK];
    fill(&absorbed[0][0][0], sizeof absorbed / sizeof(float), 5);
    fill(&q[0][0][0], sizeof q / sizeof(float), 6);
    memcpy(pair, absorbed, sizeof pair);
    memcpy(alone, absorbed[1], sizeof alone);
    take_last_rows(c, 2);
    c->cpu->ops->attend_latents(c->cpu, &(op_attend_latents){c->at, ref(pair), ref(q), 0.25f});
    take_last_rows(c, 1);
    c->cpu->ops->attend_latents(c->cpu, &(op_attend_latents){c->at, ref(alone), ref(q[1]), 0.25f});
    assert_memory_equal(alone, pair[1], sizeof alone);
    for (size_t head = 0; head < HEADS; head++)
        require_head(c, list, n_keys, absorbed[1][head], q[1][head], alone[head]);
}

TEST(attention_over_every_position)
{
    cache *c = open_cache(0);
    require_attention(c, NULL, N);
    close_cache(c);
}

typedef struct {
    double score;
    int32_t position;
} scored;

static int best_first(const void *a, const void *b)
{
    const scored *x = a, *y = b;
    return x->score != y->score ? (x->score < y->score ? 1 : -1) : x->position - y->position;
}

static void require_list(const cache *c, const float *queries, const float *weights,
                         const int32_t *list)
{
    scored *all = testing_alloc(N, sizeof *all);
    bool *chosen = testing_alloc(N, sizeof *chosen);
    for (int32_t position = 0; position < N; position++) {
        all[position] = (scored){0, position};
        for (size_t head = 0; head < INDEX_HEADS; head++) {
            double dot = 0;
            for (size_t i = 0; i < INDEX_DIM; i++)
                dot += queries[head * INDEX_DIM + i] * c->keys[position][i];
            all[position].score += weights[head] * fmax(dot, 0);
        }
    }
    qsort(all, N, sizeof *all, best_first);
    const size_t top_k = c->at.indexer.top_k;
    REQUIRE(all[top_k - 1].score == all[top_k].score); /* the cut falls in a tie */
    for (size_t i = 0; i < top_k; i++)
        chosen[all[i].position] = true;
    for (int32_t position = 0; position < N; position++)
        REQUIRE(!chosen[position] || *list++ == position);
    free(chosen);
    free(all);
}

/* The three cuts fall among positive scores, zeros and negative scores. */
TEST(the_indexer_lists_the_best_with_ties_to_the_lower_position)
{
    const size_t cuts[] = {1200, N / 2, N - 1200};
    for (size_t cut = 0; cut < COUNT_OF(cuts); cut++) {
        cache *c = open_cache(cuts[cut]);
        float queries[2][INDEX_HEADS * INDEX_DIM], weights[2][INDEX_HEADS] = {{1, 1}, {2, -1}};
        uint64_t seed = 9;
        for (size_t i = 0; i < COUNT_OF(queries[0]); i++)
            queries[0][i] = queries[1][i] = (float)(random_bits(&seed) % 3) - 1;
        int32_t *list = c->lists + cuts[cut];
        for (size_t n_rows = 1; n_rows <= 2; n_rows++) {
            memset(c->lists, 0, sizeof c->lists);
            take_last_rows(c, n_rows);
            c->cpu->ops->select_keys(c->cpu, &(op_select_keys){c->at, ref(queries[2 - n_rows]),
                                                               ref(weights[2 - n_rows])});
            require_list(c, queries[1], weights[1], list);
        }
        require_attention(c, list, cuts[cut]);
        close_cache(c);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_over_every_position),
        cmocka_unit_test(the_indexer_lists_the_best_with_ties_to_the_lower_position),
    };
    return RUN_TESTS(tests, argc, argv);
}
