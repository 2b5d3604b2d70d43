#include "model/state.h"

#include "backend/quantised_page.h"
#include "base/size.h"

static size_t pages_for(size_t positions)
{
    return size_divide_up(positions, NUMERICS_PAGE);
}

size_t state_attention_page_bytes(const model_decoder *decoder, const backend *owner,
                                  const backend_heads *heads)
{
    return decoder->quantised_pages
               ? 2 * heads->n_kv_heads * quantised_side_bytes((uint32_t)heads->head_dim)
               : owner->ops->page_bytes(owner, 2 * heads->n_kv_heads * heads->head_dim);
}

static size_t page_bytes(const model_decoder *decoder, size_t layer)
{
    const model_spec *spec = &decoder->spec;
    const layer_spec *own = &spec->layers[layer];
    const backend *owner = decoder->sides[decoder_side_of(decoder, layer)];
    if (own->mixer == MIXER_ATTENTION)
        return state_attention_page_bytes(decoder, owner, &own->heads);
    return owner->ops->page_bytes(owner,
                                  spec->latent.rank + spec->latent.rotary_dim +
                                      (own->index == INDEX_OWN ? spec->indexer.head_dim : 0));
}

/* Of a side's memory. On a device pages share slabs, which they do not quite fill. */
static size_t page_cost(const model_decoder *decoder, model_side side, size_t layer)
{
    if (decoder->spec.layers[layer].mixer == MIXER_DELTANET ||
        decoder_side_of(decoder, layer) != side)
        return 0;
    const size_t cost = decoder_buffer_cost(side, page_bytes(decoder, layer));
    return side == SIDE_HOST ? cost : cost + cost / 16;
}

static size_t state_struct_bytes(const model_spec *spec)
{
    return sizeof(sequence_state) + spec->n_layers * sizeof(page_range);
}

/* Of a side's layers before `end`. */
static size_t recurrent_bytes(const model_decoder *decoder, model_side side, size_t end)
{
    size_t count = 0;
    for (size_t i = 0; i < end; i++)
        count +=
            decoder->spec.layers[i].mixer == MIXER_DELTANET && decoder_side_of(decoder, i) == side;
    return count ? count * deltanet_state_bytes(&decoder->spec.deltanet) : 0;
}

size_t state_recurrent_offset(const model_decoder *decoder, size_t layer)
{
    return recurrent_bytes(decoder, decoder_side_of(decoder, layer), layer);
}

static size_t table_bytes(const model_spec *spec, size_t context)
{
    return spec->n_layers * pages_for(context) * sizeof(backend_buffer *);
}

size_t state_bytes(const model_decoder *decoder, model_side side, size_t context, size_t chunk)
{
    const model_spec *spec = &decoder->spec;
    size_t bytes = 2 * decoder_buffer_cost(side, recurrent_bytes(decoder, side, spec->n_layers)) +
                   decoder_buffer_cost(side, table_bytes(spec, context));
    if (side == SIDE_HOST)
        bytes += mem_cost(state_struct_bytes(spec)) + mem_cost(table_bytes(spec, context));
    for (size_t i = 0; i < spec->n_layers; i++) {
        const backend_heads *heads = &spec->layers[i].heads;
        const size_t n_pages = size_min(
            pages_for(context), heads->window ? pages_for(heads->window + chunk) + 1 : SIZE_MAX);
        bytes += n_pages * page_cost(decoder, side, i);
    }
    return bytes;
}

static weir_status open_side(sequence_state *state, model_side side, weir_error *why)
{
    const model_decoder *decoder = state->decoder;
    const size_t bytes = recurrent_bytes(decoder, side, decoder->spec.n_layers);
    side_state *own = &state->sides[side];
    own->table =
        decoder_allocate(decoder, side, table_bytes(&decoder->spec, decoder->plan.context));
    if (bytes) {
        own->recurrent = decoder_allocate(decoder, side, bytes);
        own->next_recurrent = decoder_allocate(decoder, side, bytes);
        state->is_recurrent = true;
    }
    return own->table && (!bytes || (own->recurrent && own->next_recurrent))
               ? WEIR_OK
               : backend_no_memory(decoder->sides[side], why, "a sequence");
}

weir_status state_open(sequence_state **out, const model_decoder *decoder, weir_error *why)
{
    sequence_state *state = mem_alloc(decoder->budget, 1, state_struct_bytes(&decoder->spec));
    if (!state)
        return status_no_memory(why, "a sequence");
    state->decoder = decoder;
    state->pages_per_layer = pages_for(decoder->plan.context);
    state->pages =
        mem_alloc(decoder->budget, table_bytes(&decoder->spec, decoder->plan.context), 1);
    weir_status status = state->pages ? WEIR_OK : status_no_memory(why, "a sequence");
    for (model_side side = 0; side < SIDE_COUNT && status == WEIR_OK; side++)
        if (decoder_uses(decoder, side))
            status = open_side(state, side, why);
    if (status == WEIR_OK)
        *out = state;
    else
        state_close(state);
    return status;
}

/* Frees a layer's pages outside `keep`. */
static void keep_pages(sequence_state *state, size_t layer, page_range keep)
{
    backend *device = state->decoder->sides[decoder_side_of(state->decoder, layer)];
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
    for (model_side side = 0; side < SIDE_COUNT && state->decoder->sides[side]; side++) {
        backend *owner = state->decoder->sides[side];
        owner->ops->release(owner, state->sides[side].table);
        owner->ops->release(owner, state->sides[side].recurrent);
        owner->ops->release(owner, state->sides[side].next_recurrent);
    }
    mem_free(state->pages);
    mem_free(state);
}

size_t state_bytes_to_reserve(const sequence_state *state, model_side side, size_t length)
{
    size_t bytes = 0;
    for (size_t layer = 0; layer < state->decoder->spec.n_layers; layer++)
        if (state->held[layer].end < pages_for(length))
            bytes += (pages_for(length) - state->held[layer].end) *
                     page_cost(state->decoder, side, layer);
    return bytes;
}

static weir_status reserve_layer(sequence_state *state, size_t layer, size_t n_pages,
                                 weir_error *why)
{
    const model_side side = decoder_side_of(state->decoder, layer);
    backend *owner = state->decoder->sides[side];
    const size_t bytes = page_bytes(state->decoder, layer), row = layer * state->pages_per_layer;
    page_range *held = &state->held[layer];
    const size_t first = held->end;
    while (held->end < n_pages &&
           (state->pages[row + held->end] = decoder_allocate(state->decoder, side, bytes)))
        held->end++;
    owner->ops->upload(owner,
                       &(op_copy){{state->sides[side].table, (row + first) * sizeof *state->pages},
                                  &state->pages[row + first],
                                  (held->end - first) * sizeof *state->pages});
    return held->end < n_pages ? backend_no_memory(owner, why, "the keys and values of the context")
                               : WEIR_OK;
}

weir_status state_reserve(sequence_state *state, size_t length, weir_error *why)
{
    const model_spec *spec = &state->decoder->spec;
    for (size_t layer = 0; layer < spec->n_layers; layer++)
        if (spec->layers[layer].mixer != MIXER_DELTANET &&
            state->held[layer].end < pages_for(length))
            STATUS_TRY(reserve_layer(state, layer, pages_for(length), why));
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
    for (side_state *side = state->sides; side < state->sides + SIDE_COUNT; side++)
        *side = (side_state){side->table, side->next_recurrent, side->recurrent};
    state->length = length;
    /* The last position's keys stay too, so that its logits can be computed again. */
    for (size_t layer = 0; layer < state->decoder->spec.n_layers; layer++)
        keep_pages(state, layer, (page_range){first_page_seen(state, layer, length - 1), SIZE_MAX});
}

void state_rewind(sequence_state *state, size_t length)
{
    const size_t n_layers = state->decoder->spec.n_layers;
    if (state->is_recurrent && length < state->length)
        length = 0;
    for (size_t layer = 0; layer < n_layers; layer++)
        if (first_page_seen(state, layer, length) < state->held[layer].first)
            length = 0;
    state->length = length;
    for (size_t layer = 0; layer < n_layers; layer++)
        keep_pages(state, layer, (page_range){0, pages_for(length)});
}
