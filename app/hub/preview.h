/* A stand-in for a model that is not downloaded: its settings, and weight files that are holes but
 * for their headers. It lies in a temporary folder, which no lookup in the cache can reach. */
#pragma once

#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/settings.h"

/* Reads `cache` for files that it has already, and writes nothing there. Close `folder` afterwards,
 * on failure too. */
weir_status preview_model(const hub_settings *settings, const hub_cache *cache,
                          const hub_name *name, scratch_folder *folder, hub_model *out,
                          weir_error *why);
