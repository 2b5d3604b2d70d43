/* A model's own generation settings: generation_config.json, or GGUF's general.sampling keys. */
#pragma once

#include "checkpoint/checkpoint.h"

enum { DEFAULTS_MAX_END_TOKENS = 32 };

typedef struct {
    float temperature, top_p, min_p, repetition_penalty;
    int32_t top_k;
    int32_t end_tokens[DEFAULTS_MAX_END_TOKENS];
    size_t n_end_tokens;
} generation_defaults;

/* What the files leave out is the family's recommendation. With neither, a model is greedy. */
weir_status defaults_read(const checkpoint *source, generation_defaults *out, weir_error *why);

/* Replaces each negative value by the model's, and refuses one that is out of range. */
weir_status defaults_apply(const generation_defaults *defaults, weir_generation *settings,
                           weir_error *why);
