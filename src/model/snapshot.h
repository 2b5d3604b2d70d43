/* A sequence's state at one length, which never changes. It shares the sequence's pages, has its
 * own copy of the recurrent state, and is closed by state_close. */
#pragma once

#include "model/state.h"

/* The most that taking one needs of a side's memory. */
size_t snapshot_bytes(const model_decoder *decoder, model_side side, size_t length);

/* Its share of a side's memory, less the pages that a sequence holds anyway. */
size_t snapshot_held_bytes(const sequence_state *snapshot, model_side side);

/* An empty one, for a pass or a reader to fill. */
weir_status snapshot_open(sequence_state **out, const model_decoder *decoder, size_t length,
                          weir_error *why);

/* The pages of a layer that it holds when it is whole. */
page_range snapshot_pages(const model_decoder *decoder, size_t layer, size_t length);

/* Each gives an empty one its pages: another's, or new ones. Without memory it is not whole. */
void snapshot_share_pages(sequence_state *to, sequence_state *from);
void snapshot_allocate_pages(sequence_state *snapshot);
bool snapshot_is_whole(const sequence_state *snapshot);

/* Of a sequence as it is now, which is not empty. */
weir_status snapshot_take(sequence_state **out, sequence_state *state, weir_error *why);

/* Puts the sequence at the snapshot's length. After a failure it is empty. */
weir_status snapshot_restore(sequence_state *state, sequence_state *snapshot, weir_error *why);
