/* Penalties and biases. A tally of the text is kept from one call to the next, so that a token's
 * cost follows the number of distinct tokens before it, and not the text's length. */
#pragma once

#include "base/mem.h"
#include "base/status.h"

typedef struct {
    const weir_generation *settings; /* with no negative "take the model's" value left */
    const int32_t *tokens;           /* the prompt, then the reply so far */
    size_t n_prompt, n_tokens;
    const bool *allowed; /* [vocabulary], or NULL for all */
    /* If not 0, the text goes on from every earlier request's with this id, less its guesses. */
    uint64_t text_id;
    size_t n_guessed; /* of the last tokens */
} sampler_request;

typedef struct {
    size_t vocabulary;
    uint32_t *counts; /* [vocabulary]: twice its uses in the reply, plus 1 if the prompt has it */
    int32_t *seen;    /* [n_seen]: the tokens whose count is not 0, in order of first use */
    size_t n_seen, n_counted;
    uint64_t text_id;
} token_tally;

size_t penalties_bytes(size_t vocabulary);
bool penalties_init(token_tally *tally, mem_budget *budget, size_t vocabulary);
void penalties_free(token_tally *tally);

/* Returns `logits` if the settings change none, or else `out`, [vocabulary], which it has filled.
 */
const float *penalties_apply(token_tally *tally, const sampler_request *request,
                             const float *logits, float *out);
