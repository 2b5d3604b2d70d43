#include "store/cache.h"

#include "base/maths.h"
#include "base/size.h"
#include "store/fetcher.h"

#define DECAY_PER_TOKEN (0.693147f / 32) /* a use counts half after 32 tokens */

typedef struct {
    cache_slot *slots; /* [quota] */
    size_t quota, n_made;
    cache_slot **slot_of; /* [expert] */
    float *heat;          /* [expert] */
} layer_cache;

struct store_cache {
    cache_options options;
    cache_slot read_buffers[FETCHER_DEPTH];
    layer_cache layers[];
};

static size_t slot_bytes(const store_layer *layer)
{
    return layer->n_experts ? fetcher_slot_bytes(layer->experts) : 0;
}

static size_t largest_slot_bytes(const store_layer *layers, size_t n_layers)
{
    size_t bytes = 0;
    for (size_t i = 0; i < n_layers; i++)
        bytes = size_max(bytes, slot_bytes(&layers[i]));
    return bytes;
}

size_t cache_slot_cost(const store_layer *layer)
{
    return layer->n_experts ? mem_cost(slot_bytes(layer)) : 0;
}

size_t cache_read_buffer_cost(const store_layer *layers, size_t n_layers)
{
    return mem_cost(largest_slot_bytes(layers, n_layers));
}

static void unmake_slot(store_cache *cache, cache_slot *slot)
{
    if (slot->buffer)
        cache->options.device->ops->unpin(cache->options.device, slot->buffer);
    mem_free(slot->host);
    *slot = (cache_slot){0};
}

static bool make_slot(store_cache *cache, cache_slot *slot, size_t bytes)
{
    backend *device = cache->options.device;
    uint8_t *host = mem_alloc_pages(cache->options.budget, bytes);
    backend_buffer *buffer = host ? device->ops->pin(device, host, bytes) : NULL;
    if (buffer)
        *slot = (cache_slot){.host = host, .buffer = buffer, .expert = CACHE_NO_EXPERT};
    else
        mem_free(host);
    return buffer != NULL;
}

static float slot_heat(const layer_cache *layer, const cache_slot *slot)
{
    return slot->expert == CACHE_NO_EXPERT ? -1 : layer->heat[slot->expert];
}

static cache_slot *coldest_idle(const layer_cache *layer)
{
    cache_slot *coldest = NULL;
    for (size_t i = 0; i < layer->quota; i++) {
        cache_slot *slot = &layer->slots[i];
        if (slot->host && !slot->busy &&
            (!coldest || slot_heat(layer, slot) < slot_heat(layer, coldest)))
            coldest = slot;
    }
    return coldest;
}

static void evict(layer_cache *layer, cache_slot *slot)
{
    if (slot->expert != CACHE_NO_EXPERT)
        layer->slot_of[slot->expert] = NULL;
    slot->expert = CACHE_NO_EXPERT;
}

/* Frees the coldest slot of the layer that has the most. */
static bool give_way(void *context)
{
    store_cache *cache = context;
    layer_cache *fullest = NULL;
    cache_slot *victim = NULL;
    for (layer_cache *layer = cache->layers; layer < cache->layers + cache->options.n_layers;
         layer++) {
        cache_slot *slot = !fullest || layer->n_made > fullest->n_made ? coldest_idle(layer) : NULL;
        if (slot) {
            fullest = layer;
            victim = slot;
        }
    }
    if (!victim)
        return false;
    evict(fullest, victim);
    unmake_slot(cache, victim);
    fullest->n_made--;
    return true;
}

/* Deals slots to the layers in turn, so that quotas differ by at most one. */
static void deal_quotas(store_cache *cache)
{
    size_t left = cache->options.cache_bytes;
    for (bool dealt = true; dealt;) {
        dealt = false;
        for (size_t i = 0; i < cache->options.n_layers; i++) {
            const store_layer *layer = &cache->options.layers[i];
            if (cache->layers[i].quota == layer->n_experts || cache_slot_cost(layer) > left)
                continue;
            cache->layers[i].quota++;
            left -= cache_slot_cost(layer);
            dealt = true;
        }
    }
}

static bool allocate_tables(store_cache *cache)
{
    const cache_options *options = &cache->options;
    for (size_t i = 0; i < options->n_layers; i++) {
        layer_cache *layer = &cache->layers[i];
        const size_t n_experts = options->layers[i].n_experts;
        layer->slots = mem_alloc(options->budget, layer->quota, sizeof *layer->slots);
        layer->slot_of = mem_alloc(options->budget, n_experts, sizeof *layer->slot_of);
        layer->heat = mem_alloc(options->budget, n_experts, sizeof *layer->heat);
        if (!layer->slots || !layer->slot_of || !layer->heat)
            return false;
    }
    for (size_t i = 0; i < options->n_read_buffers; i++) {
        if (!make_slot(cache, &cache->read_buffers[i],
                       largest_slot_bytes(options->layers, options->n_layers)))
            return false;
        cache->read_buffers[i].is_read_buffer = true;
    }
    return true;
}

weir_status cache_open(store_cache **out, const cache_options *options, weir_error *why)
{
    store_cache *cache =
        mem_alloc(options->budget, 1, sizeof *cache + options->n_layers * sizeof(layer_cache));
    if (!cache)
        return status_no_memory(why, "the expert cache");
    cache->options = *options;
    deal_quotas(cache);
    if (!allocate_tables(cache)) {
        cache_close(cache);
        return status_no_memory(why, "the expert cache");
    }
    options->budget->reclaim = give_way;
    options->budget->reclaim_context = cache;
    *out = cache;
    return WEIR_OK;
}

void cache_close(store_cache *cache)
{
    if (!cache)
        return;
    cache->options.budget->reclaim = NULL;
    for (size_t i = 0; i < cache->options.n_read_buffers; i++)
        unmake_slot(cache, &cache->read_buffers[i]);
    for (size_t i = 0; i < cache->options.n_layers; i++) {
        layer_cache *layer = &cache->layers[i];
        for (size_t slot = 0; layer->slots && slot < layer->quota; slot++)
            unmake_slot(cache, &layer->slots[slot]);
        mem_free(layer->slots);
        mem_free(layer->slot_of);
        mem_free(layer->heat);
    }
    mem_free(cache);
}

void cache_age(store_cache *cache, size_t layer, size_t n_rows)
{
    const float kept = maths_exp(-DECAY_PER_TOKEN * (float)n_rows);
    for (size_t expert = 0; expert < cache->options.layers[layer].n_experts; expert++)
        cache->layers[layer].heat[expert] *= kept;
}

void cache_count(store_cache *cache, size_t layer, size_t expert, size_t age)
{
    cache->layers[layer].heat[expert] += maths_exp(-DECAY_PER_TOKEN * (float)age);
}

float cache_heat(const store_cache *cache, size_t layer, size_t expert)
{
    return cache->layers[layer].heat[expert];
}

cache_slot *cache_find(store_cache *cache, size_t layer, size_t expert)
{
    cache_slot *slot = cache->layers[layer].slot_of[expert];
    if (slot)
        slot->busy = true;
    return slot;
}

/* A new slot, if the quota and the budget have room without anything giving way. */
static cache_slot *grow(store_cache *cache, size_t index)
{
    layer_cache *layer = &cache->layers[index];
    const store_layer *source = &cache->options.layers[index];
    if (layer->n_made == layer->quota ||
        mem_available(cache->options.budget) < cache_slot_cost(source))
        return NULL;
    cache_slot *slot = layer->slots;
    while (slot->host)
        slot++;
    if (!make_slot(cache, slot, slot_bytes(source)))
        return NULL;
    layer->n_made++;
    return slot;
}

cache_slot *cache_claim(store_cache *cache, size_t layer, size_t expert)
{
    layer_cache *own = &cache->layers[layer];
    cache_slot *slot = grow(cache, layer);
    if (!slot) {
        cache_slot *coldest = coldest_idle(own);
        if (coldest && slot_heat(own, coldest) < own->heat[expert]) {
            evict(own, coldest);
            slot = coldest;
        }
    }
    for (size_t i = 0; !slot && i < cache->options.n_read_buffers; i++)
        if (!cache->read_buffers[i].busy)
            slot = &cache->read_buffers[i];
    if (slot)
        slot->busy = true;
    return slot;
}

void cache_fill(store_cache *cache, size_t layer, size_t expert, cache_slot *slot)
{
    if (slot->is_read_buffer)
        return;
    slot->expert = (int32_t)expert;
    cache->layers[layer].slot_of[expert] = slot;
}
