/* What one run leaves for the next: each expert's long-run heat, and its digest if that is known.
 * The file is a cache. One that is damaged, or of another version or model, is passed over. */
#pragma once

#include "store/cache.h"
#include "store/copies.h"

typedef struct {
    file_path path; /* empty if there is no history */
    uint64_t key, identity;
    size_t n_ids;
    uint8_t *bytes; /* the file's */
} store_history;

/* Names the file in `folder` for these weight files as they are now, and takes in what it holds. */
weir_status history_open(store_history *history, const char *folder, const copies_options *model,
                         store_cache *cache, uint64_t *digests, weir_error *why);
void history_close(store_history *history);

/* In two steps, so that the cache need not stay locked for the disk. */
void history_gather(store_history *history, const store_cache *cache, const uint64_t *digests);
weir_status history_write(const store_history *history, weir_error *why);
