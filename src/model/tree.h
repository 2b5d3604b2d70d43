/* What verifying a draft takes, beyond a plain pass.
 *
 * The chain stores its keys in the sequence's own pages, past the committed length, where nothing
 * reads them until they are written again. A leaf shares its position with a row of the chain, so
 * it gets a copy of that page, and a table that names the copy.
 *
 * Recurrent layers run from the committed state, which stays as it is, and log each row's inputs.
 * Unless the whole chain is accepted, the commit runs the recurrence again over the accepted rows.
 */
#pragma once

#include "model/blocks.h"

/* Of a side's memory. 0 if the decoder has no draft_rows. */
size_t tree_bytes(const model_decoder *decoder, model_side side, size_t context);

/* Close *out after a failure too. */
weir_status tree_open(draft_tree **out, const model_decoder *decoder, weir_error *why);
void tree_close(draft_tree *tree);

/* Checks the draft's shape, counts its leaves, and fills their tables. */
weir_status tree_begin(model_pass *pass, weir_error *why);

/* On the present side. */
backend_buffer *tree_leaf_table(const model_pass *pass, size_t leaf);

/* Between storing the chain's keys and the leaves'. */
void tree_fork_pages(model_pass *pass, size_t layer);

/* Before the chain's recurrence. Leaves each leaf's output in its row of the gates. */
void tree_log_and_recur_leaves(model_pass *pass, size_t layer, recurrence_rows rows);

/* Makes the sequence's pages and its next recurrent state those of a row and its ancestors. */
void tree_keep_path(model_pass *pass, size_t row);
