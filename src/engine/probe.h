/* Short measurements of what limits a model's speed. Both take their memory from the model's
 * budget, and give it back. */
#pragma once

#include "model/decoder.h"

/* Seconds of computing, with no wait for the disk. */
typedef struct {
    double dense;                              /* one token, routed experts aside */
    double resident_experts, streamed_experts; /* the second only if the plan streams */
    double prompt;                             /* all of it, in the plan's chunks */
    double prompt_experts;                     /* of that, the routed experts */
} probe_times;

/* The times if one side ran every layer. Takes a decoder that is planned but not loaded, and leaves
 * it fit only to be probed again or closed. The prompt fits the plan's context. */
weir_status probe_compute(model_decoder *decoder, model_side side, size_t prompt_tokens,
                          probe_times *out, weir_error *why);

/* How many of a routed layer's experts `n_rows` rows use, if each chooses evenly. */
double probe_experts_touched(const layer_spec *layer, size_t n_rows);

typedef struct {
    double bytes_per_second; /* 0 if it could not be measured */
    const char *failure;     /* then the reason, as a static string */
    bool used_stand_in;      /* the file has holes, so a temporary one beside it was read */
} probe_disk_rate;

/* Times direct reads of about `extent_bytes`, at random places of the file. */
probe_disk_rate probe_disk(const file_handle *file, size_t extent_bytes, mem_budget *budget);
