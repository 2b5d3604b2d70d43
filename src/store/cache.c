#include "store/cache.h"

#include "base/size.h"
#include "store/fetcher.h"
#include "store/heat.h"

#define RUN_BYTES (32 * MIB) /* of slots that are made together */
enum { MOST_IN_RUN = 64 };
enum { HELD_SHARE = 8 }; /* guesses may take one in this many of the slots that they could */

typedef struct {
    size_t slot_bytes, n_experts;
    cache_slot *slots; /* [quota] */
    size_t quota, n_made, n_filled, n_held;
} slot_pool;

/* A long prompt has millions of uses, so the heat of one is the product of two looked-up parts. */
enum { AGE_STEP = 128, AGE_STEPS = 256 };

struct store_cache {
    expert_heat use_at[AGE_STEP], decay_over[AGE_STEPS];
    cache_options options;
    expert_heat *heat;      /* [id] */
    float *scores;          /* [id], of the heat */
    uint32_t *reads;        /* [id] */
    atomic_bool *on_device; /* [id] */
    cache_slot **slot_of;   /* [id] */
    slot_pool **pool_of;    /* [layer] */
    size_t bytes_made, allowance;
    size_t first_awaited; /* during a sweep, the next layer's first id; else SIZE_MAX */
    slot_pool buffers;
    size_t n_pools;
    slot_pool pools[]; /* [layer], at most */
};

static size_t slot_bytes(const store_layer *layer)
{
    return layer->n_experts ? fetcher_slot_bytes(layer->experts) : 0;
}

static size_t largest_slot_bytes(const store_layers *layers)
{
    size_t bytes = 0;
    for (size_t i = 0; i < layers->count; i++)
        bytes = size_max(bytes, slot_bytes(&layers->at[i]));
    return bytes;
}

size_t cache_read_buffer_cost(const store_layers *layers)
{
    return mem_cost(largest_slot_bytes(layers));
}

static slot_pool *pool_for(const store_cache *cache, size_t id)
{
    return cache->pool_of[id / cache->options.layers->stride];
}

static void empty_slot(store_cache *cache, cache_slot *slot)
{
    if (slot->expert == CACHE_NO_EXPERT)
        return;
    pool_for(cache, (size_t)slot->expert)->n_filled -= !slot->is_read_buffer;
    cache->slot_of[slot->expert] = NULL;
    slot->expert = CACHE_NO_EXPERT;
}

static const slot_pool *pool_of_slot(const store_cache *cache, const cache_slot *slot)
{
    return slot->is_read_buffer ? &cache->buffers : pool_for(cache, (size_t)slot->expert);
}

static void unpin_slot(const store_cache *cache, const cache_slot *slot)
{
    cache->options.host->ops->unpin(cache->options.host, slot->buffer);
    if (slot->device_pin)
        cache->options.device->ops->unpin(cache->options.device, slot->device_pin);
}

static void unmake_slot(store_cache *cache, slot_pool *pool, cache_slot *slot)
{
    if (!slot->host)
        return;
    empty_slot(cache, slot);
    unpin_slot(cache, slot);
    mem_free(slot->host);
    cache->bytes_made -= slot->is_read_buffer ? 0 : mem_cost(pool->slot_bytes);
    pool->n_made--;
    *slot = (cache_slot){0};
}

/* Returns whether it made any. */
static bool make_slots(store_cache *cache, slot_pool *pool, size_t count)
{
    backend *host = cache->options.host;
    const size_t before = pool->n_made;
    void *hosts[MOST_IN_RUN];
    if (!count || !mem_alloc_spare_run(cache->options.budget, pool->slot_bytes, count, hosts))
        return false;
    cache_slot *slot = pool->slots;
    for (size_t i = 0; i < count; i++) {
        backend_buffer *buffer = host->ops->pin(host, hosts[i], pool->slot_bytes);
        if (!buffer) {
            mem_free(hosts[i]);
            continue;
        }
        while (slot->host)
            slot++;
        *slot = (cache_slot){hosts[i], buffer, .expert = CACHE_NO_EXPERT,
                             .is_read_buffer = pool == &cache->buffers};
        cache->bytes_made += slot->is_read_buffer ? 0 : mem_cost(pool->slot_bytes);
        pool->n_made++;
    }
    return pool->n_made > before;
}

/* How many more slots the pool may make now. */
static size_t room_to_grow(const store_cache *cache, const slot_pool *pool)
{
    const size_t allowed = cache->allowance - size_min(cache->allowance, cache->bytes_made);
    return size_min(pool->quota - pool->n_made,
                    size_min(allowed, mem_available(cache->options.budget)) /
                        mem_cost(pool->slot_bytes));
}

static bool grow(store_cache *cache, slot_pool *pool)
{
    const size_t run = size_min(MOST_IN_RUN, RUN_BYTES / pool->slot_bytes + 1);
    return make_slots(cache, pool, size_min(room_to_grow(cache, pool), run));
}

static float slot_score(const store_cache *cache, const cache_slot *slot)
{
    return slot->expert == CACHE_NO_EXPERT                   ? -2
           : cache_is_on_device(cache, (size_t)slot->expert) ? -1
                                                             : cache->scores[slot->expert];
}

/* Passes over the experts from `first_spared` on, unless a device has them too. */
static cache_slot *coldest_before(const store_cache *cache, const slot_pool *pool,
                                  size_t first_spared)
{
    cache_slot *coldest = NULL;
    float least = INFINITY;
    for (cache_slot *slot = pool->slots; slot < pool->slots + pool->quota; slot++) {
        if (!slot->host || slot->held || slot->reading)
            continue;
        const float score = slot_score(cache, slot);
        if (score < least && (score < 0 || (size_t)slot->expert < first_spared)) {
            least = score;
            coldest = slot;
        }
    }
    return coldest;
}

static cache_slot *coldest_idle(const store_cache *cache, const slot_pool *pool)
{
    return coldest_before(cache, pool, SIZE_MAX);
}

bool cache_give_way(store_cache *cache)
{
    slot_pool *owner = NULL;
    cache_slot *victim = NULL;
    for (slot_pool *pool = cache->pools; pool < cache->pools + cache->n_pools; pool++) {
        cache_slot *slot = coldest_idle(cache, pool);
        if (slot && (!victim || slot_score(cache, slot) < slot_score(cache, victim))) {
            owner = pool;
            victim = slot;
        }
    }
    if (victim)
        unmake_slot(cache, owner, victim);
    return victim != NULL;
}

static void form_pools(store_cache *cache)
{
    const store_layers *layers = cache->options.layers;
    for (size_t i = 0; i < layers->count; i++) {
        if (!layers->at[i].n_experts)
            continue;
        slot_pool *pool = cache->pools;
        while (pool->slot_bytes && pool->slot_bytes != slot_bytes(&layers->at[i]))
            pool++;
        cache->n_pools += !pool->slot_bytes;
        pool->slot_bytes = slot_bytes(&layers->at[i]);
        pool->n_experts += layers->at[i].n_experts;
        cache->pool_of[i] = pool;
    }
    cache->buffers =
        (slot_pool){largest_slot_bytes(layers), .quota = cache->options.n_read_buffers};
}

/* Deals slots to the layers in turn, so that each pool holds the same share of its experts. */
static void deal_quotas(store_cache *cache)
{
    const store_layers *layers = cache->options.layers;
    size_t left = cache->options.cache_bytes;
    for (size_t round = 0; round < layers->stride; round++) {
        for (size_t i = 0; i < layers->count; i++) {
            slot_pool *pool = cache->pool_of[i];
            if (round < layers->at[i].n_experts && mem_cost(pool->slot_bytes) <= left) {
                pool->quota++;
                left -= mem_cost(pool->slot_bytes);
            }
        }
    }
}

static bool allocate_tables(store_cache *cache)
{
    mem_budget *budget = cache->options.budget;
    const size_t n_ids = store_count_ids(cache->options.layers);
    cache->heat = mem_alloc(budget, n_ids, sizeof *cache->heat);
    cache->scores = mem_alloc(budget, n_ids, sizeof *cache->scores);
    cache->reads = mem_alloc(budget, n_ids, sizeof *cache->reads);
    cache->on_device = mem_alloc(budget, n_ids, sizeof *cache->on_device);
    cache->slot_of = mem_alloc(budget, n_ids, sizeof(cache_slot *));
    cache->pool_of = mem_alloc(budget, cache->options.layers->count, sizeof(slot_pool *));
    if (!cache->heat || !cache->scores || !cache->reads || !cache->on_device || !cache->slot_of ||
        !cache->pool_of)
        return false;
    form_pools(cache);
    deal_quotas(cache);
    for (slot_pool *pool = cache->pools; pool < cache->pools + cache->n_pools; pool++)
        if (!(pool->slots = mem_alloc(budget, pool->quota, sizeof *pool->slots)))
            return false;
    cache->buffers.slots = mem_alloc(budget, cache->buffers.quota, sizeof(cache_slot));
    return cache->buffers.slots != NULL;
}

weir_status cache_open(store_cache **out, const cache_options *options, weir_error *why)
{
    store_cache *cache =
        mem_alloc(options->budget, 1, sizeof *cache + options->layers->count * sizeof(slot_pool));
    if (cache) {
        cache->options = *options;
        cache->allowance = cache->first_awaited = SIZE_MAX;
        for (size_t age = 0; age < AGE_STEP; age++)
            cache->use_at[age] = heat_of_use(age);
        for (size_t steps = 0; steps < AGE_STEPS; steps++)
            cache->decay_over[steps] = heat_decay(steps * AGE_STEP);
    }
    if (!cache || !allocate_tables(cache)) {
        cache_close(cache);
        return status_no_memory(why, "the expert cache");
    }
    *out = cache;
    return WEIR_OK;
}

static void close_pool(store_cache *cache, slot_pool *pool)
{
    for (size_t i = 0; pool->slots && i < pool->quota; i++)
        unmake_slot(cache, pool, &pool->slots[i]);
    mem_free(pool->slots);
}

void cache_close(store_cache *cache)
{
    if (!cache)
        return;
    close_pool(cache, &cache->buffers);
    for (size_t i = 0; i < cache->n_pools; i++)
        close_pool(cache, &cache->pools[i]);
    mem_free((void *)cache->pool_of);
    mem_free((void *)cache->slot_of);
    mem_free(cache->on_device);
    mem_free(cache->reads);
    mem_free(cache->scores);
    mem_free(cache->heat);
    mem_free(cache);
}

bool cache_make_read_buffers(store_cache *cache)
{
    make_slots(cache, &cache->buffers, cache->buffers.quota);
    return cache->buffers.n_made == cache->buffers.quota;
}

static void pin_for_device(const store_cache *cache, const slot_pool *pool, cache_slot *slot)
{
    backend *device = cache->options.device;
    if (device && !slot->device_pin)
        slot->device_pin = device->ops->pin(device, slot->host, pool->slot_bytes);
}

void cache_pin_for_device(const store_cache *cache, cache_slot *slot)
{
    pin_for_device(cache, pool_of_slot(cache, slot), slot);
}

typedef struct {
    const store_cache *cache;
    const slot_pool *pool;
    size_t first;
} touch_job;

static void touch_slots(void *context, size_t first, size_t end, size_t thread)
{
    (void)thread;
    const touch_job *job = context;
    for (size_t i = job->first + first; i < job->first + end; i++) {
        for (size_t at = 0; at < job->pool->slot_bytes; at += MEM_PAGE)
            job->pool->slots[i].host[at] = 0;
        pin_for_device(job->cache, job->pool, &job->pool->slots[i]);
    }
}

/* No slot has been freed yet, so new ones follow the old. */
size_t cache_make_ahead(store_cache *cache, thread_team *team, size_t bytes)
{
    const size_t before = cache->bytes_made;
    for (slot_pool *pool = cache->pools; pool < cache->pools + cache->n_pools; pool++) {
        touch_job job = {cache, pool, pool->n_made};
        while ((pool->n_made - job.first) * pool->slot_bytes <= bytes / cache->n_pools &&
               grow(cache, pool))
            continue;
        team_run(team, pool->n_made - job.first, touch_slots, &job);
    }
    return cache->bytes_made - before;
}

void cache_count(store_cache *cache, size_t layer, const size_t *starts,
                 const backend_choice *choices, size_t n_rows)
{
    const store_layers *layers = cache->options.layers;
    const expert_heat left = heat_decay(n_rows);
    /* With a choice for every expert, the later layers will want most of what they have cached. */
    const size_t n_experts = layers->at[layer].n_experts;
    cache->first_awaited = n_rows > 1 && starts[n_experts] >= n_experts
                               ? store_expert_id(layers, layer + 1, 0)
                               : SIZE_MAX;
    for (size_t expert = 0; expert < n_experts; expert++) {
        const size_t id = store_expert_id(layers, layer, expert);
        float *shares = cache->heat[id].shares;
        for (size_t i = 0; i < HEAT_SCALES; i++) /* denormals are slow, and rank nothing */
            shares[i] = shares[i] < 1e-15f ? 0 : shares[i] * left.shares[i];
        for (size_t use = starts[expert]; use < starts[expert + 1]; use++) {
            const size_t age = n_rows - 1 - (size_t)choices[use].index;
            const expert_heat *added = &cache->use_at[age % AGE_STEP];
            const expert_heat *aged = &cache->decay_over[size_min(age / AGE_STEP, AGE_STEPS - 1)];
            for (size_t i = 0; i < HEAT_SCALES; i++)
                shares[i] += added->shares[i] * aged->shares[i];
        }
        cache->scores[id] = heat_score(&cache->heat[id]);
    }
}

float cache_recent_heat(const store_cache *cache, size_t id)
{
    return cache->heat[id].shares[HEAT_RECENT];
}

float cache_lasting_heat(const store_cache *cache, size_t id)
{
    return cache->heat[id].shares[HEAT_SLOWEST];
}

void cache_restore_heat(store_cache *cache, size_t id, float lasting)
{
    cache->heat[id].shares[HEAT_SLOWEST] = lasting;
    cache->scores[id] = heat_score(&cache->heat[id]);
}

void cache_set_on_device(store_cache *cache, size_t id, bool held)
{
    cache->on_device[id] = held;
}

bool cache_is_on_device(const store_cache *cache, size_t id)
{
    return cache->on_device[id];
}

cache_slot *cache_find(const store_cache *cache, size_t id)
{
    return cache->slot_of[id];
}

static cache_slot *free_read_buffer(store_cache *cache)
{
    slot_pool *buffers = &cache->buffers;
    if (!coldest_idle(cache, buffers) && buffers->n_made < buffers->quota)
        while (!make_slots(cache, buffers, 1) && cache_give_way(cache))
            continue;
    return coldest_idle(cache, buffers);
}

/* The slots that a claim may take: during a sweep, not those of the layers ahead. */
static size_t count_unspared(const store_cache *cache, const slot_pool *pool)
{
    size_t n_spared = 0;
    for (const cache_slot *slot = pool->slots; slot < pool->slots + pool->quota; slot++)
        n_spared += slot->host && !slot->held && slot_score(cache, slot) >= 0 &&
                    (size_t)slot->expert >= cache->first_awaited;
    return pool->n_made - n_spared;
}

static cache_slot *choose_slot(store_cache *cache, size_t id, cache_claim_kind kind)
{
    slot_pool *pool = pool_for(cache, id);
    if (pool->n_filled == pool->n_made)
        grow(cache, pool);
    if (pool->n_filled < pool->n_made)
        return coldest_idle(cache, pool);
    if (kind == CLAIM_SPARE)
        return NULL;
    cache_slot *coldest =
        kind == CLAIM_BUFFER ? NULL : coldest_before(cache, pool, cache->first_awaited);
    if (coldest && slot_score(cache, coldest) < cache->scores[id])
        return coldest;
    if (kind == CLAIM_LASTING)
        return NULL;
    cache_slot *borrowed =
        kind != CLAIM_NEEDED && pool->n_held < count_unspared(cache, pool) / HELD_SHARE ? coldest
                                                                                        : NULL;
    cache_slot *slot = borrowed && kind == CLAIM_LIKELY ? NULL : free_read_buffer(cache);
    return slot ? slot : borrowed;
}

cache_slot *cache_claim(store_cache *cache, size_t id, cache_claim_kind kind)
{
    cache_slot *slot = choose_slot(cache, id, kind);
    if (!slot)
        return NULL;
    empty_slot(cache, slot);
    pool_for(cache, id)->n_filled += !slot->is_read_buffer;
    slot->expert = (int32_t)id;
    slot->reading = true;
    cache->slot_of[id] = slot;
    return slot;
}

static void empty_if_passed(store_cache *cache, cache_slot *slot)
{
    if (slot->is_read_buffer && !slot->held && !slot->reading)
        empty_slot(cache, slot);
}

void cache_hold(store_cache *cache, cache_slot *slot, bool held)
{
    if (!slot->is_read_buffer && slot->held != held)
        pool_for(cache, (size_t)slot->expert)->n_held += held ? 1 : (size_t)-1;
    slot->held = held;
    empty_if_passed(cache, slot);
}

uint8_t *cache_renew(store_cache *cache, cache_slot *slot)
{
    backend *host = cache->options.host;
    const size_t bytes = pool_of_slot(cache, slot)->slot_bytes;
    void *memory;
    while (!mem_alloc_spare_run(cache->options.budget, bytes, 1, &memory))
        if (!cache_give_way(cache))
            return NULL;
    backend_buffer *buffer = host->ops->pin(host, memory, bytes);
    if (!buffer) {
        mem_free(memory);
        return NULL;
    }
    unpin_slot(cache, slot);
    slot->buffer = buffer;
    slot->device_pin = NULL;
    return slot->host = memory;
}

void cache_end_copy(store_cache *cache, cache_slot *slot, bool whole)
{
    slot->reading = false;
    if (!whole) {
        cache_hold(cache, slot, false);
        empty_slot(cache, slot);
    }
    empty_if_passed(cache, slot);
}

void cache_end_read(store_cache *cache, cache_slot *slot, bool whole)
{
    cache->reads[slot->expert] += whole;
    cache_end_copy(cache, slot, whole);
}

uint32_t cache_count_reads(const store_cache *cache, size_t id)
{
    return cache->reads[id];
}

int32_t cache_hottest_absent(const store_cache *cache, size_t layer, float *heat)
{
    const store_layers *layers = cache->options.layers;
    int32_t hottest = CACHE_NO_EXPERT;
    *heat = 0;
    const slot_pool *pool = cache->pool_of[layer];
    if (!pool || (pool->n_filled == pool->n_made && !room_to_grow(cache, pool)))
        return hottest;
    for (size_t expert = 0; expert < layers->at[layer].n_experts; expert++) {
        const size_t id = store_expert_id(layers, layer, expert);
        if (cache->scores[id] > *heat && !cache->slot_of[id] && !cache->on_device[id]) {
            *heat = cache->scores[id];
            hottest = (int32_t)id;
        }
    }
    return hottest;
}

size_t cache_bytes_made(const store_cache *cache)
{
    return cache->bytes_made;
}

void cache_allow(store_cache *cache, size_t bytes)
{
    cache->allowance = bytes;
}

size_t cache_bytes_to_spare(const store_cache *cache)
{
    return size_min(cache->allowance, cache->bytes_made + mem_available(cache->options.budget));
}
