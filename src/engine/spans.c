#include "engine/model.h"

/* Snapshots are taken within the pass, since cutting a chunk would cost a sweep of the disk. */
static void place(model_row *rows, pass_span *span)
{
    weir_sequence *sequence = span->sequence;
    for (size_t at = span->start, row = span->first_row; at < span->end; at++, row++)
        rows[row] = (model_row){.sequence = sequence->state,
                                .position = (int32_t)at,
                                .token = sequence->tokens[at],
                                .parent = at > span->start ? (int32_t)row - 1 : ROW_NO_PARENT,
                                .flags = ROW_COMMIT | (at >= span->logits_from ? ROW_LOGITS : 0) |
                                         span->row_flags};
    for (size_t i = 0; i < span->marks.count; i++) {
        const size_t length = span->marks.at[i];
        span->snapshots[i] = NULL;
        if (length > span->start && length < span->end)
            span->snapshots[i] = rows[span->first_row + length - 1 - span->start].snapshot =
                prefixes_open_snapshot(sequence->model, length);
    }
}

void spans_drop(model_pass *pass, pass_span *spans, size_t n_spans)
{
    pass_abandon(pass);
    for (const pass_span *span = spans; span < spans + n_spans; span++)
        for (size_t i = 0; i < span->marks.count; i++)
            state_close(span->snapshots[i]);
}

weir_status spans_begin(model_pass *pass, pass_span *spans, size_t n_spans, pass_watcher watcher,
                        weir_error *why)
{
    size_t n_rows = 0;
    for (pass_span *span = spans; span < spans + n_spans; span++) {
        span->first_row = n_rows;
        n_rows += span->end - span->start;
        place(pass_rows(pass), span);
    }
    spans->sequence->model->passes++;
    const weir_status status = pass_begin(pass, n_rows, watcher, why);
    if (status != WEIR_OK)
        spans_drop(pass, spans, n_spans);
    return status;
}

/* Rows come in order, so the context is a cursor. */
static bool give_logits(void *context, size_t row, const float *logits)
{
    const pass_span **cursor = context;
    while (row >= (*cursor)->first_row + (*cursor)->end - (*cursor)->start)
        ++*cursor;
    const pass_span *span = *cursor;
    return span->sink(span->context, span->start + row - span->first_row, logits);
}

weir_status spans_finish(model_pass *pass, pass_span *spans, size_t n_spans, weir_error *why)
{
    weir_model *model = spans->sequence->model;
    const pass_span *cursor = spans;
    weir_status status = pass_complete(pass, give_logits, &cursor, why);
    if (status != WEIR_OK) {
        spans_drop(pass, spans, n_spans);
        return status;
    }
    status = drafting_follow(&(draft_commit){pass, spans, n_spans}, why);
    for (const pass_span *span = spans; span < spans + n_spans; span++)
        for (size_t i = 0; i < span->marks.count; i++)
            if (span->marks.at[i] == span->end)
                prefixes_remember(span->sequence, false);
            else
                prefixes_keep(model, span->snapshots[i], span->sequence->tokens, false);
    return status;
}
