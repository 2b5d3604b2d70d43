/* What the expert store's files share. `lock` guards it all, except the fetcher and the history,
 * which belong to the reading thread, and the tier, the sender and the evacuees, which belong to
 * the decoder's. */
#pragma once

#include <math.h>
#include <pthread.h>

#include "store/experts.h"
#include "store/fetcher.h"
#include "store/guesses.h"
#include "store/history.h"
#include "store/sender.h"

typedef struct {
    backend_buffer *buffer;               /* NULL if the layer is streamed */
    backend_ref (*weights)[EXPERT_PARTS]; /* [expert] */
    /* Seconds from the layer's last needed read to the next round, when the disk is free. */
    double idle[GUESS_MODES];
} layer_state;

/* Each list has room for a layer's experts, and holds their ids. */
typedef struct {
    bool open;
    size_t layer;
    guess_mode mode;
    const size_t *starts;
    size_t *misses; /* to read, in order */
    size_t n_misses, n_started;
    size_t *landed; /* in memory, in the order that they came to be */
    size_t n_landed, n_handed_out, n_taken_back, n_needed;
    backend_expert *list;
    bool has_admitted; /* an expert to the device's slots */
    double began, waited;
    double quiet_since; /* when the last read that it needed ended */
    weir_status status; /* of the first read that failed */
    weir_error why;
} expert_round;

struct expert_store {
    expert_sources sources;
    expert_options options;
    mem_budget *budget;
    size_t n_read_buffers;

    pthread_mutex_t lock;
    pthread_cond_t landing;
    pthread_t reader;
    bool reader_runs, closing;
    store_fetcher *fetcher;
    store_history history;
    store_notices notices;

    layer_state *layers;
    size_t n_streamed_layers;
    store_cache *cache;
    store_tier *tier; /* NULL, like the next, unless a device runs routed experts */
    store_sender *sender;
    size_t *evacuees; /* ids on their way from the device: a round's, or a run's */
    size_t n_evacuees;
    expert_round round;
    store_guesses guesses;
    bool disk_bound; /* was the last round of many rows */
    bool starved;    /* a read waits for a slot */
    double disk_rate;
    size_t n_reading;
    uint64_t n_rounds;
    expert_counts counts;
};

static inline bool round_needs(const expert_store *store, size_t id)
{
    const expert_round *round = &store->round;
    const size_t stride = store->sources.layers.stride;
    return round->open && id / stride == round->layer &&
           round->starts[id % stride + 1] > round->starts[id % stride] &&
           !cache_is_on_device(store->cache, id);
}

static inline size_t store_bytes_of(const expert_store *store, size_t id)
{
    return store_expert_bytes(store_expert_at(&store->sources.layers, id));
}

/* rounds.c. Lets go of what the guesses hold, and says whether there was any. */
bool rounds_drop_guesses(expert_store *store);

/* device_rounds.c. Queues the copy of an expert that is leaving the device, if it is worth a slot,
 * to save reading it again. The context is the store, whose lock is not held. */
void device_rounds_evacuate(void *context, size_t id, backend_ref place);
/* With the lock, once the device is past those copies. */
void device_rounds_end_evacuation(expert_store *store, bool arrived);

/* reader.c. The context is the store. */
void *reader_main(void *context);

/* neighbour.c. Sheds or allows memory, and returns the seconds until it must look again. */
double neighbour_adjust(expert_store *store, size_t available);
