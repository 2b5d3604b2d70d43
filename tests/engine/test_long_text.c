/* Penalties and lookup keep an account of the text, and agree with a reading of all of it. */
#include <string.h>

#include "engine/drafter.h"
#include "support/testing.h"

enum { VOCABULARY = 40, N_PROMPT = 30, N = 3000, MOST_GUESSED = 3 };

static int32_t *random_text(size_t n_kinds, uint64_t seed)
{
    int32_t *tokens = testing_alloc(N, sizeof *tokens);
    for (size_t i = 0; i < N; i++)
        tokens[i] = (int32_t)(random_bits(&seed) % n_kinds);
    return tokens;
}

/* The settings and logits are such that every step is exact. */
static const weir_generation penalising = {
    .repetition_penalty = 2, .presence_penalty = 0.5f, .frequency_penalty = 0.25f};

static void require_penalties(token_tally *tally, const sampler_request *text, const int32_t *truth)
{
    float logits[VOCABULARY], out[VOCABULARY];
    for (int token = 0; token < VOCABULARY; token++)
        logits[token] = (float)(token - 17);
    const float *found = penalties_apply(tally, text, logits, out);
    for (int32_t token = 0; token < VOCABULARY; token++) {
        float uses = 0, replied = 0, expected = logits[token];
        for (size_t i = 0; i < text->n_tokens; i++) {
            uses += truth[i] == token ? 1 : 0;
            replied += truth[i] == token && i >= text->n_prompt ? 1 : 0;
        }
        expected *= uses == 0 ? 1 : expected > 0 ? 0.5f : 2;
        REQUIRE(found[token] == expected - (replied > 0 ? 0.5f : 0) - replied / 4);
    }
}

TEST(penalties_follow_two_texts_and_their_guesses)
{
    token_tally tally;
    REQUIRE(penalties_init(&tally, NULL, VOCABULARY));
    int32_t *texts[] = {random_text(VOCABULARY, 1), random_text(VOCABULARY, 2)};
    uint64_t seed = 3;
    for (size_t length = N_PROMPT; length < 200; length++) {
        const size_t which = length / 7 % 2, n_guessed = length % (MOST_GUESSED + 1);
        for (size_t i = 0; i < MOST_GUESSED; i++)
            texts[which][length + i] = (int32_t)(random_bits(&seed) % VOCABULARY);
        const sampler_request text = {
            &penalising,        texts[which],         N_PROMPT,
            length + n_guessed, .text_id = 1 + which, .n_guessed = n_guessed};
        require_penalties(&tally, &text, texts[which]);
    }
    free(texts[0]);
    free(texts[1]);
    penalties_free(&tally);
}

/* Each is wiped once it has been seen. */
TEST(penalties_read_each_token_once)
{
    token_tally tally;
    REQUIRE(penalties_init(&tally, NULL, VOCABULARY));
    int32_t *truth = random_text(VOCABULARY, 1), *tokens = random_text(VOCABULARY, 1);
    for (size_t length = N_PROMPT; length < 100; length++) {
        const sampler_request text = {&penalising, tokens, N_PROMPT, length, .text_id = 1};
        require_penalties(&tally, &text, truth);
        memset(tokens, 0, length * sizeof *tokens);
    }
    free(tokens);
    free(truth);
    penalties_free(&tally);
}

static int32_t look_up(drafter *lookup, const sampler_request *text)
{
    draft_guess guess = {0};
    REQUIRE(lookup->ops->guess(lookup, NULL, text, text->n_guessed, &guess, NULL) == WEIR_OK);
    return guess.count ? guess.at[0].token : -1;
}

/* What follows the latest of the longest copies, which in random text are short. */
static int32_t search_all(const int32_t *tokens, size_t end)
{
    for (size_t length = 8; length >= 2; length--)
        for (size_t at = end - 1; at >= length; at--)
            if (memcmp(tokens + at - length, tokens + end - length, length * sizeof *tokens) == 0)
                return tokens[at];
    return -1;
}

TEST(lookup_finds_what_a_search_of_the_whole_text_does)
{
    drafter *lookup = lookup_open(NULL, N);
    int32_t *texts[] = {random_text(9, 1), random_text(9, 2)};
    uint64_t seed = 3;
    for (size_t length = 1; length < 900; length++) {
        const size_t which = length / 100 % 2, n_guessed = length % (MOST_GUESSED + 1);
        for (size_t i = 0; i < MOST_GUESSED; i++)
            texts[which][length + i] = (int32_t)(random_bits(&seed) % 9);
        const sampler_request text = {.tokens = texts[which],
                                      .n_tokens = length + n_guessed,
                                      .text_id = 1 + which,
                                      .n_guessed = n_guessed};
        assert_int_equal(look_up(lookup, &text), search_all(text.tokens, text.n_tokens));
    }
    free(texts[0]);
    free(texts[1]);
    mem_free(lookup);
}

/* Each line is two zeros and a token of its own, and the first lines come again at the end. */
TEST(lookup_keeps_to_a_distant_copy_through_a_common_pair)
{
    enum { LINE = 3, COPIED = 20 * LINE };
    drafter *lookup = lookup_open(NULL, N);
    int32_t *tokens = testing_alloc(N, sizeof *tokens);
    for (size_t at = 0; at < N; at += LINE)
        tokens[at] = (int32_t)(1 + at % (N - COPIED));
    for (size_t end = N - COPIED + 2; end < N; end++)
        assert_int_equal(
            look_up(lookup, &(sampler_request){.tokens = tokens, .n_tokens = end, .text_id = 1}),
            tokens[end]);
    free(tokens);
    mem_free(lookup);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(penalties_follow_two_texts_and_their_guesses),
        cmocka_unit_test(penalties_read_each_token_once),
        cmocka_unit_test(lookup_finds_what_a_search_of_the_whole_text_does),
        cmocka_unit_test(lookup_keeps_to_a_distant_copy_through_a_common_pair),
    };
    return RUN_TESTS(tests, argc, argv);
}
