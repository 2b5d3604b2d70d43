/* The part of a round that a device takes. */
#include "store/store_state.h"

void experts_describe_slots(const expert_store *store, size_t layer, op_slot_experts *op)
{
    tier_describe(store->tier, layer, op);
}

size_t experts_count_on_device(const expert_store *store, size_t layer)
{
    return store->tier ? tier_count_held(store->tier, layer) : 0;
}

void experts_count_unseen(expert_store *store, size_t n_lookups)
{
    pthread_mutex_lock(&store->lock);
    store->counts.lookups += n_lookups;
    store->counts.hits += n_lookups;
    store->counts.device_hits += n_lookups;
    pthread_mutex_unlock(&store->lock);
}

double experts_link_rate(const expert_store *store)
{
    return sender_rate(store->sender);
}

/* The listed slots are held, so they need no lock; and the device's ops may take from the budget,
 * which would want it. */
weir_status experts_send(expert_store *store, const op_slot_experts *op, size_t least_rows,
                         size_t *count, weir_error *why)
{
    expert_round *round = &store->round;
    weir_status status = WEIR_OK;
    size_t n_left = 0;
    for (size_t i = 0; i < *count && status == WEIR_OK; i++) {
        const size_t id = round->landed[round->n_taken_back + i];
        const bool pays = round->list[i].count >= least_rows;
        /* One copy that does not pay for itself hides behind the CPU's work. */
        backend_ref place = {0};
        if (pays || !round->has_admitted)
            status = tier_admit(store->tier, id, round->starts, &place, why);
        if (status != WEIR_OK)
            break;
        round->has_admitted |= place.buffer != NULL;
        if (!pays && !place.buffer) {
            round->list[n_left++] = round->list[i];
            continue;
        }
        cache_slot *slot = cache_find(store->cache, id);
        cache_pin_for_device(store->cache, slot);
        status = sender_add(store->sender, op, id, slot, place, why);
    }
    sender_flush(store->sender, op);
    *count = n_left;
    return status;
}

weir_status device_rounds_evacuate(void *context, size_t id, backend_ref place, weir_error *why)
{
    expert_store *store = context;
    backend *device = store->options.device.backend;
    const store_expert *expert = store_expert_at(&store->sources.layers, id);
    pthread_mutex_lock(&store->lock);
    cache_slot *slot =
        cache_find(store->cache, id) ? NULL : cache_claim(store->cache, id, CLAIM_LASTING);
    pthread_mutex_unlock(&store->lock);
    if (!slot)
        return WEIR_OK;
    cache_pin_for_device(store->cache, slot);
    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        const op_copy copy = tier_part_copy(expert, part, place, slot);
        if (copy.bytes)
            device->ops->download(device, &copy);
    }
    const weir_status status = backend_finish(device, why);
    pthread_mutex_lock(&store->lock);
    cache_end_copy(store->cache, slot, status == WEIR_OK);
    pthread_mutex_unlock(&store->lock);
    return status;
}

bool experts_give_way_on_device(expert_store *store)
{
    return store && store->tier && tier_give_way(store->tier);
}

void experts_grow_back_on_device(expert_store *store)
{
    if (store && store->tier)
        tier_grow_back(store->tier);
}
