/* Guesses that the text goes on as it did after the longest earlier copy of its end. */
#include "engine/drafter.h"

enum { LEAST_MATCH = 2, MOST_MATCH = 32 };

/* The tokens are all that it needs. */
static weir_status follow(drafter *self, const draft_commit *commit, weir_error *why)
{
    (void)self, (void)commit, (void)why;
    return WEIR_OK;
}

/* How many of the tokens before `at` equal the last ones. */
static size_t match_before(const sampler_request *text, size_t at)
{
    const size_t most = size_min(at, MOST_MATCH);
    size_t length = 0;
    while (length < most &&
           text->tokens[at - 1 - length] == text->tokens[text->n_tokens - 1 - length])
        length++;
    return length;
}

/* Keeps the most confident first, and among equals the one that was offered first. */
static void offer(draft_guess *guess, int32_t token, float confidence)
{
    size_t slot = 0;
    while (slot < guess->count && guess->at[slot].token != token)
        slot++;
    if (slot == guess->count && guess->count < DRAFT_CANDIDATES)
        guess->at[guess->count++].confidence = 0;
    slot = size_min(slot, DRAFT_CANDIDATES - 1);
    if (guess->at[slot].confidence >= confidence)
        return;
    for (; slot > 0 && guess->at[slot - 1].confidence < confidence; slot--)
        guess->at[slot] = guess->at[slot - 1];
    guess->at[slot].token = token;
    guess->at[slot].confidence = confidence;
}

static weir_status guess(drafter *self, weir_sequence *sequence, const sampler_request *request,
                         size_t depth, draft_guess *out, weir_error *why)
{
    (void)self, (void)sequence, (void)depth, (void)why;
    for (size_t at = request->n_tokens - 1, length = 0; at > 0 && length < MOST_MATCH; at--)
        if ((length = match_before(request, at)) >= LEAST_MATCH)
            offer(out, request->tokens[at], (float)length / (float)(length + 2));
    return WEIR_OK;
}

const drafter_ops drafter_lookup = {follow, guess};
