#include "cli/figures.h"

#include <stdlib.h>

#include "base/size.h"

double speed_ratio(double amount, double per)
{
    return per > 0 ? amount / per : 0;
}

speed_figures speed_of_decode(const weir_reply *reply)
{
    const double n = (double)(reply->passes + reply->accepted),
                 lookups = (double)reply->expert_lookups;
    return (speed_figures){
        .decode_tok_s = speed_ratio(n, reply->decode_seconds),
        .disk_bytes_per_token = speed_ratio((double)reply->disk_bytes, n),
        .expert_hit_rate = lookups > 0 ? (double)reply->expert_hits / lookups : 1,
        .prefetched_bytes_per_token = speed_ratio((double)reply->prefetched_bytes, n),
        .disk_bytes_per_second = speed_ratio((double)reply->disk_bytes, reply->disk_seconds),
        .disk_wait_share = speed_ratio(reply->disk_wait_seconds, reply->decode_seconds),
        .device_hit_rate = speed_ratio((double)reply->device_expert_hits, lookups),
    };
}

const char *speed_limit(const speed_figures *speed)
{
    const double disk_busy_share = speed_ratio(speed->disk_bytes_per_token * speed->decode_tok_s,
                                               speed->disk_bytes_per_second);
    return disk_busy_share > 1 - speed->disk_wait_share ? "disk" : "memory";
}

void speed_print_streaming(const speed_figures *speed, FILE *stream)
{
    fprintf(stream, "experts: %.0f%% cached, %s read a token at %.1f GB/s",
            100 * speed->expert_hit_rate, size_format((uint64_t)speed->disk_bytes_per_token).text,
            speed->disk_bytes_per_second / 1e9);
}

void speed_print_device(const speed_figures *speed, const weir_model_info *info, FILE *stream)
{
    fprintf(stream, "%s: %d layer%s", info->device, info->device_layers,
            info->device_layers == 1 ? "" : "s");
    if (info->routed_bytes)
        fprintf(stream, " and %.0f%% of expert lookups", 100 * speed->device_hit_rate);
}

void speed_add_to_json(const speed_figures *speed, json_object *object)
{
    json_object_object_add(object, "prefill_tok_s", output_number(speed->prefill_tok_s));
    json_object_object_add(object, "decode_tok_s", output_number(speed->decode_tok_s));
    json_object_object_add(object, "disk_bytes_per_token",
                           output_number(speed->disk_bytes_per_token));
    json_object_object_add(object, "expert_hit_rate", output_number(speed->expert_hit_rate));
    json_object_object_add(object, "prefetched_bytes_per_token",
                           output_number(speed->prefetched_bytes_per_token));
    json_object_object_add(object, "disk_bytes_per_second",
                           output_number(speed->disk_bytes_per_second));
    json_object_object_add(object, "disk_wait_share", output_number(speed->disk_wait_share));
    json_object_object_add(object, "device_hit_rate", output_number(speed->device_hit_rate));
    json_object_object_add(object, "limit", json_object_new_string(speed_limit(speed)));
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void figures_sort(double *values, size_t n)
{
    qsort(values, n, sizeof *values, ascending);
}
