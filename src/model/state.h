/* What the model remembers of one sequence: pages of keys and values for each layer. Pages come
 * from the budget as the sequence grows, and a sliding window frees those that it has passed.
 * Recurrent layers have a state instead, which holds at the committed length and nowhere else. */
#pragma once

#include "model/decoder.h"

typedef struct {
    size_t first, end; /* the pages that the layer holds */
} page_range;

/* What one side holds besides pages. */
typedef struct {
    backend_buffer *table; /* its copy of the table of pages */
    /* The committed state of its recurrent layers, and the one that a pass works on. */
    backend_buffer *recurrent, *next_recurrent;
} side_state;

typedef struct {
    const model_decoder *decoder;
    size_t length;          /* committed positions */
    size_t pages_per_layer; /* in every table */
    backend_buffer **pages; /* [layer][page] */
    side_state sides[SIDE_COUNT];
    bool is_recurrent;
    page_range held[]; /* [layer] */
} sequence_state;

/* Where a layer's recurrent state starts, in its side's. */
size_t state_recurrent_offset(const model_decoder *decoder, size_t layer);

/* The most that one sequence takes of a side's memory. */
size_t state_bytes(const model_decoder *decoder, model_side side, size_t context, size_t chunk);

/* The most that state_reserve would take of it for this length. */
size_t state_bytes_to_reserve(const sequence_state *state, model_side side, size_t length);

weir_status state_open(sequence_state **out, const model_decoder *decoder, weir_error *why);
void state_close(sequence_state *state);

/* Makes room for positions up to `length`. Nothing reads them until they are written. */
weir_status state_reserve(sequence_state *state, size_t length, weir_error *why);

/* Accepts the positions up to `length`, which a finished pass has written. With recurrent layers
 * that must be all of them. */
void state_commit(sequence_state *state, size_t length);

/* Goes back to `length`, or to 0 if recurrent state or a window has moved past it. */
void state_rewind(sequence_state *state, size_t length);

/* Of a layer of plain attention, on that back end. */
size_t state_attention_page_bytes(const model_decoder *decoder, const backend *owner,
                                  const backend_heads *heads);
