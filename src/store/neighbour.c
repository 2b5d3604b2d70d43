/* Gives experts' memory back when other programs need it, and takes it again afterwards. The cache
 * grows only while three quarters of the headroom stay available, and shrinks below half of it. */
#include "store/store_state.h"

#define FASTEST_GROWTH 8e9 /* bytes a second, of another program */

/* From then on the layer is streamed. */
static size_t drop_resident_layer(expert_store *store)
{
    for (size_t i = store->sources.layers.count; i-- > 0;) {
        layer_state *layer = &store->layers[i];
        if (!layer->buffer || (store->round.open && store->round.layer == i))
            continue;
        store->options.host->ops->release(store->options.host, layer->buffer);
        layer->buffer = NULL;
        store->n_streamed_layers++;
        return store_layer_bytes(&store->sources.layers.at[i]);
    }
    return 0;
}

static size_t shed_some(expert_store *store)
{
    const size_t made = cache_bytes_made(store->cache);
    return cache_give_way(store->cache) ? made - cache_bytes_made(store->cache)
                                        : drop_resident_layer(store);
}

double neighbour_adjust(expert_store *store, size_t available)
{
    const size_t headroom = store->options.headroom, wanted = headroom / 4 * 3;
    if (available < headroom / 2)
        for (size_t freed; available < wanted && (freed = shed_some(store));)
            available += freed;
    const size_t made = cache_bytes_made(store->cache);
    const size_t allowance = made + available - size_min(available, wanted);
    cache_allow(store->cache, allowance);
    /* The cache may grow into that meanwhile, though more slowly. */
    const size_t slack = available - size_min(available, headroom / 8);
    return fmin(fmax((double)slack / (1.5 * FASTEST_GROWTH), 0.005), 0.25);
}
