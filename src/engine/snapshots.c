/* The public snapshot: a sequence's state together with its tokens. */
#include <string.h>

#include "engine/model.h"
#include "model/snapshot.h"

weir_status engine_wrap_snapshot(weir_snapshot **out, sequence_state *state, const int32_t *tokens,
                                 weir_error *why)
{
    const size_t bytes = state->length * sizeof *tokens;
    weir_snapshot *snapshot = mem_alloc(state->decoder->budget, 1, sizeof *snapshot + bytes);
    if (!snapshot)
        return status_no_memory(why, "a snapshot");
    snapshot->state = state;
    memcpy(snapshot->tokens, tokens, bytes);
    *out = snapshot;
    return WEIR_OK;
}

weir_status weir_snapshot_take(weir_sequence *sequence, weir_snapshot **out, weir_error *error)
{
    if (sequence->state->length == 0)
        return status_fail(error, WEIR_BAD_ARGUMENT,
                           "the sequence is empty; evaluate some tokens before a snapshot");
    sequence_state *state;
    weir_status status;
    while ((status = snapshot_take(&state, sequence->state, error)) == WEIR_NO_MEMORY &&
           prefixes_give_way(sequence->model))
        continue;
    if (status == WEIR_OK &&
        (status = engine_wrap_snapshot(out, state, sequence->tokens, error)) != WEIR_OK)
        state_close(state);
    return status;
}

size_t weir_snapshot_length(const weir_snapshot *snapshot)
{
    return snapshot->state->length;
}

weir_status weir_snapshot_restore(weir_sequence *sequence, const weir_snapshot *snapshot,
                                  size_t length, weir_error *error)
{
    if (snapshot->state->decoder != sequence->model->decoder)
        return status_fail(
            error, WEIR_BAD_ARGUMENT,
            "the snapshot is of another model; restore it into a sequence of its own");
    if (length != snapshot->state->length)
        return status_fail(error, WEIR_BAD_ARGUMENT,
                           "a snapshot of %zu tokens cannot be restored at %zu; use an earlier "
                           "snapshot, or evaluate the tokens again",
                           snapshot->state->length, length);
    memcpy(sequence->tokens, snapshot->tokens, length * sizeof *snapshot->tokens);
    return snapshot_restore(sequence->state, snapshot->state, error);
}

void weir_snapshot_close(weir_snapshot *snapshot)
{
    if (!snapshot)
        return;
    decoder_finish(snapshot->state->decoder, NULL); /* a page may be on its way to a copy */
    state_close(snapshot->state);
    mem_free(snapshot);
}
