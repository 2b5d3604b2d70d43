/* The decoder's side of the expert store. */
#include "base/clock.h"
#include "store/store_state.h"

enum { GUESS_SAMPLING = 16 }; /* one round in this many guesses even when it does not pay */

static size_t expert_of(const expert_store *store, size_t id)
{
    return id % store->sources.layers.stride;
}

/* A guess's slot is gone if its read failed. */
static bool settle_guess(expert_store *store, const expert_guess *guess)
{
    cache_slot *slot = guess->started ? cache_find(store->cache, guess->id) : NULL;
    if (!slot || round_needs(store, guess->id))
        return false;
    store->counts.prefetched_bytes += store_bytes_of(store, guess->id);
    cache_hold(store->cache, slot, false);
    return true;
}

bool rounds_drop_guesses(expert_store *store)
{
    bool held_any = false;
    for (size_t i = 0; i < store->guesses.count; i++)
        held_any |= settle_guess(store, &store->guesses.list[i]);
    store->guesses.count = store->guesses.n_worthwhile = 0;
    return held_any;
}

static void judge_guesses(expert_store *store)
{
    store_guesses *guesses = &store->guesses;
    for (size_t i = 0; guesses->layer == store->round.layer && i < guesses->count; i++)
        guesses_record(guesses, &guesses->list[i], round_needs(store, guesses->list[i].id));
    rounds_drop_guesses(store);
}

/* A pause between requests says nothing about the next, so one gap can at most double the figure.
 */
static void measure_idle(expert_store *store, double now)
{
    const expert_round *last = &store->round;
    double *idle = &store->layers[last->layer].idle[last->mode];
    const double gap = now - last->quiet_since;
    if (store->n_rounds++ == 0)
        return;
    if (last->mode == GUESS_MANY_ROWS) /* chunks differ, but one chunk's layers are alike */
        for (size_t i = 0; i < store->sources.layers.count; i++)
            store->layers[i].idle[GUESS_MANY_ROWS] = gap;
    else
        *idle = *idle == 0 ? fmin(gap, 0.01) : *idle + (fmin(gap, 5 * *idle) - *idle) / 4;
}

static void want_expert(expert_store *store, size_t id)
{
    expert_round *round = &store->round;
    const bool resident = store->layers[round->layer].buffer != NULL;
    cache_slot *slot = resident ? NULL : cache_find(store->cache, id);
    store->counts.lookups++;
    if (cache_is_on_device(store->cache, id)) {
        store->counts.hits++;
        store->counts.device_hits++;
        return;
    }
    round->n_needed++;
    /* Only a guess holds a slot now, and a dropped one may still be reading. */
    store->counts.hits += resident || (slot && !slot->held && !slot->reading);
    if (slot)
        cache_hold(store->cache, slot, true);
    if (resident || (slot && !slot->reading))
        round->landed[round->n_landed++] = id;
    else if (!slot)
        round->misses[round->n_misses++] = id;
}

void experts_begin(expert_store *store, size_t layer, const size_t *starts,
                   const backend_choice *choices, size_t n_rows)
{
    const store_layers *layers = &store->sources.layers;
    expert_round *round = &store->round;
    const double now = clock_seconds();
    pthread_mutex_lock(&store->lock);
    measure_idle(store, now);
    round->open = true;
    round->layer = layer;
    round->mode = n_rows == 1 ? GUESS_ONE_ROW : GUESS_MANY_ROWS;
    round->starts = starts;
    round->n_misses = round->n_started = round->n_needed = 0;
    round->n_landed = round->n_handed_out = round->n_taken_back = 0;
    round->began = round->quiet_since = now;
    round->waited = 0;
    round->has_admitted = false;
    round->status = WEIR_OK;
    judge_guesses(store);
    cache_count(store->cache, layer, starts, choices, n_rows);
    for (size_t expert = 0; expert < layers->at[layer].n_experts; expert++)
        if (starts[expert + 1] > starts[expert])
            want_expert(store, store_expert_id(layers, layer, expert));
    const bool reads = round->n_misses > 0;
    pthread_mutex_unlock(&store->lock);
    if (reads)
        fetcher_wake(store->fetcher);
}

/* How many of a layer's experts the disks could read between this round and the next. */
static double idle_reads(const expert_store *store, size_t layer)
{
    const size_t bytes = store_expert_bytes(store->sources.layers.at[layer].experts);
    return store->layers[store->round.layer].idle[store->round.mode] * store->disk_rate /
           (double)bytes;
}

static bool lacks_experts(const expert_store *store, size_t layer)
{
    const store_layers *layers = &store->sources.layers;
    for (size_t expert = 0; expert < layers->at[layer].n_experts; expert++) {
        const size_t id = store_expert_id(layers, layer, expert);
        if (!cache_find(store->cache, id) && !cache_is_on_device(store->cache, id))
            return true;
    }
    return false;
}

bool experts_want_guess(expert_store *store, size_t layer)
{
    if (!store->sources.layers.at[layer].n_experts || store->options.guessing == GUESS_NEVER)
        return false;
    pthread_mutex_lock(&store->lock);
    const bool wanted =
        !store->layers[layer].buffer && lacks_experts(store, layer) &&
        (store->options.guessing == GUESS_ALWAYS || store->n_rounds % GUESS_SAMPLING == 0 ||
         guesses_could_pay(&store->guesses, store->round.mode, idle_reads(store, layer)));
    pthread_mutex_unlock(&store->lock);
    return wanted;
}

void experts_guess(expert_store *store, size_t layer, const backend_choice *choices, size_t n_rows,
                   size_t n_chosen)
{
    store_guesses *guesses = &store->guesses;
    pthread_mutex_lock(&store->lock);
    guesses_make(guesses, store->cache, &store->sources.layers, layer, choices, n_rows, n_chosen);
    guesses->n_worthwhile = store->options.guessing == GUESS_ALWAYS
                                ? guesses->count
                                : guesses_worthwhile(guesses, idle_reads(store, layer));
    const bool reads = guesses->n_worthwhile > 0;
    pthread_mutex_unlock(&store->lock);
    if (reads)
        fetcher_wake(store->fetcher);
}

static void let_go(expert_store *store, size_t id)
{
    cache_slot *slot = cache_find(store->cache, id);
    if (slot)
        cache_hold(store->cache, slot, false);
}

static void close_round(expert_store *store)
{
    expert_round *round = &store->round;
    const store_layers *layers = &store->sources.layers;
    for (size_t expert = 0; expert < layers->at[round->layer].n_experts; expert++)
        if (round->n_taken_back < round->n_needed)
            let_go(store, store_expert_id(layers, round->layer, expert));
    round->open = false;
    round->n_misses = round->n_started = 0;
    store->counts.waited_seconds += round->waited;
    if (round->mode == GUESS_MANY_ROWS)
        store->disk_bound = round->waited > (clock_seconds() - round->began) / 8;
}

/* While reads are still to start, half the read buffers are left to them. */
static size_t hand_out(expert_store *store)
{
    expert_round *round = &store->round;
    size_t count = 0, n_buffers = 0;
    while (round->n_handed_out < round->n_landed &&
           (round->n_started == round->n_misses || 2 * n_buffers < store->n_read_buffers)) {
        const size_t id = round->landed[round->n_handed_out++], expert = expert_of(store, id);
        const store_expert *source = store_expert_at(&store->sources.layers, id);
        const layer_state *layer = &store->layers[round->layer];
        const cache_slot *slot = layer->buffer ? NULL : cache_find(store->cache, id);
        n_buffers += slot && slot->is_read_buffer;
        round->list[count++] = (backend_expert){
            slot ? fetcher_place(source, slot->buffer)
                 : store_place_expert(source, layer->weights[expert], false),
            round->starts[expert], round->starts[expert + 1] - round->starts[expert]};
    }
    return count;
}

static bool is_waiting(const expert_round *round)
{
    return round->status == WEIR_OK && round->n_handed_out == round->n_landed &&
           round->n_landed < round->n_needed;
}

/* Not for long, so that a disk which hangs cannot hold off a cancellation. */
static void await_landing(expert_store *store)
{
    const double start = clock_seconds();
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 250000000;
    until =
        (struct timespec){until.tv_sec + until.tv_nsec / 1000000000, until.tv_nsec % 1000000000};
    pthread_cond_timedwait(&store->landing, &store->lock, &until);
    store->round.waited += clock_seconds() - start;
}

weir_status experts_next(expert_store *store, const backend_expert **list, size_t *count,
                         weir_error *why)
{
    expert_round *round = &store->round;
    if (store->sender)
        STATUS_TRY(sender_await(store->sender, why));
    pthread_mutex_lock(&store->lock);
    device_rounds_end_evacuation(store, true);
    const bool frees_slots = round->n_taken_back < round->n_handed_out;
    while (round->n_taken_back < round->n_handed_out)
        let_go(store, round->landed[round->n_taken_back++]);
    if (frees_slots && store->starved)
        fetcher_wake(store->fetcher);
    if (is_waiting(round))
        await_landing(store);
    if (is_waiting(round)) {
        pthread_mutex_unlock(&store->lock);
        *list = NULL;
        return WEIR_OK;
    }
    const weir_status status = round->status;
    if (status != WEIR_OK)
        status_write(why, "%s", round->why.message);
    *list = round->list;
    *count = status == WEIR_OK ? hand_out(store) : 0;
    if (*count == 0)
        close_round(store);
    pthread_mutex_unlock(&store->lock);
    return status;
}

void experts_abandon(expert_store *store)
{
    pthread_mutex_lock(&store->lock);
    device_rounds_end_evacuation(store, false);
    if (store->round.open)
        close_round(store);
    rounds_drop_guesses(store);
    pthread_mutex_unlock(&store->lock);
}
