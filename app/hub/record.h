/* A commit's listing, kept in the cache, so that whether a snapshot is complete, and which quant a
 * name means, can be decided with no network. */
#pragma once

#include "hub/cache.h"

weir_status record_write(const hub_cache *cache, const hub_listing *listing, weir_error *why);

/* Fills an empty listing from Weir's record, or huggingface_hub's, or else from the files that the
 * snapshot holds and those that any model has. */
weir_status record_read(const hub_cache *cache, hub_listing *out, weir_error *why);
