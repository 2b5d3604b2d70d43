/* What the model remembers of one sequence: pages of keys and values for each layer. Pages come
 * from the budget as the sequence grows, and a sliding window frees those that it has passed. */
#pragma once

#include "model/decoder.h"

typedef struct {
    size_t first, end; /* the pages that the layer holds */
} page_range;

typedef struct {
    const model_decoder *decoder;
    size_t length;          /* committed positions */
    size_t pages_per_layer; /* in the two tables */
    backend_buffer **pages; /* [layer][page] */
    backend_buffer *table;  /* the back end's copy of it */
    page_range held[];      /* [layer] */
} sequence_state;

/* The most that one sequence takes. */
size_t state_bytes(const model_decoder *decoder, size_t context, size_t chunk);

weir_status state_open(sequence_state **out, const model_decoder *decoder, weir_error *why);
void state_close(sequence_state *state);

/* Makes room for positions up to `length`. Nothing reads them until they are written. */
weir_status state_reserve(sequence_state *state, size_t length, weir_error *why);

/* Accepts the positions up to `length`, which a finished pass has written. */
void state_commit(sequence_state *state, size_t length);

/* Goes back to `length`, or to 0 if a window has let go of keys that it needs. */
void state_rewind(sequence_state *state, size_t length);
