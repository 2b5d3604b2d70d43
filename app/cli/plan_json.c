#include "cli/output.h"
#include "cli/plan.h"

static void add_count(json_object *object, const char *key, uint64_t value)
{
    json_object_object_add(object, key, json_object_new_uint64(value));
}

static void add_text(json_object *object, const char *key, const char *value)
{
    json_object_object_add(object, key, json_object_new_string(value));
}

static json_object *add_list(json_object *object, const char *key)
{
    json_object *list = json_object_new_array();
    json_object_object_add(object, key, list);
    return list;
}

static json_object *add_entry(json_object *list)
{
    json_object *entry = json_object_new_object();
    json_object_array_add(list, entry);
    return entry;
}

static void add_contents(json_object *out, const plan_report *report)
{
    const weir_forecast *forecast = &report->forecast;
    add_text(out, "family", report->info.family);
    add_count(out, "layers", (uint64_t)forecast->layers);
    add_count(out, "experts", (uint64_t)forecast->experts);
    add_count(out, "chosen_experts", (uint64_t)forecast->chosen_experts);
    json_object *formats = add_list(out, "formats"), *skipped = add_list(out, "skipped");
    for (size_t i = 0; forecast->formats[i].name; i++) {
        json_object *entry = add_entry(formats);
        add_text(entry, "name", forecast->formats[i].name);
        add_count(entry, "bytes", forecast->formats[i].bytes);
    }
    for (size_t i = 0; forecast->skipped[i].what; i++) {
        json_object *entry = add_entry(skipped);
        add_text(entry, "what", forecast->skipped[i].what);
        add_count(entry, "tensors", forecast->skipped[i].tensors);
        add_count(entry, "bytes", forecast->skipped[i].bytes);
    }
    add_count(out, "unindexed_positions", (uint64_t)forecast->unindexed_positions);
    add_count(out, "resident_bytes", report->info.resident_bytes);
    add_count(out, "routed_bytes", report->info.routed_bytes);
    add_count(out, "resident_bytes_per_token", report->info.resident_bytes);
    add_count(out, "routed_bytes_per_token", forecast->routed_bytes_per_token);
}

static void add_division(json_object *out, const char *key, const weir_division *division)
{
    json_object *parts = json_object_new_object();
    add_count(parts, "process_bytes", division->process_bytes);
    add_count(parts, "scratch_bytes", division->scratch_bytes);
    add_count(parts, "state_bytes", division->state_bytes);
    add_count(parts, "expert_bytes", division->expert_bytes);
    json_object_object_add(out, key, parts);
}

static void add_device(json_object *out, const plan_report *report)
{
    const weir_model_info *info = &report->info;
    json_object *device = info->device[0] ? json_object_new_object() : NULL;
    json_object_object_add(out, "device", device);
    if (!device)
        return;
    add_text(device, "name", info->device);
    add_count(device, "memory_bytes", info->device_memory_bytes);
    add_count(device, "layers", (uint64_t)info->device_layers);
    add_count(device, "resident_bytes", info->device_resident_bytes);
    const weir_forecast *forecast = &report->forecast;
    json_object_object_add(device, "own_rounding",
                           json_object_new_boolean(forecast->device_rounds_otherwise));
    add_count(device, "lacked_layers", (uint64_t)forecast->device_lacked_layers);
    add_count(device, "cpu_expert_layers", (uint64_t)forecast->cpu_expert_layers);
    add_count(device, "lacked_expert_layers", (uint64_t)forecast->device_lacked_expert_layers);
    add_count(device, "most_sent_bytes_per_token", forecast->most_sent_bytes_per_token);
    add_count(device, "widened_matrices", (uint64_t)forecast->widened_matrices);
    add_count(device, "widened_bytes", forecast->widened_bytes);
    add_division(device, "empty_context", &forecast->device_empty);
    add_division(device, "full_context", &forecast->device_full);
}

static void add_placement(json_object *out, const plan_report *report)
{
    const weir_model_info *info = &report->info;
    add_count(out, "context", (uint64_t)info->context);
    add_count(out, "chunk", (uint64_t)info->chunk);
    json_object_object_add(out, "streams_experts", json_object_new_boolean(info->streams_experts));
    add_count(out, "draft_rows", (uint64_t)info->draft_rows);
    json_object_object_add(out, "uses_mtp_head", json_object_new_boolean(info->uses_mtp_head));
    add_count(out, "expert_cache_bytes", info->expert_cache_bytes);
    add_division(out, "empty_context", &report->forecast.empty);
    add_division(out, "full_context", &report->forecast.full);
    add_device(out, report);
}

/* Null where it would rest on a disk that could not be measured. */
static void add_speed(json_object *out, const char *key, double speed, bool is_known)
{
    json_object_object_add(out, key, is_known ? output_number(speed) : NULL);
}

static void add_outlook(json_object *out, const weir_forecast *forecast,
                        const weir_outlook *outlook)
{
    json_object_object_add(out, "cached_share", output_number(outlook->cached_share));
    json_object_object_add(out, "expected_hit_rate", output_number(outlook->hit_rate));
    add_speed(out, "expected_decode_tok_s", outlook->decode_tok_s,
              !forecast->disk_failure || outlook->hit_rate == 1);
}

static void add_speeds(json_object *out, const weir_forecast *forecast)
{
    add_outlook(out, forecast, &forecast->planned);
    add_speed(out, "expected_prefill_tok_s", forecast->prefill_tok_s, !forecast->disk_failure);
    add_count(out, "disk_bytes_per_token", plan_disk_bytes_per_token(forecast));
    const uint64_t disk_rate = (uint64_t)forecast->disk_bytes_per_second;
    json_object_object_add(out, "disk_bytes_per_second",
                           disk_rate ? json_object_new_uint64(disk_rate) : NULL);
    json_object *larger = add_list(out, "more_memory");
    for (const weir_outlook *outlook = forecast->larger; outlook->memory_bytes; outlook++) {
        json_object *entry = add_entry(larger);
        add_count(entry, "memory_bytes", outlook->memory_bytes);
        add_outlook(entry, forecast, outlook);
    }
}

void plan_print_json(const plan_report *report)
{
    json_object *out = json_object_new_object();
    if (report->download_bytes)
        add_count(out, "download_bytes", report->download_bytes);
    add_contents(out, report);
    add_count(out, "memory_bytes", report->info.memory_bytes);
    add_count(out, "minimum_memory_bytes", report->info.minimum_memory_bytes);
    if (report->fits)
        add_placement(out, report);
    if (report->fits && report->forecast.measure)
        add_speeds(out, &report->forecast);
    output_json(out);
}
