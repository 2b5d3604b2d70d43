/* Every request to the system is refused in turn, once and then for good, through the public
 * interface. A step then fails for want of memory or gives its usual result; it gives that result
 * when it is tried again on the same handles; and closing them leaves nothing behind.
 *
 * That takes time in the square of the requests, so only WEIR_TEST_EVERY_FAULT=1 tries them all. */
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/file.h"
#include "support/runs.h"
#include "support/shortage.h"

enum { SAMPLE_ALL = 4, SAMPLE_STRIDE = 17 }; /* the first few requests, and then one in so many */
enum { N_PROMPT = 70, N_REPLY = 6, N_JOBS = 3, MOST_STEPS = 8, REPEATED = 40 };

typedef struct {
    const char *path;
    weir_options options;
    int32_t prompt[N_PROMPT];
    weir_model *model;
    weir_sequence *sequence;
    weir_snapshot *snapshot;
    weir_reply reply;
    uint64_t digest; /* of what the present step has given */
    weir_error why;
} world;

typedef weir_status (*step)(world *w);

static void observe(uint64_t *digest, const void *bytes, size_t length)
{
    *digest = XXH3_64bits_withSeed(bytes, length, *digest);
}

static bool observe_logits(void *context, size_t index, const float *logits)
{
    (void)index;
    observe(context, logits, VOCABULARY * sizeof *logits);
    return true;
}

static bool observe_text(void *context, const char *text, size_t length)
{
    observe(context, text, length);
    return true;
}

static bool observe_part(void *context, weir_part part, const char *text, size_t length)
{
    observe(context, &part, sizeof part);
    return observe_text(context, text, length);
}

static void observe_score(void *context, const weir_token_score *score)
{
    observe(context, &score->token, sizeof score->token);
}

/* ---- Steps ---- */

static weir_status close_all(world *w)
{
    weir_snapshot_close(w->snapshot);
    weir_sequence_close(w->sequence);
    weir_model_close(w->model);
    w->snapshot = NULL;
    w->sequence = NULL;
    w->model = NULL;
    return WEIR_OK;
}

static weir_status load(world *w)
{
    if (!w->model)
        STATUS_TRY(weir_model_open(w->path, &w->options, &w->model, &w->why));
    return weir_sequence_open(w->model, &w->sequence, &w->why);
}

static weir_status probe(world *w)
{
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    STATUS_TRY(weir_model_probe(w->path, &info, &w->why));
    observe(&w->digest, &info.resident_bytes, sizeof info.resident_bytes);
    return WEIR_OK;
}

static weir_status forecast(world *w)
{
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_forecast found = WEIR_FORECAST_INIT;
    STATUS_TRY(weir_model_forecast(w->path, &w->options, &info, &found, &w->why));
    observe(&w->digest, &found.full.state_bytes, sizeof found.full.state_bytes);
    return WEIR_OK;
}

static weir_status observe_ids(world *w, weir_status status, int32_t *const *ids, const size_t *n)
{
    STATUS_TRY(status);
    observe(&w->digest, *ids, *n * sizeof **ids);
    weir_free(*ids);
    return WEIR_OK;
}

static weir_status tokenize(world *w)
{
    static const char text[] = "<|im_start|>Cafe\xcc\x81's 1234 rivers\n\n  run \xf0\x9f\x8c\x8a";
    weir_tokenizer *tokenizer;
    int32_t *ids;
    size_t n;
    STATUS_TRY(weir_model_tokenizer(w->model, &tokenizer, &w->why));
    const unsigned flags = WEIR_ADD_SPECIAL | WEIR_PARSE_SPECIAL | WEIR_START_SEQUENCE;
    return observe_ids(w, weir_tokenize(tokenizer, text, strlen(text), flags, &ids, &n, &w->why),
                       &ids, &n);
}

#define TOOLS                                                                                      \
    "[{\"type\": \"function\", \"function\": {\"name\": \"find\", \"parameters\": {\"type\": "     \
    "\"object\", \"properties\": {\"city\": {\"type\": \"string\"}}, \"required\": [\"city\"]}}}]"

static weir_status set_template(world *w)
{
    static const char source[] =
        "{% set seen = namespace(roles=[]) %}"
        "{% macro call(f) %}<tool_call>\n{\"name\": \"{{ f.name }}\", \"arguments\": "
        "{{ f.arguments | tojson }}}\n</tool_call>{% endmacro %}"
        "{% for tool in tools or [] %}{{ tool | tojson(indent=1) }}{% endfor %}"
        "{% for m in messages %}{% set seen.roles = seen.roles + [m.role | upper] %}"
        "<|im_start|>{{ m.role }}\n{{ (m.content or '').split('</think>')[-1] | trim }}"
        "{% for c in m.tool_calls or [] %}{{ call(c.function) }}{% endfor %}<|im_end|>\n"
        "{% endfor %}{{ seen.roles | join(',') if seen.roles | length > 9 }}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
    weir_tokenizer *tokenizer;
    STATUS_TRY(weir_model_tokenizer(w->model, &tokenizer, &w->why));
    return weir_chat_set_template(tokenizer, source, strlen(source), &w->why);
}

static weir_status chat(world *w)
{
    static const char request[] =
        "{\"tools\": " TOOLS ", \"messages\": [{\"role\": \"developer\", \"content\": \"Help.\"},"
        "{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"<|im_end|>?\"}]},"
        "{\"role\": \"assistant\", \"tool_calls\": [{\"id\": \"a\", \"type\": \"function\", "
        "\"function\": {\"name\": \"find\", \"arguments\": \"{\\\"city\\\": \\\"Ur\\\"}\"}}]},"
        "{\"role\": \"tool\", \"tool_call_id\": \"a\", \"content\": \"here\"},"
        "{\"role\": \"system\", \"content\": \"Be brief.\"}]}";
    weir_tokenizer *tokenizer;
    int32_t *ids;
    size_t n;
    STATUS_TRY(weir_model_tokenizer(w->model, &tokenizer, &w->why));
    return observe_ids(w, weir_chat_tokenize(tokenizer, request, &ids, &n, &w->why), &ids, &n);
}

static weir_status evaluate(world *w)
{
    weir_sequence_rewind(w->sequence, 0);
    return weir_evaluate(w->sequence, w->prompt, 3, 1, observe_logits, &w->digest, &w->why);
}

static weir_generation settings_for(uint64_t *digest)
{
    static const char *const stops[] = {"never said"};
    weir_generation settings = WEIR_GENERATION_INIT;
    settings.max_tokens = N_REPLY;
    settings.temperature = 0.8f;
    settings.presence_penalty = 0.1f;
    settings.stops = stops;
    settings.n_stops = COUNT_OF(stops);
    settings.on_text = observe_text;
    settings.on_score = observe_score;
    settings.context = digest;
    return settings;
}

static weir_status reply_to(world *w, size_t n_prompt, const weir_generation *settings)
{
    w->reply = (weir_reply)WEIR_REPLY_INIT;
    return weir_generate(w->sequence, w->prompt, n_prompt, settings, &w->reply, &w->why);
}

static weir_status generate(world *w)
{
    /* The reply then repeats the prompt, so that lookup finds drafts. */
    static const weir_token_value biases[] = {{REPEATED, 100}, {REPEATED + 1, 100}};
    weir_generation settings = settings_for(&w->digest);
    settings.biases = biases;
    settings.n_biases = COUNT_OF(biases);
    return reply_to(w, N_PROMPT, &settings);
}

static weir_status follow_schema(world *w)
{
    weir_generation settings = settings_for(&w->digest);
    settings.on_part = observe_part;
    settings.schema = "{\"type\": \"object\", \"required\": [\"a\"], \"properties\": {\"a\": "
                      "{\"anyOf\": [{\"enum\": [\"x\", 2]}, {\"$ref\": \"#\"}]}}}";
    return reply_to(w, 4, &settings);
}

static weir_status call_tool(world *w)
{
    weir_generation settings = settings_for(&w->digest);
    settings.on_part = observe_part;
    settings.tools = TOOLS;
    settings.calls = WEIR_CALLS_REQUIRED;
    return reply_to(w, 4, &settings);
}

typedef struct {
    uint64_t digest; /* first, since the sinks share the job's context */
    weir_status status;
    weir_error why;
    size_t n_ends;
} job_outcome;

static void end_job(void *context, weir_status status, const weir_reply *reply,
                    const weir_error *error)
{
    (void)reply;
    job_outcome *outcome = context;
    outcome->n_ends++;
    if ((outcome->status = status) != WEIR_OK)
        outcome->why = *error;
}

static weir_status run_batch(world *w)
{
    weir_batch *batch;
    job_outcome outcomes[N_JOBS] = {0};
    size_t n_added = 0;
    STATUS_TRY(weir_batch_open(w->model, N_JOBS - 1, &batch, &w->why));
    weir_status status = WEIR_OK;
    for (; n_added < N_JOBS && status == WEIR_OK; n_added += status == WEIR_OK) {
        const weir_generation settings = settings_for(&outcomes[n_added].digest);
        weir_job *job;
        status = weir_batch_add(batch, w->prompt, 9 - n_added, &settings, end_job, &job, &w->why);
    }
    while (weir_batch_step(batch))
        continue;
    weir_batch_close(batch);
    for (size_t i = 0; i < n_added; i++) {
        REQUIRE(outcomes[i].n_ends == 1);
        observe(&w->digest, &outcomes[i].digest, sizeof outcomes[i].digest);
        if (outcomes[i].status != WEIR_OK) {
            status = outcomes[i].status;
            w->why = outcomes[i].why;
        }
    }
    return status;
}

static weir_status take_snapshot(world *w)
{
    return weir_snapshot_take(w->sequence, &w->snapshot, &w->why);
}

static weir_status restore_snapshot(world *w)
{
    STATUS_TRY(weir_snapshot_restore(w->sequence, w->snapshot, weir_snapshot_length(w->snapshot),
                                     &w->why));
    return weir_evaluate(w->sequence, w->prompt, 2, 2, observe_logits, &w->digest, &w->why);
}

/* ---- The sweep ---- */

typedef struct {
    const char *path;
    step steps[MOST_STEPS];
    /* Steps from `first` to before `end` run short. The others set the scene and check it. */
    size_t first, end;
    bool streams, keeps_files, is_mirrored;
    const char *draft;
} scenario;

typedef struct {
    size_t step;
    long nth;
    bool lasting;
} fault;

static world new_world(const scenario *s, const char *folder)
{
    world w = {.path = s->path, .options = WEIR_OPTIONS_INIT};
    for (size_t i = 0; i < N_PROMPT; i++)
        w.prompt[i] = (int32_t)(REPEATED + i * i % 7 % 2);
    w.options.device = "cpu";
    w.options.threads = s->first == 0 ? 3 : 1;
    w.options.context = 2 * N_PROMPT;
    w.options.draft = s->draft ? s->draft : "off";
    w.options.draft_tau = 0;
    w.options.expert_cache_bytes = s->streams ? 90 * KIB : WEIR_NO_LIMIT;
    w.options.cache_folder = s->keeps_files ? folder : NULL;
    w.options.cache_bytes = GIB;
    w.options.mirrors = &s->path;
    w.options.n_mirrors = s->is_mirrored;
    return w;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void end_world(world *w)
{
    close_all(w);
    if (w->options.cache_folder)
        nftw(w->options.cache_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static weir_status try_step(world *w, step run)
{
    w->digest = 0;
    w->why.message[0] = '\0';
    return run(w);
}

/* False if the fault's step makes too few requests to meet it. */
static bool play(const scenario *s, const char *folder, fault f, const uint64_t *expected)
{
    const shortage_holdings before = shortage_count();
    world w = new_world(s, folder);
    bool met = true;
    for (size_t i = 0; s->steps[i] && met; i++) {
        shortage_begin(i == f.step ? f.nth : 0, f.lasting);
        weir_status status = try_step(&w, s->steps[i]);
        const bool refused = shortage_end() > 0;
        if (refused && status == WEIR_NO_MEMORY &&
            (strstr(w.why.message, "memory") || strstr(w.why.message, "--threads")))
            status = try_step(&w, s->steps[i]);
        if (status != WEIR_OK || w.digest != expected[i])
            fail_msg("%s: with request %ld of step %zu refused %s, step %zu gave: %s", s->path,
                     f.nth, f.step, f.lasting ? "for good" : "once", i,
                     status == WEIR_OK ? "another result" : w.why.message);
        met = i != f.step || refused;
    }
    end_world(&w);
    shortage_require_no_leak(before);
    return met;
}

/* Returns the last reply of a run with no fault, for the caller to see that it took its path. */
static weir_reply sweep(const scenario *s)
{
    char root[] = "/tmp/weir-shortage-XXXXXX";
    REQUIRE(mkdtemp(root));
    const file_path folder = file_join(root, "cache");
    uint64_t expected[MOST_STEPS] = {0};
    world w = new_world(s, folder.text);
    for (size_t i = 0; s->steps[i]; i++) {
        REQUIRE_OK(try_step(&w, s->steps[i]), w.why);
        expected[i] = w.digest;
    }
    end_world(&w);

    const bool samples = !getenv("WEIR_TEST_EVERY_FAULT");
    long n_survived = 0;
    for (size_t i = 2 * s->first; i < 2 * s->end; i++)
        for (fault f = {i / 2, 1, i % 2}; play(s, folder.text, f, expected); n_survived++)
            f.nth += samples && f.nth >= SAMPLE_ALL + f.lasting ? SAMPLE_STRIDE : 1;
    REQUIRE(n_survived > 0 && rmdir(root) == 0);
    print_message("%s: survived %ld faults\n", s->path, n_survived);
    return w.reply;
}

#define SWEEP(path, ...) sweep(&(scenario){path, .steps = __VA_ARGS__})

#define DENSE MODEL("qwen3")
#define WINDOWED MODEL("mistral")
#define ROUTED MODEL("mixtral")
#define HYBRID MODEL("qwen35-moe-mtp")
#define LATENT MODEL("deepseek-v32-moe")

TEST(loading_survives_each_refusal)
{
    SWEEP(DENSE, {load, tokenize, chat, evaluate}, 0, 1);
    SWEEP(DENSE "/gguf", {load, tokenize, chat, evaluate}, 0, 1);
    SWEEP(ROUTED, {load, evaluate}, 0, 1, .streams = true, .keeps_files = true,
          .is_mirrored = true);
    SWEEP(HYBRID "/gguf", {load, evaluate}, 0, 1, .draft = "mtp");
    SWEEP(LATENT, {load, evaluate}, 0, 1);
    SWEEP(MODEL("glm-moe-fp8"), {load, evaluate}, 0, 1, .streams = true, .draft = "auto");
    SWEEP(HYBRID, {probe, forecast}, 0, 2);
}

TEST(text_survives_each_refusal)
{
    SWEEP(DENSE, {load, tokenize, set_template, chat}, 1, 4);
}

TEST(generation_survives_each_refusal)
{
    REQUIRE(SWEEP(DENSE, {load, generate, generate}, 1, 3, .draft = "lookup").accepted);
    REQUIRE(SWEEP(ROUTED, {load, generate}, 1, 2, .streams = true).disk_bytes);
    REQUIRE(
        SWEEP(HYBRID, {load, generate, generate}, 1, 3, .streams = true, .draft = "mtp").drafted);
    REQUIRE(SWEEP(LATENT, {load, generate}, 1, 2, .draft = "lookup").accepted);
}

TEST(constraints_survive_each_refusal)
{
    SWEEP(DENSE, {load, follow_schema}, 1, 2);
    SWEEP(DENSE, {load, set_template, call_tool}, 2, 3);
}

TEST(batches_survive_each_refusal)
{
    SWEEP(DENSE, {load, run_batch}, 1, 2, .draft = "lookup");
    SWEEP(HYBRID, {load, run_batch}, 1, 2, .streams = true, .draft = "mtp");
}

TEST(snapshots_survive_each_refusal)
{
    const char *paths[] = {WINDOWED, HYBRID, LATENT};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        SWEEP(paths[i], {load, evaluate, take_snapshot, restore_snapshot}, 1, 4);
}

TEST(the_prompt_cache_survives_each_refusal)
{
    const char *paths[] = {DENSE, HYBRID};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        scenario saving = {
            paths[i],           {load, generate, close_all, load, generate}, 1, 3, .streams = i > 0,
            .keeps_files = true};
        scenario restoring = saving;
        restoring.first = 3;
        restoring.end = 5;
        sweep(&saving);
        assert_int_equal(sweep(&restoring).cached_tokens, N_PROMPT - 1);
    }
}

int main(int argc, char **argv)
{
    /* Reading the real one would be most of the time that a load takes. */
    setenv("HWLOC_SYNTHETIC", "core:2 pu:1", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loading_survives_each_refusal),
        cmocka_unit_test(text_survives_each_refusal),
        cmocka_unit_test(generation_survives_each_refusal),
        cmocka_unit_test(constraints_survive_each_refusal),
        cmocka_unit_test(batches_survive_each_refusal),
        cmocka_unit_test(snapshots_survive_each_refusal),
        cmocka_unit_test(the_prompt_cache_survives_each_refusal),
    };
    return RUN_TESTS(tests, argc, argv);
}
