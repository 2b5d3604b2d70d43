/* How a sequence's state is laid out, and what it takes. */
#include "backend/quantised_page.h"
#include "model/state.h"

size_t state_attention_page_bytes(const model_decoder *decoder, const backend *owner,
                                  const backend_heads *heads)
{
    return decoder->quantised_pages
               ? 2 * heads->n_kv_heads * quantised_side_bytes((uint32_t)heads->head_dim)
               : owner->ops->page_bytes(owner, 2 * heads->n_kv_heads * heads->head_dim);
}

size_t state_page_bytes(const model_decoder *decoder, size_t layer)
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

/* On a device pages share slabs, which they do not quite fill. */
size_t state_page_cost(const model_decoder *decoder, model_side side, size_t layer)
{
    if (decoder->spec.layers[layer].mixer == MIXER_DELTANET ||
        decoder_side_of(decoder, layer) != side)
        return 0;
    const size_t cost = decoder_buffer_cost(side, state_page_bytes(decoder, layer));
    return side == SIDE_HOST ? cost : cost + cost / 16;
}

size_t state_table_bytes(const model_decoder *decoder, size_t context)
{
    return spec_layers_in_use(&decoder->spec) * state_pages_for(context) * sizeof(backend_buffer *);
}

size_t state_count_recurrent(const model_decoder *decoder, model_side side, size_t end)
{
    size_t count = 0;
    for (size_t i = 0; i < end; i++)
        count +=
            decoder->spec.layers[i].mixer == MIXER_DELTANET && decoder_side_of(decoder, i) == side;
    return count;
}

static size_t bytes_before(const model_decoder *decoder, model_side side, size_t end)
{
    return state_count_recurrent(decoder, side, end) *
           deltanet_state_bytes(&decoder->spec.deltanet);
}

size_t state_recurrent_bytes(const model_decoder *decoder, model_side side)
{
    const model_spec *spec = &decoder->spec;
    const bool has_hidden = spec->uses_mtp && side == decoder_side_of(decoder, spec->n_layers);
    return bytes_before(decoder, side, spec->n_layers) +
           (has_hidden ? spec->hidden * sizeof(float) : 0);
}

size_t state_recurrent_offset(const model_decoder *decoder, size_t layer)
{
    return bytes_before(decoder, decoder_side_of(decoder, layer), layer);
}

backend_ref state_hidden_row(const model_decoder *decoder, backend_buffer *recurrent)
{
    return (backend_ref){recurrent, state_recurrent_offset(decoder, decoder->spec.n_layers)};
}

size_t state_first_page_seen(const model_decoder *decoder, size_t layer, size_t position)
{
    const size_t window = decoder->spec.layers[layer].heads.window;
    return window && position >= window ? (position + 1 - window) / NUMERICS_PAGE : 0;
}

bool state_forgets(const model_decoder *decoder)
{
    const model_spec *spec = &decoder->spec;
    for (const layer_spec *layer = spec->layers; layer < spec->layers + spec->n_layers; layer++)
        if (layer->mixer == MIXER_DELTANET || layer->heads.window)
            return true;
    return false;
}

size_t state_account_bytes(const model_decoder *decoder, size_t context)
{
    return mem_cost(sizeof(sequence_state) +
                    spec_layers_in_use(&decoder->spec) * sizeof(page_range)) +
           2 * mem_cost(state_table_bytes(decoder, context));
}

size_t state_bytes(const model_decoder *decoder, model_side side, size_t context, size_t chunk)
{
    const model_spec *spec = &decoder->spec;
    size_t bytes = 2 * decoder_buffer_cost(side, state_recurrent_bytes(decoder, side)) +
                   decoder_buffer_cost(side, state_table_bytes(decoder, context)) +
                   (side == SIDE_HOST ? state_account_bytes(decoder, context) : 0);
    for (size_t i = 0; i < spec_layers_in_use(spec); i++) {
        const size_t window = spec->layers[i].heads.window;
        const size_t n_pages = size_min(state_pages_for(context),
                                        window ? state_pages_for(window + chunk) + 1 : SIZE_MAX);
        bytes += n_pages * state_page_cost(decoder, side, i);
    }
    return bytes;
}
