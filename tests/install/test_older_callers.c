/* A program built against an earlier header passes shorter structs. Each one here ends at a page
 * that cannot be touched, so reading or writing a later member is a crash. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/testing.h"

#define MODEL FIXTURES "/models/qwen3-moe"

/* A copy of `whole` that lacks `member` and all after it. */
#define OLDER(whole, member) shorten(&(whole), offsetof(__typeof__(whole), member))

static void *shorten(const void *whole, size_t size)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    REQUIRE(size <= page && size % sizeof size == 0);
    char *older = memcpy(pages + page - size, whole, size);
    return memcpy(older, &size, sizeof size);
}

static const int32_t prompt[] = {5, 6, 7, 8};

static weir_options *older_options(void)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.context = 48;
    options.threads = 1;
    options.device = "cpu";
    return OLDER(options, cpu_tier);
}

TEST(a_model_is_described_to_an_older_caller)
{
    weir_error why;
    const weir_model_info whole_info = WEIR_MODEL_INFO_INIT;
    const weir_forecast whole_forecast = WEIR_FORECAST_INIT;
    weir_model_info *info = OLDER(whole_info, threads), *probed = OLDER(whole_info, cpu_tier);
    weir_forecast *forecast = OLDER(whole_forecast, formats);
    REQUIRE_OK(weir_model_probe(MODEL, probed, &why), why);
    assert_string_equal(probed->family, "qwen3_moe");
    REQUIRE_OK(weir_model_plan(MODEL, older_options(), info, &why), why);
    assert_int_equal(info->context, 48);
    REQUIRE_OK(weir_model_forecast(MODEL, older_options(), info, forecast, &why), why);
    assert_true(forecast->experts > 0);
    assert_int_equal(info->size, offsetof(weir_model_info, threads));
    assert_int_equal(forecast->size, offsetof(weir_forecast, formats));
}

static void expect_three_tokens(void *context, weir_status status, const weir_reply *reply,
                                const weir_error *error)
{
    (void)context, (void)error;
    assert_int_equal(status, WEIR_OK);
    assert_int_equal(reply->n_tokens, 3);
}

TEST(an_older_caller_generates)
{
    weir_error why;
    weir_model *model;
    REQUIRE_OK(weir_model_open(MODEL, older_options(), &model, &why), why);
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_model_describe(model, &info);
    assert_int_equal(info.context, 48);
    assert_int_equal(info.draft_rows, 4); /* the default of a member that the caller lacks */

    weir_generation generation = WEIR_GENERATION_INIT;
    generation.max_tokens = 3;
    generation.ignore_eos = true;
    const weir_reply whole_reply = WEIR_REPLY_INIT;
    weir_reply *reply = OLDER(whole_reply, cached_tokens);
    weir_sequence *sequence;
    REQUIRE_OK(weir_sequence_open(model, &sequence, &why), why);
    REQUIRE_OK(
        weir_generate(sequence, prompt, COUNT_OF(prompt), OLDER(generation, stops), reply, &why),
        why);
    assert_int_equal(reply->n_tokens, 3);
    weir_sequence_close(sequence);

    weir_batch *batch;
    weir_job *job;
    REQUIRE_OK(weir_batch_open(model, 1, &batch, &why), why);
    REQUIRE_OK(weir_batch_add(batch, prompt, COUNT_OF(prompt), OLDER(generation, stops),
                              expect_three_tokens, &job, &why),
               why);
    const weir_batch_info whole_state = WEIR_BATCH_INFO_INIT;
    weir_batch_info *state = OLDER(whole_state, unread_tokens);
    weir_batch_describe(batch, state);
    assert_int_equal(state->running + state->waiting, 1);
    while (weir_batch_step(batch))
        continue;
    weir_batch_close(batch);
    weir_model_close(model);
}

static void count_arm(void *context, const weir_check_arm *arm)
{
    assert_int_equal(arm->differing_logits, 0);
    ++*(int *)context;
}

TEST(an_older_caller_checks)
{
    weir_error why;
    int n_arms = 0;
    weir_check_request request = WEIR_CHECK_REQUEST_INIT;
    request.tokens = prompt;
    request.n_tokens = COUNT_OF(prompt);
    request.on_arm = count_arm;
    request.context = &n_arms;
    REQUIRE_OK(weir_check(MODEL, older_options(), &request, &why), why);
    assert_true(n_arms > 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_is_described_to_an_older_caller),
        cmocka_unit_test(an_older_caller_generates),
        cmocka_unit_test(an_older_caller_checks),
    };
    return RUN_TESTS(tests, argc, argv);
}
