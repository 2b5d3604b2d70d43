/* What the ops of a latent layer share. */
#pragma once

#include "backend/cpu/pages.h"

static inline const backend_row *cpu_latent_row(const backend_latent_rows *at, size_t index)
{
    return (const backend_row *)cpu_address(at->rows) + index;
}

static inline size_t cpu_latent_width(const backend_latent *latent)
{
    return latent->rank + latent->rotary_dim;
}

/* NULL if the row sees every position up to its own. */
static inline int32_t *cpu_latent_list(const backend_latent_rows *at, const backend_row *row)
{
    if (!at->lists.buffer || (size_t)row->position < at->indexer.top_k)
        return NULL;
    return (int32_t *)cpu_address(at->lists) + (size_t)row->in_batch * at->indexer.top_k;
}

/* Turns rotary_dim values to the row's position. Adjacent pairs come out as two halves, which
 * changes no product of a query and a key. */
void cpu_latent_rotate(const cpu_backend *cpu, const backend_latent_rows *at,
                       const backend_row *row, bool adjacent_pairs, float *values);
