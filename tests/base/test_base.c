#include <unistd.h>

#include "base/maths.h"
#include "base/team.h"
#include "support/testing.h"

TEST(own_functions_match_the_c_library)
{
    for (int i = -87000; i <= 88000; i += 7) {
        const float x = (float)i / 1000;
        REQUIRE(fabs(maths_exp(x) / exp((double)x) - 1) < 1.2e-7);
    }
    REQUIRE(maths_exp(0) == 1 && maths_exp(-INFINITY) == 0 && isnan(maths_exp(NAN)));
    uint64_t seed = 1;
    for (int i = 0; i < 10000; i++) {
        const double x = exp(20.0 * random_float(&seed)), exponent = random_float(&seed);
        const double angle = ldexp(random_float(&seed), i % 25);
        double sine, cosine;
        maths_sincos(angle, &sine, &cosine);
        REQUIRE(fabs(maths_log(x) - log(x)) < 1e-14);
        REQUIRE(fabs(maths_power(x, exponent) / pow(x, exponent) - 1) < 1e-14);
        REQUIRE(fabs(sine - sin(angle)) < 1e-9 && fabs(cosine - cos(angle)) < 1e-9);
    }
}

static void count_tasks(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    for (size_t task = first; task < end; task++)
        ((int *)context)[task]++;
}

TEST(a_team_does_each_task_once_awake_or_asleep)
{
    enum { MOST_TASKS = 300 };
    for (size_t n_threads = 1; n_threads <= 64; n_threads *= 4) {
        thread_team *team;
        weir_error why;
        REQUIRE_OK(team_open(&team, NULL, n_threads, &why), why);
        int counts[MOST_TASKS] = {0};
        for (size_t n = 0; n <= MOST_TASKS; n++) {
            if (n % 100 == 99)
                usleep(20000);
            team_run(team, n, count_tasks, counts);
        }
        for (int task = 0; task < MOST_TASKS; task++)
            REQUIRE(counts[task] == MOST_TASKS - task);
        team_close(team);
    }
}

TEST(the_budget_refuses_and_refunds)
{
    mem_budget budget = {.limit = MIB};
    void *first = mem_alloc(&budget, 600, KIB);
    REQUIRE(first && budget.used >= 600 * KIB && budget.used <= mem_cost(600 * KIB));
    REQUIRE(!mem_alloc(&budget, 600, KIB));
    REQUIRE(!mem_alloc(NULL, SIZE_MAX / 2, 4));
    mem_free(first);
    REQUIRE(budget.used == 0);
}

TEST(sizes_are_read_as_people_write_them)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"12G", 12 * GIB}, {"1.5GiB", 1536 * MIB}, {"800m", 800 * MIB},
                {"2 GB", 2 * GIB}, {"4Ki", 4096},          {"0", 0},
                {"123", 123},      {"1T", KIB * GIB}};
    const char *bad[] = {"", "G", "-1G", "1e3", "0x10", "1,5G", "12GG", "nan", "9999999999T"};
    uint64_t bytes;
    for (size_t i = 0; i < COUNT_OF(good); i++)
        REQUIRE(size_parse(good[i].text, &bytes) && bytes == good[i].bytes);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        REQUIRE(!size_parse(bad[i], &bytes));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(own_functions_match_the_c_library),
        cmocka_unit_test(a_team_does_each_task_once_awake_or_asleep),
        cmocka_unit_test(the_budget_refuses_and_refunds),
        cmocka_unit_test(sizes_are_read_as_people_write_them),
    };
    return RUN_TESTS(tests, argc, argv);
}
