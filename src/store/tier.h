/* The experts that a device holds. Its slots start with the hottest, and then follow use: an expert
 * on its way from the host takes the slot of one that has proved far colder. Slots come in runs,
 * and the last run gives way when sequence state needs the room. Only the decoder's thread calls.
 */
#pragma once

#include "store/cache.h"
#include "store/resident.h"

typedef struct store_tier store_tier;

enum { TIER_RUN_SLOTS = 64 }; /* at most, in one run */

typedef struct {
    backend *device;
    mem_budget *budget;
    const store_layers *layers; /* these two outlive the tier */
    store_cache *cache;         /* has each expert's heat, and is told which are on the device */
    size_t first_layer;         /* the device runs this one and those after it */
    size_t bytes;               /* for slots, as the device charges them */
    size_t most_held_bytes;     /* of experts in them */
    size_t lasting_bytes;       /* of those, that a usual context leaves room for */
    bool restless;              /* for tests: any expert takes any other's slot */
    /* Is shown each expert that is about to lose its slot, and may queue its download. */
    void (*evacuate)(void *context, size_t id, backend_ref place);
    void *context;
} tier_options;

/* A slot holds an expert's parts end to end, as the file has them. */
size_t tier_part_offset(const store_expert *expert, size_t part);
static inline size_t tier_slot_bytes(const store_expert *expert)
{
    return tier_part_offset(expert, EXPERT_PARTS);
}

/* The copy of one part, either way, between the slot at `place` and one of the host's. */
op_copy tier_part_copy(const store_expert *expert, size_t part, backend_ref place,
                       const cache_slot *slot);

/* The matrices, with their offsets in a slot. */
backend_ffn tier_slot_layout(const store_expert *expert);

/* Of the device, whatever the slots. */
size_t tier_table_bytes(const store_layers *layers);

/* Makes the slots, and loads them. */
weir_status tier_open(store_tier **out, const tier_options *options, resident_loader *loader,
                      weir_error *why);
void tier_close(store_tier *tier);

/* Fills in the op's slots and its layout of a slot. */
void tier_describe(const store_tier *tier, size_t layer, op_slot_experts *op);

size_t tier_count_held(const store_tier *tier, size_t layer);
size_t tier_held_bytes(const store_tier *tier);

/* Whether the expert is in a slot that a usual context would take. */
bool tier_would_lose(const store_tier *tier, size_t id);

/* Gives the expert a slot if it deserves one, and queues the change to the table; the caller copies
 * it in. No queued op may use the slot's last expert, so `starts`, as for experts_begin, says which
 * of this layer's the pass's n_rows chose. Returns none if it gets no slot. */
backend_ref tier_admit(store_tier *tier, size_t id, const size_t *starts, size_t n_rows);

/* Frees the last run, after waiting for the device. False if there is none. */
bool tier_give_way(store_tier *tier);

/* Makes runs again, empty, where there is room. */
void tier_grow_back(store_tier *tier);
