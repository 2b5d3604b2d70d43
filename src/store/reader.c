/* The store's own thread. It keeps the disks busy: with what the round needs first, then with
 * guesses at the next layer, and last with hot experts for which the cache has room. */
#include "base/clock.h"
#include "store/store_state.h"

#define QUIET_SECONDS 0.05 /* with no round, after which the model counts as idle */
#define SAVE_SECONDS 20.0  /* a run may be killed, and so not close its model */
enum { WARMING_READS = 2 };

typedef struct {
    expert_store *store;
    double next_look, next_save;
    uint64_t rounds_saved;
    bool cannot_warm; /* from a failed read until a needed one succeeds */
    double busy_since;
} reader;

static cache_slot *start_read(reader *self, size_t id, cache_claim_kind kind)
{
    expert_store *store = self->store;
    cache_slot *slot =
        fetcher_has_room(store->fetcher) ? cache_claim(store->cache, id, kind) : NULL;
    if (!slot) {
        store->starved = fetcher_has_room(store->fetcher);
        return NULL;
    }
    if (store->n_reading++ == 0)
        self->busy_since = clock_seconds();
    cache_hold(store->cache, slot, kind != CLAIM_SPARE);
    fetcher_add(store->fetcher, id, slot->host);
    return slot;
}

/* Each returns whether it started all that it had. */
static bool start_needed(reader *self)
{
    expert_store *store = self->store;
    expert_round *round = &store->round;
    for (; round->status == WEIR_OK && round->n_started < round->n_misses; round->n_started++) {
        if (start_read(self, round->misses[round->n_started], CLAIM_NEEDED))
            continue;
        /* Only if the system refused a read buffer can nothing be on its way to being freed. */
        if (!store->n_reading && round->n_taken_back == round->n_landed) {
            round->status = status_no_memory(&round->why, "reading experts");
            pthread_cond_broadcast(&store->landing);
        }
        return false;
    }
    return true;
}

static bool start_guesses(reader *self)
{
    expert_store *store = self->store;
    store_guesses *guesses = &store->guesses;
    /* Beside needed reads they would share the disk and end with them, and leave it idle after. */
    if (store->round.open && store->round.n_landed < store->round.n_needed)
        return false;
    /* A prefill takes slots from decode's cache only if it has been waiting for the disk. */
    const cache_claim_kind kind = guesses->mode == GUESS_ONE_ROW ? CLAIM_LIKELY
                                  : store->disk_bound            ? CLAIM_PASSING
                                                                 : CLAIM_BUFFER;
    for (expert_guess *guess = guesses->list; guess < guesses->list + guesses->n_worthwhile;
         guess++) {
        if (guess->started || cache_find(store->cache, guess->id))
            continue;
        if (!(guess->started = start_read(self, guess->id, kind) != NULL))
            return false;
    }
    return true;
}

/* Whether a read that starts now should end before the next round wants the disk. Nothing is known
 * of that until the first token is out. */
static bool disk_has_time_for(const expert_store *store, size_t id, double now)
{
    const expert_round *round = &store->round;
    const double quiet = now - round->quiet_since,
                 expected = store->layers[round->layer].idle[round->mode];
    if (round->n_landed < round->n_needed && round->open)
        return false;
    if (!round->open && quiet > fmax(QUIET_SECONDS, 2 * expected))
        return true;
    const double bytes = (double)((store->n_reading + 1) * store_bytes_of(store, id));
    return round->mode == GUESS_ONE_ROW && (expected - quiet) * store->disk_rate > bytes;
}

static int32_t hottest_absent(const expert_store *store)
{
    int32_t hottest = CACHE_NO_EXPERT;
    float most = 0, heat;
    for (size_t layer = 0; layer < store->sources.layers.count; layer++) {
        const int32_t id = cache_hottest_absent(store->cache, layer, &heat);
        if (heat > most && !store->layers[layer].buffer) {
            most = heat;
            hottest = id;
        }
    }
    return hottest;
}

/* Returns whether there is more to warm. */
static bool start_warming(reader *self, double now)
{
    expert_store *store = self->store;
    while (!self->cannot_warm && store->n_streamed_layers) {
        const int32_t id = hottest_absent(store);
        if (id == CACHE_NO_EXPERT)
            break;
        if (store->n_reading >= WARMING_READS || !disk_has_time_for(store, (size_t)id, now) ||
            !start_read(self, (size_t)id, CLAIM_SPARE))
            return true;
        store->counts.prefetched_bytes += store_bytes_of(store, (size_t)id);
    }
    return false;
}

/* A failure counts only if the round needs that expert. Otherwise a later need tries again. */
static void land(reader *self, const fetch_result *result)
{
    expert_store *store = self->store;
    expert_round *round = &store->round;
    const double now = clock_seconds();
    cache_slot *slot = cache_find(store->cache, result->id);
    const bool awaited = slot->held && round_needs(store, result->id);
    cache_end_read(store->cache, slot, result->status == WEIR_OK);
    store->n_reading--;
    store->counts.disk_bytes += result->bytes_read;
    store->counts.disk_seconds += now - self->busy_since;
    self->busy_since = now;
    store->disk_rate = copies_rate(fetcher_copies(store->fetcher));
    self->cannot_warm = result->status != WEIR_OK || (self->cannot_warm && !awaited);
    if (awaited) {
        round->quiet_since = now;
        if (result->status == WEIR_OK) {
            round->landed[round->n_landed++] = result->id;
        } else if (round->status == WEIR_OK) {
            round->status = result->status;
            round->why = result->why;
        }
    }
    pthread_cond_broadcast(&store->landing);
}

static void save_history(reader *self)
{
    expert_store *store = self->store;
    if (!store->history.path.text[0] || store->n_rounds == self->rounds_saved)
        return;
    self->rounds_saved = store->n_rounds;
    history_gather(&store->history, store->cache, copies_digests(fetcher_copies(store->fetcher)));
    pthread_mutex_unlock(&store->lock);
    weir_error why;
    if (history_write(&store->history, &why) != WEIR_OK) {
        notices_add(&store->notices, "the experts' history is not kept: %s; see --cache-dir",
                    why.message);
        store->history.path.text[0] = '\0';
    }
    pthread_mutex_lock(&store->lock);
}

static uint8_t *renew_slot(void *context, size_t id)
{
    store_cache *cache = context;
    return cache_renew(cache, cache_find(cache, id));
}

static void keep_house(reader *self, double now)
{
    expert_store *store = self->store;
    if (now >= self->next_look) {
        pthread_mutex_unlock(&store->lock);
        const size_t available = store->options.available_bytes();
        pthread_mutex_lock(&store->lock);
        self->next_look = now + neighbour_adjust(store, available);
        fetcher_rescue(store->fetcher, renew_slot, store->cache);
    }
    if (now >= self->next_save) {
        save_history(self);
        self->next_save = now + SAVE_SECONDS;
    }
}

void *reader_main(void *context)
{
    expert_store *store = context;
    reader self = {.store = store, .next_save = clock_seconds() + SAVE_SECONDS};
    pthread_mutex_lock(&store->lock);
    while (!store->closing || store->n_reading) {
        const double now = clock_seconds();
        keep_house(&self, now);
        store->starved = false;
        const bool would_warm = !store->closing && start_needed(&self) && start_guesses(&self) &&
                                start_warming(&self, now);
        if (store->closing && !store->n_reading)
            break;
        pthread_mutex_unlock(&store->lock);
        fetch_result result;
        const bool landed = fetcher_poll(store->fetcher, &result);
        if (!landed)
            fetcher_await(store->fetcher,
                          fmin(self.next_look - now, would_warm ? QUIET_SECONDS / 2 : 1));
        pthread_mutex_lock(&store->lock);
        if (landed)
            land(&self, &result);
    }
    save_history(&self);
    pthread_mutex_unlock(&store->lock);
    fetcher_finish(store->fetcher);
    return NULL;
}
