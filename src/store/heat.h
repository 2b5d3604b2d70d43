/* How likely an expert is to be wanted again: its share of recent tokens, over three time scales.
 * bench/replay.c compares this with other policies on real routing. */
#pragma once

#include <math.h>
#include <stddef.h>

enum { HEAT_SCALES = 3, HEAT_RECENT = 1, HEAT_SLOWEST = HEAT_SCALES - 1 };

typedef struct {
    float shares[HEAT_SCALES];
} expert_heat;

/* What is left of each share after this many tokens. */
static inline expert_heat heat_decay(size_t n_tokens)
{
    static const float half_lives[HEAT_SCALES] = {1, 16, 512};
    expert_heat left;
    for (size_t i = 0; i < HEAT_SCALES; i++)
        left.shares[i] = exp2f(fmaxf(-(float)n_tokens / half_lives[i], -60));
    return left;
}

/* What one use adds, `age` tokens after it. */
static inline expert_heat heat_of_use(size_t age)
{
    expert_heat use = heat_decay(age);
    const expert_heat step = heat_decay(1);
    for (size_t i = 0; i < HEAT_SCALES; i++)
        use.shares[i] *= 1 - step.shares[i];
    return use;
}

static inline float heat_score(const expert_heat *heat)
{
    return 0.3f * heat->shares[0] + heat->shares[1] + 2 * heat->shares[2];
}
