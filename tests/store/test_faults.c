/* Reads that go wrong: a clean error, and the right bits afterwards. */
#include <errno.h>
#include <unistd.h>

#include "base/page_cache.h"
#include "support/runs.h"

#define STREAMED MODEL("mixtral")
enum { N = 8, PREFIX = 5 };

typedef struct {
    atomic_long reads;
    atomic_long failing_read; /* counted from 1 */
    atomic_long error;        /* for that read; with no failing read, for every third */
    bool shortens;
} read_plan;

static long spoil_read(void *context, long result)
{
    read_plan *plan = context;
    const long read = ++plan->reads;
    if (plan->failing_read ? read == plan->failing_read : plan->error && read % 3 == 0)
        return plan->error;
    return plan->shortens && result > 1 ? result / 2 : result;
}

static weir_options streaming(void)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.expert_cache_bytes = 90 * KIB; /* some experts, but not all */
    options.context = 64;
    options.threads = 1;
    return options;
}

static void require_plain_logits(weir_sequence *sequence, const int32_t *tokens,
                                 const float *expected)
{
    weir_error why;
    float found[N * VOCABULARY];
    weir_sequence_rewind(sequence, 0);
    REQUIRE_OK(evaluate_split(sequence, tokens, N, PREFIX, found, &why), why);
    assert_same_logits(expected, found, N);
}

static weir_sequence *open_streamed(const file_faults *faults, guess_policy guessing)
{
    weir_options options = streaming();
    weir_sequence *sequence =
        open_sequence(STREAMED, &options, &(engine_seams){.files = faults, .guessing = guessing});
    REQUIRE(sequence->model->decoder->plan.streams);
    return sequence;
}

TEST(short_and_interrupted_reads_are_finished)
{
    int32_t *tokens = random_tokens(N, 3);
    float *expected = plain_logits(STREAMED, tokens, N);
    const long errors[] = {0, -EINTR, -EAGAIN};
    for (size_t i = 0; i < 4 * COUNT_OF(errors); i++) {
        read_plan plan = {.error = errors[i / 4], .shortens = i & 1};
        const file_faults faults = {spoil_read, &plan, .refuse_uring = i & 2};
        weir_sequence *sequence = open_streamed(&faults, GUESS_ALWAYS);
        require_plain_logits(sequence, tokens, expected);
        close_sequence_and_model(sequence);
    }
    free(expected);
    free(tokens);
}

/* Fails each read of a run in turn, until the run has no read left to fail. */
static void fail_each_read(long error, bool refuse_uring, guess_policy guessing)
{
    int32_t *tokens = random_tokens(N, 3);
    float *expected = plain_logits(STREAMED, tokens, N), found[N * VOCABULARY];
    long n_failed = 0;
    for (long nth = 1, reached = true; reached; nth++) {
        read_plan plan = {0};
        const file_faults faults = {spoil_read, &plan, .refuse_uring = refuse_uring};
        weir_sequence *sequence = open_streamed(&faults, guessing);
        plan.failing_read = plan.reads + nth;
        plan.error = error;
        weir_error why;
        const weir_status status = evaluate_split(sequence, tokens, N, PREFIX, found, &why);
        reached = plan.reads >= plan.failing_read;
        plan.failing_read = -1;
        /* The read of a wrong guess may fail unnoticed. */
        if (status == WEIR_OK)
            assert_same_logits(expected, found, N);
        REQUIRE(status == WEIR_OK ? !reached || guessing == GUESS_ALWAYS
                                  : strstr(why.message, "model.safetensors") != NULL);
        n_failed += status != WEIR_OK;
        require_plain_logits(sequence, tokens, expected);
        close_sequence_and_model(sequence);
    }
    REQUIRE(n_failed > 4 * N);
    free(expected);
    free(tokens);
}

TEST(a_failed_read_fails_one_request)
{
    fail_each_read(-EIO, false, GUESS_NEVER);
    fail_each_read(-EIO, false, GUESS_ALWAYS);
    fail_each_read(0, true, GUESS_NEVER); /* the file has been cut short */
}

TEST(a_refused_direct_read_is_made_buffered)
{
    file_handle file;
    weir_error why;
    REQUIRE_OK(file_open(&file, NULL, STREAMED "/model.safetensors", NULL, &why), why);
    const int direct = page_cache_reopen_direct(&file);
    file_close(&file);
    if (direct < 0)
        SKIP("this file system has no direct reads");
    close(direct);

    int32_t *tokens = random_tokens(N, 3);
    float *expected = plain_logits(STREAMED, tokens, N);
    const long errors[] = {-EINVAL, -EOPNOTSUPP};
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        read_plan plan = {0};
        const file_faults faults = {.after_read = spoil_read, .context = &plan};
        weir_sequence *sequence = open_streamed(&faults, GUESS_NEVER);
        plan.failing_read = plan.reads + PREFIX + 1; /* the first after the embeddings */
        plan.error = errors[i];
        require_plain_logits(sequence, tokens, expected);
        REQUIRE(plan.reads > plan.failing_read);
        close_sequence_and_model(sequence);
    }
    free(expected);
    free(tokens);
}

TEST(expert_slots_give_way_to_the_context)
{
    enum { LONG = 600 };
    weir_error why;
    weir_options options = streaming();
    options.context = LONG;
    int32_t *tokens = random_tokens(LONG, 3);
    float *expected = plain_logits(STREAMED, tokens, LONG);
    float *found = testing_alloc(LONG * VOCABULARY, sizeof *found);
    weir_sequence *sequence = open_sequence(STREAMED, &options, NULL);
    REQUIRE_OK(evaluate_split(sequence, tokens, 20, 10, found, &why), why);
    mem_budget *budget = &sequence->model->budget;
    budget->limit = budget->used; /* from here on, every page must come out of the slots */
    REQUIRE_OK(evaluate_split(sequence, tokens + 20, 400, 300, found + 20 * VOCABULARY, &why), why);
    assert_same_logits(expected, found, 420);
    close_sequence_and_model(sequence);
    free(found);
    free(expected);
    free(tokens);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_and_interrupted_reads_are_finished),
        cmocka_unit_test(a_failed_read_fails_one_request),
        cmocka_unit_test(a_refused_direct_read_is_made_buffered),
        cmocka_unit_test(expert_slots_give_way_to_the_context),
    };
    return RUN_TESTS(tests, argc, argv);
}
