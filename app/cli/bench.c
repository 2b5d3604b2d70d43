#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "cli/commands.h"
#include "cli/figures.h"
#include "cli/loaded.h"

/* speed_figures is all doubles, so that each has its median taken alike. */
enum { N_FIGURES = sizeof(speed_figures) / sizeof(double) };

typedef struct {
    const cli_args *args;
    loaded_model loaded;
    uint64_t random;
    int32_t *tokens;
    double *figures; /* [N_FIGURES][repeat] */
} bench;

static bool ignore_logits(void *context, size_t index, const float *logits)
{
    (void)context;
    (void)index;
    (void)logits;
    return true;
}

/* Evaluates new random tokens, as far as the last one's logits, or all of theirs. */
static weir_status feed(bench *b, size_t count, bool all_logits, weir_error *why)
{
    for (size_t i = 0; i < count; i++) {
        b->random = b->random * 6364136223846793005 + 1442695040888963407;
        b->tokens[i] = (int32_t)((b->random >> 33) % (uint64_t)b->loaded.info.vocabulary);
    }
    return weir_evaluate(b->loaded.sequence, b->tokens, count, all_logits ? count : count > 0,
                         ignore_logits, NULL, why);
}

static weir_status return_to_depth(bench *b, weir_error *why)
{
    const size_t depth = (size_t)b->args->bench_depth;
    return feed(b, depth - weir_sequence_rewind(b->loaded.sequence, depth), false, why);
}

static weir_status measure(bench *b, size_t repeat, weir_error *why)
{
    const cli_args *args = b->args;
    const size_t n = (size_t)args->bench_repeat;
    STATUS_TRY(return_to_depth(b, why));
    double start = clock_seconds();
    STATUS_TRY(feed(b, (size_t)args->bench_prompt, args->bench_all_logits, why));
    const double prefill_tok_s = speed_ratio(args->bench_prompt, clock_seconds() - start);

    weir_model_info before = WEIR_MODEL_INFO_INIT, after = WEIR_MODEL_INFO_INIT;
    STATUS_TRY(return_to_depth(b, why));
    weir_model_describe(b->loaded.model, &before);
    start = clock_seconds();
    for (int32_t i = 0; i < args->bench_decode; i++)
        STATUS_TRY(feed(b, 1, false, why));
    const double seconds = clock_seconds() - start;
    weir_model_describe(b->loaded.model, &after);
    speed_figures speed = speed_of_decode(&(weir_reply){
        .decode_seconds = seconds,
        .passes = after.passes - before.passes,
        .expert_lookups = after.expert_lookups - before.expert_lookups,
        .expert_hits = after.expert_hits - before.expert_hits,
        .device_expert_hits = after.device_expert_hits - before.device_expert_hits,
        .disk_bytes = after.disk_bytes - before.disk_bytes,
        .prefetched_bytes = after.prefetched_bytes - before.prefetched_bytes,
        .disk_seconds = after.disk_seconds - before.disk_seconds,
        .disk_wait_seconds = after.disk_wait_seconds - before.disk_wait_seconds,
    });
    speed.prefill_tok_s = prefill_tok_s;
    double figures[N_FIGURES];
    memcpy(figures, &speed, sizeof speed);
    for (size_t i = 0; i < N_FIGURES; i++)
        b->figures[i * n + repeat] = figures[i];
    return WEIR_OK;
}

static double median_of(bench *b, size_t figure)
{
    const size_t n = (size_t)b->args->bench_repeat;
    double *values = b->figures + figure * n;
    figures_sort(values, n);
    return (values[(n - 1) / 2] + values[n / 2]) / 2;
}

static void print_medians(bench *b)
{
    const cli_args *args = b->args;
    const weir_model_info *info = &b->loaded.info;
    double medians[N_FIGURES];
    for (size_t i = 0; i < N_FIGURES; i++)
        medians[i] = median_of(b, i);
    speed_figures speed;
    memcpy(&speed, medians, sizeof speed);
    if (args->json) {
        json_object *out = json_object_new_object();
        speed_add_to_json(&speed, out);
        json_object_object_add(out, "threads", json_object_new_int(info->threads));
        json_object_object_add(out, "cpu_tier", json_object_new_string(info->cpu_tier));
        json_object_object_add(out, "device",
                               json_object_new_string(info->device[0] ? info->device : "cpu"));
        output_json(out);
        return;
    }
    printf("%s, %s; %s kernels, threads: %d; median of %d from depth %d\n", info->family,
           size_format(info->resident_bytes + info->routed_bytes).text, info->cpu_tier,
           info->threads, args->bench_repeat, args->bench_depth);
    if (args->bench_prompt)
        printf("prefill %-6d %9.1f tokens/s\n", args->bench_prompt, speed.prefill_tok_s);
    if (args->bench_decode)
        printf("decode  %-6d %9.1f tokens/s\n", args->bench_decode, speed.decode_tok_s);
    if (args->bench_decode && info->device[0]) {
        speed_print_device(&speed, info, stdout);
        putchar('\n');
    }
    if (!args->bench_decode || !info->streams_experts)
        return;
    speed_print_streaming(&speed, stdout);
    printf(", cache of %s; limit: %s speed\n", size_format(info->expert_cache_bytes).text,
           speed_limit(&speed));
}

static weir_status benchmark(bench *b, weir_error *why)
{
    const cli_args *args = b->args;
    const size_t longest = (size_t)args->bench_depth +
                           size_max((size_t)args->bench_prompt, (size_t)args->bench_decode);
    weir_options options = args->load;
    options.draft = "off"; /* it samples nothing */
    options.context = options.context ? options.context : (int32_t)longest;
    options.cache_folder = NULL; /* random tokens should neither use nor spoil the history */
    options.reserved_bytes = longest * sizeof *b->tokens;
    b->tokens = mem_alloc(NULL, longest, sizeof *b->tokens);
    b->figures = mem_alloc(NULL, N_FIGURES * (size_t)args->bench_repeat, sizeof *b->figures);
    if (!b->tokens || !b->figures)
        return status_no_memory(why, "the benchmark");
    file_path path;
    STATUS_TRY(loaded_locate(args, &path, why));
    STATUS_TRY(loaded_open(&b->loaded, path.text, options, why));
    for (int32_t repeat = 0; repeat < args->bench_repeat; repeat++) {
        progress_update(&b->loaded.bar, "Measuring", (double)repeat / args->bench_repeat, "");
        STATUS_TRY(measure(b, (size_t)repeat, why));
    }
    return WEIR_OK;
}

static int run(const cli_args *args)
{
    if (!args->bench_prompt && !args->bench_decode)
        return args_usage_error("bench", "-p and -n are both 0, which leaves nothing to measure");
    weir_error why;
    bench b = {.args = args, .loaded.quiet = true, .random = 1};
    const weir_status status = benchmark(&b, &why);
    loaded_close(&b.loaded);
    if (status == WEIR_OK)
        print_medians(&b);
    mem_free(b.figures);
    mem_free(b.tokens);
    return output_finish(status, &why);
}

const cli_command command_bench = {
    .name = "bench",
    .operands = OPERANDS_MODEL,
    .groups = GROUP_LOAD | GROUP_BENCH | GROUP_HUB | GROUP_JSON,
    .summary = "measure prefill and decode speed",
    .details = "Times prefill and decode as separate tests, each from --depth, on seeded random\n"
               "tokens that are new in each repeat. Prints the medians.\n",
    .run = run,
};
