/* Turns a MODEL argument into a local path, through the Hugging Face hub's cache. */
#pragma once

#include "base/file.h"

typedef enum {
    HUB_TOKENIZER, /* only what tokenizing needs */
    HUB_WEIGHTS,
} hub_need;

/* A path that exists stands for itself. owner/name[:QUANT] comes from the cache if it is complete
 * there, with no network, and is downloaded otherwise. `revision` may be NULL. */
weir_status hub_resolve(const char *model, const char *revision, hub_need need, file_path *out,
                        weir_error *why);
