/* Opens and closes the expert store. */
#include "base/clock.h"
#include "base/system.h"
#include "store/store_state.h"

size_t experts_routed_bytes(const expert_sources *sources)
{
    size_t bytes = 0;
    for (size_t i = 0; i < sources->layers.count; i++)
        bytes += store_layer_bytes(&sources->layers.at[i]);
    return bytes;
}

void experts_cost(const expert_sources *sources, plan_input *input)
{
    /* Bounds on the tables: for each expert, for each layer, and for the round and the fetcher. */
    enum {
        EXPERT_TABLES = 512,
        LAYER_TABLES = 4 * MEM_PAGE,
        ROUND_TABLES = 2048,
        FILE_TABLES = 4096
    };
    const store_layers *layers = &sources->layers;
    if (!layers->stride)
        return;
    const size_t tables = 160 * KIB + layers->stride * ROUND_TABLES + layers->count * LAYER_TABLES +
                          store_count_ids(layers) * EXPERT_TABLES + sources->n_files * FILE_TABLES;
    input->all_experts_bytes = experts_routed_bytes(sources) + tables;
    input->stream_bytes = tables;
    input->read_buffer_bytes = cache_read_buffer_cost(layers);
}

static weir_status load_layer(layer_state *out, const store_layer *layer, backend *host,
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
    const weir_status status = resident_load(loader, host, items, n_items, &out->buffer, why);
    mem_free(items);
    return status;
}

/* A layer that would leave the machine short of memory is not loaded, and so is streamed. */
static weir_status load_layers(expert_store *store, resident_loader *loader, weir_error *why)
{
    const store_layers *layers = &store->sources.layers;
    for (size_t i = 0; i < layers->count; i++) {
        const size_t bytes = store_layer_bytes(&layers->at[i]);
        if (bytes && store->options.available_bytes() >= bytes + store->options.headroom / 2)
            STATUS_TRY(
                load_layer(&store->layers[i], &layers->at[i], store->options.host, loader, why));
        store->n_streamed_layers -= !bytes || store->layers[i].buffer;
    }
    return WEIR_OK;
}

/* For the experts that the device lacks, and those that a usual context will push off it. */
static size_t slots_wanted_bytes(const expert_store *store)
{
    const store_layers *layers = &store->sources.layers;
    size_t bytes = 0;
    for (size_t layer = 0; layer < layers->count; layer++) {
        for (size_t expert = 0; expert < layers->at[layer].n_experts; expert++) {
            const size_t id = store_expert_id(layers, layer, expert);
            if (!cache_is_on_device(store->cache, id) || tier_would_lose(store->tier, id))
                bytes += mem_cost(fetcher_slot_bytes(layers->at[layer].experts));
        }
    }
    return bytes;
}

/* With no heat at all, the first few tokens would empty the device's slots, and the host's would
 * not be warmed. */
static void assume_some_heat(expert_store *store)
{
    const store_layers *layers = &store->sources.layers;
    for (size_t layer = 0; layer < layers->count; layer++) {
        for (size_t expert = 0; expert < layers->at[layer].n_experts; expert++) {
            const size_t id = store_expert_id(layers, layer, expert);
            if (cache_lasting_heat(store->cache, id) == 0)
                cache_restore_heat(store->cache, id, 2 / (float)layers->at[layer].n_experts);
        }
    }
}

static weir_status fill_device(expert_store *store, resident_loader *loader, weir_error *why)
{
    const expert_device *device = &store->options.device;
    const tier_options options = {.device = device->backend,
                                  .budget = store->budget,
                                  .layers = &store->sources.layers,
                                  .cache = store->cache,
                                  .first_layer = device->first_layer,
                                  .bytes = device->bytes,
                                  .most_held_bytes = device->most_held_bytes,
                                  .lasting_bytes = device->lasting_bytes,
                                  .restless = device->restless,
                                  .evacuate = device_rounds_evacuate,
                                  .context = store};
    assume_some_heat(store);
    STATUS_TRY(sender_open(&store->sender, &options, device->n_sender_slots, why));
    return tier_open(&store->tier, &options, loader, why);
}

/* A few dozen tokens fill the cache. Left until then, its pages would be cleared one read at a
 * time, with the disk waiting; here every thread shares the work. */
static weir_status make_slots(expert_store *store, bool are_filled, resident_loader *loader,
                              weir_error *why)
{
    if (!cache_make_read_buffers(store->cache))
        return status_no_memory(why, "the expert cache");
    const size_t wanted = store->tier ? slots_wanted_bytes(store) : SIZE_MAX;
    for (size_t made = 1; made;) {
        const size_t available = store->options.available_bytes();
        cache_allow(store->cache, cache_bytes_made(store->cache) + available -
                                      size_min(available, store->options.headroom));
        made = cache_bytes_made(store->cache) < wanted
                   ? cache_make_ahead(store->cache, loader->team, 128 * MIB)
                   : 0;
        loader->done += are_filled ? 0 : made;
        if (loader->progress &&
            !loader->progress(loader->progress_context, WEIR_STAGE_LOAD,
                              made || are_filled ? size_min(loader->done, loader->total)
                                                 : loader->total,
                              loader->total))
            return status_fail(why, WEIR_CANCELLED, "loading was cancelled");
    }
    return WEIR_OK;
}

/* Reads the layer's experts that no device holds into slots, as far as there are any. */
static weir_status fill_slots(expert_store *store, size_t index, resident_loader *loader,
                              weir_error *why)
{
    const store_layers *layers = &store->sources.layers;
    const store_layer *layer = &layers->at[index];
    const size_t first_id = store_expert_id(layers, index, 0);
    expert_places *places = mem_alloc(loader->budget, layer->n_experts, sizeof *places);
    if (!places)
        return status_no_memory(why, "the experts");
    for (size_t expert = 0; expert < layer->n_experts; expert++) {
        const cache_slot *slot = !cache_is_on_device(store->cache, first_id + expert)
                                     ? cache_claim(store->cache, first_id + expert, CLAIM_SPARE)
                                     : NULL;
        for (size_t part = 0; slot && part < EXPERT_PARTS; part++)
            places[expert][part] =
                (backend_ref){slot->buffer, fetcher_part_offset(&layer->experts[expert], part)};
    }
    const weir_status status =
        resident_fill_experts(loader, store->options.host, layer, places, why);
    for (size_t expert = 0; expert < layer->n_experts; expert++)
        if (places[expert][0].buffer)
            cache_end_read(store->cache, cache_find(store->cache, first_id + expert),
                           status == WEIR_OK);
    mem_free(places);
    return status;
}

static bool allocate_tables(expert_store *store)
{
    const store_layers *layers = &store->sources.layers;
    expert_round *round = &store->round;
    store->layers = mem_alloc(store->budget, layers->count, sizeof *store->layers);
    round->misses = mem_alloc(store->budget, layers->stride, sizeof *round->misses);
    round->landed = mem_alloc(store->budget, layers->stride, sizeof *round->landed);
    round->list = mem_alloc(store->budget, layers->stride, sizeof *round->list);
    store->guesses.list = mem_alloc(store->budget, layers->stride, sizeof *store->guesses.list);
    store->evacuees =
        mem_alloc(store->budget, size_max(layers->stride, TIER_RUN_SLOTS), sizeof *store->evacuees);
    return store->evacuees && store->layers && round->misses && round->landed && round->list &&
           store->guesses.list;
}

static bool give_way(void *context)
{
    expert_store *store = context;
    pthread_mutex_lock(&store->lock);
    bool gave;
    while (!(gave = cache_give_way(store->cache))) {
        if (rounds_drop_guesses(store))
            continue;
        if (!store->n_reading)
            break;
        pthread_cond_wait(&store->landing, &store->lock);
    }
    pthread_mutex_unlock(&store->lock);
    return gave;
}

static weir_status fill_store(expert_store *store, const store_plan *plan, resident_loader *loader,
                              weir_error *why)
{
    const expert_sources *sources = &store->sources;
    const expert_options *options = &store->options;
    const copies_options files = {store->budget,    &sources->layers, sources->files,
                                  sources->n_files, options->mirrors, options->n_mirrors,
                                  &store->notices};
    const cache_options slots = {options->host,    options->device.backend, store->budget,
                                 &sources->layers, plan->cache_bytes,       store->n_read_buffers};
    if (!allocate_tables(store))
        return status_no_memory(why, "the experts");
    STATUS_TRY(fetcher_open(&store->fetcher, &files, why));
    STATUS_TRY(cache_open(&store->cache, &slots, why));
    if (plan->streams && options->history_folder)
        STATUS_TRY(history_open(&store->history, options->history_folder, &files, store->cache,
                                copies_digests(fetcher_copies(store->fetcher)), why));
    if (options->device.backend)
        STATUS_TRY(fill_device(store, loader, why));
    STATUS_TRY(plan->streams ? make_slots(store, !plan->reads_disk, loader, why)
                             : load_layers(store, loader, why));
    for (size_t i = 0; plan->streams && !plan->reads_disk && i < sources->layers.count; i++)
        STATUS_TRY(fill_slots(store, i, loader, why));
    store->round.quiet_since = clock_seconds();
    store->reader_runs = system_start_thread(&store->reader, reader_main, store) == 0;
    return store->reader_runs ? WEIR_OK : status_no_memory(why, "the thread that reads experts");
}

weir_status experts_open(expert_store **out, const expert_sources *sources, const store_plan *plan,
                         const expert_options *options, resident_loader *loader, weir_error *why)
{
    expert_store *store = mem_alloc(loader->budget, 1, sizeof *store);
    if (!store)
        return status_no_memory(why, "the experts");
    store->sources = *sources;
    store->options = *options;
    store->budget = loader->budget;
    store->n_streamed_layers = sources->layers.count;
    /* Resident experts need buffers only once a layer has been given up, which pays for them. */
    store->n_read_buffers = plan->streams ? plan->n_read_buffers
                                          : size_min(FETCHER_DEPTH, sources->layers.stride / 4 + 1);
    pthread_mutex_init(&store->lock, NULL);
    pthread_cond_init(&store->landing, NULL);
    const weir_status status = fill_store(store, plan, loader, why);
    if (status != WEIR_OK) {
        experts_close(store);
        return status;
    }
    store->budget->reclaim = give_way;
    store->budget->reclaim_context = store;
    *out = store;
    return WEIR_OK;
}

void experts_stop(expert_store *store)
{
    if (!store || !store->reader_runs)
        return;
    pthread_mutex_lock(&store->lock);
    store->closing = true;
    pthread_mutex_unlock(&store->lock);
    fetcher_wake(store->fetcher);
    pthread_join(store->reader, NULL);
    store->reader_runs = false;
}

void experts_close(expert_store *store)
{
    if (!store)
        return;
    experts_stop(store);
    store->budget->reclaim = NULL;
    for (size_t i = 0; store->layers && i < store->sources.layers.count; i++) {
        store->options.host->ops->release(store->options.host, store->layers[i].buffer);
        mem_free(store->layers[i].weights);
    }
    tier_close(store->tier);
    sender_close(store->sender);
    history_close(&store->history);
    fetcher_close(store->fetcher);
    cache_close(store->cache);
    mem_free(store->guesses.list);
    mem_free(store->evacuees);
    mem_free(store->round.list);
    mem_free(store->round.landed);
    mem_free(store->round.misses);
    mem_free(store->layers);
    pthread_cond_destroy(&store->landing);
    pthread_mutex_destroy(&store->lock);
    mem_free(store);
}

size_t experts_bytes_to_spare(expert_store *store)
{
    pthread_mutex_lock(&store->lock);
    const size_t bytes = cache_bytes_to_spare(store->cache);
    pthread_mutex_unlock(&store->lock);
    return bytes;
}

const char *experts_take_notice(expert_store *store)
{
    return notices_take(&store->notices);
}

expert_counts experts_counts(expert_store *store)
{
    pthread_mutex_lock(&store->lock);
    expert_counts counts = store->counts;
    counts.device_bytes = store->tier ? tier_held_bytes(store->tier) : 0;
    counts.held_bytes = cache_bytes_made(store->cache);
    for (size_t i = 0; i < store->sources.layers.count; i++)
        if (store->layers[i].buffer)
            counts.held_bytes += store_layer_bytes(&store->sources.layers.at[i]);
    pthread_mutex_unlock(&store->lock);
    return counts;
}
