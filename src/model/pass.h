/* The one forward pass, over a batch of rows. Prefill is many rows of one sequence, decode is one
 * row, and a batch may mix sequences. A pass holds all that it needs between layers, so it can
 * pause there while another runs, or be dropped: sequences change only when it finishes. */
#pragma once

#include "model/state.h"

enum {
    ROW_LOGITS = 1 << 0,
    ROW_COMMIT = 1 << 1,   /* else the caller names the accepted rows later, by state_commit */
    ROW_MISPLACE = 1 << 2, /* the self-check's fault: its keys land one position early */
};
enum { ROW_NO_PARENT = -1 };

/* A row continues its parent, an earlier row of the batch, or with none its committed sequence.
 * Rows of a sequence form a chain: no two have the same position. */
typedef struct {
    sequence_state *sequence;
    int32_t position, token, parent;
    unsigned flags;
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

/* Where to write the next batch. */
model_row *pass_rows(model_pass *pass);

/* Asked between layers, and several times a second within a long one. Returns false to cancel. */
typedef struct {
    bool (*goes_on)(void *context, double layers_done); /* may be NULL */
    void *context;
} pass_watcher;

/* Takes the rows, whose tokens and positions are in range. */
weir_status pass_begin(model_pass *pass, size_t n_rows, pass_watcher watcher, weir_error *why);

/* How many layers have run, of the spec's n_layers. */
size_t pass_layers_done(const model_pass *pass);
weir_status pass_run_layer(model_pass *pass, weir_error *why);

/* After the last layer: gives the logits, and commits. */
weir_status pass_finish(model_pass *pass, pass_logits_sink sink, void *context, weir_error *why);

/* Drops an unfinished batch. A step that fails has done so already. */
void pass_abandon(model_pass *pass);
