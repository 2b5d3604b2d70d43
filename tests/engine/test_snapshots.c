/* Snapshots in memory: the public ones, and those that generation keeps for itself. */
#include "support/delayed_backend.h"
#include "support/drafts.h"

/* Recurrent state, a window, both kinds of attention, and an indexer. */
static const char *const models[] = {MODEL("qwen35-mtp"), MODEL("mistral"), MODEL("kolibri-moe"),
                                     MODEL("glm-moe")};
static const engine_seams late = {.wrap_backend = delayed_backend_wrap};

static void feed(weir_sequence *sequence, const int32_t *tokens, size_t n)
{
    weir_error why;
    REQUIRE_OK(weir_evaluate(sequence, tokens, n, 0, NULL, NULL, &why), why);
}

static void require_continues(weir_sequence *sequence, const int32_t *tokens, size_t end,
                              const float *expected)
{
    weir_error why;
    const size_t start = weir_sequence_length(sequence), n = end - start;
    float *found = testing_alloc(n * VOCABULARY, sizeof *found);
    REQUIRE_OK(weir_evaluate(sequence, tokens + start, n, n, keep_logits, found, &why), why);
    assert_same_logits(found, expected + start * VOCABULARY, n);
    free(found);
}

TEST(sequences_that_share_a_snapshot_do_not_see_each_other)
{
    enum { N = 300 };
    static const size_t lengths[] = {1, 128, 150};
    int32_t *tokens = random_tokens(N, 1), *other = random_tokens(N, 2);
    for (size_t i = 0; i < COUNT_OF(models) * COUNT_OF(lengths); i++) {
        weir_error why;
        const size_t length = lengths[i % COUNT_OF(lengths)];
        float *expected = plain_logits(models[i / COUNT_OF(lengths)], tokens, N);
        weir_sequence *first = open_sequence(models[i / COUNT_OF(lengths)], NULL, &late), *second;
        weir_snapshot *snapshot;
        const size_t used = first->model->budget.used;
        REQUIRE_OK(weir_sequence_open(first->model, &second, &why), why);
        feed(first, tokens, length);
        REQUIRE_OK(weir_snapshot_take(first, &snapshot, &why), why);
        require_continues(first, tokens, length + 9, expected);
        REQUIRE_OK(weir_snapshot_restore(second, snapshot, length, &why), why);
        feed(second, other, 100);
        require_continues(first, tokens, N, expected);
        weir_sequence_rewind(first, length / 2);
        feed(first, other, 100);
        REQUIRE_OK(weir_snapshot_restore(second, snapshot, weir_snapshot_length(snapshot), &why),
                   why);
        weir_snapshot_close(snapshot);
        require_continues(second, tokens, N, expected);
        weir_sequence_close(second);
        weir_sequence_rewind(first, 0);
        assert_int_equal(first->model->budget.used, used);
        close_sequence_and_model(first);
        free(expected);
    }
    free(other);
    free(tokens);
}

TEST(a_snapshot_restores_at_its_own_length_and_nowhere_else)
{
    enum { N = 40, AT = 20 };
    weir_error why;
    weir_snapshot *snapshot;
    int32_t *tokens = random_tokens(N, 1);
    float *expected = plain_logits(MODEL("qwen35"), tokens, N);
    weir_sequence *sequence = open_sequence(MODEL("qwen35"), NULL, NULL);
    weir_sequence *stranger = open_sequence(MODEL("qwen35"), NULL, NULL);
    assert_int_equal(weir_snapshot_take(sequence, &snapshot, &why), WEIR_BAD_ARGUMENT);
    feed(sequence, tokens, AT);
    REQUIRE_OK(weir_snapshot_take(sequence, &snapshot, &why), why);
    feed(sequence, tokens + AT, 5);
    assert_int_equal(weir_snapshot_restore(sequence, snapshot, AT - 1, &why), WEIR_BAD_ARGUMENT);
    assert_non_null(strstr(why.message, "20 tokens cannot be restored at 19"));
    assert_int_equal(weir_snapshot_restore(sequence, snapshot, AT + 1, &why), WEIR_BAD_ARGUMENT);
    assert_int_equal(weir_snapshot_restore(stranger, snapshot, AT, &why), WEIR_BAD_ARGUMENT);
    require_continues(sequence, tokens, N, expected);
    REQUIRE_OK(weir_snapshot_restore(sequence, snapshot, AT, &why), why);
    assert_int_equal(weir_sequence_rewind(sequence, AT - 1), 0);
    weir_snapshot_close(snapshot);
    close_sequence_and_model(stranger);
    close_sequence_and_model(sequence);
    free(expected);
    free(tokens);
}

/* Answers the known prompt with other tokens from `length` on. */
static void branch_off(weir_sequence *sequence, const known_reply *known, size_t length,
                       uint64_t seed)
{
    weir_error why;
    int32_t *tokens = random_tokens(known->n_prompt, seed);
    memcpy(tokens, known->tokens, length * sizeof *tokens);
    tokens[length] = (known->tokens[length] + 1 + (int32_t)seed) % VOCABULARY;
    REQUIRE_OK(weir_generate(sequence, tokens, known->n_prompt, &known->settings, NULL, &why), why);
    free(tokens);
}

TEST(a_prompt_starts_from_the_longest_usable_prefix_of_any_earlier_one)
{
    enum { N = 400, SHARED = 201 };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        weir_error why;
        const known_reply known = reply_without_drafts(models[i], N, 20, true);
        weir_options options = WEIR_OPTIONS_INIT;
        options.chunk = i % 2 ? SHARED : 150; /* a mark at a chunk's end, and within one */
        weir_sequence *sequence = open_sequence(models[i], &options, &late), *later;
        branch_off(sequence, &known, SHARED, 1);
        branch_off(sequence, &known, SHARED, 2);
        branch_off(sequence, &known, 0, 3);
        assert_int_equal(require_same_reply(sequence, &known).cached_tokens, SHARED);
        REQUIRE_OK(weir_sequence_open(sequence->model, &later, &why), why);
        weir_sequence_close(sequence);
        assert_int_equal(require_same_reply(later, &known).cached_tokens, N - 1);
        close_sequence_and_model(later);
        free(known.tokens);
    }
}

TEST(snapshots_give_way_to_a_context_that_fills_the_ceiling)
{
    enum { N = 2000 };
    weir_error why;
    const known_reply known = reply_without_drafts(MODEL("qwen3"), N, 10, true);
    weir_sequence *sequence = open_sequence(MODEL("qwen3"), NULL, NULL);
    mem_budget *budget = &sequence->model->budget;
    const size_t context_bytes = state_bytes_to_reserve(sequence->state, SIDE_HOST, N + 10);
    budget->limit = budget->used + context_bytes +
                    engine_text_bytes(sequence->model->decoder->plan.context) + 200 * KIB;
    for (uint64_t seed = 1; seed <= 12; seed++)
        branch_off(sequence, &known, 0, seed);
    assert_int_equal(sequence->model->prefixes.n_kept, 1);
    require_same_reply(sequence, &known);
    int32_t *ids;
    size_t n_ids;
    REQUIRE_OK(weir_tokenize(sequence->model->text, "text", 4, 0, &ids, &n_ids, &why), why);
    weir_free(ids);
    close_sequence_and_model(sequence);
    free(known.tokens);
}

TEST(a_snapshot_that_has_no_room_is_not_taken)
{
    enum { N = 100 };
    const known_reply known = reply_without_drafts(MODEL("qwen35"), N, 10, true);
    weir_sequence *sequence = open_sequence(MODEL("qwen35"), NULL, NULL);
    mem_budget *budget = &sequence->model->budget;
    budget->limit = budget->used + engine_text_bytes(sequence->model->decoder->plan.context);
    for (int turn = 0; turn < 2; turn++)
        assert_int_equal(require_same_reply(sequence, &known).cached_tokens, 0);
    assert_int_equal(sequence->model->prefixes.n_kept, 0);
    close_sequence_and_model(sequence);
    free(known.tokens);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sequences_that_share_a_snapshot_do_not_see_each_other),
        cmocka_unit_test(a_snapshot_restores_at_its_own_length_and_nowhere_else),
        cmocka_unit_test(a_prompt_starts_from_the_longest_usable_prefix_of_any_earlier_one),
        cmocka_unit_test(snapshots_give_way_to_a_context_that_fills_the_ceiling),
        cmocka_unit_test(a_snapshot_that_has_no_room_is_not_taken),
    };
    return RUN_TESTS(tests, argc, argv);
}
