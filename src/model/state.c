#include "model/state.h"

static size_t count_layers(const sequence_state *state)
{
    return spec_layers_in_use(&state->decoder->spec);
}

static backend *owner_of(const sequence_state *state, size_t layer)
{
    return state->decoder->sides[decoder_side_of(state->decoder, layer)];
}

static bool open_side(sequence_state *state, model_side side, size_t context)
{
    const model_decoder *decoder = state->decoder;
    const size_t bytes = state_recurrent_bytes(decoder, side);
    side_state *own = &state->sides[side];
    state->is_recurrent |= state_count_recurrent(decoder, side, decoder->spec.n_layers) > 0;
    if (bytes && !(own->recurrent = decoder_allocate(decoder, side, bytes)))
        return false;
    return state->is_snapshot ||
           ((own->table = decoder_allocate(decoder, side, state_table_bytes(decoder, context))) &&
            (!bytes || (own->next_recurrent = decoder_allocate(decoder, side, bytes))));
}

weir_status state_create(sequence_state **out, const model_decoder *decoder, size_t context,
                         bool is_snapshot, weir_error *why)
{
    const char *what = is_snapshot ? "a snapshot" : "a sequence";
    const size_t n_layers = spec_layers_in_use(&decoder->spec);
    sequence_state *state =
        mem_alloc(decoder->budget, 1, sizeof *state + n_layers * sizeof *state->held);
    if (!state)
        return status_no_memory(why, what);
    state->decoder = decoder;
    state->is_snapshot = is_snapshot;
    state->pages_per_layer = state_pages_for(context);
    state->pages = mem_alloc(decoder->budget, state_table_bytes(decoder, context), 1);
    state->holders = mem_alloc(decoder->budget, state_table_bytes(decoder, context), 1);
    weir_status status = state->pages && state->holders ? WEIR_OK : status_no_memory(why, what);
    for (model_side side = 0; side < SIDE_COUNT && status == WEIR_OK; side++)
        if (decoder_uses(decoder, side) && !open_side(state, side, context))
            status = backend_no_memory(decoder->sides[side], why, what);
    if (status == WEIR_OK)
        *out = state;
    else
        state_close(state);
    return status;
}

weir_status state_open(sequence_state **out, const model_decoder *decoder, weir_error *why)
{
    return state_create(out, decoder, decoder->plan.context, false, why);
}

static bool is_shared(const sequence_state *state, size_t layer, size_t page)
{
    const page_holders *holders = state->holders[state_index(state, layer, page)];
    return holders && holders->n_sequences + holders->n_snapshots > 1;
}

static void let_go(sequence_state *state, size_t layer, size_t page)
{
    const size_t index = state_index(state, layer, page);
    page_holders *holders = state->holders[index];
    if (is_shared(state, layer, page)) {
        --*(state->is_snapshot ? &holders->n_snapshots : &holders->n_sequences);
    } else {
        owner_of(state, layer)->ops->release(owner_of(state, layer), state->pages[index]);
        mem_free(holders);
    }
    state->holders[index] = NULL;
}

/* Lets go of a layer's pages outside `keep`. */
static void keep_pages(sequence_state *state, size_t layer, page_range keep)
{
    page_range *held = &state->held[layer];
    while (held->end > size_max(keep.end, held->first))
        let_go(state, layer, --held->end);
    while (held->first < size_min(keep.first, held->end))
        let_go(state, layer, held->first++);
    if (keep.end == 0)
        *held = (page_range){0};
}

void state_close(sequence_state *state)
{
    if (!state)
        return;
    state_rewind(state, 0);
    for (model_side side = 0; side < SIDE_COUNT && state->decoder->sides[side]; side++) {
        backend *owner = state->decoder->sides[side];
        owner->ops->release(owner, state->sides[side].table);
        owner->ops->release(owner, state->sides[side].recurrent);
        owner->ops->release(owner, state->sides[side].next_recurrent);
    }
    mem_free(state->holders);
    mem_free(state->pages);
    mem_free(state);
}

/* The first page that the next pass writes. The MTP head is one position behind the trunk. */
static size_t first_page_written(const sequence_state *state, size_t layer)
{
    const bool behind = layer == state->decoder->spec.n_layers && state->length > 0;
    return (state->length - behind) / NUMERICS_PAGE;
}

size_t state_bytes_to_reserve(const sequence_state *state, model_side side, size_t length)
{
    size_t bytes = 0;
    for (size_t layer = 0; layer < count_layers(state); layer++) {
        const size_t end = state->held[layer].end;
        size_t count = size_max(state_pages_for(length), end) - end;
        for (size_t page = first_page_written(state, layer); page < end; page++)
            count += is_shared(state, layer, page);
        bytes += count ? count * state_page_cost(state->decoder, side, layer) : 0;
    }
    return bytes;
}

void state_publish(sequence_state *state, size_t layer, page_range pages)
{
    const size_t index = state_index(state, layer, pages.first);
    backend_buffer *table = state->sides[decoder_side_of(state->decoder, layer)].table;
    backend *owner = owner_of(state, layer);
    if (pages.end > pages.first)
        owner->ops->upload(owner, &(op_copy){{table, index * sizeof *state->pages},
                                             &state->pages[index],
                                             (pages.end - pages.first) * sizeof *state->pages});
}

static backend_buffer *allocate_page(const sequence_state *state, size_t layer)
{
    return decoder_allocate(state->decoder, decoder_side_of(state->decoder, layer),
                            state_page_bytes(state->decoder, layer));
}

static bool unshare_page(sequence_state *state, size_t layer, size_t page)
{
    backend_buffer **entry = &state->pages[state_index(state, layer, page)];
    backend_buffer *copy = allocate_page(state, layer);
    if (!copy)
        return false;
    backend_copy(owner_of(state, layer), (backend_ref){copy, 0}, (backend_ref){*entry, 0},
                 state_page_bytes(state->decoder, layer));
    let_go(state, layer, page);
    *entry = copy;
    state_publish(state, layer, (page_range){page, page + 1});
    return true;
}

static bool reserve_layer(sequence_state *state, size_t layer, size_t n_pages)
{
    page_range *held = &state->held[layer];
    const size_t first_new = held->end;
    for (size_t page = first_page_written(state, layer); page < first_new; page++)
        if (is_shared(state, layer, page) && !unshare_page(state, layer, page))
            return false;
    while (held->end < n_pages &&
           (state->pages[state_index(state, layer, held->end)] = allocate_page(state, layer)))
        held->end++;
    state_publish(state, layer, (page_range){first_new, held->end});
    return held->end >= n_pages;
}

weir_status state_reserve(sequence_state *state, size_t length, weir_error *why)
{
    for (size_t layer = 0; layer < count_layers(state); layer++)
        if (state->decoder->spec.layers[layer].mixer != MIXER_DELTANET &&
            !reserve_layer(state, layer, state_pages_for(length)))
            return backend_no_memory(owner_of(state, layer), why,
                                     "the keys and values of the context");
    return WEIR_OK;
}

void state_commit(sequence_state *state, size_t length)
{
    for (side_state *side = state->sides; side < state->sides + SIDE_COUNT; side++)
        *side = (side_state){side->table, side->next_recurrent, side->recurrent};
    state->length = length;
    state->had_hidden = state->has_hidden;
    state->has_hidden = true;
    /* The last position's keys stay too, so that its logits can be computed again. */
    for (size_t layer = 0; layer < count_layers(state); layer++)
        keep_pages(
            state, layer,
            (page_range){state_first_page_seen(state->decoder, layer, length - 1), SIZE_MAX});
}

size_t state_reach(const sequence_state *state, size_t length)
{
    if (state->is_recurrent && length < state->length)
        return 0;
    for (size_t layer = 0; layer < count_layers(state); layer++)
        if (state_first_page_seen(state->decoder, layer, length) < state->held[layer].first)
            return 0;
    return length;
}

void state_rewind(sequence_state *state, size_t length)
{
    length = state_reach(state, length);
    state->has_hidden &= length == state->length;
    state->length = length;
    for (size_t layer = 0; layer < count_layers(state); layer++)
        keep_pages(state, layer, (page_range){0, state_pages_for(length)});
}
