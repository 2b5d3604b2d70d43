#include "support/drafts.h"

static weir_status follow(drafter *self, const draft_commit *commit, weir_error *why)
{
    (void)why;
    ((scripted_drafter *)self)->n_followed += commit->spans->end - commit->spans->start;
    return WEIR_OK;
}

/* The runners-up at the wrong depth are the likeliest, so they become the leaves. */
static weir_status guess(drafter *self, weir_sequence *sequence, const sampler_request *request,
                         size_t depth, draft_guess *out, weir_error *why)
{
    (void)sequence, (void)why;
    const scripted_drafter *script = (const scripted_drafter *)self;
    const bool is_wrong = depth == script->wrong_depth;
    const size_t right_rank = !is_wrong ? 0 : script->right_rank ? script->right_rank : SIZE_MAX;
    out->count = depth < script->chain_length ? DRAFT_CANDIDATES : 0;
    for (size_t rank = 0; rank < out->count; rank++) {
        const int32_t off = rank == right_rank ? 0 : (int32_t)rank + 1;
        out->at[rank].token = (script->truth[request->n_tokens] + off) % VOCABULARY;
        out->at[rank].confidence = rank == 0 ? 1 : is_wrong ? 0.5f : 0.1f;
    }
    return WEIR_OK;
}

scripted_drafter scripted_drafter_new(void)
{
    static const drafter_ops ops = {follow, guess};
    return (scripted_drafter){.base = {&ops}};
}

static void evaluate_last(weir_sequence *sequence, const known_reply *known, float *logits)
{
    weir_error why;
    REQUIRE(weir_sequence_length(sequence) == known->n_tokens - 1);
    REQUIRE_OK(weir_evaluate(sequence, known->tokens + known->n_tokens - 1, 1, 1, keep_logits,
                             logits, &why),
               why);
}

known_reply reply_without_drafts(const char *path, size_t n_prompt, size_t n_reply, bool sampled)
{
    weir_error why;
    weir_options options = WEIR_OPTIONS_INIT;
    options.device = "cpu";
    options.draft = "off";
    known_reply known = {WEIR_GENERATION_INIT, n_prompt, n_prompt + n_reply,
                         .tokens = random_tokens(n_prompt + n_reply, 7)};
    known.settings.max_tokens = (int32_t)n_reply;
    known.settings.ignore_eos = true;
    known.settings.temperature = sampled ? 0.9f : 0;
    known.settings.presence_penalty = sampled ? 0.3f : 0;
    known.settings.seed = 11;
    weir_reply reply = WEIR_REPLY_INIT;
    weir_sequence *sequence = open_sequence(path, &options, NULL);
    REQUIRE_OK(weir_generate(sequence, known.tokens, n_prompt, &known.settings, &reply, &why), why);
    REQUIRE(reply.n_tokens == n_reply && reply.drafted == 0);
    memcpy(known.tokens + n_prompt, reply.tokens, n_reply * sizeof *reply.tokens);
    evaluate_last(sequence, &known, known.next_logits);
    close_sequence_and_model(sequence);
    return known;
}

weir_reply require_same_reply(weir_sequence *sequence, const known_reply *known)
{
    weir_error why;
    weir_reply reply = WEIR_REPLY_INIT;
    float logits[VOCABULARY];
    REQUIRE_OK(
        weir_generate(sequence, known->tokens, known->n_prompt, &known->settings, &reply, &why),
        why);
    assert_int_equal(reply.n_tokens, known->n_tokens - known->n_prompt);
    assert_memory_equal(reply.tokens, known->tokens + known->n_prompt,
                        reply.n_tokens * sizeof *reply.tokens);
    assert_int_equal(reply.passes + reply.accepted, reply.n_tokens - 1);
    evaluate_last(sequence, known, logits);
    assert_same_logits(logits, known->next_logits, 1);
    return reply;
}
