#include "engine/penalties.h"

#include <string.h>

enum { IN_PROMPT = 1, IN_REPLY = 2 };

size_t penalties_bytes(size_t vocabulary)
{
    return mem_cost(vocabulary * sizeof(uint32_t)) + mem_cost(vocabulary * sizeof(int32_t));
}

bool penalties_init(token_tally *tally, mem_budget *budget, size_t vocabulary)
{
    *tally = (token_tally){.vocabulary = vocabulary,
                           .counts = mem_alloc(budget, vocabulary, sizeof *tally->counts),
                           .seen = mem_alloc(budget, vocabulary, sizeof *tally->seen)};
    return tally->counts && tally->seen;
}

void penalties_free(token_tally *tally)
{
    mem_free(tally->counts);
    mem_free(tally->seen);
}

static void count_new_tokens(token_tally *tally, const sampler_request *text)
{
    if (!text->text_id || text->text_id != tally->text_id) {
        while (tally->n_seen)
            tally->counts[tally->seen[--tally->n_seen]] = 0;
        tally->text_id = text->text_id;
        tally->n_counted = text->settings->repetition_penalty == 1 ? text->n_prompt : 0;
    }
    for (size_t at = tally->n_counted; at < text->n_tokens; at++) {
        uint32_t *count = &tally->counts[text->tokens[at]];
        if (*count == 0)
            tally->seen[tally->n_seen++] = text->tokens[at];
        *count = at < text->n_prompt ? IN_PROMPT : *count + IN_REPLY;
    }
    tally->n_counted = text->n_tokens;
}

static void take_back_guesses(token_tally *tally, const sampler_request *text)
{
    for (size_t i = 0; i < text->n_guessed; i++)
        tally->n_seen -= (tally->counts[text->tokens[--tally->n_counted]] -= IN_REPLY) == 0;
}

static void penalise(const token_tally *tally, const weir_generation *settings, float *logits)
{
    const float repetition = settings->repetition_penalty;
    for (const int32_t *token = tally->seen; token < tally->seen + tally->n_seen; token++) {
        const uint32_t uses = tally->counts[*token] / IN_REPLY;
        const float logit = logits[*token];
        logits[*token] = (logit > 0 ? logit / repetition : logit * repetition) -
                         (uses ? settings->presence_penalty : 0) -
                         (float)uses * settings->frequency_penalty;
    }
}

const float *penalties_apply(token_tally *tally, const sampler_request *request,
                             const float *logits, float *out)
{
    const weir_generation *settings = request->settings;
    const bool penalises = settings->repetition_penalty != 1 || settings->presence_penalty != 0 ||
                           settings->frequency_penalty != 0;
    if (!penalises && settings->n_biases == 0)
        return logits;
    memcpy(out, logits, tally->vocabulary * sizeof *logits);
    if (penalises) {
        count_new_tokens(tally, request);
        penalise(tally, settings, out);
        take_back_guesses(tally, request);
    }
    for (size_t i = 0; i < settings->n_biases; i++)
        out[settings->biases[i].token] += settings->biases[i].value;
    return out;
}
