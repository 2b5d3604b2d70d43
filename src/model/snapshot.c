#include "model/snapshot.h"

#define HOLDERS_COST ((size_t)2 * MEM_ALIGNMENT)

size_t snapshot_bytes(const model_decoder *decoder, model_side side, size_t length)
{
    const size_t n_pages = spec_layers_in_use(&decoder->spec) * state_pages_for(length);
    return decoder_buffer_cost(side, state_recurrent_bytes(decoder, side)) +
           (side == SIDE_HOST ? state_account_bytes(decoder, length) + n_pages * HOLDERS_COST : 0);
}

size_t snapshot_held_bytes(const sequence_state *snapshot, model_side side)
{
    const model_decoder *decoder = snapshot->decoder;
    size_t bytes = snapshot_bytes(decoder, side, snapshot->length);
    for (size_t layer = 0; layer < spec_layers_in_use(&decoder->spec); layer++) {
        const size_t cost = state_page_cost(decoder, side, layer);
        for (size_t page = snapshot->held[layer].first; page < snapshot->held[layer].end; page++) {
            const page_holders *holders = snapshot->holders[state_index(snapshot, layer, page)];
            bytes += !holders ? cost : holders->n_sequences ? 0 : cost / holders->n_snapshots;
        }
    }
    return bytes;
}

weir_status snapshot_open(sequence_state **out, const model_decoder *decoder, size_t length,
                          weir_error *why)
{
    STATUS_TRY(state_create(out, decoder, length, true, why));
    (*out)->length = length;
    (*out)->has_hidden = true;
    return WEIR_OK;
}

page_range snapshot_pages(const model_decoder *decoder, size_t layer, size_t length)
{
    if (decoder->spec.layers[layer].mixer == MIXER_DELTANET)
        return (page_range){0};
    return (page_range){state_first_page_seen(decoder, layer, length - 1), state_pages_for(length)};
}

static bool share_page(sequence_state *to, sequence_state *from, size_t layer, size_t page)
{
    page_holders **holders = &from->holders[state_index(from, layer, page)];
    if (!*holders) {
        if (!(*holders = mem_alloc(from->decoder->budget, 1, sizeof **holders)))
            return false;
        **holders = (page_holders){!from->is_snapshot, from->is_snapshot};
    }
    ++*(to->is_snapshot ? &(*holders)->n_snapshots : &(*holders)->n_sequences);
    to->holders[state_index(to, layer, page)] = *holders;
    to->pages[state_index(to, layer, page)] = from->pages[state_index(from, layer, page)];
    return true;
}

/* Those for to->length. After a rewind, `from` may lack one that only its last position saw. */
void snapshot_share_pages(sequence_state *to, sequence_state *from)
{
    for (size_t layer = 0; layer < spec_layers_in_use(&to->decoder->spec); layer++) {
        const page_range wanted = snapshot_pages(to->decoder, layer, to->length);
        page_range *held = &to->held[layer];
        held->first = held->end = size_max(wanted.first, from->held[layer].first);
        while (held->end < wanted.end && share_page(to, from, layer, held->end))
            held->end++;
    }
}

void snapshot_allocate_pages(sequence_state *snapshot)
{
    const model_decoder *decoder = snapshot->decoder;
    for (size_t layer = 0; layer < spec_layers_in_use(&decoder->spec); layer++) {
        const page_range wanted = snapshot_pages(decoder, layer, snapshot->length);
        page_range *held = &snapshot->held[layer];
        held->first = held->end = wanted.first;
        while (held->end < wanted.end &&
               (snapshot->pages[state_index(snapshot, layer, held->end)] = decoder_allocate(
                    decoder, decoder_side_of(decoder, layer), state_page_bytes(decoder, layer))))
            held->end++;
    }
}

bool snapshot_is_whole(const sequence_state *snapshot)
{
    const model_decoder *decoder = snapshot->decoder;
    for (size_t layer = 0; layer < spec_layers_in_use(&decoder->spec); layer++)
        if (snapshot->held[layer].end < snapshot_pages(decoder, layer, snapshot->length).end)
            return false;
    return true;
}

/* Makes an empty `to` what `from` is. */
static weir_status duplicate(sequence_state *to, sequence_state *from, weir_error *why)
{
    const model_decoder *decoder = from->decoder;
    to->length = from->length;
    to->has_hidden = from->has_hidden;
    snapshot_share_pages(to, from);
    if (!snapshot_is_whole(to))
        return status_no_memory(why, "a snapshot");
    for (model_side side = 0; side < SIDE_COUNT; side++)
        if (from->sides[side].recurrent)
            backend_copy(decoder->sides[side], (backend_ref){to->sides[side].recurrent, 0},
                         (backend_ref){from->sides[side].recurrent, 0},
                         state_recurrent_bytes(decoder, side));
    for (size_t layer = 0; !to->is_snapshot && layer < spec_layers_in_use(&decoder->spec); layer++)
        state_publish(to, layer, to->held[layer]);
    return decoder_finish(decoder, why);
}

weir_status snapshot_take(sequence_state **out, sequence_state *state, weir_error *why)
{
    sequence_state *snapshot;
    STATUS_TRY(snapshot_open(&snapshot, state->decoder, state->length, why));
    const weir_status status = duplicate(snapshot, state, why);
    if (status == WEIR_OK)
        *out = snapshot;
    else
        state_close(snapshot);
    return status;
}

weir_status snapshot_restore(sequence_state *state, sequence_state *snapshot, weir_error *why)
{
    state_rewind(state, 0);
    const weir_status status = duplicate(state, snapshot, why);
    if (status != WEIR_OK)
        state_rewind(state, 0);
    return status;
}
