/* Closes connections whose request is overdue. libmicrohttpd times only silence, so a client that
 * trickles its headers or its body could hold a connection for ever. */
#pragma once

#include <pthread.h>

#include "base/mem.h"
#include "base/status.h"

typedef struct {
    int socket;         /* -1 if the place is free */
    _Atomic double due; /* on clock_seconds; infinite while the server is answering */
} watched_connection;

typedef struct {
    pthread_t thread;
    pthread_mutex_t lock; /* guards the sockets, and `stopping` */
    pthread_cond_t stop;
    bool stopping;
    watched_connection *places;
    size_t n_places;
} watchdog;

/* After a failure there is nothing to stop. */
weir_status watchdog_start(watchdog *w, size_t most_connections, weir_error *why);
void watchdog_stop(watchdog *w);

/* There must be a place for it. Remove it before the socket is closed. */
watched_connection *watchdog_add(watchdog *w, int socket, double due);
void watchdog_remove(watchdog *w, watched_connection *connection);
