#include "store/tier.h"

#include <stdlib.h>

#include "store/fetcher.h"
#include "store/heat.h"

#define RUN_BYTES (128 * MIB)
enum { LEAST_RUNS = 32, PART_ALIGNMENT = 16 };
enum {
    LONG_PASS_ROWS = 128
}; /* renew a sixth of the lasting heat; no batch or draft has so many */

typedef struct {
    backend_buffer *buffer; /* NULL while it has given way */
    size_t slot_bytes, n_slots;
    int32_t experts[TIER_RUN_SLOTS];
} slot_run;

typedef struct {
    size_t slot_bytes, n_held;
    float coldest;     /* about the least heat that any slot of this size had, when last sought */
    bool in_long_pass; /* it was sought in one, and so among fewer slots */
} tier_layer;

struct store_tier {
    tier_options options;
    backend_ref *places;    /* [id] */
    backend_buffer *pinned; /* the same memory, if the device could pin it */
    backend_buffer *table;  /* the device's copy */
    slot_run *runs;
    size_t n_runs, n_made, capacity;
    size_t held_bytes;
    tier_layer layers[];
};

size_t tier_part_offset(const store_expert *expert, size_t part)
{
    size_t offset = 0;
    for (size_t i = 0; i < part; i++)
        offset += size_round_up(store_expert_part(expert, i).extent.bytes, PART_ALIGNMENT);
    return offset;
}

op_copy tier_part_copy(const store_expert *expert, size_t part, backend_ref place,
                       const cache_slot *slot)
{
    return (op_copy){backend_at(place, tier_part_offset(expert, part)),
                     slot->host + fetcher_part_offset(expert, part),
                     store_expert_part(expert, part).extent.bytes};
}

backend_ffn tier_slot_layout(const store_expert *expert)
{
    backend_ref parts[EXPERT_PARTS];
    for (size_t part = 0; part < EXPERT_PARTS; part++)
        parts[part] = (backend_ref){.offset = tier_part_offset(expert, part)};
    return store_place_expert(expert, parts, true);
}

size_t tier_table_bytes(const store_layers *layers)
{
    return store_count_ids(layers) * sizeof(backend_ref);
}

static tier_layer *layer_of(store_tier *tier, size_t id)
{
    return &tier->layers[id / tier->options.layers->stride];
}

static void upload_places(store_tier *tier, size_t first, size_t count)
{
    backend *device = tier->options.device;
    device->ops->upload(device, &(op_copy){{tier->table, first * sizeof *tier->places},
                                           tier->places + first,
                                           count * sizeof *tier->places});
}

/* `id` may be CACHE_NO_EXPERT, as may the slot's present expert. */
static void occupy(store_tier *tier, slot_run *run, size_t slot, int32_t id)
{
    const int32_t leaving = run->experts[slot];
    if (leaving != CACHE_NO_EXPERT) {
        tier->places[leaving] = (backend_ref){0};
        layer_of(tier, (size_t)leaving)->n_held--;
        tier->held_bytes -= run->slot_bytes;
        cache_set_on_device(tier->options.cache, (size_t)leaving, false);
    }
    if (id != CACHE_NO_EXPERT) {
        tier->places[id] = (backend_ref){run->buffer, slot * run->slot_bytes};
        layer_of(tier, (size_t)id)->n_held++;
        tier->held_bytes += run->slot_bytes;
        cache_set_on_device(tier->options.cache, (size_t)id, true);
    }
    run->experts[slot] = id;
}

/* ---- Filling ---- */

typedef struct {
    float heat;
    uint32_t number, id;
} candidate;

/* Equals spread evenly over the layers. */
static int hotter_first(const void *a, const void *b)
{
    const candidate *x = a, *y = b;
    return x->heat != y->heat       ? (x->heat < y->heat) - (x->heat > y->heat)
           : x->number != y->number ? (x->number > y->number) - (x->number < y->number)
                                    : (x->id > y->id) - (x->id < y->id);
}

static size_t rank_experts(store_tier *tier, candidate *ranked)
{
    const store_layers *layers = tier->options.layers;
    size_t count = 0;
    for (size_t layer = tier->options.first_layer; layer < layers->count; layer++) {
        if (!store_layer_has_slots(&layers->at[layer]))
            continue;
        for (size_t expert = 0; expert < layers->at[layer].n_experts; expert++) {
            const size_t id = store_expert_id(layers, layer, expert);
            ranked[count++] = (candidate){cache_lasting_heat(tier->options.cache, id),
                                          (uint32_t)expert, (uint32_t)id};
        }
    }
    qsort(ranked, count, sizeof *ranked, hotter_first);
    return count;
}

/* Makes a run for the hottest expert that has no slot, and the next hottest of its size. */
static bool add_run(store_tier *tier, const candidate *ranked, size_t count, size_t room)
{
    backend *device = tier->options.device;
    const size_t slot_bytes = layer_of(tier, ranked->id)->slot_bytes;
    const size_t usual = size_min(RUN_BYTES, tier->options.bytes / LEAST_RUNS) / slot_bytes + 1;
    const size_t most = size_min(size_min(usual, TIER_RUN_SLOTS), room / slot_bytes);
    int32_t ids[TIER_RUN_SLOTS];
    size_t n = 0;
    for (const candidate *next = ranked; next < ranked + count && n < most; next++)
        if (!tier->places[next->id].buffer && layer_of(tier, next->id)->slot_bytes == slot_bytes)
            ids[n++] = (int32_t)next->id;
    slot_run *runs =
        mem_grow(tier->options.budget, tier->runs, &tier->capacity, tier->n_runs + 1, sizeof *runs);
    if (!runs)
        return false;
    tier->runs = runs;
    slot_run *run = &runs[tier->n_runs];
    *run = (slot_run){n ? device->ops->allocate(device, n * slot_bytes) : NULL, slot_bytes, n, {0}};
    if (!run->buffer)
        return false;
    for (size_t slot = 0; slot < n; slot++) {
        run->experts[slot] = CACHE_NO_EXPERT;
        occupy(tier, run, slot, ids[slot]);
    }
    tier->n_made = ++tier->n_runs;
    return true;
}

static weir_status place_experts(store_tier *tier, weir_error *why)
{
    candidate *ranked =
        mem_alloc(tier->options.budget, store_count_ids(tier->options.layers), sizeof *ranked);
    if (!ranked)
        return status_no_memory(why, "the experts");
    const size_t count = rank_experts(tier, ranked);
    const backend *device = tier->options.device;
    const size_t free_at_first = device->ops->free_bytes(device);
    for (size_t i = 0; i < count; i++) {
        const size_t taken = free_at_first - device->ops->free_bytes(device);
        const size_t room = size_min(tier->options.bytes - size_min(tier->options.bytes, taken),
                                     tier->options.most_held_bytes - tier->held_bytes);
        if (!tier->places[ranked[i].id].buffer && !add_run(tier, ranked + i, count - i, room))
            break;
    }
    mem_free(ranked);
    return WEIR_OK;
}

static weir_status load_layer(store_tier *tier, size_t index, resident_loader *loader,
                              weir_error *why)
{
    const store_layer *layer = &tier->options.layers->at[index];
    const backend_ref *slots = tier->places + store_expert_id(tier->options.layers, index, 0);
    expert_places *places = mem_alloc(loader->budget, layer->n_experts, sizeof *places);
    if (!places)
        return status_no_memory(why, "the experts");
    for (size_t expert = 0; expert < layer->n_experts; expert++)
        for (size_t part = 0; part < EXPERT_PARTS; part++)
            places[expert][part] =
                backend_at(slots[expert], tier_part_offset(layer->experts, part));
    const weir_status status =
        resident_fill_experts(loader, tier->options.device, layer, places, why);
    mem_free(places);
    return status;
}

static weir_status fill(store_tier *tier, resident_loader *loader, weir_error *why)
{
    const store_layers *layers = tier->options.layers;
    backend *device = tier->options.device;
    if (!(tier->places = mem_alloc_pages(loader->budget, tier_table_bytes(layers))))
        return status_no_memory(why, "the experts");
    tier->pinned = device->ops->pin(device, tier->places, tier_table_bytes(layers));
    if (!(tier->table = device->ops->allocate(device, tier_table_bytes(layers))))
        return backend_no_memory(device, why, "the table of experts");
    for (size_t i = tier->options.first_layer; i < layers->count; i++)
        if (layers->at[i].n_experts)
            tier->layers[i].slot_bytes = tier_slot_bytes(layers->at[i].experts);
    STATUS_TRY(place_experts(tier, why));
    for (size_t i = tier->options.first_layer; i < layers->count; i++)
        STATUS_TRY(load_layer(tier, i, loader, why));
    upload_places(tier, 0, store_count_ids(layers));
    return backend_finish(device, why);
}

weir_status tier_open(store_tier **out, const tier_options *options, resident_loader *loader,
                      weir_error *why)
{
    store_tier *tier =
        mem_alloc(options->budget, 1, sizeof *tier + options->layers->count * sizeof(tier_layer));
    if (!tier)
        return status_no_memory(why, "the experts");
    tier->options = *options;
    const weir_status status = fill(tier, loader, why);
    if (status == WEIR_OK)
        *out = tier;
    else
        tier_close(tier);
    return status;
}

void tier_close(store_tier *tier)
{
    if (!tier)
        return;
    backend *device = tier->options.device;
    for (size_t i = tier->n_made; i-- > 0;)
        device->ops->release(device, tier->runs[i].buffer);
    device->ops->release(device, tier->table);
    device->ops->unpin(device, tier->pinned);
    mem_free(tier->places);
    mem_free(tier->runs);
    mem_free(tier);
}

/* ---- In use ---- */

void tier_describe(const store_tier *tier, size_t layer, op_slot_experts *op)
{
    const store_layers *layers = tier->options.layers;
    op->ffn = tier_slot_layout(layers->at[layer].experts);
    op->slots =
        (backend_ref){tier->table, store_expert_id(layers, layer, 0) * sizeof *tier->places};
}

size_t tier_count_held(const store_tier *tier, size_t layer)
{
    return tier->layers[layer].n_held;
}

size_t tier_held_bytes(const store_tier *tier)
{
    return tier->held_bytes;
}

bool tier_would_lose(const store_tier *tier, size_t id)
{
    size_t bytes = 0;
    for (const slot_run *run = tier->runs; run < tier->runs + tier->n_made; run++) {
        bytes += run->n_slots * run->slot_bytes;
        if (run->buffer == tier->places[id].buffer)
            return bytes > tier->options.lasting_bytes;
    }
    return false;
}

/* The margin keeps experts that are used about equally from trading places by chance. */
static bool deserves(const store_tier *tier, float heat, float other)
{
    return tier->options.restless || other < 0 ||
           heat > 2 * other + 4 * heat_of_use(0).shares[HEAT_SLOWEST];
}

/* An empty slot is the coldest. A layer that is whole keeps no heat, since the host never learns
 * its choices, and so stays whole. Nor does a long pass take from the layers ahead: their heat
 * lacks its rows, so they only look cold, and it will want their experts next. */
static float heat_of_slot(store_tier *tier, int32_t held, size_t layer, const size_t *starts)
{
    const store_layers *layers = tier->options.layers;
    if (held == CACHE_NO_EXPERT)
        return -1;
    const size_t its_layer = (uint32_t)held / (uint32_t)layers->stride;
    const size_t number = (size_t)held - its_layer * layers->stride;
    if (tier->layers[its_layer].n_held == layers->at[its_layer].n_experts ||
        (its_layer > layer && tier->layers[layer].in_long_pass) ||
        (its_layer == layer && starts[number + 1] > starts[number]))
        return INFINITY;
    return cache_lasting_heat(tier->options.cache, (size_t)held);
}

static void evacuate(const store_tier *tier, int32_t id)
{
    if (id != CACHE_NO_EXPERT)
        tier->options.evacuate(tier->options.context, (size_t)id, tier->places[id]);
}

backend_ref tier_admit(store_tier *tier, size_t id, const size_t *starts, size_t n_rows)
{
    tier_layer *layer = layer_of(tier, id);
    const float heat = cache_lasting_heat(tier->options.cache, id);
    if (!layer->slot_bytes) /* the host's */
        return (backend_ref){0};
    if (layer->in_long_pass && n_rows < LONG_PASS_ROWS)
        layer->coldest = -1;
    layer->in_long_pass = n_rows >= LONG_PASS_ROWS;
    layer->coldest *= 0.999f; /* so that the search is repeated now and then */
    if (!deserves(tier, heat, layer->coldest))
        return (backend_ref){0};
    slot_run *home = NULL;
    size_t home_slot = 0;
    float least = INFINITY;
    for (slot_run *run = tier->runs; run < tier->runs + tier->n_made && least >= 0; run++) {
        for (size_t slot = 0; run->slot_bytes == layer->slot_bytes && slot < run->n_slots; slot++) {
            const float other =
                heat_of_slot(tier, run->experts[slot], (size_t)(layer - tier->layers), starts);
            if (other < least) {
                least = other;
                home = run;
                home_slot = slot;
            }
        }
    }
    layer->coldest = fminf(least, 1);
    if (!home || !deserves(tier, heat, least))
        return (backend_ref){0};
    const int32_t leaving = home->experts[home_slot];
    evacuate(tier, leaving);
    occupy(tier, home, home_slot, (int32_t)id);
    if (leaving != CACHE_NO_EXPERT)
        upload_places(tier, (size_t)leaving, 1);
    upload_places(tier, id, 1);
    return tier->places[id];
}

bool tier_give_way(store_tier *tier)
{
    if (tier->n_made == 0)
        return false;
    backend *device = tier->options.device;
    slot_run *run = &tier->runs[--tier->n_made];
    for (size_t slot = 0; slot < run->n_slots; slot++) {
        evacuate(tier, run->experts[slot]);
        occupy(tier, run, slot, CACHE_NO_EXPERT);
    }
    upload_places(tier, 0, store_count_ids(tier->options.layers));
    backend_finish(device, NULL); /* a lost device stays lost, and the pass will say so */
    device->ops->release(device, run->buffer);
    run->buffer = NULL;
    return true;
}

void tier_grow_back(store_tier *tier)
{
    backend *device = tier->options.device;
    for (; tier->n_made < tier->n_runs; tier->n_made++) {
        slot_run *run = &tier->runs[tier->n_made];
        const size_t bytes = run->n_slots * run->slot_bytes;
        if (device->ops->free_bytes(device) < bytes ||
            !(run->buffer = device->ops->allocate(device, bytes)))
            return;
        for (size_t i = 0; i < tier->options.layers->count; i++)
            tier->layers[i].coldest = -1;
    }
}
