/* What each path does. */
#pragma once

#include "server/exchange.h"

typedef struct route {
    const char *path;
    const api_dialect *dialect; /* for a POST to the model; or else */
    enum MHD_Result (*get)(exchange *x, const char *path);
    bool takes_name; /* after the path */
    bool keyless;
    bool unlogged; /* unless it fails */
} route;

/* NULL if there is none. */
const route *route_find(const char *path);
