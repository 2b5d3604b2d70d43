/* What `weir plan` found, and its two ways of saying so. */
#pragma once

#include "weir.h"

typedef struct {
    const char *name; /* as the user gave it */
    weir_model_info info;
    weir_forecast forecast;
    uint64_t download_bytes; /* of all its files, if it is not downloaded yet */
    bool fits; /* if not, only what the headers say and the minimum memory are known */
    bool dense_attention;
} plan_report;

static inline uint64_t plan_disk_bytes_per_token(const weir_forecast *forecast)
{
    return (uint64_t)((1 - forecast->planned.hit_rate) * (double)forecast->routed_bytes_per_token);
}

void plan_print_text(const plan_report *report);
void plan_print_json(const plan_report *report);
