/* Weights as they lie on disk. */
#pragma once

#include "backend/backend.h"
#include "base/file.h"

typedef struct {
    const format *format;
    size_t rows, columns;
    file_extent extent;
} store_matrix;

static inline backend_matrix store_place_matrix(const store_matrix *source, backend_ref weights)
{
    return (backend_matrix){source->format, source->rows, source->columns, weights, {0}, false};
}

enum { EXPERT_GATE, EXPERT_UP, EXPERT_DOWN, EXPERT_MATRICES };

typedef struct {
    store_matrix matrices[EXPERT_MATRICES];
} store_expert;

/* A layer's routed experts, which have the same shapes and formats. A dense layer has none. */
typedef struct {
    store_expert *experts;
    size_t n_experts;
} store_layer;

static inline size_t store_expert_bytes(const store_expert *expert)
{
    size_t bytes = 0;
    for (size_t m = 0; m < EXPERT_MATRICES; m++)
        bytes += expert->matrices[m].extent.bytes;
    return bytes;
}
