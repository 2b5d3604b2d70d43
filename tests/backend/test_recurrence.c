/* The gated delta rule over a long run, against float64. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "base/float_mode.h"
#include "format/scalar.h"
#include "support/testing.h"

enum { DIM = 64, STEPS = 4096 };

static void random_unit_vector(float *values, uint64_t *seed)
{
    double squares = 0;
    for (size_t i = 0; i < DIM; i++) {
        values[i] = random_float(seed);
        squares += (double)values[i] * values[i];
    }
    for (size_t i = 0; i < DIM; i++)
        values[i] = (float)(values[i] / sqrt(squares));
}

static void exact_step(const cpu_recurrence *step, double state[DIM][DIM], double *out)
{
    for (size_t j = 0; j < DIM; j++) {
        double recalled = 0;
        for (size_t i = 0; i < DIM; i++)
            recalled += (state[i][j] *= step->decays[0]) * step->k[i];
        out[j] = 0;
        for (size_t i = 0; i < DIM; i++)
            out[j] += (state[i][j] += step->k[i] * (step->betas[0] * (step->v[j] - recalled))) *
                      step->q[i];
    }
}

static void truncate_to_10_bits(float *values)
{
    for (size_t i = 0; i < DIM; i++)
        values[i] = float_from_bits(float_bits(values[i]) & 0xffffe000);
}

/* The worst relative RMS error of any output column. Columns have sizes from 1e-6 to 1e3. */
static double worst_error(bool truncated)
{
    cpu_tier tier = CPU_TIER_COUNT - 1;
    while (!cpu_tier_present(tier))
        tier--;
    cpu_kernels kernels;
    cpu_kernels_init(&kernels, tier);
    uint64_t seed = 1;
    float state[DIM * DIM] = {0}, q[DIM], k[DIM], v[DIM];
    double exact_state[DIM][DIM] = {0}, exact[DIM], errors[DIM] = {0}, sizes[DIM] = {0};
    const float_mode mode = float_mode_enter();
    for (size_t t = 0; t < STEPS; t++) {
        random_unit_vector(q, &seed);
        random_unit_vector(k, &seed);
        for (size_t j = 0; j < DIM; j++)
            v[j] = random_float(&seed) * powf(10, -6 + 9 * (float)j / (DIM - 1));
        const float decay = 0.995f + 0.005f * random_float(&seed);
        const float beta = 0.5f + 0.5f * random_float(&seed);
        const cpu_recurrence step = {state, state, q, k, v, 0, &decay, &beta, 1, DIM, DIM};
        exact_step(&step, exact_state, exact);
        if (truncated) { /* as tf32 does to the operands of a dot product */
            truncate_to_10_bits(q);
            truncate_to_10_bits(k);
        }
        kernels.recur(&step);
        for (size_t j = 0; j < DIM; j++) {
            errors[j] += (v[j] - exact[j]) * (v[j] - exact[j]);
            sizes[j] += exact[j] * exact[j];
        }
    }
    float_mode_set(mode);
    double worst = 0;
    for (size_t j = 0; j < DIM; j++) {
        REQUIRE(isfinite(errors[j]));
        worst = fmax(worst, sqrt(errors[j] / sizes[j]));
    }
    print_message("relative RMS error %.2g\n", worst);
    return worst;
}

TEST(f32_holds_the_state_and_ten_bits_do_not)
{
    REQUIRE(worst_error(false) < 1e-6);
    REQUIRE(worst_error(true) > 1e-4);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(f32_holds_the_state_and_ten_bits_do_not)};
    return RUN_TESTS(tests, argc, argv);
}
