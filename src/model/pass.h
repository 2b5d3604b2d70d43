/* The one forward pass, over a batch of rows. Prefill is many rows of one sequence, decode is one
 * row, and a batch may mix sequences. A pass holds all that it needs between layers, so it can
 * pause there while another runs, or be dropped: sequences change only when it finishes. */
#pragma once

#include "model/state.h"

enum {
    ROW_LOGITS = 1 << 0,
    ROW_COMMIT = 1 << 1,   /* else the caller names the accepted rows later, by state_commit */
    ROW_MISPLACE = 1 << 2, /* the self-check's fault: its keys land one position early */
    ROW_DRAFT = 1 << 3,    /* on every row of a draft, which pass_commit_draft then commits */
};
enum { ROW_NO_PARENT = -1 };

/* The hidden row of the sequence's last position, and the one that its last commit replaced. */
enum { ROW_LAST_HIDDEN = -1, ROW_EARLIER_HIDDEN = -2 };

enum { DRAFT_MAX_ROWS = 16, DRAFT_MAX_LEAVES = 3 };

/* A row continues its parent, an earlier row of the batch, or with none its committed sequence.
 * Rows of a sequence form a chain: no two have the same position. But a draft, which is of one
 * sequence, may end in leaves: other tokens for the positions of its chain, the first aside. */
typedef struct {
    sequence_state *sequence;
    int32_t position, token, parent;
    unsigned flags;
    /* If not NULL, receives the state after this row, which commits and is not the sequence's last.
     * It comes from snapshot_open, and is whole if the pass finishes and snapshot_is_whole. */
    sequence_state *snapshot;
    int32_t hidden; /* for the MTP head: a row of the last batch, or a ROW_*_HIDDEN */
} model_row;

/* Called for each row that asks, in order. Return false to cancel. */
typedef bool (*pass_logits_sink)(void *context, size_t row, const float *logits);

typedef struct model_pass model_pass;

/* Of a side's memory. Rows other than the residual's are held a slice at a time, which the plan's
 * chunk bounds. */
size_t pass_bytes(const model_decoder *decoder, model_side side, size_t capacity, size_t chunk);

/* A pass serves batch after batch, each of up to `capacity` rows. */
weir_status pass_open(model_pass **out, const model_decoder *decoder, size_t capacity,
                      weir_error *why);
void pass_close(model_pass *pass);

/* Adds what verifying the decoder's draft_rows takes, which tree_bytes counts. */
weir_status pass_allow_drafts(model_pass *pass, weir_error *why);

/* The most leaves in a draft. */
static inline size_t pass_max_leaves(const model_decoder *decoder)
{
    return size_min(DRAFT_MAX_LEAVES, size_max(decoder->draft_rows, 2) - 2);
}

/* Where to write the next batch. */
model_row *pass_rows(model_pass *pass);

/* Asked between layers, and several times a second within a long one. Returns false to cancel. */
typedef struct {
    bool (*goes_on)(void *context, double layers_done); /* may be NULL */
    void *context;
} pass_watcher;

/* For a paused pass that has changed hands. */
void pass_watch(model_pass *pass, pass_watcher watcher);

/* Takes the rows, whose tokens and positions are in range. */
weir_status pass_begin(model_pass *pass, size_t n_rows, pass_watcher watcher, weir_error *why);

/* The same for the MTP head, whose one layer the rows then go through. A row has the position of
 * its hidden row and the token after that. The caller has reserved the positions, and nothing
 * commits. Only the first `n_scored` logits are computed, a multiple of 256 or all; the rest are
 * very low. */
weir_status pass_begin_mtp(model_pass *pass, size_t n_rows, size_t n_scored, pass_watcher watcher,
                           weir_error *why);

/* The next layer to run. The trunk ends at the spec's n_layers. */
size_t pass_layers_done(const model_pass *pass);
weir_status pass_run_layer(model_pass *pass, weir_error *why);

/* After the last layer: gives the logits, and commits. */
weir_status pass_finish(model_pass *pass, pass_logits_sink sink, void *context, weir_error *why);

/* Runs the remaining layers, and finishes. */
weir_status pass_complete(model_pass *pass, pass_logits_sink sink, void *context, weir_error *why);

/* After a draft has finished: commits one row and its ancestors. */
weir_status pass_commit_draft(model_pass *pass, size_t row, weir_error *why);

/* Drops an unfinished batch. A step that fails has done so already. */
void pass_abandon(model_pass *pass);
