/* Fetches only the header of a weight file, into a sparse file of its full size. */
#pragma once

#include "hub/cache.h"
#include "hub/http.h"

bool header_is_weight_file(const hub_file *file);

/* Makes the file in the cache's snapshot, which must be a temporary one. A damaged header is left
 * for the library to explain. *guess is how much to ask for first; start it at 0, and pass it on
 * to the next shard, whose header is about as long. */
weir_status header_fetch(http_client *client, const hub_cache *cache, const hub_file *file,
                         uint64_t *guess, weir_error *why);
