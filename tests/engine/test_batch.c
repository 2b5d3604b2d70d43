/* A job's reply and scores do not depend on its company, and its memory and work are not lost. */
#include <math.h>

#include "support/delayed_backend.h"
#include "support/runs.h"

enum { N_JOBS = 7, N_REPLY = 10, LONGEST = 330, N_LIKELIEST = 3 };

/* One for each kind of state. */
static const char *const families[] = {
    MODEL("llama"),          MODEL("mistral"),    MODEL("kolibri-moe"),
    MODEL("qwen35-moe-mtp"), MODEL("qwen35-mtp"), MODEL("glm-moe"),
};

typedef struct {
    int32_t *prompt;
    size_t n_prompt;
    weir_generation settings;
    weir_job *job;

    int32_t tokens[LONGEST];
    weir_token_value scores[2 * LONGEST][1 + N_LIKELIEST]; /* by position */
    size_t n_scores, n_ends;
    weir_status status;
    weir_reply reply;
} request;

static void keep_score(void *context, const weir_token_score *score)
{
    request *r = context;
    REQUIRE(r->n_ends == 0 && score->n_likeliest == N_LIKELIEST);
    r->scores[score->position][0] = score->token;
    memcpy(&r->scores[score->position][1], score->likeliest, N_LIKELIEST * sizeof score->token);
    r->n_scores++;
}

static void keep_end(void *context, weir_status status, const weir_reply *reply,
                     const weir_error *error)
{
    (void)error;
    request *r = context;
    r->n_ends++;
    r->status = status;
    r->reply = *reply;
    if (reply->n_tokens)
        memcpy(r->tokens, reply->tokens, reply->n_tokens * sizeof *reply->tokens);
}

static request *new_request(size_t n_prompt, uint64_t seed, int32_t n_reply)
{
    request *r = testing_alloc(1, sizeof *r);
    r->prompt = random_tokens(n_prompt, seed);
    r->n_prompt = n_prompt;
    r->settings = (weir_generation)WEIR_GENERATION_INIT;
    r->settings.max_tokens = n_reply;
    r->settings.ignore_eos = true;
    r->settings.temperature = 0.8f;
    r->settings.seed = seed;
    r->settings.on_score = keep_score;
    r->settings.n_likeliest = N_LIKELIEST;
    r->settings.context = r;
    return r;
}

static void free_request(request *r)
{
    free(r->prompt);
    free(r);
}

static void add(weir_batch *batch, request *r)
{
    weir_error why;
    REQUIRE_OK(weir_batch_add(batch, r->prompt, r->n_prompt, &r->settings, keep_end, &r->job, &why),
               why);
}

static weir_options usual_options(void)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 1;
    options.context = 2 * LONGEST;
    return options;
}

/* Compares it with weir_generate on a fresh model with no drafts, and frees it. */
static void require_as_alone(const char *path, request *r)
{
    weir_error why;
    weir_options options = usual_options();
    options.draft = "off";
    request *alone = new_request(r->n_prompt, 0, 0);
    alone->settings = r->settings;
    alone->settings.context = alone;
    weir_reply reply = WEIR_REPLY_INIT;
    weir_sequence *sequence = open_sequence(path, &options, NULL);
    REQUIRE_OK(weir_generate(sequence, r->prompt, r->n_prompt, &alone->settings, &reply, &why),
               why);
    REQUIRE(r->n_ends == 1 && r->status == WEIR_OK && r->reply.finish == WEIR_FINISH_LENGTH);
    assert_int_equal(r->reply.n_tokens, r->settings.max_tokens);
    assert_memory_equal(r->tokens, reply.tokens, reply.n_tokens * sizeof *reply.tokens);
    assert_int_equal(r->n_scores,
                     reply.n_tokens + (r->settings.scores_prompt ? r->n_prompt - 1 : 0));
    assert_memory_equal(r->scores, alone->scores, sizeof r->scores);
    close_sequence_and_model(sequence);
    free_request(alone);
    free_request(r);
}

typedef struct {
    weir_model *model;
    weir_batch *batch;
} rig;

static rig open_rig(const char *path, weir_options options, engine_seams seams, int32_t n_slots)
{
    weir_error why;
    rig r;
    REQUIRE_OK(engine_open(path, &options, &seams, &r.model, &why), why);
    REQUIRE_OK(weir_batch_open(r.model, n_slots, &r.batch, &why), why);
    return r;
}

static weir_batch_info describe(rig r)
{
    weir_batch_info info = WEIR_BATCH_INFO_INIT;
    weir_batch_describe(r.batch, &info);
    return info;
}

static weir_batch_info run_dry(rig r)
{
    while (weir_batch_step(r.batch))
        continue;
    return describe(r);
}

static void close_rig(rig r)
{
    weir_batch_close(r.batch);
    weir_model_close(r.model);
}

/* Jobs of every length join a running batch, with fewer slots than jobs. */
static void try_company(const char *path, weir_options options, engine_seams seams)
{
    static const size_t lengths[N_JOBS] = {9, LONGEST, 1, 70, 200, 63, 140};
    const rig r = open_rig(path, options, seams, 5);
    request *requests[N_JOBS];
    for (size_t i = 0; i < N_JOBS; i++) {
        requests[i] = new_request(lengths[i], i + 1, N_REPLY);
        requests[i]->settings.scores_prompt = i >= N_JOBS - 2;
        add(r.batch, requests[i]);
        weir_batch_step(r.batch);
        REQUIRE(describe(r).running <= 5);
    }
    assert_int_equal(run_dry(r).written_tokens, N_JOBS * N_REPLY);
    close_rig(r);
    for (size_t i = 0; i < N_JOBS; i++)
        require_as_alone(path, requests[i]);
}

TEST(company_changes_no_bit)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        try_company(families[i], usual_options(), (engine_seams){0});
}

TEST(company_changes_no_bit_with_streamed_experts_late_ops_or_tiny_chunks)
{
    weir_options streamed = usual_options(), tiny = usual_options();
    streamed.expert_cache_bytes = 0;
    streamed.draft = "mtp";
    tiny.chunk = 3;
    try_company(MODEL("qwen35-moe-mtp"), streamed, (engine_seams){0});
    try_company(MODEL("glm-moe"), streamed, (engine_seams){.wrap_backend = delayed_backend_wrap});
    try_company(MODEL("kolibri-moe"), tiny, (engine_seams){0});
}

TEST(replies_share_their_passes)
{
    const rig r = open_rig(MODEL("qwen3-moe"), usual_options(), (engine_seams){0}, N_JOBS);
    request *requests[N_JOBS];
    for (size_t i = 0; i < N_JOBS; i++)
        add(r.batch, requests[i] = new_request(5, i + 1, N_REPLY));
    run_dry(r);
    assert_int_equal(r.model->passes, N_REPLY);
    close_rig(r);
    for (size_t i = 0; i < N_JOBS; i++)
        require_as_alone(MODEL("qwen3-moe"), requests[i]);
}

TEST(a_short_request_is_answered_within_a_long_prompts_pass)
{
    const rig r = open_rig(MODEL("kolibri-moe"), usual_options(), (engine_seams){0}, 2);
    request *slow = new_request(LONGEST, 1, 1), *quick = new_request(4, 2, 1);
    add(r.batch, slow);
    weir_batch_step(r.batch);
    add(r.batch, quick);
    weir_batch_step(r.batch);
    REQUIRE(quick->n_ends == 1 && slow->n_ends == 0);
    assert_in_range(describe(r).unread_tokens, 1, LONGEST - 1);
    run_dry(r);
    close_rig(r);
    require_as_alone(MODEL("kolibri-moe"), slow);
    require_as_alone(MODEL("kolibri-moe"), quick);
}

TEST(jobs_with_one_prompt_read_it_once)
{
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const rig r = open_rig(families[i], usual_options(), (engine_seams){0}, 2);
        request *first = new_request(LONGEST, 1, 3), *second = new_request(LONGEST, 1, 3);
        second->settings.seed = 2;
        add(r.batch, first);
        add(r.batch, second);
        assert_int_equal(run_dry(r).read_tokens, LONGEST + 1);
        assert_int_equal(second->reply.cached_tokens, LONGEST - 1);
        close_rig(r);
        free_request(first);
        require_as_alone(families[i], second);
    }
}

/* The first page of the MTP head's keys, for the last of three prompts. */
static void *keys_of_the_head(int32_t n_slots, size_t *bytes)
{
    weir_options options = usual_options();
    options.draft = "mtp";
    const rig r = open_rig(MODEL("glm-moe"), options, (engine_seams){0}, n_slots);
    request *requests[3];
    for (size_t i = 0; i < 3; i++)
        add(r.batch, requests[i] = new_request(20 + i, i + 1, 1));
    run_dry(r);
    const sequence_state *state = r.model->prefixes.kept[r.model->prefixes.n_kept - 1]->state;
    const size_t layer = r.model->decoder->spec.n_layers;
    backend *host = r.model->sides[SIDE_HOST];
    REQUIRE(state->length == 22);
    void *keys = testing_alloc(*bytes = state_page_bytes(r.model->decoder, layer), 1);
    host->ops->download(host,
                        &(op_copy){{state->pages[state_index(state, layer, 0)], 0}, keys, *bytes});
    REQUIRE(backend_finish(host, NULL) == WEIR_OK);
    close_rig(r);
    for (size_t i = 0; i < 3; i++)
        free_request(requests[i]);
    return keys;
}

/* Wrong keys there would change no reply, and only spoil later drafts. */
TEST(the_head_follows_each_sequence_of_a_shared_pass)
{
    size_t bytes;
    void *alone = keys_of_the_head(1, &bytes), *together = keys_of_the_head(3, &bytes);
    assert_memory_equal(alone, together, bytes);
    free(alone);
    free(together);
}

static bool cancel_within_a_layer(void *context, weir_stage stage, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    request **victim = context;
    if (stage == WEIR_STAGE_EVALUATE && *victim) {
        weir_job_cancel((*victim)->job);
        REQUIRE((*victim)->n_ends == 1 && (*victim)->reply.finish == WEIR_FINISH_CANCELLED);
        *victim = NULL;
    }
    return true;
}

/* Another request comes between, and the retry may be longer. */
TEST(a_retry_resumes_a_cancelled_pass)
{
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        request *victim = NULL;
        weir_options options = usual_options();
        options.progress = cancel_within_a_layer;
        options.progress_context = &victim;
        const rig r = open_rig(families[i], options, (engine_seams){0}, 1);
        request *first = new_request(LONGEST - 9 * (i % 2), 1, 3),
                *other = new_request(LONGEST, 2, 3);
        request *retry = new_request(LONGEST, 1, 3);
        add(r.batch, victim = first);
        REQUIRE(!weir_batch_step(r.batch) && first->n_ends == 1);
        add(r.batch, other);
        add(r.batch, retry);
        assert_int_equal(run_dry(r).read_tokens, 2 * LONGEST);
        REQUIRE(retry->reply.cached_tokens > 0);
        close_rig(r);
        free_request(first);
        require_as_alone(families[i], other);
        require_as_alone(families[i], retry);
    }
}

TEST(a_reply_that_is_cancelled_within_a_pass_leaves_the_others_alone)
{
    request *victim = NULL;
    weir_options options = usual_options();
    options.progress = cancel_within_a_layer;
    options.progress_context = &victim;
    const rig r = open_rig(MODEL("qwen35-mtp"), options, (engine_seams){0}, 2);
    request *leaves = new_request(8, 1, N_REPLY), *stays = new_request(8, 2, N_REPLY),
            *waits = new_request(8, 3, N_REPLY);
    add(r.batch, leaves);
    add(r.batch, stays);
    add(r.batch, waits);
    weir_batch_step(r.batch);
    victim = leaves;
    weir_batch_step(r.batch);
    REQUIRE(leaves->reply.n_tokens == 1 && describe(r).waiting == 1);
    weir_job_cancel(waits->job);
    REQUIRE(waits->n_ends == 1 && waits->reply.n_tokens == 0);
    run_dry(r);
    close_rig(r);
    free_request(leaves);
    free_request(waits);
    require_as_alone(MODEL("qwen35-mtp"), stays);
}

/* The budget is cut to one and a half contexts, and no prompt gets a pass of its own. */
TEST(jobs_that_do_not_fit_together_take_turns)
{
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const rig r = open_rig(families[i], usual_options(), (engine_seams){0}, 4);
        const model_decoder *decoder = r.model->decoder;
        request *requests[4];
        for (size_t j = 0; j < COUNT_OF(requests); j++)
            add(r.batch, requests[j] = new_request(j == 2 ? 250 : 100, j + 1, j == 2 ? 5 : 160));
        r.model->budget.limit = r.model->budget.used + engine_text_bytes(decoder->plan.context) +
                                state_bytes(decoder, SIDE_HOST, 260, decoder->plan.chunk) * 3 / 2;
        const weir_batch_info info = run_dry(r);
        REQUIRE(info.preemptions > 0 || state_forgets(decoder));
        close_rig(r);
        for (size_t j = 0; j < COUNT_OF(requests); j++)
            require_as_alone(families[i], requests[j]);
    }
}

TEST(a_queue_that_fills_the_memory_gives_way_to_the_running_job)
{
    enum { MOST_QUEUED = 1000 };
    const rig r = open_rig(MODEL("llama"), usual_options(), (engine_seams){0}, 1);
    const model_decoder *decoder = r.model->decoder;
    request *first = new_request(9, 1, 200), *queued = new_request(LONGEST, 2, 0);
    add(r.batch, first);
    r.model->budget.limit =
        r.model->budget.used + 2 * state_bytes(decoder, SIDE_HOST, LONGEST, decoder->plan.chunk);
    weir_batch_step(r.batch);
    size_t n_queued = 0;
    while (weir_batch_add(r.batch, queued->prompt, queued->n_prompt, &queued->settings, keep_end,
                          NULL, NULL) == WEIR_OK)
        REQUIRE(++n_queued < MOST_QUEUED);
    while (first->n_ends == 0)
        weir_batch_step(r.batch);
    assert_in_range(queued->n_ends, 1, n_queued - 1);
    close_rig(r);
    free_request(queued);
    require_as_alone(MODEL("llama"), first);
}

/* Whichever allocation fails, each job ends once, with its own reply or for lack of memory. */
TEST(any_allocation_may_fail)
{
    const char *path = MODEL("qwen35-moe-mtp");
    const rig r = open_rig(path, usual_options(), (engine_seams){0}, 2);
    const size_t idle_bytes = r.model->budget.used;
    int32_t expected[2][3] = {{0}};
    for (long failing = 0; failing < 2 || r.model->budget.fail_countdown == 0; failing++) {
        request *requests[2] = {new_request(130, 1, 3), new_request(5, 2, 3)};
        r.model->budget.fail_countdown = failing;
        for (size_t i = 0; i < 2; i++)
            requests[i]->n_ends += (requests[i]->status = weir_batch_add(
                                        r.batch, requests[i]->prompt, requests[i]->n_prompt,
                                        &requests[i]->settings, keep_end, NULL, NULL)) != WEIR_OK;
        run_dry(r);
        for (size_t i = 0; i < 2; i++) {
            if (failing == 0)
                memcpy(expected[i], requests[i]->tokens, sizeof expected[i]);
            REQUIRE(requests[i]->n_ends == 1);
            REQUIRE(requests[i]->status == WEIR_NO_MEMORY ||
                    memcmp(expected[i], requests[i]->tokens, sizeof expected[i]) == 0);
            free_request(requests[i]);
        }
        while (prefixes_give_way(r.model))
            continue;
        assert_int_equal(r.model->budget.used, idle_bytes);
    }
    close_rig(r);
}

TEST(scores_are_the_log_softmax_and_a_bias_does_not_enter_them)
{
    const weir_token_value bias = {17, 100};
    request *r = new_request(12, 1, 1);
    r->settings.scores_prompt = true;
    r->settings.biases = &bias;
    r->settings.n_biases = 1;
    const rig one = open_rig(MODEL("llama"), usual_options(), (engine_seams){0}, 1);
    add(one.batch, r);
    run_dry(one);
    close_rig(one);
    assert_int_equal(r->tokens[0], bias.token);
    float *all = plain_logits(MODEL("llama"), r->prompt, r->n_prompt);
    for (size_t at = 1; at <= r->n_prompt; at++) {
        const float *logits = all + (at - 1) * VOCABULARY;
        const weir_token_value *scores = r->scores[at];
        double total = 0;
        for (size_t token = 0; token < VOCABULARY; token++)
            total += exp((double)logits[token]);
        assert_int_equal(scores[0].token, at < r->n_prompt ? r->prompt[at] : bias.token);
        for (size_t rank = 0; rank <= N_LIKELIEST; rank++) {
            size_t n_higher = 0;
            for (size_t token = 0; token < VOCABULARY; token++)
                n_higher += logits[token] > logits[scores[rank].token];
            REQUIRE(rank == 0 || n_higher == rank - 1);
            REQUIRE(fabs(scores[rank].value - (logits[scores[rank].token] - log(total))) < 1e-5);
        }
    }
    free(all);
    free_request(r);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(company_changes_no_bit),
        cmocka_unit_test(company_changes_no_bit_with_streamed_experts_late_ops_or_tiny_chunks),
        cmocka_unit_test(replies_share_their_passes),
        cmocka_unit_test(a_short_request_is_answered_within_a_long_prompts_pass),
        cmocka_unit_test(jobs_with_one_prompt_read_it_once),
        cmocka_unit_test(the_head_follows_each_sequence_of_a_shared_pass),
        cmocka_unit_test(a_retry_resumes_a_cancelled_pass),
        cmocka_unit_test(a_reply_that_is_cancelled_within_a_pass_leaves_the_others_alone),
        cmocka_unit_test(jobs_that_do_not_fit_together_take_turns),
        cmocka_unit_test(a_queue_that_fills_the_memory_gives_way_to_the_running_job),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(scores_are_the_log_softmax_and_a_bias_does_not_enter_them),
    };
    return RUN_TESTS(tests, argc, argv);
}
