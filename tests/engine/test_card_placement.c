/* Wherever a layer or an expert runs, the logits are the CPU's. */
#include "backend/card_formats.h"
#include "support/drafts.h"
#include "support/twin.h"

enum { N_TOKENS = 14, N_PREFIX = 9 };

/* Recurrent state, lists that outlive a layer, a window with scale planes, and integer formats. */
static const char *const models[] = {MODEL("qwen35-moe"), MODEL("glm-moe"),
                                     MODEL("kolibri-moe-fp8"),
                                     MODEL("quantised-moe/gguf/model.gguf")};

static weir_options on_device(void)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.device = twin_device_name();
    options.plugin_folder = twin_plugin_folder();
    options.threads = 2;
    return options;
}

static weir_model_info describe(const weir_sequence *sequence)
{
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_model_describe(sequence->model, &info);
    return info;
}

/* Returns the totals of the run. */
static weir_model_info require_cpus_logits(const char *path, const weir_options *options,
                                           device_seams placement)
{
    weir_error why;
    int32_t *tokens = random_tokens(N_TOKENS, 1);
    float *expected = plain_logits(path, tokens, N_TOKENS);
    float *logits = testing_alloc(N_TOKENS * VOCABULARY, sizeof *logits);
    weir_sequence *sequence = open_sequence(path, options, &(engine_seams){.device = placement});
    REQUIRE_OK(evaluate_split(sequence, tokens, N_TOKENS, N_PREFIX, logits, &why), why);
    assert_same_logits(logits, expected, N_TOKENS);
    const weir_model_info info = describe(sequence);
    close_sequence_and_model(sequence);
    free(logits);
    free(expected);
    free(tokens);
    return info;
}

TEST(every_split_of_layers_gives_the_cpus_logits)
{
    const weir_options options = on_device();
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        const size_t n_layers =
            (size_t)require_cpus_logits(models[m], &options, (device_seams){0}).device_layers;
        assert_true(n_layers > 0);
        for (size_t n = 1; n <= n_layers; n++)
            assert_int_equal(
                require_cpus_logits(models[m], &options, (device_seams){.n_host_layers = n})
                    .device_layers,
                n_layers - n);
    }
}

/* A leaf is accepted in each pass. The second reply starts from a snapshot. */
TEST(drafts_and_snapshots_give_the_cpus_reply_on_any_split)
{
    static const char *const paths[] = {MODEL("qwen35-moe-mtp"), MODEL("glm-moe")};
    for (size_t i = 0; i < 3 * COUNT_OF(paths); i++) {
        const known_reply known = reply_without_drafts(paths[i / 3], 5, 5, true);
        scripted_drafter script = scripted_drafter_new();
        script.truth = known.tokens;
        script.chain_length = 2;
        script.wrong_depth = i % 2;
        script.right_rank = 1;
        weir_options options = on_device();
        options.draft = "mtp";
        engine_seams seams = {.device = {.n_host_layers = i % 3}};
        weir_sequence *sequence = open_sequence(paths[i / 3], &options, &seams);
        assert_true(require_same_reply(sequence, &known).drafted > 0);
        sequence->model->drafting.drafters[DRAFTER_MTP] = &script.base;
        const weir_reply reply = require_same_reply(sequence, &known);
        assert_true(reply.cached_tokens == 4 && reply.passes == 2);
        close_sequence_and_model(sequence);
        free(known.tokens);
    }
}

TEST(every_share_of_experts_gives_the_cpus_logits)
{
    enum { N_EXPERTS = 10 }; /* in both layers */
    const weir_options options = on_device();
    for (size_t absent = 0; absent <= N_EXPERTS; absent++) {
        const device_seams placement = {.absent_share = absent ? (absent - 0.5) / N_EXPERTS : 0,
                                        .send_from_rows = SIZE_MAX};
        const weir_model_info info = require_cpus_logits(MODEL("qwen35-moe"), &options, placement);
        assert_int_equal(info.device_expert_bytes,
                         info.routed_bytes / N_EXPERTS * (N_EXPERTS - absent));
        assert_int_equal(info.device_expert_hits == 0, absent == N_EXPERTS);
        assert_int_equal(info.disk_bytes, 0); /* the host loaded the others */
    }
}

TEST(the_map_shows_which_experts_the_device_holds)
{
    weir_expert_state states[10]; /* in both layers */
    const weir_options options = on_device();
    weir_sequence *sequence =
        open_sequence(MODEL("qwen35-moe"), &options, &(engine_seams){.device.absent_share = 0.25});
    weir_model_map(sequence->model, states, COUNT_OF(states));
    size_t in[WEIR_EXPERT_ON_DEVICE + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(states); i++)
        in[states[i].place]++;
    assert_int_equal(in[WEIR_EXPERT_ON_DEVICE], 7);
    assert_int_equal(in[WEIR_EXPERT_IN_MEMORY], 3);
    close_sequence_and_model(sequence);
}

/* Every expert of a prompt reuses a set of slots, and a read buffer, that another has just left. */
TEST(experts_sent_through_the_device_give_the_cpus_logits)
{
    weir_options options = on_device();
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        options.expert_cache_bytes = m % 2 ? 0 : WEIR_NO_LIMIT;
        require_cpus_logits(
            models[m], &options,
            (device_seams){
                .absent_share = 1, .send_from_rows = 1, .n_sender_slots = 1, .n_read_buffers = 2});
        require_cpus_logits(models[m], &options,
                            (device_seams){.absent_share = 0.6, .send_from_rows = 4});
    }
}

/* Counts the rows that the CPU puts through routed experts. */
static size_t n_cpu_rows;
static const backend_ops *cpu_ops;

static void count_rows(backend *cpu, const op_experts *op)
{
    for (size_t i = 0; i < op->n_experts; i++)
        n_cpu_rows += op->experts[i].count;
    cpu_ops->experts(cpu, op);
}

static backend *count_cpu_rows(backend *cpu)
{
    static backend_ops counting;
    cpu_ops = cpu->ops;
    counting = *cpu_ops;
    counting.experts = count_rows;
    cpu->ops = &counting;
    n_cpu_rows = 0;
    return cpu;
}

/* The device has only the last layer, and holds all its experts. */
static size_t cpu_rows_of_prompt(const char *path, const weir_options *options, size_t n_tokens,
                                 device_seams placement)
{
    weir_error why;
    weir_sequence *plain = open_sequence(path, options, NULL);
    placement.n_host_layers = (size_t)describe(plain).device_layers - 1;
    close_sequence_and_model(plain);
    int32_t *tokens = random_tokens(n_tokens, 7);
    float *expected = plain_logits(path, tokens, n_tokens);
    float *logits = testing_alloc(n_tokens * VOCABULARY, sizeof *logits);
    const size_t last = (n_tokens - 1) * VOCABULARY;
    const engine_seams seams = {.wrap_backend = count_cpu_rows, .device = placement};
    weir_sequence *sequence = open_sequence(path, options, &seams);
    REQUIRE_OK(weir_evaluate(sequence, tokens, n_tokens, 1, keep_logits, logits, &why), why);
    assert_same_logits(logits + last, expected + last, 1);
    close_sequence_and_model(sequence);
    free(logits);
    free(expected);
    free(tokens);
    return n_cpu_rows;
}

TEST(a_prompt_sends_the_experts_of_the_cpus_layers_through_the_device)
{
    weir_options options = on_device();
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        options.expert_cache_bytes = m % 2 ? WEIR_NO_LIMIT : 0;
        const size_t all = cpu_rows_of_prompt(models[m], &options, N_TOKENS,
                                              (device_seams){.send_from_rows = SIZE_MAX});
        assert_true(all > 0);
        assert_int_equal(
            cpu_rows_of_prompt(models[m], &options, N_TOKENS, (device_seams){.send_from_rows = 1}),
            0);
        bool was_shared = false;
        for (size_t least = 2; least < N_TOKENS && !was_shared; least += 2) {
            const size_t n_rows = cpu_rows_of_prompt(models[m], &options, N_TOKENS,
                                                     (device_seams){.send_from_rows = least});
            was_shared = n_rows > 0 && n_rows < all;
        }
        assert_true(was_shared);
    }
}

/* The CPU has no room for its share of so many rows, so even the rarest expert goes. */
TEST(a_long_prompt_sends_all_of_a_cpu_layers_experts_or_none)
{
    enum { N = DECODER_SLICE + 8, N_CHOSEN = 2 };
    const weir_options options = on_device();
    assert_int_equal(cpu_rows_of_prompt(MODEL("qwen35-moe"), &options, N,
                                        (device_seams){.send_from_rows = N * N_CHOSEN / 5}),
                     0);
    assert_int_equal(
        cpu_rows_of_prompt(MODEL("qwen35-moe"), &options, N, (device_seams){.send_from_rows = N}),
        N * N_CHOSEN);
}

TEST(a_cpu_layer_keeps_its_experts_unless_the_device_saves_time)
{
    enum { N = 400, N_CHOSEN = 4 };
    const char *path = MODEL("qwen3-moe");
    weir_options options = on_device();
    options.threads = 1;
    const device_seams fast = {.link_rate = 1e12}, slow = {.link_rate = 2e9};
    assert_true(cpu_rows_of_prompt(path, &options, N, fast) < N_CHOSEN);
    assert_int_equal(cpu_rows_of_prompt(path, &options, N, slow), N * N_CHOSEN);
    assert_int_equal(cpu_rows_of_prompt(path, &options, N_TOKENS, fast), N_TOKENS * N_CHOSEN);
}

TEST(slots_refreshed_in_place_give_the_cpus_logits)
{
    weir_options options = on_device();
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        options.expert_cache_bytes = m % 2 ? WEIR_NO_LIMIT : 0;
        require_cpus_logits(models[m], &options,
                            (device_seams){.absent_share = 0.5,
                                           .n_host_layers = m % 2,
                                           .send_from_rows = SIZE_MAX,
                                           .restless = true});
    }
}

TEST(a_displaced_expert_is_copied_back_and_not_read_again)
{
    const weir_options options = on_device();
    const device_seams placement = {.absent_share = 0.5, .send_from_rows = 2, .restless = true};
    for (size_t m = 0; m < COUNT_OF(models); m++)
        assert_int_equal(require_cpus_logits(models[m], &options, placement).disk_bytes, 0);
}

/* Of its 8. With no logits wanted, that layer routes nothing. */
static size_t second_layers_slots_after(size_t n_tokens)
{
    enum { N_EXPERTS = 16 }; /* in each of two layers */
    weir_error why;
    weir_expert_state states[2 * N_EXPERTS];
    const weir_options options = on_device();
    const engine_seams seams = {
        .device = {.absent_share = 0.5, .send_from_rows = 1, .restless = true}};
    weir_sequence *sequence = open_sequence(MODEL("qwen3-moe"), &options, &seams);
    int32_t *tokens = random_tokens(n_tokens, 6);
    REQUIRE_OK(weir_evaluate(sequence, tokens, n_tokens, 0, NULL, NULL, &why), why);
    weir_model_map(sequence->model, states, COUNT_OF(states));
    size_t n_held = 0;
    for (size_t i = N_EXPERTS; i < COUNT_OF(states); i++)
        n_held += states[i].place == WEIR_EXPERT_ON_DEVICE;
    close_sequence_and_model(sequence);
    free(tokens);
    return n_held;
}

/* If batches and drafts spared them too, slots would only ever move to later layers. */
TEST(only_a_long_pass_spares_the_slots_of_the_layers_ahead)
{
    assert_int_equal(second_layers_slots_after(130), 8);
    assert_true(second_layers_slots_after(32) < 8);
}

TEST(bf16_takes_two_bytes_a_weight_and_no_scales)
{
    enum { HIDDEN = 64, WIDTH = 32, N_SLOTS = 16 }; /* half of the model's */
    const weir_options options = on_device();
    const weir_model_info info = require_cpus_logits(
        MODEL("qwen3-moe"), &options, (device_seams){.absent_share = 0.5, .restless = true});
    assert_int_equal(info.device_expert_bytes, N_SLOTS * 3 * HIDDEN * WIDTH * 2);
}

TEST(a_scaled_format_without_scales_is_refused)
{
    weir_error why;
    twin *pair = twin_open(&(twin_options){.limits = {.rows = 1, .columns = 256}});
    const backend *device = pair->on[TWIN_DEVICE];
    for (format_id id = taken_from(pair, 0); id < FORMAT_COUNT; id = taken_from(pair, id + 1)) {
        backend_matrix matrix = twin_shape(id, 32, 256);
        matrix.scales = (backend_scales){0};
        const bool scaled = id == FORMAT_FP8 || (id >= FORMAT_INT8 && id <= FORMAT_INT2);
        assert_int_equal(device->ops->check_matrix(device, &matrix, &why),
                         scaled ? WEIR_BAD_FILE : WEIR_OK);
        if (scaled)
            assert_non_null(strstr(why.message, "need scales"));
    }
    twin_close(pair);
}

/* The same token over and over chooses the same few experts. */
TEST(slots_follow_use)
{
    enum { ROUND = 96, N_ROUNDS = 5, N_SINGLES = 4 };
    weir_error why;
    const weir_options options = on_device();
    const engine_seams seams = {.device = {.absent_share = 0.7, .send_from_rows = 2}};
    weir_sequence *sequence = open_sequence(MODEL("qwen3-moe"), &options, &seams);
    int32_t tokens[ROUND];
    float logits[VOCABULARY];
    for (size_t i = 0; i < ROUND; i++)
        tokens[i] = 7;
    double hit_rates[N_ROUNDS];
    for (size_t round = 0; round < N_ROUNDS; round++) {
        const weir_model_info before = describe(sequence);
        for (size_t i = 0; i < N_SINGLES; i++)
            REQUIRE_OK(weir_evaluate(sequence, tokens, 1, 1, keep_logits, logits, &why), why);
        const weir_model_info after = describe(sequence);
        hit_rates[round] = (double)(after.device_expert_hits - before.device_expert_hits) /
                           (double)(after.expert_lookups - before.expert_lookups);
        REQUIRE_OK(weir_evaluate(sequence, tokens, ROUND, 0, NULL, NULL, &why), why);
        weir_sequence_rewind(sequence, 0);
    }
    assert_true(hit_rates[N_ROUNDS - 1] > hit_rates[0] + 0.2);
    close_sequence_and_model(sequence);
}

/* Takes the device's memory, as a long context would. */
static backend_buffer *crowd(const weir_sequence *sequence, size_t bytes)
{
    backend_buffer *buffer = decoder_allocate(sequence->model->decoder, SIDE_DEVICE, bytes);
    REQUIRE(buffer);
    return buffer;
}

TEST(slots_give_way_and_return_in_mid_run)
{
    weir_error why;
    weir_options options = on_device();
    options.device_memory_bytes = twin_is_real() ? GIB : 8 * MIB;
    const char *path = MODEL("qwen3-moe");
    int32_t *tokens = random_tokens(N_TOKENS, 2);
    float *expected = plain_logits(path, tokens, N_TOKENS);
    float *logits = testing_alloc(N_TOKENS * VOCABULARY, sizeof *logits);
    weir_sequence *sequence = open_sequence(path, &options, NULL);
    backend *device = sequence->model->sides[SIDE_DEVICE];
    const uint64_t all = describe(sequence).routed_bytes;

    REQUIRE_OK(evaluate_split(sequence, tokens, 5, 3, logits, &why), why);
    assert_int_equal(describe(sequence).device_expert_bytes, all);
    backend_buffer *neighbour = crowd(sequence, device->ops->free_bytes(device) + all / 2);
    REQUIRE_OK(evaluate_split(sequence, tokens + 5, 4, 2, logits + 5 * VOCABULARY, &why), why);
    const uint64_t squeezed = describe(sequence).device_expert_bytes;
    assert_true(squeezed < all);
    device->ops->release(device, neighbour);
    REQUIRE_OK(evaluate_split(sequence, tokens + 9, 5, 2, logits + 9 * VOCABULARY, &why), why);
    assert_true(describe(sequence).device_expert_bytes > squeezed);
    assert_int_equal(describe(sequence).disk_bytes, 0);
    assert_same_logits(logits, expected, N_TOKENS);

    close_sequence_and_model(sequence);
    free(logits);
    free(expected);
    free(tokens);
}

/* The context is how many more reports to go on after. */
static bool count_down(void *context, weir_stage stage, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    return stage == WEIR_STAGE_LOAD || (*(long *)context)-- != 0;
}

/* Wherever a pass stops, it must leave no partial sum on either side. */
TEST(a_cancelled_pass_leaves_no_trace)
{
    enum { N = 40 };
    weir_error why;
    long n_reports;
    weir_options options = on_device();
    options.progress = count_down;
    options.progress_context = &n_reports;
    options.expert_cache_bytes = 0;
    const char *path = MODEL("kolibri-moe");
    int32_t *tokens = random_tokens(N, 3);
    float *expected = plain_logits(path, tokens, N);
    float *logits = testing_alloc(N * VOCABULARY, sizeof *logits);
    const engine_seams seams = {
        .device = {.n_host_layers = 1, .absent_share = 0.7, .send_from_rows = 14}};
    weir_sequence *sequence = open_sequence(path, &options, &seams);
    long n_cancelled = 0;
    weir_status status;
    while ((n_reports = n_cancelled,
            status = evaluate_split(sequence, tokens, N, N, logits, &why)) == WEIR_CANCELLED)
        n_cancelled++;
    REQUIRE_OK(status, why);
    assert_true(n_cancelled > 6);
    assert_same_logits(logits, expected, N);
    close_sequence_and_model(sequence);
    free(logits);
    free(expected);
    free(tokens);
}

TEST(a_lost_device_is_not_mistaken_for_a_full_one)
{
    if (twin_is_real())
        SKIP("only the emulation can be lost on demand");
    weir_error why;
    const weir_options options = on_device();
    setenv("WEIR_EMULATED_FAIL_LAUNCH", "5", 1);
    weir_sequence *sequence = open_sequence(MODEL("mixtral"), &options, NULL);
    unsetenv("WEIR_EMULATED_FAIL_LAUNCH");
    int32_t *tokens = random_tokens(1000, 5);
    for (size_t n = 1; n <= 1000; n *= 1000) { /* the second needs new pages */
        assert_int_equal(weir_evaluate(sequence, tokens, n, 0, NULL, NULL, &why), WEIR_IO);
        assert_non_null(strstr(why.message, "the GPU (Emulated card) failed"));
    }
    close_sequence_and_model(sequence);
    free(tokens);
}

TEST(a_device_lost_in_a_cpu_layer_is_reported)
{
    if (twin_is_real())
        SKIP("only the emulation can be lost on demand");
    weir_error why;
    const weir_options options = on_device();
    const engine_seams seams = {.device = {.n_host_layers = 1, .send_from_rows = 1}};
    setenv("WEIR_EMULATED_FAIL_LAUNCH", "5", 1);
    weir_sequence *sequence = open_sequence(MODEL("mixtral"), &options, &seams);
    unsetenv("WEIR_EMULATED_FAIL_LAUNCH");
    int32_t *tokens = random_tokens(N_TOKENS, 5);
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_int_equal(weir_evaluate(sequence, tokens, N_TOKENS, 0, NULL, NULL, &why), WEIR_IO);
        assert_non_null(strstr(why.message, "the GPU (Emulated card) failed"));
        assert_true(pass_layers_done(sequence->model->pass) <= 1);
    }
    close_sequence_and_model(sequence);
    free(tokens);
}

/* Either the run gives the CPU's logits, or it says that memory ran out. */
TEST(each_failed_host_allocation_is_reported_or_survived)
{
    enum { N = 3 };
    const weir_options options = on_device();
    const char *path = MODEL("mixtral");
    int32_t *tokens = random_tokens(N, 4);
    float *expected = plain_logits(path, tokens, N), logits[N * VOCABULARY];
    size_t n_refused = 0;
    for (long nth = 1, unspent = 0; unspent == 0; nth++) {
        weir_error why = {{0}};
        weir_model *model = NULL;
        weir_sequence *sequence = NULL;
        const engine_seams seams = {.failing_allocation = nth,
                                    .device = {.n_host_layers = 1, .absent_share = 0.5}};
        weir_status status = engine_open(path, &options, &seams, &model, &why);
        if (status == WEIR_OK)
            status = weir_sequence_open(model, &sequence, &why);
        if (status == WEIR_OK)
            status = evaluate_split(sequence, tokens, N, N, logits, &why);
        if (status == WEIR_OK) {
            assert_same_logits(logits, expected, N);
            unspent = model->budget.fail_countdown;
        } else {
            assert_int_equal(status, WEIR_NO_MEMORY);
            assert_non_null(strstr(why.message, "memory"));
            n_refused++;
        }
        weir_sequence_close(sequence);
        weir_model_close(model);
    }
    assert_true(n_refused > 20);
    free(expected);
    free(tokens);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_split_of_layers_gives_the_cpus_logits),
        cmocka_unit_test(drafts_and_snapshots_give_the_cpus_reply_on_any_split),
        cmocka_unit_test(every_share_of_experts_gives_the_cpus_logits),
        cmocka_unit_test(the_map_shows_which_experts_the_device_holds),
        cmocka_unit_test(experts_sent_through_the_device_give_the_cpus_logits),
        cmocka_unit_test(a_prompt_sends_the_experts_of_the_cpus_layers_through_the_device),
        cmocka_unit_test(a_long_prompt_sends_all_of_a_cpu_layers_experts_or_none),
        cmocka_unit_test(a_cpu_layer_keeps_its_experts_unless_the_device_saves_time),
        cmocka_unit_test(slots_refreshed_in_place_give_the_cpus_logits),
        cmocka_unit_test(a_displaced_expert_is_copied_back_and_not_read_again),
        cmocka_unit_test(only_a_long_pass_spares_the_slots_of_the_layers_ahead),
        cmocka_unit_test(bf16_takes_two_bytes_a_weight_and_no_scales),
        cmocka_unit_test(a_scaled_format_without_scales_is_refused),
        cmocka_unit_test(slots_follow_use),
        cmocka_unit_test(slots_give_way_and_return_in_mid_run),
        cmocka_unit_test(a_cancelled_pass_leaves_no_trace),
        cmocka_unit_test(a_lost_device_is_not_mistaken_for_a_full_one),
        cmocka_unit_test(a_device_lost_in_a_cpu_layer_is_reported),
        cmocka_unit_test(each_failed_host_allocation_is_reported_or_survived),
    };
    return RUN_TESTS(tests, argc, argv);
}
