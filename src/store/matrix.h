/* Weights as they lie on disk. */
#pragma once

#include "backend/backend.h"
#include "base/file.h"
#include "base/size.h"

typedef struct {
    const format *format;
    size_t rows, columns;
    file_extent extent;
    backend_scales scales; /* with no values yet */
    file_extent scale_extent;
    bool in_file_order; /* to stay so when resident */
} store_matrix;

/* Reads and decodes one row. `bytes` has room for it in f32. */
weir_status store_read_row(const store_matrix *matrix, size_t row, uint8_t *bytes, float *out,
                           weir_error *why);

/* Reads the scales of a row, and multiplies the decoded row by them. Without a scale plane they do
 * nothing. */
weir_status store_read_scales(const store_matrix *matrix, size_t row, uint8_t *bytes,
                              weir_error *why);
void store_apply_scales(const store_matrix *matrix, const uint8_t *bytes, float *row);

/* Starts a row on its way from the disk, so that several can be read at once. */
void store_expect_row(const store_matrix *matrix, size_t row);

/* A matrix's scale plane, as a matrix itself. It has no bytes if the format has no such plane. */
static inline store_matrix store_scale_plane(const store_matrix *matrix)
{
    const backend_scales *scales = &matrix->scales;
    if (!scales->format)
        return (store_matrix){0};
    return (store_matrix){scales->format, size_divide_up(matrix->rows, scales->block_rows),
                          size_divide_up(matrix->columns, scales->block_columns),
                          .extent = matrix->scale_extent};
}

static inline backend_matrix store_place_matrix(const store_matrix *source, backend_ref weights)
{
    return (backend_matrix){source->format,
                            source->rows,
                            source->columns,
                            weights,
                            .in_file_order = source->in_file_order,
                            .scales = source->scales};
}

enum { EXPERT_GATE, EXPERT_UP, EXPERT_DOWN, EXPERT_MATRICES, EXPERT_PARTS = 2 * EXPERT_MATRICES };

typedef struct {
    store_matrix matrices[EXPERT_MATRICES];
} store_expert;

/* Where a layer's experts run, beside a device. Only one with the CPU's bits may leave that to what
 * its slots hold, or be lent the experts of a host's layer. */
typedef enum { EXPERTS_ON_EITHER_SIDE, EXPERTS_ON_HOST, EXPERTS_ON_DEVICE } experts_side;

/* A layer's routed experts, which have the same shapes and formats. A dense layer has none. */
typedef struct {
    store_expert *experts;
    size_t n_experts;
    experts_side side;
} store_layer;

/* Of a layer that a device runs. */
static inline bool store_layer_has_slots(const store_layer *layer)
{
    return layer->n_experts && layer->side != EXPERTS_ON_HOST;
}

/* Whether a device may be sent any of the layer's experts. */
static inline bool store_layer_sends(const store_layer *layer, bool device_runs_layer)
{
    return store_layer_has_slots(layer) &&
           (device_runs_layer || layer->side == EXPERTS_ON_EITHER_SIDE);
}

/* An expert's id is layer * stride + its number, where the stride is the most that a layer has. */
typedef struct {
    const store_layer *at;
    size_t count, stride;
} store_layers;

static inline size_t store_count_ids(const store_layers *layers)
{
    return layers->count * layers->stride;
}

static inline size_t store_expert_id(const store_layers *layers, size_t layer, size_t expert)
{
    return layer * layers->stride + expert;
}

static inline const store_expert *store_expert_at(const store_layers *layers, size_t id)
{
    return &layers->at[id / layers->stride].experts[id % layers->stride];
}

/* An expert's parts are its matrices, and then their scale planes. */
static inline store_matrix store_expert_part(const store_expert *expert, size_t part)
{
    const store_matrix *matrix = &expert->matrices[part % EXPERT_MATRICES];
    return part < EXPERT_MATRICES ? *matrix : store_scale_plane(matrix);
}

static inline size_t store_expert_bytes(const store_expert *expert)
{
    size_t bytes = 0;
    for (size_t part = 0; part < EXPERT_PARTS; part++)
        bytes += store_expert_part(expert, part).extent.bytes;
    return bytes;
}

static inline size_t store_layer_bytes(const store_layer *layer)
{
    return layer->n_experts ? layer->n_experts * store_expert_bytes(layer->experts) : 0;
}

static inline backend_ffn store_place_expert(const store_expert *expert,
                                             const backend_ref parts[EXPERT_PARTS], bool pinned)
{
    backend_matrix placed[EXPERT_MATRICES];
    for (size_t m = 0; m < EXPERT_MATRICES; m++) {
        placed[m] = store_place_matrix(&expert->matrices[m], parts[m]);
        placed[m].scales.values = parts[EXPERT_MATRICES + m];
        placed[m].in_file_order = pinned;
    }
    return (backend_ffn){placed[EXPERT_GATE], placed[EXPERT_UP], placed[EXPERT_DOWN]};
}
