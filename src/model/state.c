#include "model/state.h"

#include "base/size.h"

static size_t pages_for(size_t positions)
{
    return size_divide_up(positions, NUMERICS_PAGE);
}

static size_t page_bytes(const model_decoder *decoder, size_t layer)
{
    const model_spec *spec = &decoder->spec;
    const layer_spec *own = &spec->layers[layer];
    const size_t n_values = own->mixer == MIXER_ATTENTION
                                ? 2 * own->heads.n_kv_heads * own->heads.head_dim
                                : spec->latent.rank + spec->latent.rotary_dim +
                                      (own->index == INDEX_OWN ? spec->indexer.head_dim : 0);
    return decoder->device->ops->page_bytes(decoder->device, n_values);
}

static size_t state_struct_bytes(const model_spec *spec)
{
    return sizeof(sequence_state) + spec->n_layers * sizeof(page_range);
}

size_t state_recurrent_offset(const model_spec *spec, size_t layer)
{
    size_t bytes = 0;
    for (size_t i = 0; i < layer; i++)
        bytes +=
            spec->layers[i].mixer == MIXER_DELTANET ? deltanet_state_bytes(&spec->deltanet) : 0;
    return bytes;
}

size_t state_bytes(const model_decoder *decoder, size_t context, size_t chunk)
{
    const model_spec *spec = &decoder->spec;
    size_t bytes = mem_cost(state_struct_bytes(spec)) +
                   2 * mem_cost(state_recurrent_offset(spec, spec->n_layers)) +
                   2 * mem_cost(spec->n_layers * pages_for(context) * sizeof(backend_buffer *));
    for (size_t i = 0; i < spec->n_layers; i++) {
        if (spec->layers[i].mixer == MIXER_DELTANET)
            continue;
        const backend_heads *heads = &spec->layers[i].heads;
        const size_t n_pages = size_min(
            pages_for(context), heads->window ? pages_for(heads->window + chunk) + 1 : SIZE_MAX);
        bytes += n_pages * mem_cost(page_bytes(decoder, i));
    }
    return bytes;
}

weir_status state_open(sequence_state **out, const model_decoder *decoder, weir_error *why)
{
    sequence_state *state = mem_alloc(decoder->budget, 1, state_struct_bytes(&decoder->spec));
    if (!state)
        return status_no_memory(why, "a sequence");
    state->decoder = decoder;
    state->pages_per_layer = pages_for(decoder->plan.context);
    const size_t bytes = decoder->spec.n_layers * state->pages_per_layer * sizeof *state->pages;
    state->pages = mem_alloc(decoder->budget, bytes, 1);
    state->table = decoder->device->ops->allocate(decoder->device, bytes);
    const size_t recurrent_bytes = state_recurrent_offset(&decoder->spec, decoder->spec.n_layers);
    if (recurrent_bytes) {
        state->recurrent = decoder->device->ops->allocate(decoder->device, recurrent_bytes);
        state->next_recurrent = decoder->device->ops->allocate(decoder->device, recurrent_bytes);
    }
    if (!state->pages || !state->table ||
        (recurrent_bytes && (!state->recurrent || !state->next_recurrent))) {
        state_close(state);
        return status_no_memory(why, "a sequence");
    }
    *out = state;
    return WEIR_OK;
}

/* Frees a layer's pages outside `keep`. */
static void keep_pages(sequence_state *state, size_t layer, page_range keep)
{
    backend *device = state->decoder->device;
    backend_buffer **pages = state->pages + layer * state->pages_per_layer;
    page_range *held = &state->held[layer];
    while (held->end > size_max(keep.end, held->first))
        device->ops->release(device, pages[--held->end]);
    while (held->first < size_min(keep.first, held->end))
        device->ops->release(device, pages[held->first++]);
    if (keep.end == 0)
        *held = (page_range){0};
}

void state_close(sequence_state *state)
{
    if (!state)
        return;
    if (state->pages)
        state_rewind(state, 0);
    backend *device = state->decoder->device;
    device->ops->release(device, state->table);
    device->ops->release(device, state->recurrent);
    device->ops->release(device, state->next_recurrent);
    mem_free(state->pages);
    mem_free(state);
}

size_t state_bytes_to_reserve(const sequence_state *state, size_t length)
{
    const model_spec *spec = &state->decoder->spec;
    size_t bytes = 0;
    for (size_t layer = 0; layer < spec->n_layers; layer++)
        if (spec->layers[layer].mixer != MIXER_DELTANET &&
            state->held[layer].end < pages_for(length))
            bytes += (pages_for(length) - state->held[layer].end) *
                     mem_cost(page_bytes(state->decoder, layer));
    return bytes;
}

weir_status state_reserve(sequence_state *state, size_t length, weir_error *why)
{
    const model_spec *spec = &state->decoder->spec;
    backend *device = state->decoder->device;
    for (size_t layer = 0; layer < spec->n_layers; layer++) {
        if (spec->layers[layer].mixer == MIXER_DELTANET)
            continue;
        const size_t bytes = page_bytes(state->decoder, layer);
        for (page_range *held = &state->held[layer]; held->end < pages_for(length); held->end++) {
            const size_t entry = layer * state->pages_per_layer + held->end;
            if (!(state->pages[entry] = device->ops->allocate(device, bytes)))
                return status_no_memory(why, "the keys and values of the context");
            device->ops->upload(device, &(op_copy){{state->table, entry * sizeof *state->pages},
                                                   &state->pages[entry],
                                                   sizeof *state->pages});
        }
    }
    return WEIR_OK;
}

/* The first page that a row at this position reads. */
static size_t first_page_seen(const sequence_state *state, size_t layer, size_t position)
{
    const size_t window = state->decoder->spec.layers[layer].heads.window;
    return window && position >= window ? (position + 1 - window) / NUMERICS_PAGE : 0;
}

void state_commit(sequence_state *state, size_t length)
{
    backend_buffer *earlier = state->recurrent;
    state->recurrent = state->next_recurrent;
    state->next_recurrent = earlier;
    state->length = length;
    /* The last position's keys stay too, so that its logits can be computed again. */
    for (size_t layer = 0; layer < state->decoder->spec.n_layers; layer++)
        keep_pages(state, layer, (page_range){first_page_seen(state, layer, length - 1), SIZE_MAX});
}

void state_rewind(sequence_state *state, size_t length)
{
    const size_t n_layers = state->decoder->spec.n_layers;
    if (state->recurrent && length < state->length)
        length = 0;
    for (size_t layer = 0; layer < n_layers; layer++)
        if (first_page_seen(state, layer, length) < state->held[layer].first)
            length = 0;
    state->length = length;
    for (size_t layer = 0; layer < n_layers; layer++)
        keep_pages(state, layer, (page_range){0, pages_for(length)});
}
