/* The measured figures that commands report. */
#pragma once

#include <stdio.h>

#include "cli/output.h"

typedef struct {
    double prefill_tok_s, decode_tok_s, disk_bytes_per_token, expert_hit_rate;
    double prefetched_bytes_per_token; /* part of the disk's */
    double disk_bytes_per_second;      /* while it was reading */
    double disk_wait_share;            /* of decode's time */
    double device_hit_rate; /* of the experts that were wanted, the share that a GPU held */
} speed_figures;

/* From the counts of a reply, or of any run of single-token passes. */
speed_figures speed_of_decode(const weir_reply *reply);

/* "disk" or "memory": whichever decode kept busier. */
const char *speed_limit(const speed_figures *speed);

/* The cache's and the disk's figures, as part of a line. */
void speed_print_streaming(const speed_figures *speed, FILE *stream);

/* Which GPU ran what, as part of a line. */
void speed_print_device(const speed_figures *speed, const weir_model_info *info, FILE *stream);

/* A quotient that is 0 where nothing was measured. */
double speed_ratio(double amount, double per);
void speed_add_to_json(const speed_figures *speed, json_object *object);

void figures_sort(double *values, size_t n);
