/* A drafter guesses the tokens to come. Nothing that it does can change a reply, only its speed. */
#pragma once

#include "engine/sampler.h"
#include "engine/spans.h"

enum { DRAFT_CANDIDATES = 3 };

typedef struct {
    size_t count;
    struct {
        int32_t token;
        float confidence;   /* from 0 to 1 */
    } at[DRAFT_CANDIDATES]; /* distinct tokens. The first goes on the chain; the rest may be leaves.
                             */
} draft_guess;

/* What `pass` has just committed. Only the spans' sequences, positions and first rows count. */
typedef struct {
    model_pass *pass;
    const pass_span *spans;
    size_t n_spans;
} draft_commit;

typedef struct drafter drafter;

/* Every function is required. */
typedef struct {
    /* Told of every commit, before anything else uses that pass. */
    weir_status (*follow)(drafter *self, const draft_commit *commit, weir_error *why);
    /* Guesses what follows request->tokens: those committed, one sampled, and `depth` that this
     * drafter has just guessed, one call each. */
    weir_status (*guess)(drafter *self, weir_sequence *sequence, const sampler_request *request,
                         size_t depth, draft_guess *out, weir_error *why);
} drafter_ops;

/* The first member of a drafter's own state, if it has any. */
struct drafter {
    const drafter_ops *ops;
};

extern const drafter_ops drafter_mtp;

/* drafter_lookup.c. Returns NULL if there is no memory. Release it with mem_free. */
drafter *lookup_open(mem_budget *budget, size_t context);
size_t lookup_bytes(size_t context);
