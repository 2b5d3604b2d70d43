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
    backend *device = store->options.device.backend;
    weir_status status = WEIR_OK;
    size_t n_left = 0;
    for (size_t i = 0; i < *count && status == WEIR_OK; i++) {
        const size_t id = round->landed[round->n_taken_back + i];
        const bool pays = round->list[i].count >= least_rows;
        const size_t n_evacuees = store->n_evacuees;
        /* One trade that does not pay for itself hides behind the CPU's work. */
        const backend_ref place = pays || !round->has_admitted
                                      ? tier_admit(store->tier, id, round->starts, op->n_rows)
                                      : (backend_ref){0};
        round->has_admitted |= place.buffer != NULL;
        if (!pays && !place.buffer) {
            round->list[n_left++] = round->list[i];
            continue;
        }
        cache_slot *slot = cache_find(store->cache, id);
        cache_pin_for_device(store->cache, slot);
        const backend_event vacated =
            store->n_evacuees > n_evacuees ? device->ops->record(device) : 0;
        status = sender_add(store->sender, op, id, slot, place, vacated, why);
    }
    sender_flush(store->sender, op);
    *count = n_left;
    return status;
}

void device_rounds_evacuate(void *context, size_t id, backend_ref place)
{
    expert_store *store = context;
    backend *device = store->options.device.backend;
    const store_expert *expert = store_expert_at(&store->sources.layers, id);
    pthread_mutex_lock(&store->lock);
    cache_slot *slot =
        cache_find(store->cache, id) ? NULL : cache_claim(store->cache, id, CLAIM_LASTING);
    pthread_mutex_unlock(&store->lock);
    if (!slot)
        return;
    cache_pin_for_device(store->cache, slot);
    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        const op_copy copy = tier_part_copy(expert, part, place, slot);
        if (copy.bytes)
            device->ops->download(device, &copy);
    }
    store->evacuees[store->n_evacuees++] = id;
}

void device_rounds_end_evacuation(expert_store *store, bool arrived)
{
    while (store->n_evacuees) {
        const size_t id = store->evacuees[--store->n_evacuees];
        cache_end_copy(store->cache, cache_find(store->cache, id), arrived);
    }
}

bool experts_give_way_on_device(expert_store *store)
{
    if (!store || !store->tier || !tier_give_way(store->tier))
        return false;
    const bool arrived = backend_finish(store->options.device.backend, NULL) == WEIR_OK;
    pthread_mutex_lock(&store->lock);
    device_rounds_end_evacuation(store, arrived);
    pthread_mutex_unlock(&store->lock);
    return true;
}

void experts_grow_back_on_device(expert_store *store)
{
    if (store && store->tier)
        tier_grow_back(store->tier);
}
