/* Decides which files of a repository a model needs. */
#pragma once

#include "hub/cache.h"
#include "hub/hub.h"

typedef struct {
    const hub_file *gguf; /* the file to open, or NULL to open the snapshot's folder */
    /* If not NULL, the selection lacks the shards: fetch this file, which names them, and select
     * again. */
    const hub_file *missing_index;
} hub_selection;

/* Sets `wanted` in each file of the listing. `quant` may be NULL. */
weir_status select_files(const hub_cache *cache, hub_listing *listing, const char *quant,
                         hub_need need, hub_selection *out, weir_error *why);

/* The first wanted file that the snapshot lacks, or NULL. */
const hub_file *select_first_missing(const hub_cache *cache, const hub_listing *listing);

/* What to open. */
file_path select_path(const hub_cache *cache, const hub_selection *selection);
