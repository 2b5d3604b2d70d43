/* How each publisher recommends sampling. Converted files often lose generation_config.json, and a
 * reasoning model that is decoded greedily falls into loops. */
#pragma once

#include "checkpoint/checkpoint.h"

enum { SAMPLING_MAX_NAMES = 6 };

typedef struct {
    const char *names[SAMPLING_MAX_NAMES]; /* model types; GGUF pre-tokenizers or architectures */
    float temperature, top_p;
    int32_t top_k;
} family_sampling;

/* For a family without a recommendation it is greedy, and has no names. */
const family_sampling *sampling_of_family(const checkpoint *source);
