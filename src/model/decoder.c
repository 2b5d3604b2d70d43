#include "model/decoder.h"

#include "base/float_mode.h"
#include "base/size.h"
#include "model/families/families.h"
#include "model/pass.h"

weir_status decoder_open(model_decoder **out, mem_budget *budget, const checkpoint *source,
                         weir_error *why)
{
    model_decoder *decoder = mem_alloc(budget, 1, sizeof *decoder);
    if (!decoder)
        return status_no_memory(why, source->path);
    decoder->budget = budget;
    decoder->source = source;
    const float_mode mode = float_mode_enter();
    weir_status status = families_describe(source, &decoder->spec, why);
    if (status == WEIR_OK)
        status = decoder_bind(decoder, why);
    float_mode_set(mode);
    if (status == WEIR_OK)
        *out = decoder;
    else
        decoder_close(decoder);
    return status;
}

void decoder_close(model_decoder *decoder)
{
    if (!decoder)
        return;
    experts_close(decoder->experts);
    if (decoder->weights)
        decoder->device->ops->release(decoder->device, decoder->weights);
    for (size_t i = 0; decoder->routed && i < decoder->spec.n_layers; i++)
        mem_free(decoder->routed[i].experts);
    mem_free(decoder->routed);
    mem_free(decoder->items);
    mem_free(decoder->layers);
    mem_free(decoder);
}

void decoder_pack_resident(model_decoder *decoder, const format *target)
{
    for (resident_item *item = decoder->items; item < decoder->items + decoder->n_items; item++)
        if (item->packable)
            item->packable->format = item->packed_as = target;
}

size_t decoder_resident_bytes(const model_decoder *decoder)
{
    size_t bytes = 0;
    for (size_t i = 0; i < decoder->n_items; i++)
        bytes += resident_bytes(&decoder->items[i]);
    return bytes;
}

expert_sources decoder_expert_sources(const model_decoder *decoder)
{
    store_layers layers = {decoder->routed, decoder->spec.n_layers, 0};
    for (size_t i = 0; i < layers.count; i++)
        layers.stride = size_max(layers.stride, layers.at[i].n_experts);
    return (expert_sources){layers, decoder->source->files, decoder->source->n_files};
}

static backend_limits limits_for(const model_spec *spec, size_t context, size_t chunk)
{
    const backend_latent *latent = &spec->latent;
    const size_t inputs[] = {
        spec->hidden,      spec->deltanet.n_value_heads * spec->deltanet.value_dim,
        spec->query_rank,  latent->rank,
        latent->plain_dim, latent->n_heads * latent->value_dim};
    backend_limits limits = {.rows = size_min(chunk, DECODER_SLICE),
                             .context = context,
                             .latent = *latent,
                             .indexer = spec->indexer,
                             .deltanet = spec->deltanet};
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        limits.columns = size_max(limits.columns, inputs[i]);
    for (const layer_spec *layer = spec->layers; layer < spec->layers + spec->n_layers; layer++) {
        const backend_heads *heads = &layer->heads;
        limits.ffn_width =
            size_max(limits.ffn_width, size_max(layer->ffn_width, layer->shared_width));
        limits.n_experts = size_max(limits.n_experts, layer->n_experts);
        limits.n_chosen = size_max(limits.n_chosen, layer->n_chosen);
        limits.expert_width =
            size_max(limits.expert_width, layer->n_experts ? layer->ffn_width : 0);
        if (layer->mixer != MIXER_ATTENTION)
            continue;
        limits.columns = size_max(limits.columns, heads->n_heads * heads->head_dim);
        limits.heads = size_max(limits.heads, heads->n_heads);
        limits.group = size_max(limits.group, heads->n_heads / heads->n_kv_heads);
        limits.head_dim = size_max(limits.head_dim, heads->head_dim);
    }
    return limits;
}

size_t decoder_working_bytes(const model_decoder *decoder, size_t context, size_t chunk)
{
    const backend_limits limits = limits_for(&decoder->spec, context, chunk);
    return mem_cost(decoder->device->ops->scratch_bytes(decoder->device, &limits)) +
           pass_bytes(&decoder->spec, chunk, limits.rows) + state_bytes(decoder, context, chunk);
}

void decoder_cost(model_decoder *decoder, backend *device, size_t n_threads, plan_input *input)
{
    decoder->device = device;
    decoder->n_threads = n_threads;
    const backend_limits limits = limits_for(&decoder->spec, 1, 1);
    const size_t longest_row = size_max(limits.columns, limits.ffn_width) * sizeof(float);
    const expert_sources sources = decoder_expert_sources(decoder);
    input->taken += resident_staging_bytes(n_threads, longest_row);
    input->resident_bytes = mem_cost(decoder_resident_bytes(decoder));
    input->trained_context = decoder->spec.trained_context;
    experts_cost(&sources, input);
}

weir_status decoder_reserve(model_decoder *decoder, weir_error *why)
{
    const store_plan *plan = &decoder->plan;
    const backend_limits limits = limits_for(&decoder->spec, plan->context, plan->chunk);
    return decoder->device->ops->reserve(decoder->device, &limits, why);
}

weir_status decoder_load(model_decoder *decoder, const expert_options *options,
                         resident_loader *loader, weir_error *why)
{
    const store_plan *plan = &decoder->plan;
    const expert_sources sources = decoder_expert_sources(decoder);
    loader->total =
        size_min(experts_routed_bytes(&sources), plan->streams ? plan->cache_bytes : SIZE_MAX);
    for (size_t i = 0; i < decoder->n_items; i++)
        loader->total += decoder->items[i].source.extent.bytes;
    STATUS_TRY(decoder_reserve(decoder, why));
    STATUS_TRY(resident_load(loader, decoder->items, decoder->n_items, &decoder->weights, why));
    if (experts_routed_bytes(&sources) == 0)
        return WEIR_OK;
    return experts_open(&decoder->experts, &sources, plan, options, loader, why);
}
