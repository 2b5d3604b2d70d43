/* The measured figures that commands report. */
#pragma once

#include "cli/output.h"

typedef struct {
    double prefill_tok_s, decode_tok_s, disk_bytes_per_token, expert_hit_rate;
} speed_figures;

/* A quotient that is 0 where nothing was measured. */
double speed_ratio(double amount, double per);
double speed_hit_rate(uint64_t hits, uint64_t lookups);
void speed_add_to_json(const speed_figures *speed, json_object *object);

void figures_sort(double *values, size_t n);
