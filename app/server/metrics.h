/* What the server counts, in Prometheus's text format. */
#pragma once

#include "server/worker.h"

enum { METRICS_BUCKETS = 10, METRICS_STATUSES = 600 };

typedef struct {
    atomic_ulong counts[METRICS_BUCKETS + 1]; /* not cumulative; the last is past every bound */
    atomic_ulong microseconds;
} metrics_histogram;

typedef struct {
    atomic_ulong responses[METRICS_STATUSES]; /* [HTTP status] */
    atomic_uint in_flight;                    /* requests to the model */
    metrics_histogram first_token, duration;
} server_metrics;

void metrics_observe(metrics_histogram *histogram, double seconds);
void metrics_write(const server_metrics *metrics, worker *w, const mem_budget *pool, strbuf *out);
