#include <inttypes.h>
#include <stdio.h>

#include "base/size.h"
#include "cli/plan.h"

enum { RESIDENT, EXPERTS, STATE, SCRATCH, PROCESS, UNUSED, N_PARTS };
enum { BAR_CELLS = 60 };

static const char marks[N_PARTS] = {'#', '=', '+', '~', ':', '.'};

typedef struct {
    uint64_t bytes[N_PARTS]; /* add up to the ceiling */
} ceiling_parts;

static void print_contents(const plan_report *report)
{
    const weir_forecast *forecast = &report->forecast;
    fputs(report->name, stdout);
    if (report->download_bytes)
        printf(" (%s, not downloaded)", size_format(report->download_bytes).text);
    printf("\n  %s, %d layers", report->info.family, forecast->layers);
    if (forecast->routed_layers && forecast->routed_layers < forecast->layers)
        printf(" (%d routed)", forecast->routed_layers);
    if (forecast->routed_layers)
        printf(", %d of %d experts a token", forecast->chosen_experts, forecast->experts);
    printf(", trained for %d tokens\n  weights: %s resident", report->info.trained_context,
           size_format(report->info.resident_bytes).text);
    if (forecast->routed_layers)
        printf(", %s in routed experts", size_format(report->info.routed_bytes).text);
    for (size_t i = 0; forecast->formats[i].name; i++)
        printf("%s%s %s", i ? ", " : "\n  formats: ", forecast->formats[i].name,
               size_format(forecast->formats[i].bytes).text);
    putchar('\n');
    for (size_t i = 0; forecast->skipped[i].what; i++)
        printf("  skipped: %s (%" PRIu64 " tensor%s, %s)\n", forecast->skipped[i].what,
               forecast->skipped[i].tensors, forecast->skipped[i].tensors == 1 ? "" : "s",
               size_format(forecast->skipped[i].bytes).text);
    if (forecast->unindexed_positions)
        printf("  The files lack the model's indexer, so only the first %d positions are exact.\n"
               "  %s\n",
               forecast->unindexed_positions,
               report->dense_attention ? "Later ones attend to every position."
                                       : "A longer sequence is refused without --dense-attention.");
}

static ceiling_parts parts_of(const weir_model_info *info, const weir_division *division)
{
    ceiling_parts parts = {{info->resident_bytes, division->expert_bytes, division->state_bytes,
                            division->scratch_bytes, division->process_bytes, info->memory_bytes}};
    for (size_t i = 0; i < UNUSED; i++)
        parts.bytes[UNUSED] -= size_min(parts.bytes[i], parts.bytes[UNUSED]);
    return parts;
}

/* Rounds the boundaries, not the lengths, so that every bar is as long. */
static void print_bar(const char *label, const ceiling_parts *parts, uint64_t ceiling)
{
    printf("  %-6s[", label);
    double end = 0;
    for (int i = 0, cell = 0; i < N_PARTS; i++) {
        end += (double)parts->bytes[i] / (double)ceiling * BAR_CELLS;
        for (; cell < BAR_CELLS && cell + 0.5 <= end; cell++)
            putchar(marks[i]);
    }
    puts("]");
}

static void print_memory(const plan_report *report)
{
    const weir_model_info *info = &report->info;
    const char *const names[N_PARTS] = {
        "resident weights", info->streams_experts ? "expert slots" : "routed experts",
        "sequence state",   "scratch",
        "the program",      "unused"};
    const ceiling_parts empty = parts_of(info, &report->forecast.empty);
    const ceiling_parts full = parts_of(info, &report->forecast.full);
    printf("\nMemory: a ceiling of %s (the least is %" PRIu64 "M); context %d, chunk %d\n",
           size_format(info->memory_bytes).text, info->minimum_memory_bytes / MIB, info->context,
           info->chunk);
    printf("  %-18s %14s %14s\n", "", "empty context", "full context");
    for (size_t i = 0; i < N_PARTS; i++)
        if (i != EXPERTS || info->routed_bytes)
            printf("  %c %-16s %14s %14s\n", marks[i], names[i], size_format(empty.bytes[i]).text,
                   size_format(full.bytes[i]).text);
    print_bar("empty", &empty, info->memory_bytes);
    print_bar("full", &full, info->memory_bytes);
    if (!info->streams_experts)
        return;
    printf("  Experts stream from disk. Slots hold %.1f%% of them",
           100 * (double)empty.bytes[EXPERTS] / (double)info->routed_bytes);
    if (full.bytes[EXPERTS] < empty.bytes[EXPERTS])
        printf(", falling to %.1f%% as the context fills",
               100 * (double)full.bytes[EXPERTS] / (double)info->routed_bytes);
    puts(".");
}

static int decimals_for(double speed)
{
    return speed < 1 ? 2 : speed < 100 ? 1 : 0;
}

static void print_disk(const weir_forecast *forecast)
{
    if (forecast->disk_failure)
        printf("  The disk could not be measured: %s.\n", forecast->disk_failure);
    else
        printf("  disk     %s/s%s\n", size_format((uint64_t)forecast->disk_bytes_per_second).text,
               forecast->disk_stand_in ? ", from a temporary file, which may flatter it" : "");
}

static void print_speeds(const plan_report *report)
{
    const weir_model_info *info = &report->info;
    const weir_forecast *forecast = &report->forecast;
    const char *about = forecast->disk_failure ? "at most" : "about";
    const double decode = forecast->planned.decode_tok_s, prefill = forecast->prefill_tok_s;
    const uint64_t from_disk = plan_disk_bytes_per_token(forecast);
    const uint64_t from_ram = info->resident_bytes + forecast->routed_bytes_per_token - from_disk;
    printf("\nSpeed with a short context (%s kernels, threads: %d)\n", info->cpu_tier,
           info->threads);
    printf("  decode   %s %.*f tokens/s", about, decimals_for(decode), decode);
    if (info->streams_experts)
        printf(", assuming a hit rate of %.0f%%%s", 100 * forecast->planned.hit_rate,
               forecast->given_hit_rate < 0 ? " (see --hit-rate)" : "");
    printf("\n  prefill  %s %.*f tokens/s, for %d tokens\n", about, decimals_for(prefill), prefill,
           forecast->prompt_tokens);
    printf("  a token  reads %s from RAM and %s from disk\n", size_format(from_ram).text,
           from_disk ? size_format(from_disk).text : "nothing");
    if (info->streams_experts)
        print_disk(forecast);
}

static void print_larger(const weir_forecast *forecast)
{
    printf("\nWith more memory\n  %8s %15s %17s %16s\n", "--memory", "experts cached",
           "assumed hit rate", forecast->disk_failure ? "decode, at most" : "decode tokens/s");
    for (const weir_outlook *outlook = forecast->larger; outlook->memory_bytes; outlook++) {
        const bool in_gib = outlook->memory_bytes % GIB == 0;
        printf("  %7" PRIu64 "%c %14.0f%% %16.0f%% %16.*f\n",
               outlook->memory_bytes / (in_gib ? GIB : MIB), in_gib ? 'G' : 'M',
               100 * outlook->cached_share, 100 * outlook->hit_rate,
               decimals_for(outlook->decode_tok_s), outlook->decode_tok_s);
    }
}

void plan_print_text(const plan_report *report)
{
    print_contents(report);
    if (!report->fits)
        return;
    print_memory(report);
    if (report->forecast.measure)
        print_speeds(report);
    if (report->forecast.larger[0].memory_bytes)
        print_larger(&report->forecast);
}
