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
    if (report->info.uses_mtp_head)
        puts("  drafts with its MTP head");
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

static ceiling_parts parts_of(uint64_t ceiling, uint64_t resident_bytes,
                              const weir_division *division)
{
    ceiling_parts parts = {{resident_bytes, division->expert_bytes, division->state_bytes,
                            division->scratch_bytes, division->process_bytes, ceiling}};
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

/* One ceiling, as the context is empty and full. */
typedef struct {
    uint64_t ceiling, resident_bytes;
    const weir_division *empty, *full;
    const char *experts, *overhead; /* what to call those parts; the first may be NULL */
} ceiling_table;

static void print_table(const ceiling_table *table)
{
    const char *const names[N_PARTS] = {"resident weights", table->experts,  "sequence state",
                                        "scratch",          table->overhead, "unused"};
    const ceiling_parts empty = parts_of(table->ceiling, table->resident_bytes, table->empty);
    const ceiling_parts full = parts_of(table->ceiling, table->resident_bytes, table->full);
    printf("  %-18s %14s %14s\n", "", "empty context", "full context");
    for (size_t i = 0; i < N_PARTS; i++)
        if (names[i])
            printf("  %c %-16s %14s %14s\n", marks[i], names[i], size_format(empty.bytes[i]).text,
                   size_format(full.bytes[i]).text);
    print_bar("empty", &empty, table->ceiling);
    print_bar("full", &full, table->ceiling);
}

static void print_share(const ceiling_table *table, uint64_t routed_bytes, const char *of_what)
{
    printf("Slots hold %.1f%% of %s",
           100 * (double)table->empty->expert_bytes / (double)routed_bytes, of_what);
    if (table->full->expert_bytes < table->empty->expert_bytes)
        printf(", falling to %.1f%% as the context fills",
               100 * (double)table->full->expert_bytes / (double)routed_bytes);
    puts(".");
}

static void print_memory(const plan_report *report)
{
    const weir_model_info *info = &report->info;
    const bool has_slots = info->streams_experts || info->device[0];
    const ceiling_table table = {info->memory_bytes,
                                 info->resident_bytes - info->device_resident_bytes,
                                 &report->forecast.empty,
                                 &report->forecast.full,
                                 !info->routed_bytes ? NULL
                                 : has_slots         ? "expert slots"
                                                     : "routed experts",
                                 "the program"};
    printf("\nMemory: a ceiling of %s (the least is %" PRIu64 "M); context %d, chunk %d\n",
           size_format(info->memory_bytes).text, info->minimum_memory_bytes / MIB, info->context,
           info->chunk);
    print_table(&table);
    if (!info->streams_experts)
        return;
    fputs("  Experts stream from disk. ", stdout);
    print_share(&table, info->routed_bytes, "them");
}

static void print_cpu_part(const char *what, int n_layers, const char *reason)
{
    if (n_layers)
        printf("  The CPU runs %s%d layer%s, since %s.\n", what, n_layers, n_layers == 1 ? "" : "s",
               reason);
}

static void print_differences(const weir_forecast *forecast)
{
    print_cpu_part("", forecast->device_lacked_layers, "the device lacks latent attention");
    print_cpu_part("the routed experts of ", forecast->device_lacked_expert_layers,
                   "the device has no kernel for their format");
    print_cpu_part("the routed experts of ",
                   forecast->cpu_expert_layers - forecast->device_lacked_expert_layers,
                   "sending them would be slower");
    if (forecast->widened_matrices)
        printf("  Matrices decoded at load: %d, which take %s.\n", forecast->widened_matrices,
               size_format(forecast->widened_bytes).text);
    if (!forecast->device_rounds_otherwise)
        return;
    if (forecast->most_sent_bytes_per_token)
        printf("  A token sends it at most %s of experts.\n",
               size_format(forecast->most_sent_bytes_per_token).text);
    puts("  It rounds otherwise than the CPU; `weir check` compares the two.\n"
         "  Its speed is not estimated; `weir bench` measures it.");
}

static void print_device(const plan_report *report)
{
    const weir_model_info *info = &report->info;
    const ceiling_table table = {info->device_memory_bytes,
                                 info->device_resident_bytes,
                                 &report->forecast.device_empty,
                                 &report->forecast.device_full,
                                 info->routed_bytes ? "expert slots" : NULL,
                                 "the driver"};
    printf("\n%s: a ceiling of %s; it runs the head and %d of %d layers\n", info->device,
           size_format(table.ceiling).text, info->device_layers, report->forecast.layers);
    print_table(&table);
    if (info->routed_bytes) {
        fputs("  ", stdout);
        print_share(&table, info->routed_bytes, "the experts");
    }
    print_differences(&report->forecast);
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
    printf("  a token  reads %s from %s and %s from disk\n", size_format(from_ram).text,
           info->device[0] ? "the GPU's memory and RAM," : "RAM",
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
    if (report->info.device[0])
        print_device(report);
    if (report->forecast.measure)
        print_speeds(report);
    if (report->forecast.larger[0].memory_bytes)
        print_larger(&report->forecast);
}
