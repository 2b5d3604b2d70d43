/* Attention's unnormalised results over some spans of keys, for some queries. */
#pragma once

#include <math.h>

#include "backend/cpu/state.h"

enum {
    WAVE_SPANS = 32,                               /* that threads share at a time, for one row */
    SCORE_STRIDE = NUMERICS_SPAN + NUMERICS_LANES, /* off a power of two, for the cache's sake */
};

typedef struct {
    cpu_softmax *softmax; /* [query]; a sum of zero means that no key was visible */
    float *out;           /* [query][dim] */
} partial;

static inline partial partial_carve(cpu_carver *carver, size_t n_queries, size_t dim)
{
    partial out;
    out.softmax = cpu_carve(carver, n_queries * sizeof(cpu_softmax));
    out.out = cpu_carve(carver, n_queries * dim * sizeof(float));
    return out;
}

static inline partial partial_from(partial all, size_t query, size_t dim)
{
    return (partial){all.softmax + query, all.out + query * dim};
}

static inline void partial_clear(partial total, size_t n_queries, size_t dim)
{
    for (size_t query = 0; query < n_queries; query++)
        total.softmax[query] = (cpu_softmax){-INFINITY, 0};
    memset(total.out, 0, n_queries * dim * sizeof(float));
}

static inline void partial_merge(const cpu_backend *cpu, partial total, partial span,
                                 size_t n_queries, size_t dim)
{
    for (size_t query = 0; query < n_queries; query++)
        if (span.softmax[query].sum != 0)
            cpu->kernels.merge(&total.softmax[query], total.out + query * dim, span.softmax[query],
                               span.out + query * dim, dim);
}

static inline void partial_finish(partial total, size_t n_queries, size_t dim, float *restrict out)
{
    for (size_t query = 0; query < n_queries; query++) {
        const float scale = 1 / total.softmax[query].sum;
        for (size_t i = query * dim; i < (query + 1) * dim; i++)
            out[i] = total.out[i] * scale;
    }
}
