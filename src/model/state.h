/* What the model remembers of one sequence: pages of keys and values for each layer. Pages come
 * from the budget as the sequence grows, and a sliding window frees those that it has passed.
 * Recurrent layers have a state instead, which holds at the committed length and nowhere else.
 *
 * Sequences and snapshots share pages. A sequence copies a shared page before it writes there. */
#pragma once

#include "model/decoder.h"

typedef struct {
    size_t first, end; /* the pages that the layer holds */
} page_range;

typedef struct {
    size_t n_sequences, n_snapshots;
} page_holders;

/* What one side holds besides pages. A snapshot has only `recurrent`. */
typedef struct {
    backend_buffer *table; /* its copy of the table of pages */
    /* The committed state of its recurrent layers, and the one that a pass works on. With an MTP
     * head, each ends in the hidden row of the last position. */
    backend_buffer *recurrent, *next_recurrent;
} side_state;

typedef struct {
    const model_decoder *decoder;
    size_t length;          /* committed positions */
    size_t pages_per_layer; /* in every table */
    backend_buffer **pages; /* [layer][page] */
    page_holders **holders; /* the same; NULL for a page that has never been shared */
    side_state sides[SIDE_COUNT];
    bool is_snapshot, is_recurrent;
    bool has_hidden, had_hidden; /* whether `recurrent` and `next_recurrent` have that row */
    page_range held[];           /* [layer] */
} sequence_state;

/* ---- Sizes, in state_sizes.c ---- */

static inline size_t state_pages_for(size_t positions)
{
    return size_divide_up(positions, NUMERICS_PAGE);
}

/* Of a layer of plain attention, on that back end. */
size_t state_attention_page_bytes(const model_decoder *decoder, const backend *owner,
                                  const backend_heads *heads);
size_t state_page_bytes(const model_decoder *decoder, size_t layer);

/* What a page takes of a side's memory: 0 if the layer has none there. */
size_t state_page_cost(const model_decoder *decoder, model_side side, size_t layer);
size_t state_table_bytes(const model_decoder *decoder, size_t context);

/* A side's recurrent layers before `end`. */
size_t state_count_recurrent(const model_decoder *decoder, model_side side, size_t end);

/* Of a side's `recurrent` buffer; where a layer's state starts in its side's; and the hidden row.
 */
size_t state_recurrent_bytes(const model_decoder *decoder, model_side side);
size_t state_recurrent_offset(const model_decoder *decoder, size_t layer);
backend_ref state_hidden_row(const model_decoder *decoder, backend_buffer *recurrent);

/* The first page that a row at this position reads. */
size_t state_first_page_seen(const model_decoder *decoder, size_t layer, size_t position);

/* Whether the state at one length is of no use for a much shorter one. */
bool state_forgets(const model_decoder *decoder);

/* What a sequence or a snapshot takes of the host's memory to keep account of its pages. */
size_t state_account_bytes(const model_decoder *decoder, size_t context);

/* The most that one sequence takes of a side's memory. */
size_t state_bytes(const model_decoder *decoder, model_side side, size_t context, size_t chunk);

/* ---- Sequences ---- */

static inline size_t state_index(const sequence_state *state, size_t layer, size_t page)
{
    return layer * state->pages_per_layer + page;
}

/* For positions below `context`, and holding no page yet. */
weir_status state_create(sequence_state **out, const model_decoder *decoder, size_t context,
                         bool is_snapshot, weir_error *why);
weir_status state_open(sequence_state **out, const model_decoder *decoder, weir_error *why);
void state_close(sequence_state *state);

/* The most that state_reserve would take of a side's memory for this length. */
size_t state_bytes_to_reserve(const sequence_state *state, model_side side, size_t length);

/* Makes room for positions up to `length`. Nothing reads them until they are written. */
weir_status state_reserve(sequence_state *state, size_t length, weir_error *why);

/* Queues the copy of a layer's pages into its side's table. */
void state_publish(sequence_state *state, size_t layer, page_range pages);

/* Accepts the positions up to `length`, which a finished pass has written. With recurrent layers
 * that must be all of them. */
void state_commit(sequence_state *state, size_t length);

/* `length` if the state can go back there, or 0 if recurrent state or a window has moved past it.
 */
size_t state_reach(const sequence_state *state, size_t length);

/* Goes back to state_reach. */
void state_rewind(sequence_state *state, size_t length);
