/* Ops on shapes that no fixture model has. */
#include <math.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "format/scalar.h"
#include "support/testing.h"

enum { ROWS = 70, COLUMNS = 64, BLOCKS = ROWS * COLUMNS / 32, BLOCK_BYTES = 34 };

static backend *open_best_tier(thread_team **team)
{
    weir_error why;
    backend *cpu;
    cpu_options options = {.tier = CPU_TIER_COUNT - 1};
    while (!cpu_tier_present(options.tier))
        options.tier--;
    REQUIRE_OK(team_open(&options.team, NULL, 2, &why), why);
    REQUIRE_OK(cpu_open(&cpu, NULL, &options, &why), why);
    REQUIRE_OK(cpu->ops->reserve(cpu, &(backend_limits){.rows = 1, .columns = COLUMNS}, &why), why);
    *team = options.team;
    return cpu;
}

/* As a quantised router would be: laid out for the fast kernel, but multiplied exactly. */
TEST(an_exact_matmul_over_quantised_resident_weights)
{
    uint64_t seed = 1;
    uint8_t stored[BLOCKS][BLOCK_BYTES], resident[sizeof stored];
    float input[COLUMNS], out[ROWS];
    for (size_t block = 0; block < BLOCKS; block++) {
        memcpy(stored[block], &(uint16_t){half_from_float(0.5f)}, 2);
        for (size_t i = 2; i < BLOCK_BYTES; i++)
            stored[block][i] = (uint8_t)random_bits(&seed);
    }
    for (size_t i = 0; i < COLUMNS; i++) /* small whole numbers keep every sum exact */
        input[i] = (float)(random_bits(&seed) % 1000);

    thread_team *team;
    backend *cpu = open_best_tier(&team);
    const backend_matrix matrix = {format_get(FORMAT_Q8_0), ROWS, COLUMNS,
                                   .weights.buffer = (backend_buffer *)resident};
    cpu->ops->load_rows(cpu, &matrix, 0, ROWS, stored);
    cpu->ops->matmul(cpu, &(op_matmul){.in.buffer = (backend_buffer *)input,
                                       .n_rows = 1,
                                       .n_matrices = 1,
                                       .matrices = {matrix},
                                       .out = {{.buffer = (backend_buffer *)out}},
                                       .scale = 2,
                                       .exact = true});
    for (size_t row = 0; row < ROWS; row++) {
        float expected = 0;
        for (size_t i = 0; i < COLUMNS; i++)
            expected += (float)(int8_t)stored[2 * row + i / 32][2 + i % 32] * input[i];
        REQUIRE(out[row] == expected);
    }
    cpu->ops->close(cpu);
    team_close(team);
}

TEST(routing_breaks_ties_toward_the_lower_expert)
{
    float scores[] = {1, 2, 1, 2, 1};
    backend_choice chosen[3];
    thread_team *team;
    backend *cpu = open_best_tier(&team);
    cpu->ops->route(cpu, &(op_route){.out.buffer = (backend_buffer *)chosen,
                                     .scores.buffer = (backend_buffer *)scores,
                                     .n_rows = 1,
                                     .n_experts = COUNT_OF(scores),
                                     .n_chosen = COUNT_OF(chosen),
                                     .router.scale = 1});
    REQUIRE(chosen[0].index == 1 && chosen[1].index == 3 && chosen[2].index == 0);
    REQUIRE(fabs(chosen[2].weight - 1 / (3 + 2 * M_E)) < 1e-7);
    cpu->ops->close(cpu);
    team_close(team);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_exact_matmul_over_quantised_resident_weights),
        cmocka_unit_test(routing_breaks_ties_toward_the_lower_expert),
    };
    return RUN_TESTS(tests, argc, argv);
}
