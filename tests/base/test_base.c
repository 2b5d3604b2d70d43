#include <unistd.h>

#include "base/maths.h"
#include "base/mem.h"
#include "support/shortage.h"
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

TEST(the_budget_is_not_charged_for_what_the_system_refuses)
{
    mem_budget budget = {.limit = 8 * MIB};
    void *blocks[3];
    shortage_begin(1, true);
    const bool any = mem_alloc(&budget, 1, 1) || mem_alloc(&budget, 1, MIB) ||
                     mem_alloc_pages(&budget, 1) || mem_alloc_spare_run(&budget, 1, 3, blocks);
    assert_int_equal(shortage_end(), 4);
    REQUIRE(!any && budget.used == 0);
}

/* Where the kernel's pages are larger than MEM_PAGE, blocks could come to share one. */
TEST(a_block_of_a_run_is_freed_without_its_neighbours)
{
    enum { COUNT = 5 };
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    mem_budget budget = {.limit = 8 * MIB};
    void *blocks[COUNT];
    REQUIRE(mem_alloc_spare_run(&budget, MEM_PAGE + 1, COUNT, blocks));
    for (size_t i = 0; i < COUNT; i++) {
        memset(blocks[i], 1, MEM_PAGE + 1);
        mem_free(blocks[i]);
        REQUIRE(budget.used % page == 0);
    }
    void *single = mem_alloc_pages(&budget, 1);
    REQUIRE(single && budget.used == mem_cost(1) && budget.used % page == 0);
    mem_free(single);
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
        cmocka_unit_test(the_budget_refuses_and_refunds),
        cmocka_unit_test(the_budget_is_not_charged_for_what_the_system_refuses),
        cmocka_unit_test(a_block_of_a_run_is_freed_without_its_neighbours),
        cmocka_unit_test(sizes_are_read_as_people_write_them),
    };
    return RUN_TESTS(tests, argc, argv);
}
