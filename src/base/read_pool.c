#include <time.h>

#include "base/read_queue.h"
#include "base/system.h"

typedef struct {
    read_list requests;
    pthread_cond_t filled;
} request_list;

typedef struct {
    read_queue base;
    pthread_mutex_t lock;
    request_list waiting, finished;
    bool closing, woken;
    pthread_t threads[READ_QUEUE_THREADS];
    size_t n_threads;
} pool_queue;

static void append(pool_queue *pool, request_list *list, read_request *request)
{
    pthread_mutex_lock(&pool->lock);
    read_list_append(&list->requests, request);
    pthread_cond_signal(&list->filled);
    pthread_mutex_unlock(&pool->lock);
}

static read_request *take(pool_queue *pool, request_list *list, bool wait)
{
    pthread_mutex_lock(&pool->lock);
    while (wait && !list->requests.first && !pool->closing)
        pthread_cond_wait(&list->filled, &pool->lock);
    read_request *request = read_list_take(&list->requests);
    pthread_mutex_unlock(&pool->lock);
    return request;
}

static void *reader_main(void *argument)
{
    pool_queue *pool = argument;
    for (read_request *request; (request = take(pool, &pool->waiting, true));)
        append(pool, &pool->finished, read_request_serve(request));
    return NULL;
}

static void push(read_queue *self, read_request *request)
{
    pool_queue *pool = (pool_queue *)self;
    append(pool, &pool->waiting, request);
}

static void flush(read_queue *self)
{
    (void)self; /* a push has woken a reader already */
}

static read_request *pop(read_queue *self)
{
    pool_queue *pool = (pool_queue *)self;
    return take(pool, &pool->finished, false);
}

static void await(read_queue *self, double seconds)
{
    pool_queue *pool = (pool_queue *)self;
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    const long long nanoseconds = until.tv_nsec + (seconds > 0 ? (long long)(seconds * 1e9) : 0);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_mutex_lock(&pool->lock);
    if (!pool->finished.requests.first && !pool->woken)
        pthread_cond_timedwait(&pool->finished.filled, &pool->lock, &until);
    pool->woken = false;
    pthread_mutex_unlock(&pool->lock);
}

static void wake(read_queue *self)
{
    pool_queue *pool = (pool_queue *)self;
    pthread_mutex_lock(&pool->lock);
    pool->woken = true;
    pthread_cond_signal(&pool->finished.filled);
    pthread_mutex_unlock(&pool->lock);
}

static void close_queue(read_queue *self)
{
    pool_queue *pool = (pool_queue *)self;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->waiting.filled);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->n_threads; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->waiting.filled);
    pthread_cond_destroy(&pool->finished.filled);
    pthread_mutex_destroy(&pool->lock);
    mem_free(pool);
}

read_queue *read_queue_open_pool(mem_budget *budget)
{
    pool_queue *pool = mem_alloc(budget, 1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->base = (read_queue){push, flush, pop, await, wake, close_queue};
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->waiting.filled, NULL);
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&pool->finished.filled, &steady);
    pthread_condattr_destroy(&steady);
    while (pool->n_threads < READ_QUEUE_THREADS &&
           system_start_thread(&pool->threads[pool->n_threads], reader_main, pool) == 0)
        pool->n_threads++;
    if (pool->n_threads > 0)
        return &pool->base;
    close_queue(&pool->base);
    return NULL;
}
