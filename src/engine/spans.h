/* Puts runs of tokens through one pass, each of its own sequence, and commits them. */
#pragma once

#include "engine/prefixes.h"
#include "model/pass.h"

typedef struct {
    weir_sequence *sequence; /* whose `tokens` hold the span's */
    size_t start, end;       /* positions; the first is the sequence's length */
    size_t logits_from;      /* the first position whose logits `sink` gets, by position */
    weir_logits_sink sink;
    void *context;
    unsigned row_flags;
    prefix_marks marks;

    size_t first_row;
    sequence_state *snapshots[PREFIXES_MAX_MARKS]; /* that the pass is filling */
} pass_span;

/* Each sequence has reserved its positions. After success, either finish or drop the spans. */
weir_status spans_begin(model_pass *pass, pass_span *spans, size_t n_spans, pass_watcher watcher,
                        weir_error *why);

/* Runs the remaining layers, gives the logits, commits, and keeps the snapshots. */
weir_status spans_finish(model_pass *pass, pass_span *spans, size_t n_spans, weir_error *why);

/* Leaves each sequence as it was. */
void spans_drop(model_pass *pass, pass_span *spans, size_t n_spans);
