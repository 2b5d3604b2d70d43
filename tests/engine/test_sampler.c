/* The sampler passes over most of a large vocabulary. The reference here weighs and sorts it all.
 */
#include "base/maths.h"
#include "engine/sampler.h"
#include "support/testing.h"

enum { VOCABULARY = 5003, SEEDS = 40 };

typedef enum { PEAKED, FLAT, TIED, SHAPE_COUNT } logit_shape;

static float *make_logits(logit_shape shape)
{
    float *logits = testing_alloc(VOCABULARY, sizeof *logits);
    uint64_t state = 1;
    for (size_t i = 0; i < VOCABULARY; i++) {
        const float value = random_float(&state);
        logits[i] = shape == PEAKED ? 0.03f / (1.002f - value) + 3 * value - 20
                    : shape == FLAT ? value
                                    : floorf(4 * value);
    }
    return logits;
}

static token_sampler open_sampler(cpu_tier tier)
{
    token_sampler sampler = {0};
    weir_error why;
    cpu_options cpu = {.tier = tier};
    REQUIRE_OK(team_open(&cpu.team, NULL, 3, &why), why);
    REQUIRE_OK(sampler_init(&sampler, NULL, VOCABULARY, NULL, &cpu, &why), why);
    return sampler;
}

static void close_sampler(token_sampler *sampler)
{
    team_close(sampler->team);
    sampler_free(sampler);
}

static int32_t pick(token_sampler *sampler, weir_generation settings, const float *logits)
{
    settings.repetition_penalty = 1;
    return sampler_pick(sampler, &(sampler_request){.settings = &settings}, logits);
}

static int likeliest_first(const void *left, const void *right)
{
    const sampler_candidate *a = left, *b = right;
    return a->logit == b->logit ? a->token - b->token : a->logit > b->logit ? -1 : 1;
}

static double sum_weights(const sampler_candidate *list, size_t n)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += list[i].logit;
    return sum;
}

/* Lists the tokens that may be drawn, with their weights: sorted, or by id if only min-p cuts. */
static size_t list_kept(const weir_generation *settings, const float *logits,
                        sampler_candidate *list)
{
    const float highest = logits[sampler_argmax(logits, VOCABULARY)];
    for (int32_t i = 0; i < VOCABULARY; i++)
        list[i] = (sampler_candidate){maths_exp((logits[i] - highest) / settings->temperature), i};
    size_t n = settings->top_k ? (size_t)settings->top_k : VOCABULARY;
    if (settings->top_p < 1) {
        qsort(list, VOCABULARY, sizeof *list, likeliest_first);
        const double wanted = settings->top_p * sum_weights(list, n);
        double sum = list[0].logit;
        for (n = 1; sum < wanted; n++)
            sum += list[n].logit;
    }
    size_t kept = 0;
    for (size_t i = 0; i < n; i++)
        if (list[i].logit >= settings->min_p)
            list[kept++] = list[i];
    return kept;
}

static uint64_t split_mix(uint64_t x)
{
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static int32_t draw_from_list(const sampler_candidate *list, size_t n, uint64_t seed)
{
    double left = (double)(split_mix(split_mix(seed)) >> 11) * 0x1p-53 * sum_weights(list, n);
    while ((left -= list->logit) >= 0)
        list++;
    return list->token;
}

static void compare_draws(token_sampler *sampler, weir_generation settings, const float *logits)
{
    sampler_candidate *list = testing_alloc(VOCABULARY, sizeof *list);
    const size_t n = list_kept(&settings, logits, list);
    for (settings.seed = 0; settings.seed < SEEDS; settings.seed++)
        assert_int_equal(pick(sampler, settings, logits), draw_from_list(list, n, settings.seed));
    free(list);
}

TEST(draws_equal_those_from_a_sorted_vocabulary_on_every_tier)
{
    const weir_generation settings[] = {
        {.temperature = 1, .top_p = 1},
        {.temperature = 2, .top_p = 1, .min_p = 0.05f},
        {.temperature = 1, .top_p = 1, .min_p = 1},
        {.temperature = 1, .top_p = 0},
        {.temperature = 0.7f, .top_p = 0.5f},
        {.temperature = 1.5f, .top_p = 0.99f},
        {.temperature = 1.5f, .top_p = 0.95f, .min_p = 0.02f},
        {.temperature = 1, .top_p = 0.5f, .top_k = 20},
        {.temperature = 3, .top_p = 0.9f, .top_k = 300, .min_p = 0.1f},
    };
    for (cpu_tier tier = 0; tier < CPU_TIER_COUNT; tier++) {
        if (!cpu_tier_present(tier))
            continue;
        token_sampler sampler = open_sampler(tier);
        for (logit_shape shape = 0; shape < SHAPE_COUNT; shape++) {
            float *logits = make_logits(shape);
            assert_int_equal(pick(&sampler, (weir_generation){0}, logits),
                             sampler_argmax(logits, VOCABULARY));
            for (size_t i = 0; i < COUNT_OF(settings); i++)
                compare_draws(&sampler, settings[i], logits);
            free(logits);
        }
        close_sampler(&sampler);
    }
}

/* With top-k alone the draw follows the heap's order, which no reference has. */
TEST(a_seed_keeps_its_token_under_top_k)
{
    const int32_t expected[] = {2737, 4330, 3999, 1925, 1620, 2236, 468, 468};
    token_sampler sampler = open_sampler(CPU_PORTABLE);
    float *logits = make_logits(FLAT);
    weir_generation settings = {.temperature = 1, .top_p = 1, .top_k = 40};
    for (; settings.seed < COUNT_OF(expected); settings.seed++)
        assert_int_equal(pick(&sampler, settings, logits), expected[settings.seed]);
    free(logits);
    close_sampler(&sampler);
}

TEST(a_logit_that_is_not_finite_is_found_anywhere)
{
    const float faults[] = {NAN, -NAN, INFINITY, -INFINITY};
    const size_t places[] = {0, 127, 128, VOCABULARY - 1};
    token_sampler sampler = open_sampler(CPU_PORTABLE);
    for (size_t i = 0; i < COUNT_OF(faults) * COUNT_OF(places); i++) {
        float *logits = make_logits(FLAT);
        logits[places[i / COUNT_OF(faults)]] = faults[i % COUNT_OF(faults)];
        assert_int_equal(pick(&sampler, (weir_generation){.temperature = 1}, logits), -1);
        free(logits);
    }
    close_sampler(&sampler);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_equal_those_from_a_sorted_vocabulary_on_every_tier),
        cmocka_unit_test(a_seed_keeps_its_token_under_top_k),
        cmocka_unit_test(a_logit_that_is_not_finite_is_found_anywhere),
    };
    return RUN_TESTS(tests, argc, argv);
}
