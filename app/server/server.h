/* The HTTP server. Each connection has a thread, which parses, waits and writes; the model has
 * another (worker.h). */
#pragma once

#include "server/limits.h"
#include "server/listener.h"
#include "server/metrics.h"
#include "server/watchdog.h"

/* Start from a zeroed one, with the settings filled in and the engine open. It must not move. */
typedef struct {
    const char *name;
    const char *api_key; /* or NULL */
    const char *think;   /* or NULL */
    weir_generation defaults;
    bool has_seed; /* without one, each request draws its own */
    double keep_alive_seconds;
    server_limits limits;
    listener listener;
    worker worker;

    mem_budget pool;
    server_metrics metrics;
    int64_t started; /* seconds since 1970 */
    watchdog watchdog;
    struct MHD_Daemon *daemon;
} server;

/* Takes the listener's socket. */
weir_status server_start(server *s, weir_error *why);

/* Call it once worker_run has returned. It gives the last replies a moment to reach their clients.
 */
void server_stop(server *s);
