/* What `auto` learns as it goes: how often guesses come true, and what extra rows cost. Times are in
 * plain passes, of one row. */
#pragma once

#include "model/pass.h"

enum { ODDS_BUCKETS = 10 };

/* Of one drafter, by whether a guess is its first, and by its confidence. */
typedef struct {
    struct {
        float tries, hits;
    } at[2][ODDS_BUCKETS];
} draft_odds;

double odds_estimate(const draft_odds *odds, size_t rank, float confidence);
void odds_record(draft_odds *odds, size_t rank, float confidence, bool hit);

typedef struct {
    double assumed_per_row;
    double plain_seconds;              /* 0 until one has been timed */
    size_t n_plain, since_plain;       /* passes */
    double of_rows[DRAFT_MAX_ROWS + 1]; /* the time of a pass with so many */
} draft_costs;

void costs_init(draft_costs *costs, const model_decoder *decoder);

/* Whether the next pass should be plain, so that the unit stays true. */
bool costs_want_plain(const draft_costs *costs);
void costs_record(draft_costs *costs, size_t n_rows, double seconds);
