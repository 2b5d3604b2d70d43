/* Chooses a drafter for each pass, and which of its guesses are worth a row. */
#pragma once

#include "engine/draft_costs.h"
#include "engine/drafter.h"

enum { DRAFTER_LOOKUP, DRAFTER_MTP, DRAFTER_COUNT };

/* Row 0 is the token just sampled. Then comes the chain, and then the leaves. */
typedef struct {
    size_t n_rows;
    int32_t tokens[DRAFT_MAX_ROWS], parents[DRAFT_MAX_ROWS];
} token_draft;

typedef struct {
    drafter *lookup, mtp;
    drafter *drafters[DRAFTER_COUNT]; /* NULL for one that is not in use */
    float tau;
    bool adapts; /* drafts only what is expected to pay, which the rest is for */
    draft_costs costs;
    draft_odds odds[DRAFTER_COUNT];
    double mtp_hit_rate; /* of its first guesses */
    double mtp_credit;   /* the plain passes that it may still lose */

    /* Of the last proposal, at every depth that was guessed. */
    draft_guess guesses[DRAFTER_COUNT][DRAFT_MAX_ROWS];
    size_t depths[DRAFTER_COUNT];
    double guess_seconds;
} model_drafting;

weir_status drafting_check_options(const weir_options *options, weir_error *why);

/* Once the model has loaded. A `stand_in` replaces the drafters, and is always believed. */
weir_status drafting_init(weir_model *model, const weir_options *options, drafter *stand_in,
                          weir_error *why);
void drafting_free(model_drafting *drafting);

weir_status drafting_follow(const draft_commit *commit, weir_error *why);

/* Drafts at most `most_depth` tokens past the request's, which are the sequence's own, and may be
 * overwritten past their end. */
weir_status drafting_propose(weir_sequence *sequence, const sampler_request *request,
                             size_t most_depth, token_draft *out, weir_error *why);

/* Takes the tokens that the pass gave, and its time. */
void drafting_learn(model_drafting *drafting, const token_draft *draft, const int32_t *tokens,
                    size_t n_tokens, double seconds);
