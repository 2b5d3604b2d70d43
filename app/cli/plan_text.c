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
    printf("%s\n  %s, %d layers", report->name, report->info.family, forecast->layers);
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
    printf("  Experts stream from disk. Slots hold %.0f%% of them",
           100 * (double)empty.bytes[EXPERTS] / (double)info->routed_bytes);
    if (full.bytes[EXPERTS] < empty.bytes[EXPERTS])
        printf(", falling to %.0f%% as the context fills",
               100 * (double)full.bytes[EXPERTS] / (double)info->routed_bytes);
    puts(".");
}

static void print_traffic(const plan_report *report)
{
    const uint64_t resident = report->info.resident_bytes;
    const uint64_t routed = report->forecast.routed_bytes_per_token;
    if (report->info.streams_experts)
        printf("\nA token reads %s from RAM, and %s of experts from slots or disk.\n",
               size_format(resident).text, size_format(routed).text);
    else
        printf("\nA token reads %s from RAM, and nothing from disk.\n",
               size_format(resident + routed).text);
}

void plan_print_text(const plan_report *report)
{
    print_contents(report);
    if (!report->fits)
        return;
    print_memory(report);
    print_traffic(report);
}
