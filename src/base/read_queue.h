/* Asynchronous reads: io_uring, or a pool of pread threads where that is absent or refused. One
 * thread drives a queue. */
#pragma once

#include "base/mem.h"
#include "base/status.h"

enum { READ_QUEUE_DEPTH = 128, READ_QUEUE_THREADS = 8 };
enum { READ_QUEUE_MOST_BYTES = 1 << 30 }; /* a longer read is short */

typedef struct read_request {
    int descriptor;
    uint64_t offset;
    size_t bytes;
    void *out;
    long result; /* as one pread gives it: a count, which may be short, or -errno */
    struct read_request *next;
} read_request;

typedef struct read_queue read_queue;
struct read_queue {
    /* At most READ_QUEUE_DEPTH may be outstanding. Each must stay in place until it is popped. */
    void (*push)(read_queue *self, read_request *request);
    /* Starts what was pushed, in one batch. */
    void (*flush)(read_queue *self);
    /* A finished request. NULL if there is none yet. */
    read_request *(*pop)(read_queue *self);
    /* Sleeps until a request may have finished, `wake` is called, or the time is up. */
    void (*await)(read_queue *self, double seconds);
    /* Any thread may call this. If no one is asleep, the next `await` returns at once. */
    void (*wake)(read_queue *self);
    /* Nothing may be outstanding, here or when the thread that flushed ends. */
    void (*close)(read_queue *self);
};

/* Each returns NULL if it cannot start. */
read_queue *read_queue_open(mem_budget *budget); /* the first of these two that can */
read_queue *read_queue_open_uring(mem_budget *budget);
read_queue *read_queue_open_pool(mem_budget *budget);

/* ---- For the two kinds of queue ---- */

/* Reads it now, on this thread, and returns it. */
read_request *read_request_serve(read_request *request);

typedef struct {
    read_request *first, *last;
} read_list;

void read_list_append(read_list *list, read_request *request);
read_request *read_list_take(read_list *list); /* the first, or NULL */
