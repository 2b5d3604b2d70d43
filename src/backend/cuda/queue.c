#include "backend/cuda/queue.h"

#include <string.h>

enum {
    RUN_LAUNCHES = 64, /* the card works on one run while the host gathers the next */
    KNOWN_RUNS = 1024,
    SIGHTINGS_FOR_GRAPH = 3,
    STAGED_EVENT = DRIVER_EVENTS - 1, /* the others form a ring */
};

typedef struct {
    uint64_t last_seen;
    size_t n_sightings;
    driver_graph *graph;
    uint8_t *bytes; /* of the graph's launches, end to end */
    size_t n_bytes;
} known_run;

struct card_queue {
    mem_budget *budget;
    driver_launch gathered[RUN_LAUNCHES];
    size_t n_gathered;
    bool staged; /* since the main lane last waited for the other */
    backend_event n_events;
    uint64_t n_runs;
    uint64_t hashes[KNOWN_RUNS];
    known_run known[KNOWN_RUNS];
};

card_queue *queue_open(mem_budget *budget)
{
    card_queue *queue = mem_alloc(budget, 1, sizeof *queue);
    if (queue)
        queue->budget = budget;
    return queue;
}

static void forget(known_run *run)
{
    if (run->graph)
        driver_graph_free(run->graph);
    mem_free(run->bytes);
    *run = (known_run){0};
}

void queue_close(card_queue *queue)
{
    for (size_t i = 0; queue && i < KNOWN_RUNS; i++)
        forget(&queue->known[i]);
    mem_free(queue);
}

/* The bytes that mean something, in whole words. */
static size_t launch_bytes(const driver_launch *launch)
{
    return offsetof(driver_launch, arguments) + size_round_up(launch->argument_bytes, 8);
}

static uint64_t hash_gathered(const card_queue *queue)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < queue->n_gathered; i++) {
        const driver_launch *launch = &queue->gathered[i];
        for (size_t at = 0; at < launch_bytes(launch); at += sizeof hash) {
            uint64_t word;
            memcpy(&word, (const uint8_t *)launch + at, sizeof word);
            hash = ((hash << 29 | hash >> 35) ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        }
    }
    return hash;
}

/* A new run takes the place of the one that was seen longest ago. */
static known_run *recognise(card_queue *queue)
{
    const uint64_t hash = hash_gathered(queue);
    for (size_t i = 0; i < KNOWN_RUNS; i++)
        if (queue->hashes[i] == hash)
            return &queue->known[i];
    size_t oldest = 0;
    for (size_t i = 1; i < KNOWN_RUNS; i++)
        oldest = queue->known[i].last_seen < queue->known[oldest].last_seen ? i : oldest;
    forget(&queue->known[oldest]);
    queue->hashes[oldest] = hash;
    return &queue->known[oldest];
}

static void make_graph(cuda_card *card, known_run *run)
{
    const card_queue *queue = card->queue;
    for (size_t i = 0; i < queue->n_gathered; i++)
        run->n_bytes += launch_bytes(&queue->gathered[i]);
    if (!(run->bytes = mem_alloc(queue->budget, run->n_bytes, 1)))
        return;
    for (size_t i = 0, at = 0; i < queue->n_gathered; at += launch_bytes(&queue->gathered[i++]))
        memcpy(run->bytes + at, &queue->gathered[i], launch_bytes(&queue->gathered[i]));
    run->graph = driver_graph_make(card->driver, queue->gathered, queue->n_gathered);
}

static bool graph_matches(const card_queue *queue, const known_run *run)
{
    size_t at = 0;
    for (size_t i = 0; i < queue->n_gathered; i++) {
        const size_t bytes = launch_bytes(&queue->gathered[i]);
        if (at + bytes > run->n_bytes || memcmp(run->bytes + at, &queue->gathered[i], bytes) != 0)
            return false;
        at += bytes;
    }
    return at == run->n_bytes;
}

static void join_lanes(cuda_card *card)
{
    if (!card->queue->staged)
        return;
    driver_record(card->driver, LANE_STAGING, STAGED_EVENT);
    driver_lane_awaits(card->driver, LANE_MAIN, STAGED_EVENT);
    card->queue->staged = false;
}

static void start_gathered(cuda_card *card)
{
    card_queue *queue = card->queue;
    if (!queue->n_gathered)
        return;
    join_lanes(card);
    known_run *run = recognise(queue);
    run->last_seen = ++queue->n_runs;
    if (++run->n_sightings == SIGHTINGS_FOR_GRAPH && queue->n_gathered > 1)
        make_graph(card, run);
    if (run->graph && graph_matches(queue, run))
        driver_graph_run(card->driver, run->graph);
    else
        for (size_t i = 0; i < queue->n_gathered; i++)
            driver_run(card->driver, &queue->gathered[i]);
    queue->n_gathered = 0;
}

void card_launch_bytes(cuda_card *card, const void *kernel, card_shape shape, const void *arguments,
                       size_t bytes)
{
    card_queue *queue = card->queue;
    if (shape.grid[0] == 0)
        return;
    driver_launch *launch = &queue->gathered[queue->n_gathered++];
    launch->kernel = kernel;
    for (size_t i = 0; i < COUNT_OF(shape.grid); i++)
        launch->grid[i] = (uint32_t)size_max(shape.grid[i], 1);
    launch->n_threads = (uint32_t)shape.n_threads;
    launch->shared_bytes = (uint32_t)shape.shared_bytes;
    launch->argument_bytes = (uint32_t)bytes;
    memcpy(launch->arguments, arguments, bytes);
    memset(launch->arguments + bytes, 0, size_round_up(bytes, 8) - bytes);
    if (queue->n_gathered == RUN_LAUNCHES)
        start_gathered(card);
}

backend_event queue_record(cuda_card *card)
{
    start_gathered(card);
    join_lanes(card);
    driver_record(card->driver, LANE_MAIN, ++card->queue->n_events % STAGED_EVENT);
    return card->queue->n_events;
}

/* If the ring has come round since, this waits for a later event, which does no harm. */
void queue_await(cuda_card *card, backend_event event)
{
    driver_await(card->driver, event % STAGED_EVENT);
}

void queue_transfer(cuda_card *card, void *to, const void *from, size_t bytes)
{
    start_gathered(card);
    join_lanes(card);
    driver_copy(card->driver, LANE_MAIN, to, from, bytes);
}

void queue_stage(cuda_card *card, void *to, const void *from, size_t bytes, backend_event after)
{
    start_gathered(card);
    if (after)
        driver_lane_awaits(card->driver, LANE_STAGING, after % STAGED_EVENT);
    driver_copy(card->driver, LANE_STAGING, to, from, bytes);
    card->queue->staged = true;
}
