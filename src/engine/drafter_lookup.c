/* Guesses that the text goes on as it did after the longest earlier copy of its end. */
#include <string.h>

#include "engine/drafter.h"

enum {
    LEAST_MATCH = 2,
    MOST_MATCH = 32,
    MOST_TRIED = 256, /* of the latest places that follow the same pair of tokens */
    PLACES_PER_CHAIN = 4,
};

/* A place is an index into the text. Those that follow pairs with one hash form a chain, from the
 * latest back, which ends at 0. */
typedef struct {
    drafter base;
    uint64_t text_id;
    size_t n_chains, n_indexed;
    size_t distance;   /* from the end back to the last best copy */
    uint32_t *latest;  /* [n_chains] */
    uint32_t before[]; /* [place] */
} lookup_index;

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

static uint32_t *chain_of(const lookup_index *index, const int32_t *tokens, size_t at)
{
    const uint64_t pair = (uint64_t)tokens[at - 2] << 32 | (uint32_t)tokens[at - 1];
    return &index->latest[(pair * 0x9e3779b97f4a7c15 >> 32) * index->n_chains >> 32];
}

/* Guesses are left out, since they may be taken back. */
static void index_new_places(lookup_index *index, const sampler_request *text)
{
    if (!text->text_id || text->text_id != index->text_id) {
        memset(index->latest, 0, index->n_chains * sizeof *index->latest);
        index->text_id = text->text_id;
        index->n_indexed = LEAST_MATCH;
        index->distance = 0;
    }
    for (; index->n_indexed < text->n_tokens - text->n_guessed; index->n_indexed++) {
        uint32_t *latest = chain_of(index, text->tokens, index->n_indexed);
        index->before[index->n_indexed] = *latest;
        *latest = (uint32_t)index->n_indexed;
    }
}

typedef struct {
    const sampler_request *text;
    draft_guess *out;
    size_t longest, best_at;
} search;

static void try_place(search *s, size_t at)
{
    const size_t length = match_before(s->text, at);
    if (length < LEAST_MATCH)
        return;
    offer(s->out, s->text->tokens[at], (float)length / (float)(length + 2));
    s->best_at = length > s->longest ? at : s->best_at;
    s->longest = size_max(s->longest, length);
}

static weir_status guess(drafter *self, weir_sequence *sequence, const sampler_request *request,
                         size_t depth, draft_guess *out, weir_error *why)
{
    (void)sequence, (void)why;
    lookup_index *index = (lookup_index *)self;
    const size_t end = request->n_tokens;
    if (end <= LEAST_MATCH)
        return WEIR_OK;
    index_new_places(index, request);
    search s = {request, out, 0, end};
    for (size_t at = end - 1; at >= index->n_indexed && s.longest < MOST_MATCH; at--)
        try_place(&s, at);
    size_t at = *chain_of(index, request->tokens, end);
    for (size_t n = 0; at && n < MOST_TRIED && s.longest < MOST_MATCH; n++, at = index->before[at])
        try_place(&s, at);
    /* A common pair, such as a line's indent, must not lose a copy that is under way. */
    if (at && s.longest < MOST_MATCH && index->distance && index->distance < end)
        try_place(&s, end - index->distance);
    if (depth == 0)
        index->distance = end - s.best_at;
    return WEIR_OK;
}

static size_t count_chains(size_t context)
{
    return context / PLACES_PER_CHAIN + 1;
}

static size_t index_bytes(size_t context)
{
    return sizeof(lookup_index) + (context + 1 + count_chains(context)) * sizeof(uint32_t);
}

size_t lookup_bytes(size_t context)
{
    return mem_cost(index_bytes(context));
}

drafter *lookup_open(mem_budget *budget, size_t context)
{
    static const drafter_ops ops = {follow, guess};
    lookup_index *index = mem_alloc(budget, 1, index_bytes(context));
    if (!index)
        return NULL;
    index->base.ops = &ops;
    index->n_chains = count_chains(context);
    index->latest = index->before + context + 1;
    return &index->base;
}
