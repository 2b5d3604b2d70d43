/* No draft changes a token, or leaves anything in the state. */
#include "support/delayed_backend.h"
#include "support/drafts.h"

/* The reply crosses the end of a page. */
enum { N_PROMPT = 52, N_REPLY = 25 };

/* One for each family, and each kind of block. */
static const char *const families[] = {
    MODEL("llama"),           MODEL("mistral"),
    MODEL("mixtral"),         MODEL("qwen2"),
    MODEL("qwen3"),           MODEL("qwen3-moe"),
    MODEL("granite"),         MODEL("granite-moe"),
    MODEL("kolibri-moe"),     MODEL("qwen35-mtp"),
    MODEL("qwen35-moe/gguf"), MODEL("deepseek-v3-moe"),
    MODEL("kimi-k2-moe"),     MODEL("deepseek-v32-moe"),
    MODEL("glm-moe"),         MODEL("glm4-moe-lite"),
};

/* The passes of the reply, if each accepts that many guesses. */
static size_t passes_for(size_t n_accepted)
{
    return size_divide_up(N_REPLY - 1, n_accepted + 1);
}

static void try_scripts(const char *path, weir_options options, engine_seams seams, bool sampled)
{
    const size_t n_rows = (size_t)options.draft_rows;
    const known_reply known = reply_without_drafts(path, N_PROMPT, N_REPLY, sampled);
    scripted_drafter script = scripted_drafter_new();
    script.truth = known.tokens;
    seams.drafter = &script.base;
    weir_sequence *sequence = open_sequence(path, &options, &seams);
    /* A whole chain, wrong at each row in turn and then nowhere. */
    script.chain_length = n_rows - 1;
    for (script.wrong_depth = 0; script.wrong_depth < n_rows; script.wrong_depth++) {
        script.n_followed = 0;
        const weir_reply reply = require_same_reply(sequence, &known);
        assert_int_equal(reply.passes, passes_for(script.wrong_depth));
        assert_int_equal(script.n_followed, known.n_tokens - reply.cached_tokens);
    }
    /* Shorter chains, with the right token on each leaf that fits, or on none. */
    for (script.chain_length = 1; script.chain_length + 1 < n_rows; script.chain_length++)
        for (script.wrong_depth = 0; script.wrong_depth < script.chain_length; script.wrong_depth++)
            for (script.right_rank = 0;
                 script.right_rank < size_min(DRAFT_CANDIDATES, n_rows - script.chain_length);
                 script.right_rank++)
                assert_int_equal(require_same_reply(sequence, &known).passes,
                                 passes_for(script.wrong_depth + (script.right_rank > 0)));
    close_sequence_and_model(sequence);
    free(known.tokens);
}

static weir_options with_rows(int32_t n_rows)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.draft_rows = n_rows;
    options.threads = 1;
    return options;
}

TEST(a_draft_wrong_at_any_row_or_right_at_any_leaf_changes_nothing)
{
    for (size_t i = 0; i < 2 * COUNT_OF(families); i++)
        try_scripts(families[i / 2], with_rows(i % 2 ? 5 : 4), (engine_seams){0}, i % 2);
}

TEST(nor_does_it_with_late_ops_streamed_experts_or_many_rows)
{
    const engine_seams late = {.wrap_backend = delayed_backend_wrap};
    weir_options options = with_rows(4);
    try_scripts(MODEL("qwen35-moe-mtp"), options, late, true);
    try_scripts(MODEL("glm-moe"), options, late, true);
    try_scripts(MODEL("kolibri-moe"), options, late, false);
    options.expert_cache_bytes = 0;
    options.threads = 3;
    try_scripts(MODEL("qwen35-moe"), options, (engine_seams){0}, true);
    try_scripts(MODEL("qwen35"), with_rows(9), (engine_seams){0}, true);
}

TEST(each_real_drafter_gives_the_plain_reply)
{
    static const char *const drafters[] = {"lookup", "auto", "mtp"};
    size_t n_with_head = 0;
    for (size_t i = 0; i < 2 * COUNT_OF(families); i++) {
        const known_reply known = reply_without_drafts(families[i / 2], 300, 60, i % 2);
        bool has_head = false;
        for (size_t d = 0; d < COUNT_OF(drafters) - !has_head; d++) {
            weir_options options = with_rows(DRAFT_MAX_ROWS);
            options.draft = drafters[d];
            options.draft_tau = i % 2 ? 0 : -1;
            weir_sequence *sequence = open_sequence(families[i / 2], &options, NULL);
            const weir_reply reply = require_same_reply(sequence, &known);
            assert_true(d < 2 || reply.drafted >= reply.passes - 1);
            has_head = sequence->model->decoder->spec.uses_mtp;
            close_sequence_and_model(sequence);
        }
        n_with_head += has_head;
        free(known.tokens);
    }
    assert_true(n_with_head >= 2 * 4);
}

static bool keep_head_logits(void *context, size_t row, const float *logits)
{
    (void)row;
    return keep_logits(context, 0, logits);
}

static void guess_once(weir_sequence *sequence, size_t n_scored, float *logits)
{
    weir_error why;
    model_pass *pass = sequence->model->pass;
    *pass_rows(pass) = (model_row){.sequence = sequence->state,
                                   .position = (int32_t)weir_sequence_length(sequence) - 1,
                                   .token = 5,
                                   .parent = ROW_NO_PARENT,
                                   .flags = ROW_LOGITS,
                                   .hidden = ROW_LAST_HIDDEN};
    REQUIRE_OK(pass_begin_mtp(pass, 1, n_scored, (pass_watcher){0}, &why), why);
    REQUIRE_OK(pass_complete(pass, keep_head_logits, logits, &why), why);
}

/* A head that lost a hidden row would only be slower, so its own logits are compared. */
TEST(the_head_sees_the_same_past_after_chunks_snapshots_and_drafts)
{
    static const char *const paths[] = {MODEL("qwen35-moe-mtp"), MODEL("glm-moe/gguf")};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        weir_error why;
        float expected[VOCABULARY], found[VOCABULARY];
        const known_reply known = reply_without_drafts(paths[i], N_PROMPT, 150, true);
        weir_options options = with_rows(4);
        options.draft = "mtp";
        weir_sequence *sequence = open_sequence(paths[i], &options, NULL);
        REQUIRE_OK(weir_evaluate(sequence, known.tokens, known.n_tokens, 0, NULL, NULL, &why), why);
        guess_once(sequence, VOCABULARY, expected);
        guess_once(sequence, 256, found);
        assert_memory_equal(expected, found, 256 * sizeof *found);
        assert_true(found[256] < -1000 && found[VOCABULARY - 1] < -1000);
        close_sequence_and_model(sequence);

        options.chunk = 17;
        sequence = open_sequence(paths[i], &options,
                                 &(engine_seams){.wrap_backend = delayed_backend_wrap});
        for (int round = 0; round < 2; round++) { /* the second starts from a snapshot */
            assert_true(require_same_reply(sequence, &known).accepted > 0);
            guess_once(sequence, VOCABULARY, found);
            assert_same_logits(expected, found, 1);
        }
        close_sequence_and_model(sequence);
        free(known.tokens);
    }
}

/* Every limit falls at some row of a draft that is right. */
TEST(a_reply_ends_at_the_same_token_within_a_draft)
{
    weir_error why;
    known_reply known = reply_without_drafts(MODEL("qwen35"), N_PROMPT, N_REPLY, true);
    scripted_drafter script = scripted_drafter_new();
    script.truth = known.tokens;
    script.chain_length = script.wrong_depth = DRAFT_MAX_ROWS;
    for (int32_t n = 1; n <= 9; n++) {
        weir_options options = with_rows(4);
        options.context = N_PROMPT + n;
        weir_sequence *sequence =
            open_sequence(MODEL("qwen35"), &options, &(engine_seams){.drafter = &script.base});
        for (int by_count = 0; by_count < 2; by_count++) {
            weir_reply reply = WEIR_REPLY_INIT;
            known.settings.max_tokens = by_count ? (n + 1) / 2 : -1;
            REQUIRE_OK(
                weir_generate(sequence, known.tokens, N_PROMPT, &known.settings, &reply, &why),
                why);
            assert_int_equal(reply.n_tokens, by_count ? (n + 1) / 2 : n);
            assert_int_equal(reply.finish, WEIR_FINISH_LENGTH);
            assert_memory_equal(reply.tokens, known.tokens + N_PROMPT,
                                reply.n_tokens * sizeof *reply.tokens);
            assert_int_equal(weir_sequence_length(sequence), N_PROMPT + reply.n_tokens - 1);
        }
        close_sequence_and_model(sequence);
    }
    free(known.tokens);
}

typedef struct {
    weir_sequence *sequence;
    const known_reply *known;
    size_t n_calls;
} nested_reply;

static bool reply_again(void *context, const char *text, size_t length)
{
    (void)text, (void)length;
    nested_reply *nested = context;
    require_same_reply(nested->sequence, nested->known);
    nested->n_calls++;
    return true;
}

TEST(a_text_sink_may_use_the_model)
{
    weir_error why;
    const known_reply inner = reply_without_drafts(MODEL("qwen35-mtp"), 5, 4, true);
    known_reply outer = reply_without_drafts(MODEL("qwen35-mtp"), N_PROMPT, N_REPLY, true);
    weir_options options = with_rows(4);
    options.draft = "mtp";
    weir_sequence *sequence = open_sequence(MODEL("qwen35-mtp"), &options, NULL);
    nested_reply nested = {.known = &inner};
    REQUIRE_OK(weir_sequence_open(sequence->model, &nested.sequence, &why), why);
    outer.settings.on_text = reply_again;
    outer.settings.context = &nested;
    weir_reply reply = WEIR_REPLY_INIT;
    REQUIRE_OK(weir_generate(sequence, outer.tokens, N_PROMPT, &outer.settings, &reply, &why), why);
    assert_true(reply.drafted > 0 && reply.n_tokens == N_REPLY && nested.n_calls > 5);
    assert_memory_equal(reply.tokens, outer.tokens + N_PROMPT, N_REPLY * sizeof *reply.tokens);
    weir_sequence_close(nested.sequence);
    close_sequence_and_model(sequence);
    free(outer.tokens);
    free(inner.tokens);
}

/* Plays `auto` a thousand passes in which an extra row takes `per_row` and each guess is right so
 * often, and returns their time over that of plain decoding. */
static double time_of_auto(const known_reply *known, size_t most_right, unsigned percent,
                           double per_row)
{
    weir_error why;
    scripted_drafter script = scripted_drafter_new();
    script.truth = known->tokens;
    script.chain_length = DRAFT_MAX_ROWS;
    uint64_t seed = 1;
    weir_sequence *sequence =
        open_sequence(MODEL("llama"), NULL, &(engine_seams){.drafter = &script.base});
    model_drafting *drafting = &sequence->model->drafting;
    drafting->adapts = true;
    sampler_request request = {&known->settings, sequence->tokens, .n_prompt = 1, .n_tokens = 1};
    double time = 0;
    while (request.n_tokens + DRAFT_MAX_ROWS < known->n_tokens) {
        token_draft draft;
        for (script.wrong_depth = 0;
             script.wrong_depth < most_right && random_bits(&seed) % 100 < percent;)
            script.wrong_depth++;
        memcpy(sequence->tokens, known->tokens, request.n_tokens * sizeof *known->tokens);
        REQUIRE_OK(drafting_propose(sequence, &request, DRAFT_MAX_ROWS, &draft, &why), why);
        size_t n_given = 1;
        while (n_given < draft.n_rows && draft.parents[n_given] == (int32_t)n_given - 1 &&
               draft.tokens[n_given] == known->tokens[request.n_tokens + n_given - 1])
            n_given++;
        const double seconds = 1 + per_row * (double)(draft.n_rows - 1);
        drafting_learn(drafting, &draft, known->tokens + request.n_tokens, n_given, seconds);
        request.n_tokens += n_given;
        time += seconds;
    }
    close_sequence_and_model(sequence);
    return time / (double)(request.n_tokens - 1);
}

TEST(auto_drafts_only_while_it_pays)
{
    enum { N = 1000 };
    const known_reply known = {WEIR_GENERATION_INIT, 1, N, .tokens = random_tokens(N, 3)};
    assert_true(time_of_auto(&known, DRAFT_MAX_ROWS, 100, 0.15) < 0.4);
    assert_true(time_of_auto(&known, 0, 0, 0.15) < 1.02);
    assert_true(time_of_auto(&known, 0, 0, 0.9) < 1.03);
    assert_true(time_of_auto(&known, 1, 100, 1.2) < 1.03);
    /* The same guesses pay in memory, but not where each row reads experts of its own. */
    assert_true(time_of_auto(&known, DRAFT_MAX_ROWS, 45, 0.15) < 0.9);
    assert_true(time_of_auto(&known, DRAFT_MAX_ROWS, 45, 0.75) < 1.03);
    free(known.tokens);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draft_wrong_at_any_row_or_right_at_any_leaf_changes_nothing),
        cmocka_unit_test(nor_does_it_with_late_ops_streamed_experts_or_many_rows),
        cmocka_unit_test(each_real_drafter_gives_the_plain_reply),
        cmocka_unit_test(the_head_sees_the_same_past_after_chunks_snapshots_and_drafts),
        cmocka_unit_test(a_reply_ends_at_the_same_token_within_a_draft),
        cmocka_unit_test(a_text_sink_may_use_the_model),
        cmocka_unit_test(auto_drafts_only_while_it_pays),
    };
    return RUN_TESTS(tests, argc, argv);
}
