/* What `auto` learns as it goes: how often guesses come true, and what extra rows cost. Times are
 * in plain passes, of one row. */
#pragma once

#include "model/pass.h"

enum { ODDS_BUCKETS = 10 };

typedef enum { ODDS_FIRST, ODDS_DEEPER, ODDS_RUNNER_UP, ODDS_KINDS } odds_kind;

static inline odds_kind odds_kind_of(size_t depth, size_t rank)
{
    return rank ? ODDS_RUNNER_UP : depth ? ODDS_DEEPER : ODDS_FIRST;
}

/* Of one drafter, by a guess's kind and its confidence. */
typedef struct {
    struct {
        float tries, hits;
    } at[ODDS_KINDS][ODDS_BUCKETS];
} draft_odds;

double odds_estimate(const draft_odds *odds, odds_kind kind, float confidence);
void odds_record(draft_odds *odds, odds_kind kind, float confidence, bool hit);

typedef struct {
    double assumed_per_row;
    double plain_seconds;                   /* 0 until one has been timed */
    size_t n_plain, n_drafted, since_plain; /* passes */
    double of_rows[DRAFT_MAX_ROWS + 1];     /* the time of a pass with so many */
} draft_costs;

void costs_init(draft_costs *costs, const model_decoder *decoder);

/* Whether the next pass should be plain, so that the unit stays true. */
bool costs_want_plain(const draft_costs *costs);
void costs_record(draft_costs *costs, size_t n_rows, double seconds);
