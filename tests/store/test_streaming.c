/* What the reading thread does besides fetching misses changes no bit. */
#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_write.h"
#include "support/runs.h"

#define STREAMED MODEL("glm-moe-fp8")
#define WEIGHTS "model.safetensors"
enum { N = 24, PREFIX = 9 };

static weir_model_info info_of(const weir_sequence *sequence)
{
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_model_describe(sequence->model, &info);
    return info;
}

static void require_plain_logits(weir_sequence *sequence, const char *path)
{
    weir_error why;
    int32_t *tokens = random_tokens(N, 3);
    float *expected = plain_logits(path, tokens, N), found[N * VOCABULARY];
    weir_sequence_rewind(sequence, 0);
    REQUIRE_OK(evaluate_split(sequence, tokens, N, PREFIX, found, &why), why);
    assert_same_logits(expected, found, N);
    free(expected);
    free(tokens);
}

/* A fixture's slot takes 28 to 52 KiB, and its experts are resident from about 250. */
static weir_options caching(size_t kib)
{
    weir_options options = WEIR_OPTIONS_INIT;
    options.expert_cache_bytes = kib * KIB;
    options.context = 2048;
    return options;
}

/* Gives the reading thread as long as it needs, within reason. */
#define REQUIRE_SOON(condition)                                                                    \
    for (int tries = 0; !(condition); tries++, usleep(2000))                                       \
    REQUIRE(tries < 15000)

TEST(every_cache_size_policy_and_read_path)
{
    const char *paths[] = {STREAMED, MODEL("quantised-low-bit-moe/gguf"), MODEL("kolibri-moe")};
    const size_t sizes[] = {0, 60, 120, 200};
    for (size_t i = 0; i < COUNT_OF(paths) * COUNT_OF(sizes) * 6; i++) {
        const char *path = paths[i / 6 / COUNT_OF(sizes)];
        const weir_options options = caching(sizes[i / 6 % COUNT_OF(sizes)]);
        const file_faults faults = {.refuse_uring = i % 2};
        const engine_seams seams = {.files = &faults, .guessing = (guess_policy)(i / 2 % 3)};
        weir_sequence *sequence = open_sequence(path, &options, &seams);
        require_plain_logits(sequence, path);
        const weir_model_info info = info_of(sequence);
        REQUIRE(info.streams_experts && info.disk_bytes > 0);
        REQUIRE(options.expert_cache_bytes > 0 || info.expert_hits == 0);
        REQUIRE(seams.guessing != GUESS_NEVER || options.expert_cache_bytes > 0 ||
                !info.prefetched_bytes);
        close_sequence_and_model(sequence);
    }
}

static bool leave_the_disk_idle(void *context, weir_stage stage, uint64_t done, uint64_t total)
{
    (void)context;
    (void)stage;
    (void)done;
    (void)total;
    usleep(2000);
    return true;
}

/* With no cache nothing is warmed, so only a wrong guess can count as prefetched. */
TEST(guesses_are_read_while_the_disk_is_idle)
{
    weir_options options = caching(0);
    options.progress = leave_the_disk_idle;
    weir_sequence *sequence =
        open_sequence(STREAMED, &options, &(engine_seams){.guessing = GUESS_ALWAYS});
    require_plain_logits(sequence, STREAMED);
    REQUIRE(info_of(sequence).prefetched_bytes > 0);
    close_sequence_and_model(sequence);
}

static atomic_size_t available;

static size_t read_available(void)
{
    return available;
}

TEST(memory_is_given_back_under_pressure_and_taken_again)
{
    for (int resident = 0; resident <= 1; resident++) {
        const weir_options options = caching(resident ? 100000 : 200);
        available = (size_t)1 << 40;
        weir_sequence *sequence =
            open_sequence(STREAMED, &options, &(engine_seams){.available_bytes = read_available});
        REQUIRE(info_of(sequence).streams_experts == !resident);
        require_plain_logits(sequence, STREAMED);
        const uint64_t held = info_of(sequence).expert_memory_bytes;
        REQUIRE(held > 0);

        available = 0;
        REQUIRE_SOON(info_of(sequence).expert_memory_bytes == 0);
        require_plain_logits(sequence, STREAMED);
        REQUIRE(info_of(sequence).expert_memory_bytes == 0);

        available = (size_t)1 << 40;
        REQUIRE_SOON(info_of(sequence).expert_memory_bytes >= held / 2);
        require_plain_logits(sequence, STREAMED);
        close_sequence_and_model(sequence);
    }
}

/* Each prompt wants every expert, so it hits once for each slot unless it evicts one too soon. */
TEST(a_prompt_spares_the_layers_ahead_of_it)
{
    enum { LONG = 300, N_PROMPTS = 6 };
    weir_error why;
    const weir_options options = caching(200);
    weir_sequence *sequence =
        open_sequence(MODEL("mixtral"), &options, &(engine_seams){.guessing = GUESS_NEVER});
    float *found = testing_alloc(LONG * VOCABULARY, sizeof *found);
    uint64_t hits[N_PROMPTS];
    for (size_t i = 0; i < N_PROMPTS; i++) {
        int32_t *tokens = random_tokens(LONG, i + 1);
        const uint64_t before = info_of(sequence).expert_hits;
        weir_sequence_rewind(sequence, 0);
        REQUIRE_OK(evaluate_split(sequence, tokens, LONG, LONG, found, &why), why);
        hits[i] = info_of(sequence).expert_hits - before;
        REQUIRE(i == 0 || (hits[i] > 0 && hits[i] == hits[1]));
        free(tokens);
    }
    REQUIRE(info_of(sequence).streams_experts);
    close_sequence_and_model(sequence);
    free(found);
}

TEST(a_long_prompt_is_one_sweep_of_the_disk)
{
    enum { LONG = 2000 };
    weir_error why;
    const weir_options options = caching(0);
    int32_t *tokens = random_tokens(LONG, 3);
    float *expected = plain_logits(STREAMED, tokens, LONG),
          *found = testing_alloc(LONG * VOCABULARY, sizeof *found);
    weir_sequence *sequence = open_sequence(STREAMED, &options, NULL);
    REQUIRE(sequence->model->decoder->plan.chunk < LONG);
    REQUIRE_OK(evaluate_split(sequence, tokens, LONG, LONG, found, &why), why);
    assert_same_logits(expected, found, LONG);
    REQUIRE(info_of(sequence).passes == 1);
    close_sequence_and_model(sequence);
    free(found);
    free(expected);
    free(tokens);
}

static bool count_down(void *context, weir_stage stage, uint64_t done, uint64_t total)
{
    REQUIRE(done <= total);
    return stage == WEIR_STAGE_LOAD || --*(long *)context != 0;
}

TEST(a_pass_can_be_cancelled_within_any_layer)
{
    enum { LONG = 600 };
    weir_error why;
    long checks_left = -1;
    weir_options options = caching(120);
    options.progress = count_down;
    options.progress_context = &checks_left;
    int32_t *tokens = random_tokens(LONG, 3);
    weir_sequence *sequence =
        open_sequence(STREAMED, &options, &(engine_seams){.guessing = GUESS_ALWAYS});
    long nth = 1;
    for (;; nth++) {
        weir_sequence_rewind(sequence, 0);
        checks_left = nth;
        const weir_status status = weir_evaluate(sequence, tokens, LONG, 0, NULL, NULL, &why);
        if (checks_left > 0)
            break;
        REQUIRE(status == WEIR_CANCELLED && weir_sequence_length(sequence) == 0);
        require_plain_logits(sequence, STREAMED);
    }
    REQUIRE(nth > 3 * (long)sequence->model->decoder->spec.n_layers);
    close_sequence_and_model(sequence);
    free(tokens);
}

static void copy_file_as(const char *from, const char *folder, const char *name)
{
    file_handle file;
    weir_error why;
    REQUIRE_OK(file_open(&file, NULL, from, NULL, &why), why);
    void *bytes = testing_alloc(file.bytes, 1);
    REQUIRE_OK(file_read(&file, 0, file.bytes, bytes, &why), why);
    REQUIRE(file_replace(folder, file_join(folder, name).text, bytes, file.bytes));
    free(bytes);
    file_close(&file);
}

/* With a fixed time, which is part of what names its history. */
static file_path copy_model(void)
{
    file_path folder = {"/tmp/weir-test-XXXXXX"};
    REQUIRE(mkdtemp(folder.text));
    copy_file_as(MODEL("mixtral/config.json"), folder.text, "config.json");
    copy_file_as(MODEL("mixtral/" WEIGHTS), folder.text, WEIGHTS);
    const struct timespec times[] = {{1700000000, 0}, {1700000000, 0}};
    REQUIRE(utimensat(AT_FDCWD, file_join(folder.text, WEIGHTS).text, times, 0) == 0);
    return folder;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(const char *folder)
{
    REQUIRE(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

TEST(a_file_that_changes_fails_the_request_by_name)
{
    for (int change = 0; change < 3; change++) {
        weir_error why;
        const file_path folder = copy_model(), weights = file_join(folder.text, WEIGHTS);
        const weir_options options = caching(0);
        weir_sequence *sequence = open_sequence(folder.text, &options, NULL);
        require_plain_logits(sequence, MODEL("mixtral"));
        const int descriptor = open(weights.text, O_WRONLY);
        if (change == 0)
            REQUIRE(ftruncate(descriptor, (off_t)sequence->model->source->files->bytes - 9) == 0);
        else if (change == 1)
            REQUIRE(pwrite(descriptor, "rewritten", 9, 50000) == 9);
        else
            copy_file_as(MODEL("mistral/" WEIGHTS), folder.text, WEIGHTS);
        close(descriptor);
        REQUIRE(weir_evaluate(sequence, &(int32_t){1}, 1, 0, NULL, NULL, &why) == WEIR_BAD_FILE);
        REQUIRE(strstr(why.message, weights.text) && weir_sequence_length(sequence) == N);
        close_sequence_and_model(sequence);
        remove_folder(folder.text);
    }
}

/* A pass that wants no logits looks up no expert of the last layer, so only the first counts. */
static size_t count_warm(const weir_sequence *sequence)
{
    weir_expert_state states[2][8];
    REQUIRE(weir_model_map(sequence->model, states[0], 16).layers == 2);
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(states[0]); i++)
        count += states[0][i].place == WEIR_EXPERT_IN_MEMORY;
    return count;
}

/* The hits of a first pass, once the model has been idle for long enough to warm its cache. */
static uint64_t first_hits(const char *folder, bool warms)
{
    weir_error why;
    const int32_t prompt[] = {1, 2, 3, 4, 5, 6, 7, 8};
    weir_options options = caching(200);
    options.cache_folder = folder;
    weir_sequence *sequence = open_sequence(folder, &options, NULL);
    if (!warms)
        usleep(200000);
    REQUIRE_SOON(!warms || count_warm(sequence) >= 3);
    REQUIRE_OK(weir_evaluate(sequence, prompt, COUNT_OF(prompt), 0, NULL, NULL, &why), why);
    const uint64_t hits = info_of(sequence).expert_hits;
    require_plain_logits(sequence, MODEL("mixtral"));
    close_sequence_and_model(sequence);
    return hits;
}

#define HISTORY "experts/0bf601aa1d0af522"

TEST(hot_experts_are_remembered_between_runs)
{
    const file_path folder = copy_model(), history = file_join(folder.text, HISTORY);
    REQUIRE(first_hits(folder.text, false) == 0);
    REQUIRE(first_hits(folder.text, true) > 0);

    copy_file_as(FIXTURES "/history/version-1", folder.text, HISTORY);
    REQUIRE(first_hits(folder.text, true) > 0);

    const int descriptor = open(history.text, O_WRONLY);
    REQUIRE(pwrite(descriptor, "?", 1, 40) == 1);
    close(descriptor);
    REQUIRE(first_hits(folder.text, false) == 0);
    remove_folder(folder.text);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cache_size_policy_and_read_path),
        cmocka_unit_test(guesses_are_read_while_the_disk_is_idle),
        cmocka_unit_test(memory_is_given_back_under_pressure_and_taken_again),
        cmocka_unit_test(a_prompt_spares_the_layers_ahead_of_it),
        cmocka_unit_test(a_long_prompt_is_one_sweep_of_the_disk),
        cmocka_unit_test(a_pass_can_be_cancelled_within_any_layer),
        cmocka_unit_test(a_file_that_changes_fails_the_request_by_name),
        cmocka_unit_test(hot_experts_are_remembered_between_runs),
    };
    return RUN_TESTS(tests, argc, argv);
}
