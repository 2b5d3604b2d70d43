/* Where each expert is, at one instant. */
#include "store/store_state.h"

static weir_expert_place place_of(const expert_store *store, size_t layer, size_t id)
{
    if (cache_is_on_device(store->cache, id))
        return WEIR_EXPERT_ON_DEVICE;
    if (store->layers[layer].buffer)
        return WEIR_EXPERT_IN_MEMORY;
    const cache_slot *slot = cache_find(store->cache, id);
    return !slot           ? WEIR_EXPERT_ON_DISK
           : slot->reading ? WEIR_EXPERT_BEING_READ
                           : WEIR_EXPERT_IN_MEMORY;
}

void experts_map(expert_store *store, weir_expert_state *states)
{
    const store_layers *layers = &store->sources.layers;
    pthread_mutex_lock(&store->lock);
    for (size_t layer = 0; layer < layers->count; layer++) {
        for (size_t expert = 0; expert < layers->stride; expert++) {
            const size_t id = store_expert_id(layers, layer, expert);
            states[id] = expert < layers->at[layer].n_experts
                             ? (weir_expert_state){place_of(store, layer, id),
                                                   cache_recent_heat(store->cache, id),
                                                   cache_count_reads(store->cache, id)}
                             : (weir_expert_state){.place = WEIR_EXPERT_ABSENT};
        }
    }
    pthread_mutex_unlock(&store->lock);
}
