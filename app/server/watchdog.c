#include "server/watchdog.h"

#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "base/clock.h"
#include "base/system.h"

static void *watch(void *context)
{
    watchdog *w = context;
    pthread_mutex_lock(&w->lock);
    while (!w->stopping) {
        const double now = clock_seconds();
        for (size_t i = 0; i < w->n_places; i++)
            if (w->places[i].socket >= 0 && now > w->places[i].due)
                shutdown(w->places[i].socket, SHUT_RDWR); /* its own thread wakes, and closes it */
        struct timespec next;
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec++;
        (void)pthread_cond_timedwait(&w->stop, &w->lock, &next);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static void release(watchdog *w)
{
    pthread_cond_destroy(&w->stop);
    pthread_mutex_destroy(&w->lock);
    mem_free(w->places);
}

weir_status watchdog_start(watchdog *w, size_t most_connections, weir_error *why)
{
    *w = (watchdog){.places = mem_alloc(NULL, most_connections, sizeof *w->places),
                    .n_places = most_connections};
    if (!w->places)
        return status_no_memory(why, "the server's connections");
    for (size_t i = 0; i < w->n_places; i++)
        w->places[i].socket = -1;
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->stop, NULL);
    const int problem = system_start_thread(&w->thread, watch, w);
    if (!problem)
        return WEIR_OK;
    release(w);
    return status_fail(why, WEIR_IO, "cannot start a thread: %s; check the limit on threads",
                       strerror(problem));
}

void watchdog_stop(watchdog *w)
{
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_signal(&w->stop);
    pthread_mutex_unlock(&w->lock);
    pthread_join(w->thread, NULL);
    release(w);
}

watched_connection *watchdog_add(watchdog *w, int socket, double due)
{
    pthread_mutex_lock(&w->lock);
    watched_connection *place = w->places;
    while (place->socket >= 0)
        place++;
    place->socket = socket;
    place->due = due;
    pthread_mutex_unlock(&w->lock);
    return place;
}

void watchdog_remove(watchdog *w, watched_connection *connection)
{
    pthread_mutex_lock(&w->lock);
    connection->socket = -1;
    pthread_mutex_unlock(&w->lock);
}
