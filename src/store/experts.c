#include "store/experts.h"

#include <stdlib.h>

#include "base/size.h"
#include "store/cache.h"
#include "store/fetcher.h"

typedef struct {
    size_t expert, first, count;
    float heat;
    cache_slot *slot;
} expert_need;

typedef struct {
    backend_buffer *buffer;
    backend_ref (*weights)[EXPERT_PARTS]; /* [expert] */
} resident_layer;

struct expert_store {
    expert_sources sources;
    backend *device;
    resident_layer *resident; /* [layer]; NULL when streaming */
    store_cache *cache;
    store_fetcher *fetcher;
    expert_counts counts;

    /* The round. Each array has room for a layer's experts. */
    size_t layer;
    expert_need *misses;
    size_t n_misses, n_started;
    backend_expert *ready;
    cache_slot **ready_slots;
    size_t n_ready;
    bool handed_out; /* the caller has the ready list */
};

size_t experts_routed_bytes(const expert_sources *sources)
{
    size_t bytes = 0;
    for (size_t i = 0; i < sources->n_layers; i++)
        if (sources->layers[i].n_experts)
            bytes += sources->layers[i].n_experts * store_expert_bytes(sources->layers[i].experts);
    return bytes;
}

static size_t most_experts(const expert_sources *sources)
{
    size_t most = 0;
    for (size_t i = 0; i < sources->n_layers; i++)
        most = size_max(most, sources->layers[i].n_experts);
    return most;
}

void experts_cost(const expert_sources *sources, plan_input *input)
{
    /* Bounds on the tables: for each expert, for each layer, and for the round and the fetcher. */
    enum { EXPERT_TABLES = 512, LAYER_TABLES = 4 * MEM_PAGE, ROUND_TABLES = 2048 };
    if (!most_experts(sources))
        return;
    size_t tables = 64 * KIB + most_experts(sources) * ROUND_TABLES;
    for (size_t i = 0; i < sources->n_layers; i++)
        tables += sources->layers[i].n_experts * EXPERT_TABLES + LAYER_TABLES;
    input->all_experts_bytes = experts_routed_bytes(sources) + tables;
    input->stream_bytes = tables;
    input->read_buffer_bytes = cache_read_buffer_cost(sources->layers, sources->n_layers);
}

static weir_status load_layer(resident_layer *out, const store_layer *layer,
                              resident_loader *loader, weir_error *why)
{
    out->weights = mem_alloc(loader->budget, layer->n_experts, sizeof *out->weights);
    resident_item *items =
        mem_alloc(loader->budget, layer->n_experts * EXPERT_PARTS, sizeof *items);
    if (!out->weights || !items) {
        mem_free(items);
        return status_no_memory(why, "the experts");
    }
    size_t n_items = 0;
    for (size_t part = 0; part < EXPERT_PARTS; part++) { /* in the order that stacked files have */
        for (size_t expert = 0; expert < layer->n_experts; expert++) {
            items[n_items] =
                (resident_item){.source = store_expert_part(&layer->experts[expert], part),
                                .out = &out->weights[expert][part]};
            n_items += items[n_items].source.extent.bytes > 0;
        }
    }
    const weir_status status = resident_load(loader, items, n_items, &out->buffer, why);
    mem_free(items);
    return status;
}

static weir_status fill_store(expert_store *store, const store_plan *plan, resident_loader *loader,
                              weir_error *why)
{
    const expert_sources *sources = &store->sources;
    mem_budget *budget = loader->budget;
    store->misses = mem_alloc(budget, most_experts(sources), sizeof *store->misses);
    store->ready = mem_alloc(budget, most_experts(sources), sizeof *store->ready);
    store->ready_slots = mem_alloc(budget, most_experts(sources), sizeof *store->ready_slots);
    if (!store->misses || !store->ready || !store->ready_slots)
        return status_no_memory(why, "the experts");
    if (plan->streams) {
        const cache_options options = {store->device,     budget,
                                       sources->layers,   sources->n_layers,
                                       plan->cache_bytes, plan->n_read_buffers};
        STATUS_TRY(fetcher_open(&store->fetcher, budget, sources->files, sources->n_files, why));
        return cache_open(&store->cache, &options, why);
    }
    store->resident = mem_alloc(budget, sources->n_layers, sizeof *store->resident);
    if (!store->resident)
        return status_no_memory(why, "the experts");
    for (size_t i = 0; i < sources->n_layers; i++)
        if (sources->layers[i].n_experts)
            STATUS_TRY(load_layer(&store->resident[i], &sources->layers[i], loader, why));
    return WEIR_OK;
}

weir_status experts_open(expert_store **out, const expert_sources *sources, const store_plan *plan,
                         resident_loader *loader, weir_error *why)
{
    expert_store *store = mem_alloc(loader->budget, 1, sizeof *store);
    if (!store)
        return status_no_memory(why, "the experts");
    store->sources = *sources;
    store->device = loader->device;
    const weir_status status = fill_store(store, plan, loader, why);
    if (status == WEIR_OK)
        *out = store;
    else
        experts_close(store);
    return status;
}

void experts_close(expert_store *store)
{
    if (!store)
        return;
    for (size_t i = 0; store->resident && i < store->sources.n_layers; i++) {
        store->device->ops->release(store->device, store->resident[i].buffer);
        mem_free(store->resident[i].weights);
    }
    mem_free(store->resident);
    fetcher_close(store->fetcher);
    cache_close(store->cache);
    mem_free(store->ready_slots);
    mem_free(store->ready);
    mem_free(store->misses);
    mem_free(store);
}

static const store_expert *source_of(const expert_store *store, const expert_need *need)
{
    return &store->sources.layers[store->layer].experts[need->expert];
}

static void make_ready(expert_store *store, const expert_need *need)
{
    const store_expert *source = source_of(store, need);
    const backend_ffn ffn =
        need->slot ? fetcher_place(source, need->slot->buffer)
                   : store_place_expert(source, store->resident[store->layer].weights[need->expert],
                                        false);
    store->ready[store->n_ready] = (backend_expert){ffn, need->first, need->count};
    store->ready_slots[store->n_ready++] = need->slot;
}

static int colder_first(const void *a, const void *b)
{
    const expert_need *x = a, *y = b;
    return x->heat != y->heat ? (x->heat > y->heat ? 1 : -1) : (x->expert > y->expert ? 1 : -1);
}

static void start_reads(expert_store *store)
{
    for (; store->n_started < store->n_misses && fetcher_in_flight(store->fetcher) < FETCHER_DEPTH;
         store->n_started++) {
        expert_need *need = &store->misses[store->n_started];
        if (!(need->slot = cache_claim(store->cache, store->layer, need->expert)))
            return;
        fetcher_add(store->fetcher, source_of(store, need), need->slot->host, store->n_started);
    }
}

void experts_begin(expert_store *store, size_t layer, const size_t *starts,
                   const backend_choice *choices, size_t n_rows)
{
    store->layer = layer;
    store->n_misses = store->n_started = store->n_ready = 0;
    store->handed_out = false;
    if (store->cache)
        cache_age(store->cache, layer, n_rows);
    for (size_t expert = 0; expert < store->sources.layers[layer].n_experts; expert++) {
        expert_need need = {expert, starts[expert], starts[expert + 1] - starts[expert], 0, NULL};
        if (need.count == 0)
            continue;
        if (store->cache) {
            for (size_t i = need.first; i < need.first + need.count; i++)
                cache_count(store->cache, layer, expert, n_rows - 1 - (size_t)choices[i].index);
            need.heat = cache_heat(store->cache, layer, expert);
            need.slot = cache_find(store->cache, layer, expert);
        }
        if (store->cache && !need.slot)
            store->misses[store->n_misses++] = need;
        else
            make_ready(store, &need);
    }
    store->counts.lookups += store->n_ready + store->n_misses;
    store->counts.hits += store->n_ready;
    /* The hottest come last, when the hits have been computed and their slots can be had. */
    qsort(store->misses, store->n_misses, sizeof *store->misses, colder_first);
    if (store->n_misses) {
        start_reads(store);
        fetcher_start(store->fetcher);
    }
}

static void take_back_ready(expert_store *store)
{
    for (size_t i = 0; i < store->n_ready; i++)
        if (store->ready_slots[i])
            store->ready_slots[i]->busy = false;
    store->n_ready = 0;
}

/* A slot whose read failed stays empty. */
static void land(expert_store *store, fetch_result result)
{
    const expert_need *need = &store->misses[result.tag];
    if (result.status == WEIR_OK)
        cache_fill(store->cache, store->layer, need->expert, need->slot);
    make_ready(store, need);
}

weir_status experts_next(expert_store *store, const backend_expert **list, size_t *count,
                         weir_error *why)
{
    if (store->handed_out)
        take_back_ready(store);
    store->handed_out = true;
    for (fetch_result result; store->n_misses;) {
        start_reads(store);
        if (!fetcher_poll(store->fetcher, store->n_ready == 0, &result, why))
            break;
        land(store, result);
        if (result.status != WEIR_OK) {
            experts_abandon(store);
            return result.status;
        }
    }
    *list = store->ready;
    *count = store->n_ready;
    return WEIR_OK;
}

void experts_abandon(expert_store *store)
{
    for (fetch_result result; store->fetcher && fetcher_poll(store->fetcher, true, &result, NULL);)
        land(store, result);
    take_back_ready(store);
    store->n_misses = 0;
}

expert_counts experts_counts(const expert_store *store)
{
    expert_counts counts = store->counts;
    counts.disk_bytes = store->fetcher ? fetcher_bytes_read(store->fetcher) : 0;
    return counts;
}
