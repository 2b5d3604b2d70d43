#include "engine/draft_costs.h"

#include <math.h>

enum { PLAIN_PERIOD = 64 };
#define PRIOR_TRIES 2.0
#define KEPT_PER_TRY 0.95f

static size_t bucket_of(float confidence)
{
    return size_min((size_t)(confidence * ODDS_BUCKETS), ODDS_BUCKETS - 1);
}

/* Until it has a record, a drafter is taken to be surer than it should be. */
double odds_estimate(const draft_odds *odds, odds_kind kind, float confidence)
{
    const size_t bucket = bucket_of(confidence);
    return (odds->at[kind][bucket].hits + PRIOR_TRIES * confidence * confidence) /
           (odds->at[kind][bucket].tries + PRIOR_TRIES);
}

void odds_record(draft_odds *odds, odds_kind kind, float confidence, bool hit)
{
    float *tries = &odds->at[kind][bucket_of(confidence)].tries;
    float *hits = &odds->at[kind][bucket_of(confidence)].hits;
    *tries = *tries * KEPT_PER_TRY + 1;
    *hits = *hits * KEPT_PER_TRY + (float)hit;
}

static double linear_cost(double per_row, size_t n_rows)
{
    return 1 + per_row * (double)(n_rows - 1);
}

/* Rows share the dense weights, but mostly bring experts of their own. */
void costs_init(draft_costs *costs, const model_decoder *decoder)
{
    const bool routed = decoder->experts;
    *costs = (draft_costs){.assumed_per_row = decoder->plan.reads_disk ? 0.7
                                              : routed                 ? 0.35
                                                                       : 0.15};
    for (size_t n = 1; n <= DRAFT_MAX_ROWS; n++)
        costs->of_rows[n] = linear_cost(costs->assumed_per_row, n);
}

bool costs_want_plain(const draft_costs *costs)
{
    return costs->n_plain == 0 || costs->since_plain >= PLAIN_PERIOD;
}

/* A size that timed badly is no longer tried, so its cost slowly returns to the assumed one. */
static void record_plain(draft_costs *costs, double seconds)
{
    const double weight = fmax(1 / (double)++costs->n_plain, costs->since_plain > 8 ? 0.5 : 0.125);
    const double bounded = costs->n_plain > 1 ? fmin(seconds, 2 * costs->plain_seconds) : seconds;
    costs->plain_seconds += weight * (bounded - costs->plain_seconds);
    costs->since_plain = 0;
    for (size_t n = 2; n <= DRAFT_MAX_ROWS; n++)
        costs->of_rows[n] -=
            fmax(costs->of_rows[n] - linear_cost(costs->assumed_per_row, n), 0) / 1024;
}

void costs_record(draft_costs *costs, size_t n_rows, double seconds)
{
    if (n_rows == 1) {
        record_plain(costs, seconds);
        return;
    }
    const double cost = fmin(fmax(seconds / costs->plain_seconds, 1), 1.25 * (double)n_rows);
    const double per_row = (cost - 1) / (double)(n_rows - 1);
    costs->n_drafted++; /* the first few outweigh the assumption */
    for (size_t n = 2; n <= DRAFT_MAX_ROWS; n++)
        costs->of_rows[n] += (linear_cost(per_row, n) - costs->of_rows[n]) /
                             (double)size_min(costs->n_drafted + 1, n == n_rows ? 8 : 32);
    costs->since_plain++;
}
