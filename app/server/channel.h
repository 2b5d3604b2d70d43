/* Carries one request's events from the engine's thread to its connection's. Sending never waits
 * for the receiver. */
#pragma once

#include <pthread.h>

#include "server/dialect.h"

typedef struct {
    bool accepted; /* the prompt is counted, and the request is valid as far as is known */
    bool closed;   /* the engine has let go of the request */
    bool failed;   /* set with `closed` */
    api_usage usage;
} channel_state;

typedef struct {
    size_t backlog_limit;
    bool eager; /* each event wakes the receiver; or else the first, and a large backlog */
    atomic_bool abandoned;
    api_error error; /* the sender's until it closes the channel */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    channel_state state;
    strbuf sent;
    bool has_sent;

    strbuf taken; /* the receiver's */
    size_t read;
} channel;

void channel_init(channel *c, mem_budget *budget, size_t backlog_limit, bool eager);
void channel_free(channel *c);

/* Copies the event. False if the backlog is at its limit, or memory ran out. */
bool channel_send(channel *c, const api_event *event);

/* Once `state` is closed, the receiver may free the channel. */
void channel_publish(channel *c, const channel_state *state);

/* Waits up to `seconds` for news, and takes the events that came before the state it returns. Any
 * that were taken earlier are dropped. */
channel_state channel_take(channel *c, double seconds);
bool channel_next(channel *c, api_event *out);
