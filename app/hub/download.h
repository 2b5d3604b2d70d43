/* Brings a model's snapshot up to what the hub has. */
#pragma once

#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/settings.h"

/* Sets cache->commit to the revision's, and fetches the needed files that are not cached. */
weir_status download_model(const hub_settings *settings, hub_cache *cache, const hub_name *name,
                           hub_need need, hub_model *out, weir_error *why);
