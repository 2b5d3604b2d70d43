#include "model/decoder.h"

#include "base/float_mode.h"
#include "base/size.h"
#include "model/families/families.h"
#include "model/pass.h"
#include "model/tree.h"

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
    decoder->n_host_layers = decoder->spec.n_layers;
    float_mode_set(mode);
    if (status == WEIR_OK)
        *out = decoder;
    else
        decoder_close(decoder);
    return status;
}

static void release(backend *side, backend_buffer *buffer)
{
    if (buffer)
        side->ops->release(side, buffer);
}

void decoder_close(model_decoder *decoder)
{
    if (!decoder)
        return;
    experts_close(decoder->experts);
    release(decoder->sides[decoder_side_of(decoder, decoder->spec.n_layers)], decoder->ends);
    for (model_side side = 0; side < SIDE_COUNT; side++)
        release(decoder->sides[side], decoder->weights[side]);
    for (size_t i = 0; decoder->routed && i <= decoder->spec.n_layers; i++)
        mem_free(decoder->routed[i].experts);
    mem_free(decoder->routed);
    mem_free(decoder->items);
    mem_free(decoder->layers);
    mem_free(decoder);
}

void decoder_pack_resident(model_decoder *decoder, const format *target)
{
    const size_t count = decoder->mtp.status == WEIR_OK ? decoder->mtp.end_item : decoder->n_items;
    for (resident_item *item = decoder->items; item < decoder->items + count; item++)
        if (item->matrix && !item->keeps_bits && format_is_plain_float(item->source.format))
            item->matrix->format = item->packed_as = target;
}

static bool is_on_device(const model_decoder *decoder, size_t item)
{
    return decoder->sides[SIDE_DEVICE] &&
           (item < decoder->layers[0].first_item ||
            item >= decoder->layers[decoder->n_host_layers].first_item);
}

static weir_status check_matrix(const model_decoder *decoder, const store_matrix *stored,
                                backend_matrix held, weir_error *why)
{
    const backend *device = decoder->sides[SIDE_DEVICE];
    const weir_status status = device->ops->check_matrix(device, &held, why);
    if (status != WEIR_OK)
        status_prefix(why, "%s", stored->extent.file->path);
    return status;
}

void decoder_place(model_decoder *decoder, size_t n_host_layers)
{
    decoder->n_host_layers = n_host_layers;
    for (size_t i = 0; i < decoder->n_items; i++) {
        resident_item *item = &decoder->items[i];
        if (!item->matrix)
            continue;
        item->widened_as = NULL;
        if (decoder->device_widens && is_on_device(decoder, i) && !item->packed_as &&
            check_matrix(decoder, &item->source, resident_describe(item), NULL) != WEIR_OK)
            item->widened_as = format_get(item->keeps_bits ? FORMAT_F32 : FORMAT_BF16);
        *item->matrix = resident_describe(item);
        if (item->source.scales.format)
            item[1].is_folded = item->widened_as != NULL;
    }
}

size_t decoder_count_host_expert_layers(const model_decoder *decoder)
{
    size_t count = 0;
    for (size_t i = decoder->n_host_layers; i < spec_layers_in_use(&decoder->spec); i++)
        count += decoder->routed[i].side == EXPERTS_ON_HOST;
    return count;
}

weir_status decoder_check_resident(const model_decoder *decoder, weir_error *why)
{
    for (size_t i = 0; i < decoder->n_items; i++) {
        const resident_item *item = &decoder->items[i];
        if (item->matrix && is_on_device(decoder, i))
            STATUS_TRY(check_matrix(decoder, &item->source, resident_describe(item), why));
    }
    return WEIR_OK;
}

weir_status decoder_check_experts(const model_decoder *decoder, size_t layer, weir_error *why)
{
    for (size_t m = 0; decoder->routed[layer].n_experts && m < EXPERT_MATRICES; m++) {
        const store_matrix *stored = &decoder->routed[layer].experts->matrices[m];
        backend_matrix held = store_place_matrix(stored, (backend_ref){0});
        held.in_file_order = true;
        STATUS_TRY(check_matrix(decoder, stored, held, why));
    }
    return WEIR_OK;
}

void decoder_use_mtp(model_decoder *decoder, bool used)
{
    decoder->spec.uses_mtp = used;
    decoder->n_items =
        used ? decoder->mtp.end_item : decoder->layers[decoder->spec.n_layers].first_item;
}

backend_buffer *decoder_allocate(const model_decoder *decoder, model_side side, size_t bytes)
{
    backend *owner = decoder->sides[side];
    backend_buffer *buffer;
    while (!(buffer = owner->ops->allocate(owner, bytes)) && side == SIDE_DEVICE &&
           experts_give_way_on_device(decoder->experts))
        continue;
    return buffer;
}

weir_status decoder_finish(const model_decoder *decoder, weir_error *why)
{
    weir_status status = WEIR_OK;
    for (model_side side = 0; side < SIDE_COUNT && decoder->sides[side]; side++) {
        const weir_status own = backend_finish(decoder->sides[side], why);
        status = own == WEIR_OK ? status : own;
    }
    return status;
}

typedef struct {
    const resident_item *first;
    size_t count;
} item_range;

static item_range items_of_ends(const model_decoder *decoder)
{
    return (item_range){decoder->items, decoder->layers[0].first_item};
}

static item_range items_of_layers(const model_decoder *decoder, model_side side)
{
    const size_t boundary = decoder->sides[SIDE_DEVICE]
                                ? decoder->layers[decoder->n_host_layers].first_item
                                : decoder->n_items;
    const size_t first = side == SIDE_HOST ? decoder->layers[0].first_item : boundary;
    return (item_range){decoder->items + first,
                        (side == SIDE_HOST ? boundary : decoder->n_items) - first};
}

static size_t bytes_of(item_range items)
{
    size_t bytes = 0;
    for (size_t i = 0; i < items.count; i++)
        bytes += resident_bytes(&items.first[i]);
    return bytes;
}

size_t decoder_resident_bytes(const model_decoder *decoder)
{
    return bytes_of((item_range){decoder->items, decoder->n_items});
}

size_t decoder_resident_bytes_on(const model_decoder *decoder, model_side side)
{
    const bool has_ends = side == decoder_side_of(decoder, decoder->spec.n_layers);
    return bytes_of(items_of_layers(decoder, side)) +
           (has_ends ? bytes_of(items_of_ends(decoder)) : 0);
}

expert_sources decoder_expert_sources(const model_decoder *decoder)
{
    store_layers layers = {decoder->routed, spec_layers_in_use(&decoder->spec), 0};
    for (size_t i = 0; i < layers.count; i++)
        layers.stride = size_max(layers.stride, layers.at[i].n_experts);
    return (expert_sources){layers, decoder->source->files, decoder->source->n_files};
}

static backend_limits limits_for(const model_spec *spec, model_side side, size_t context,
                                 size_t chunk)
{
    const backend_latent *latent = &spec->latent;
    const size_t inputs[] = {spec->hidden * (1 + spec->uses_mtp),
                             spec->deltanet.n_value_heads * spec->deltanet.value_dim,
                             spec->query_rank,
                             latent->rank,
                             latent->plain_dim,
                             latent->n_heads * latent->value_dim};
    backend_limits limits = {.rows = decoder_slice(side, chunk),
                             .context = context,
                             .latent = *latent,
                             .indexer = spec->indexer,
                             .deltanet = spec->deltanet};
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        limits.columns = size_max(limits.columns, inputs[i]);
    for (const layer_spec *layer = spec->layers; layer < spec->layers + spec_layers_in_use(spec);
         layer++) {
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

size_t decoder_working_bytes(const model_decoder *decoder, model_side side, size_t context,
                             size_t chunk)
{
    const backend *owner = decoder->sides[side];
    const backend_limits limits = limits_for(&decoder->spec, side, context, chunk);
    return decoder_buffer_cost(side, owner->ops->scratch_bytes(owner, &limits)) +
           pass_bytes(decoder, side, chunk, chunk) + state_bytes(decoder, side, context, chunk) +
           tree_bytes(decoder, side, context);
}

void decoder_cost(const model_decoder *decoder, plan_input *input)
{
    const backend_limits limits = limits_for(&decoder->spec, SIDE_HOST, 1, 1);
    size_t longest_row = size_max(limits.columns, limits.ffn_width) * sizeof(float);
    for (size_t i = 0; i < decoder->n_items; i++)
        longest_row = size_max(longest_row, resident_row_bytes(&decoder->items[i]));
    const expert_sources sources = decoder_expert_sources(decoder);
    input->taken += resident_staging_bytes(decoder->n_threads, longest_row);
    input->resident_bytes = decoder_resident_bytes_on(decoder, SIDE_HOST);
    input->taken += 2 * mem_cost(1); /* the most that their two buffers add */
    experts_cost(&sources, input);
}

weir_status decoder_reserve(const model_decoder *decoder, size_t context, size_t chunk,
                            weir_error *why)
{
    for (model_side side = 0; side < SIDE_COUNT && decoder->sides[side]; side++) {
        const backend_limits limits = limits_for(&decoder->spec, side, context, chunk);
        STATUS_TRY(decoder->sides[side]->ops->reserve(decoder->sides[side], &limits, why));
    }
    return WEIR_OK;
}

static weir_status check_device_matrices(const model_decoder *decoder, weir_error *why)
{
    STATUS_TRY(decoder_check_resident(decoder, why));
    for (size_t i = 0; i < spec_layers_in_use(&decoder->spec); i++)
        if (decoder_sends_experts(decoder, i))
            STATUS_TRY(decoder_check_experts(decoder, i, why));
    return WEIR_OK;
}

static weir_status load_items(model_decoder *decoder, resident_loader *loader, model_side side,
                              item_range items, backend_buffer **buffer, weir_error *why)
{
    return items.count
               ? resident_load(loader, decoder->sides[side], items.first, items.count, buffer, why)
               : WEIR_OK;
}

weir_status decoder_load(model_decoder *decoder, const expert_options *options,
                         resident_loader *loader, weir_error *why)
{
    const store_plan *plan = &decoder->plan;
    const expert_sources sources = decoder_expert_sources(decoder);
    const size_t held = options->device.most_held_bytes;
    loader->total = size_min(experts_routed_bytes(&sources),
                             plan->streams ? plan->cache_bytes + held : SIZE_MAX);
    for (size_t i = 0; i < decoder->n_items; i++)
        loader->total += decoder->items[i].source.extent.bytes;
    if (decoder->sides[SIDE_DEVICE])
        STATUS_TRY(check_device_matrices(decoder, why));
    STATUS_TRY(decoder_reserve(decoder, plan->context, plan->chunk, why));
    STATUS_TRY(load_items(decoder, loader, decoder_side_of(decoder, decoder->spec.n_layers),
                          items_of_ends(decoder), &decoder->ends, why));
    for (model_side side = 0; side < SIDE_COUNT; side++)
        STATUS_TRY(load_items(decoder, loader, side, items_of_layers(decoder, side),
                              &decoder->weights[side], why));
    if (experts_routed_bytes(&sources) == 0)
        return WEIR_OK;
    return experts_open(&decoder->experts, &sources, plan, options, loader, why);
}
