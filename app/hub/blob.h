/* Downloads one file into the cache. A blob gets its name only once its hash is right. */
#pragma once

#include "hub/cache.h"
#include "hub/http.h"
#include "hub/meter.h"

/* Waits for another process that is fetching the same blob, and resumes a partial one. */
weir_status blob_fetch(http_client *client, const hub_cache *cache, const hub_file *file,
                       download_meter *meter, weir_error *why);

/* How much of the file is still to come. */
uint64_t blob_missing_bytes(const hub_cache *cache, const hub_file *file);
