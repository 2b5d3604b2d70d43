#include "cli/figures.h"

#include <stdlib.h>

double speed_ratio(double amount, double per)
{
    return per > 0 ? amount / per : 0;
}

double speed_hit_rate(uint64_t hits, uint64_t lookups)
{
    return lookups ? (double)hits / (double)lookups : 1;
}

void speed_add_to_json(const speed_figures *speed, json_object *object)
{
    json_object_object_add(object, "prefill_tok_s", output_number(speed->prefill_tok_s));
    json_object_object_add(object, "decode_tok_s", output_number(speed->decode_tok_s));
    json_object_object_add(object, "disk_bytes_per_token",
                           output_number(speed->disk_bytes_per_token));
    json_object_object_add(object, "expert_hit_rate", output_number(speed->expert_hit_rate));
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void figures_sort(double *values, size_t n)
{
    qsort(values, n, sizeof *values, ascending);
}
