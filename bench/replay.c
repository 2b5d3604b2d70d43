/* Replays expert routing through Weir's cache and through three other policies, and prints their
 * decode hit rates. Usage: bench_replay TRACE...
 *
 * A trace is text: the counts of tokens, layers, experts and chosen experts in decimal, and then
 * the experts that each token chose in each layer, as two hex digits each.
 *
 * Every policy has the same whole number of slots for each layer, though Weir and Belady pool
 * theirs. All of a layer's lookups precede any eviction. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "store/cache.h"

enum { WARM_TOKENS = 32, LFU_HALF_LIFE = 16, MOST_EXPERTS = 256, MOST_USES = 1 << 28 };

/* A step is one token's visit to one layer. */
typedef struct {
    size_t n_tokens, n_layers, n_experts, n_chosen;
    size_t *ids; /* [step][chosen]: layer * n_experts + expert */
} trace;

static _Noreturn void die(const char *what, const char *why)
{
    fprintf(stderr, "bench_replay: %s: %s\n", what, why);
    exit(1);
}

static void *allocate(size_t count, size_t size)
{
    void *block = mem_alloc(NULL, count, size);
    if (!block)
        die("memory", "there is too little");
    return block;
}

static size_t count_steps(const trace *t)
{
    return t->n_tokens * t->n_layers;
}

static size_t count_ids(const trace *t)
{
    return t->n_layers * t->n_experts;
}

static bool is_scored(const trace *t, size_t step)
{
    return step >= WARM_TOKENS * t->n_layers;
}

static bool contains(const size_t *ids, size_t count, size_t id)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return false;
}

static trace read_trace(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        die(path, strerror(errno));
    trace t = {0};
    if (fscanf(file, "%9zu %9zu %9zu %9zu", &t.n_tokens, &t.n_layers, &t.n_experts, &t.n_chosen) !=
        4)
        die(path, "it does not start with four counts");
    if (t.n_tokens <= WARM_TOKENS || !t.n_layers || !t.n_chosen || t.n_chosen > t.n_experts ||
        t.n_experts > MOST_EXPERTS || t.n_tokens > MOST_USES / t.n_layers / t.n_chosen)
        die(path, "its counts are out of range, or it has too few tokens to score");
    t.ids = allocate(count_steps(&t) * t.n_chosen, sizeof *t.ids);
    for (size_t step = 0; step < count_steps(&t); step++) {
        size_t *ids = t.ids + step * t.n_chosen;
        for (size_t i = 0, expert; i < t.n_chosen; i++) {
            if (fscanf(file, " %2zx", &expert) != 1 || expert >= t.n_experts)
                die(path, "an expert is missing or out of range");
            ids[i] = step % t.n_layers * t.n_experts + expert;
            if (contains(ids, i, ids[i]))
                die(path, "a token chose an expert twice");
        }
    }
    fclose(file);
    return t;
}

/* ---- Weir ---- */

/* Nothing computes with the slots, so this is all that the cache needs of a device. */
static backend_buffer *pin_in_place(backend *self, void *host, size_t bytes)
{
    (void)self;
    (void)bytes;
    return host;
}

static void unpin_nothing(backend *self, backend_buffer *buffer)
{
    (void)self;
    (void)buffer;
}

/* Makes the calls that the store makes for one row, without guesses. Returns the hits. */
static size_t weir_step(store_cache *cache, const trace *t, size_t step)
{
    static const backend_choice first_row[MOST_EXPERTS];
    const size_t layer = step % t->n_layers, first = layer * t->n_experts;
    size_t starts[MOST_EXPERTS + 1] = {0}, wanted[MOST_EXPERTS], count = 0, hits = 0;
    for (size_t expert = 0; expert < t->n_experts; expert++) {
        if (contains(t->ids + step * t->n_chosen, t->n_chosen, first + expert))
            wanted[count++] = first + expert;
        starts[expert + 1] = count;
    }
    cache_count(cache, layer, starts, first_row, 1);
    for (size_t i = 0; i < count; i++) {
        cache_slot *slot = cache_find(cache, wanted[i]);
        if (slot)
            cache_hold(cache, slot, true);
        hits += slot != NULL;
    }
    for (size_t i = 0; i < count; i++) {
        if (cache_find(cache, wanted[i]))
            continue;
        cache_slot *slot = cache_claim(cache, wanted[i], CLAIM_NEEDED);
        if (!slot)
            die("the cache", "it has no slot for a needed expert");
        cache_hold(cache, slot, true);
        cache_end_read(cache, slot, true);
    }
    for (size_t i = 0; i < count; i++)
        cache_hold(cache, cache_find(cache, wanted[i]), false);
    return hits;
}

static size_t replay_weir(const trace *t, size_t layer_slots)
{
    static const backend_ops ops = {.pin = pin_in_place, .unpin = unpin_nothing};
    store_expert *experts = allocate(t->n_experts, sizeof *experts);
    store_layer *at = allocate(t->n_layers, sizeof *at);
    for (size_t i = 0; i < t->n_experts; i++)
        experts[i].matrices[EXPERT_GATE].extent.bytes = 1;
    for (size_t i = 0; i < t->n_layers; i++)
        at[i] = (store_layer){experts, .n_experts = t->n_experts};
    const store_layers layers = {at, t->n_layers, t->n_experts};
    backend host = {.ops = &ops};
    mem_budget budget = {.limit = SIZE_MAX / 2};
    const cache_options options = {
        .host = &host,
        .budget = &budget,
        .layers = &layers,
        .cache_bytes = layer_slots * t->n_layers * cache_read_buffer_cost(&layers),
        .n_read_buffers = t->n_chosen,
    };
    store_cache *cache;
    weir_error why;
    if (cache_open(&cache, &options, &why) != WEIR_OK)
        die("the cache", why.message);
    size_t hits = 0;
    for (size_t step = 0; step < count_steps(t); step++)
        hits += weir_step(cache, t, step) * is_scored(t, step);
    cache_close(cache);
    mem_free(at);
    mem_free(experts);
    return hits;
}

/* ---- The other policies, which each keep the experts of most worth ---- */

typedef struct {
    const double *worth; /* [step][chosen]: what an expert is worth from that use until its next */
    size_t n_pools, pool_slots;
    bool foresees; /* so may decline a miss, or evict an expert that this step chose */
} policy;

/* NULL if every slot is spared. */
static size_t *least_worth(size_t *slots, size_t count, const double *worth, const size_t *spared,
                           size_t n_spared)
{
    size_t *least = NULL;
    for (size_t *slot = slots; slot < slots + count; slot++)
        if ((!least || worth[*slot] < worth[*least]) && !contains(spared, n_spared, *slot))
            least = slot;
    return least;
}

static size_t replay_policy(const trace *t, policy p)
{
    double *worth = allocate(count_ids(t), sizeof *worth);
    bool *cached = allocate(count_ids(t), sizeof *cached);
    size_t *slots = allocate(p.n_pools * p.pool_slots, sizeof *slots);
    size_t *filled = allocate(p.n_pools, sizeof *filled);
    size_t hits = 0;
    for (size_t step = 0; p.pool_slots && step < count_steps(t); step++) {
        const size_t *ids = t->ids + step * t->n_chosen;
        size_t *pool = slots + step % p.n_pools * p.pool_slots, *count = &filled[step % p.n_pools];
        size_t misses[MOST_EXPERTS], n_misses = 0;
        for (size_t i = 0; i < t->n_chosen; i++) {
            worth[ids[i]] = p.worth[step * t->n_chosen + i];
            if (cached[ids[i]])
                hits += is_scored(t, step);
            else
                misses[n_misses++] = ids[i];
        }
        for (size_t i = 0; i < n_misses; i++) {
            size_t *slot = *count < p.pool_slots ? &pool[(*count)++] : NULL;
            if (!slot) {
                slot = least_worth(pool, *count, worth, ids, p.foresees ? 0 : t->n_chosen);
                if (!slot || (p.foresees && worth[misses[i]] <= worth[*slot]))
                    continue;
                cached[*slot] = false;
            }
            *slot = misses[i];
            cached[*slot] = true;
        }
    }
    mem_free(filled);
    mem_free(slots);
    mem_free(cached);
    mem_free(worth);
    return hits;
}

static size_t replay_lru(const trace *t, size_t layer_slots)
{
    const size_t n_uses = count_steps(t) * t->n_chosen;
    double *worth = allocate(n_uses, sizeof *worth);
    for (size_t use = 0; use < n_uses; use++)
        worth[use] = (double)use;
    const size_t hits = replay_policy(t, (policy){worth, t->n_layers, layer_slots, false});
    mem_free(worth);
    return hits;
}

/* Rather than decay every count, later uses weigh more. Logarithms keep that in range. */
static size_t replay_lfu(const trace *t, size_t layer_slots)
{
    const size_t n_uses = count_steps(t) * t->n_chosen;
    double *worth = allocate(n_uses, sizeof *worth);
    double *log_count = allocate(count_ids(t), sizeof *log_count);
    for (size_t id = 0; id < count_ids(t); id++)
        log_count[id] = -INFINITY;
    for (size_t use = 0; use < n_uses; use++) {
        const size_t token = use / t->n_chosen / t->n_layers, id = t->ids[use];
        const double now = (double)token / LFU_HALF_LIFE;
        worth[use] = log_count[id] = now + log2(1 + exp2(log_count[id] - now));
    }
    const size_t hits = replay_policy(t, (policy){worth, t->n_layers, layer_slots, false});
    mem_free(log_count);
    mem_free(worth);
    return hits;
}

/* The sooner an expert's next use, the more it is worth; nothing, if there is none. */
static size_t replay_belady(const trace *t, size_t layer_slots)
{
    const size_t n_uses = count_steps(t) * t->n_chosen;
    double *worth = allocate(n_uses, sizeof *worth);
    double *next = allocate(count_ids(t), sizeof *next);
    for (size_t use = n_uses; use-- > 0;) {
        worth[use] = next[t->ids[use]];
        next[t->ids[use]] = (double)(n_uses - use);
    }
    const size_t hits = replay_policy(t, (policy){worth, 1, layer_slots * t->n_layers, true});
    mem_free(next);
    mem_free(worth);
    return hits;
}

static void print_row(const char *path)
{
    static const size_t percents[] = {2, 10, 25, 50};
    static size_t (*const replays[])(const trace *, size_t) = {replay_weir, replay_lru, replay_lfu,
                                                               replay_belady};
    const trace t = read_trace(path);
    const char *name = basename(path);
    const size_t lookups = (t.n_tokens - WARM_TOKENS) * t.n_layers * t.n_chosen;
    printf("| %s (%zu of %zu) |", name, t.n_chosen, t.n_experts);
    for (size_t i = 0; i < COUNT_OF(percents); i++) {
        const size_t layer_slots = (percents[i] * t.n_experts + 50) / 100;
        for (size_t j = 0; j < COUNT_OF(replays); j++)
            printf("%s %.1f", j ? " /" : "",
                   100 * (double)replays[j](&t, layer_slots) / (double)lookups);
        printf(" |");
    }
    printf("\n");
    mem_free(t.ids);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argv[1][0] == '-') {
        fputs("Usage: bench_replay TRACE...\n", stderr);
        return 2;
    }
    printf("Decode hit rate in percent after %d tokens, as Weir / per-layer LRU / per-layer "
           "decayed LFU / Belady.\n\n"
           "| trace (k of experts) | 2%% cached | 10%% | 25%% | 50%% |\n|---|---|---|---|---|\n",
           WARM_TOKENS);
    for (int i = 1; i < argc; i++)
        print_row(argv[i]);
    return 0;
}
