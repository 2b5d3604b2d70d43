/* The models that are complete in the cache. */
#pragma once

#include "hub/settings.h"

typedef struct {
    const char *name;     /* owner/name[:QUANT] */
    const char *revision; /* NULL for main */
    const char *path;
    uint64_t bytes;
} inventory_model;

/* The model's strings are valid during the call. */
typedef void (*inventory_visit)(void *context, const inventory_model *model);

/* Visits the models by repository, in order of name. Uses no network, and opens no weights. */
weir_status inventory_scan(const hub_settings *settings, inventory_visit visit, void *context,
                           weir_error *why);
