/* Placement, batching and pausing change no bit. */
#include <fenv.h>

#include "support/delayed_backend.h"
#include "support/runs.h"

static void compare_with_plain(const char *path, const weir_options *options,
                               const engine_seams *seams, size_t n, size_t prefix)
{
    weir_error why;
    int32_t *tokens = random_tokens(n, 1);
    float *expected = plain_logits(path, tokens, n);
    float *found = testing_alloc(n * VOCABULARY, sizeof *found);
    weir_sequence *sequence = open_sequence(path, options, seams);
    REQUIRE_OK(evaluate_split(sequence, tokens, n, prefix, found, &why), why);
    assert_same_logits(expected, found, n);

    /* Asking for few logits skips most of the last layer. */
    weir_sequence_rewind(sequence, 0);
    REQUIRE_OK(weir_evaluate(sequence, tokens, n, 3, keep_logits,
                             memset(found, 0, n * VOCABULARY * sizeof *found), &why),
               why);
    assert_same_logits(expected + (n - 3) * VOCABULARY, found + (n - 3) * VOCABULARY, 3);
    close_sequence_and_model(sequence);
    free(found);
    free(expected);
    free(tokens);
}

TEST(a_back_end_with_its_own_memory_and_late_ops)
{
    const engine_seams seams = {.wrap_backend = delayed_backend_wrap};
    weir_options options = WEIR_OPTIONS_INIT;
    options.chunk = 50;
    compare_with_plain(MODEL("mistral/gguf"), &options, &seams, 150, 110);
    compare_with_plain(MODEL("qwen3-moe-mixed"), &options, &seams, 150, 110);
    compare_with_plain(MODEL("qwen35-moe"), &options, &seams, 150, 110);
    compare_with_plain(MODEL("kolibri-moe"), &options, &seams, 150, 110);
    compare_with_plain(MODEL("glm-moe-fp8"), &options, &seams, 150, 110);
    compare_with_plain(MODEL("deepseek-v3-moe/gguf"), &options, &seams, 150, 110);
    options.expert_cache_bytes = 200 * KIB;
    compare_with_plain(MODEL("qwen3-moe"), &options, &seams, 150, 110);
}

TEST(more_threads_than_work)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.threads = 64;
    compare_with_plain(MODEL("quantised-moe/gguf"), &options, NULL, 70, 60);
    compare_with_plain(MODEL("glm-moe"), &options, NULL, 200, 190);
}

TEST(several_slices_and_spans)
{
    compare_with_plain(MODEL("granite-moe"), NULL, NULL, 1100, 1010);
    compare_with_plain(MODEL("mistral"), NULL, NULL, 600, 490);
    compare_with_plain(MODEL("qwen35"), NULL, NULL, 600, 550);
    compare_with_plain(MODEL("glm-moe"), NULL, NULL, 600, 550);
    compare_with_plain(MODEL("kimi-k2-moe"), NULL, NULL, 1100, 1010);
}

static bool keep_last_logits(void *context, size_t index, const float *logits)
{
    (void)index;
    return keep_logits(context, 0, logits);
}

TEST(more_spans_than_threads_share_at_once)
{
    enum { N = 33 * NUMERICS_SPAN + 5 };
    weir_options options = WEIR_OPTIONS_INIT;
    options.context = N;
    weir_error why;
    float in_batch[VOCABULARY], alone[VOCABULARY];
    int32_t *tokens = random_tokens(N, 2);
    weir_sequence *sequence = open_sequence(MODEL("mixtral"), &options, NULL);
    REQUIRE_OK(weir_evaluate(sequence, tokens, N, 2, keep_last_logits, in_batch, &why), why);
    REQUIRE(weir_sequence_rewind(sequence, N - 1) == N - 1);
    REQUIRE_OK(weir_evaluate(sequence, tokens + N - 1, 1, 1, keep_logits, alone, &why), why);
    assert_same_logits(in_batch, alone, 1);
    close_sequence_and_model(sequence);
    free(tokens);
}

TEST(the_callers_float_mode_neither_matters_nor_changes)
{
    weir_error why;
    int32_t *tokens = random_tokens(9, 1);
    float *expected = plain_logits(MODEL("llama-yarn"), tokens, 9), found[9 * VOCABULARY];
    fesetround(FE_UPWARD);
    weir_sequence *sequence = open_sequence(MODEL("llama-yarn"), NULL, NULL);
    const weir_status status = evaluate_split(sequence, tokens, 9, 5, found, &why);
    volatile float tiny = 0x1p-149f, one = 1;
    volatile const bool kept = tiny * one != 0 && one + tiny > one;
    fesetround(FE_TONEAREST);
    REQUIRE(status == WEIR_OK && kept);
    assert_same_logits(expected, found, 9);
    close_sequence_and_model(sequence);
    free(expected);
    free(tokens);
}

TEST(a_window_frees_its_pages_and_refuses_to_go_back)
{
    enum { N = 1000 };
    weir_error why;
    int32_t *tokens = random_tokens(N, 1);
    float *expected = plain_logits(MODEL("mistral"), tokens, N), found[VOCABULARY];
    weir_sequence *sequence = open_sequence(MODEL("mistral"), NULL, NULL);
    REQUIRE_OK(weir_evaluate(sequence, tokens, 70, 0, NULL, NULL, &why), why);
    const size_t used = sequence->model->budget.used;
    REQUIRE_OK(weir_evaluate(sequence, tokens + 70, N - 70, 0, NULL, NULL, &why), why);
    REQUIRE(sequence->model->budget.used <= used);
    REQUIRE(weir_sequence_rewind(sequence, N - 1) == N - 1);
    REQUIRE_OK(weir_evaluate(sequence, tokens + N - 1, 1, 1, keep_logits, found, &why), why);
    assert_same_logits(expected + (N - 1) * VOCABULARY, found, 1);
    REQUIRE(weir_sequence_rewind(sequence, 500) == 0);
    close_sequence_and_model(sequence);
    free(expected);
    free(tokens);
}

static bool cancel(void *context, size_t index, const float *logits)
{
    (void)context;
    (void)index;
    (void)logits;
    return false;
}

TEST(recurrent_state_survives_a_dropped_pass_and_never_goes_back)
{
    enum { N = 30, KEPT = 10 };
    weir_error why;
    int32_t *tokens = random_tokens(N, 1);
    float *expected = plain_logits(MODEL("qwen35"), tokens, N), found[N * VOCABULARY];
    weir_sequence *sequence = open_sequence(MODEL("qwen35"), NULL, NULL);
    REQUIRE_OK(weir_evaluate(sequence, tokens, KEPT, 0, NULL, NULL, &why), why);
    REQUIRE(weir_evaluate(sequence, tokens, N, 1, cancel, NULL, &why) == WEIR_CANCELLED);
    REQUIRE(weir_sequence_rewind(sequence, KEPT) == KEPT);
    REQUIRE_OK(evaluate_split(sequence, tokens + KEPT, N - KEPT, 5, found, &why), why);
    assert_same_logits(expected + KEPT * VOCABULARY, found, N - KEPT);
    REQUIRE(weir_sequence_rewind(sequence, N - 1) == 0);
    close_sequence_and_model(sequence);
    free(expected);
    free(tokens);
}

static model_row chain_row(weir_sequence *sequence, const int32_t *tokens, int32_t position,
                           int32_t parent, unsigned flags)
{
    return (model_row){sequence->state, position, tokens[position],
                       position ? parent : ROW_NO_PARENT, .flags = ROW_LOGITS | flags};
}

/* One pass interleaves two sequences; a second pass runs a third between its layers. */
TEST(passes_mix_sequences_and_pause)
{
    enum { N = 20 };
    weir_error why;
    weir_sequence *sequences[3] = {open_sequence(MODEL("qwen3-moe"), NULL, NULL)};
    weir_model *model = sequences[0]->model;
    int32_t *tokens[3];
    for (int s = 0; s < 3; s++) {
        tokens[s] = random_tokens(N, (uint64_t)s);
        if (s > 0)
            REQUIRE_OK(weir_sequence_open(model, &sequences[s], &why), why);
    }
    model_pass *pass;
    REQUIRE_OK(pass_open(&pass, model->decoder, 2 * N, &why), why);
    for (int32_t i = 0; i < 2 * N; i++)
        pass_rows(pass)[i] =
            chain_row(sequences[i % 2], tokens[i % 2], i / 2, i - 2, i % 2 ? 0 : ROW_COMMIT);
    float mixed[2 * N][VOCABULARY], between[N * VOCABULARY];
    REQUIRE_OK(pass_begin(pass, 2 * N, (pass_watcher){0}, &why), why);
    REQUIRE_OK(pass_run_layer(pass, &why), why);
    REQUIRE_OK(evaluate_split(sequences[2], tokens[2], N, N, between, &why), why);
    while (pass_layers_done(pass) < model->decoder->spec.n_layers)
        REQUIRE_OK(pass_run_layer(pass, &why), why);
    REQUIRE_OK(pass_finish(pass, keep_logits, mixed, &why), why);
    REQUIRE(weir_sequence_length(sequences[0]) == N && weir_sequence_length(sequences[1]) == 0);
    pass_close(pass);

    for (int s = 2; s >= 0; s--) {
        float *expected = plain_logits(MODEL("qwen3-moe"), tokens[s], N);
        for (int i = 0; i < N; i++)
            assert_same_logits(expected + i * VOCABULARY,
                               s == 2 ? between + i * VOCABULARY : mixed[2 * i + s], 1);
        weir_sequence_close(sequences[s]);
        free(expected);
        free(tokens[s]);
    }
    weir_model_close(model);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_back_end_with_its_own_memory_and_late_ops),
        cmocka_unit_test(more_threads_than_work),
        cmocka_unit_test(several_slices_and_spans),
        cmocka_unit_test(more_spans_than_threads_share_at_once),
        cmocka_unit_test(the_callers_float_mode_neither_matters_nor_changes),
        cmocka_unit_test(a_window_frees_its_pages_and_refuses_to_go_back),
        cmocka_unit_test(recurrent_state_survives_a_dropped_pass_and_never_goes_back),
        cmocka_unit_test(passes_mix_sequences_and_pause),
    };
    return RUN_TESTS(tests, argc, argv);
}
