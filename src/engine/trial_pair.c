#include "engine/trial_pair.h"

#include <math.h>

#include "format/scalar.h"

enum { PIECE_FLOATS = 4096 };
#define ROUNDING_SHARE 0x1p-6f /* of a piece's largest value: a few steps of bf16 */

static trial_buffer hold(trial_pair *pair, size_t bytes, bool compared)
{
    trial_buffer buffer = {0};
    if (pair->status != WEIR_OK)
        return buffer;
    for (model_side side = 0; side < SIDE_COUNT; side++) {
        backend *owner = pair->sides[side];
        if (!(buffer.on[side].buffer = owner->ops->allocate(owner, size_max(bytes, 1))))
            pair->status = backend_no_memory(owner, pair->why, "comparing the GPU with the CPU");
    }
    pair->held[pair->n_held].buffer = buffer;
    pair->held[pair->n_held++].compared_bytes = compared ? bytes : 0;
    return buffer;
}

trial_buffer trial_zeros(trial_pair *pair, size_t bytes)
{
    return hold(pair, bytes, true);
}

trial_buffer trial_private(trial_pair *pair, size_t bytes)
{
    return hold(pair, bytes, false);
}

void trial_write(trial_pair *pair, trial_buffer buffer, model_side side, const void *host,
                 size_t bytes)
{
    backend *owner = pair->sides[side];
    if (pair->status != WEIR_OK)
        return;
    owner->ops->upload(owner, &(op_copy){buffer.on[side], (void *)host, bytes});
    pair->status = backend_finish(owner, pair->why);
}

static trial_buffer hold_random(trial_pair *pair, size_t count, bool compared)
{
    const trial_buffer buffer = hold(pair, count * sizeof(float), compared);
    for (size_t first = 0; first < count; first += PIECE_FLOATS) {
        float values[PIECE_FLOATS];
        const size_t n = size_min(PIECE_FLOATS, count - first);
        for (size_t i = 0; i < n; i++) {
            pair->random = pair->random * 6364136223846793005 + 1442695040888963407;
            values[i] = (float)(pair->random >> 40) * 0x1p-23f - 1;
        }
        trial_buffer piece = buffer;
        for (model_side side = 0; side < SIDE_COUNT; side++) {
            piece.on[side].offset = first * sizeof *values;
            trial_write(pair, piece, side, values, n * sizeof *values);
        }
    }
    return buffer;
}

trial_buffer trial_floats(trial_pair *pair, size_t count)
{
    return hold_random(pair, count, true);
}

trial_buffer trial_scratch(trial_pair *pair, size_t count)
{
    return hold_random(pair, count, false);
}

static trial_buffer load(trial_pair *pair, resident_item item)
{
    trial_buffer buffer = trial_private(pair, resident_bytes(&item));
    for (model_side side = 0; side < SIDE_COUNT && pair->status == WEIR_OK; side++) {
        item.out = &buffer.on[side];
        pair->status = resident_fill(&pair->loader, pair->sides[side], &item, 1, pair->why);
    }
    return buffer;
}

trial_matrix trial_cut(trial_pair *pair, resident_item item, size_t rows, size_t columns)
{
    item.source.rows = size_min(rows, item.source.rows);
    item.source.columns = size_min(columns, item.source.columns);
    item.interleaved_head = 0;
    const trial_buffer weights = load(pair, item);
    const trial_buffer scales =
        item.source.scales.format
            ? load(pair, (resident_item){.source = store_scale_plane(&item.source)})
            : (trial_buffer){0};
    trial_matrix matrix;
    for (model_side side = 0; side < SIDE_COUNT; side++) {
        matrix.on[side] = store_place_matrix(&item.source, weights.on[side]);
        matrix.on[side].format = item.packed_as ? item.packed_as : item.source.format;
        matrix.on[side].scales.values = scales.on[side];
    }
    return matrix;
}

static bool same_piece(trial_pair *pair, trial_buffer buffer, size_t offset, size_t bytes)
{
    float values[SIDE_COUNT][PIECE_FLOATS];
    for (model_side side = 0; side < SIDE_COUNT && pair->status == WEIR_OK; side++) {
        backend *owner = pair->sides[side];
        owner->ops->download(owner,
                             &(op_copy){backend_at(buffer.on[side], offset), values[side], bytes});
        pair->status = backend_finish(owner, pair->why);
    }
    const size_t count = pair->status == WEIR_OK ? bytes / sizeof(float) : 0;
    float allowed = 0;
    for (size_t i = 0; pair->may_round && i < count; i++) {
        const float share = ROUNDING_SHARE * fabsf(values[SIDE_HOST][i]);
        allowed = share > allowed ? share : allowed;
    }
    for (size_t i = 0; i < count; i++) {
        const float host = values[SIDE_HOST][i], device = values[SIDE_DEVICE][i];
        if (float_bits(host) != float_bits(device) && !(isnan(host) && isnan(device)) &&
            !(fabsf(host - device) < allowed))
            return false;
    }
    return true;
}

void trial_compare(trial_pair *pair, const char *what)
{
    /* Weights that overflow on both sides are for the run to report. */
    bool same = true;
    const bool overflows = backend_finish(pair->sides[SIDE_HOST], NULL) == WEIR_NUMERIC;
    weir_error reason;
    const weir_status status = backend_finish(pair->sides[SIDE_DEVICE], &reason);
    if (status == WEIR_OK || status == WEIR_NUMERIC)
        same = overflows == (status == WEIR_NUMERIC);
    else if (pair->status == WEIR_OK)
        pair->status = status_fail(pair->why, status, "%s", reason.message);

    const size_t step = PIECE_FLOATS * sizeof(float);
    for (; pair->n_held > 0; pair->n_held--) {
        const trial_buffer buffer = pair->held[pair->n_held - 1].buffer;
        const size_t bytes = overflows ? 0 : pair->held[pair->n_held - 1].compared_bytes;
        for (size_t at = 0; same && at < bytes; at += step)
            same = same_piece(pair, buffer, at, size_min(step, bytes - at));
        for (model_side side = 0; side < SIDE_COUNT; side++)
            pair->sides[side]->ops->release(pair->sides[side], buffer.on[side].buffer);
    }
    if (!same && pair->status == WEIR_OK)
        pair->status = status_fail(pair->why, WEIR_NUMERIC,
                                   "its %s differ from the CPU's in %s; --device cuda uses it "
                                   "all the same",
                                   pair->may_round ? "values" : "bits", what);
    pair->may_round = false;
}
