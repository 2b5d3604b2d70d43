#include "server/server.h"

#include <math.h>
#include <poll.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "server/guard.h"
#include "server/intake.h"
#include "server/outflow.h"
#include "server/routes.h"

#define STACK_BYTES (512 * KIB) /* too small to be given a huge page */
#define MOST_DISCARDED (256 * MIB)
enum { LINGER_SECONDS = 5, LINGER_QUIET_MILLISECONDS = 1000, FAREWELL_SECONDS = 2 };

static bool check_route(exchange *x, const char *method, const char *path)
{
    if (!x->route)
        return exchange_fail(x, API_NOT_FOUND,
                             "there is nothing at %.100s; the APIs are /v1/chat/completions, "
                             "/v1/completions, /v1/responses, /v1/messages and /v1/models",
                             path);
    const char *wanted = x->route->dialect ? "POST" : "GET";
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, wanted) != 0)
        return exchange_fail(x, API_WRONG_METHOD, "%.100s takes %s, not %.16s", path, wanted,
                             method);
    return !x->route->dialect || intake_open(x);
}

static watched_connection *watched(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* libmicrohttpd counts a connection against its limit from before the first call to after the
 * second, and closes the socket later still. */
static void note_connection(void *context, struct MHD_Connection *connection, void **place,
                            enum MHD_ConnectionNotificationCode event)
{
    server *s = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *place = watchdog_add(&s->watchdog, exchange_socket(connection),
                              clock_seconds() + s->limits.arrival_seconds);
    else if (*place) /* 0.9.71 also reports one that it never started */
        watchdog_remove(&s->watchdog, *place);
}

/* Called with the headers, then with each piece of the body, then once more. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *piece,
                              size_t *piece_length, void **state)
{
    (void)version;
    exchange *x = *state;
    if (!x) {
        *state = x = exchange_new(context, connection, method, path);
        if (!x)
            return MHD_NO;
        if (guard_admits(x) && check_route(x, method, path))
            return MHD_YES;
        x->body_unread =
            exchange_header(x, "Content-Length") || exchange_header(x, "Transfer-Encoding");
        return exchange_respond_whole(x, NULL);
    }
    if (*piece_length) {
        intake_receive(x, piece, *piece_length);
        watched_connection *place = watched(connection);
        if (x->body.length) /* what is discarded earns no time */
            place->due = place->due + (double)*piece_length / LIMITS_LEAST_BYTES_PER_SECOND;
        *piece_length = 0;
        return x->received < MOST_DISCARDED ? MHD_YES : MHD_NO;
    }
    watched(connection)->due = INFINITY;
    if (x->route->get)
        return x->route->get(x, path);
    return intake_read(x) ? outflow_respond(x) : exchange_respond_whole(x, NULL);
}

/* Closing a socket with bytes unread resets it, and a client that is still sending its body would
 * never see why it was refused. */
static void discard_body(int socket)
{
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    char discarded[8 * KIB];
    const double until = clock_seconds() + LINGER_SECONDS;
    shutdown(socket, SHUT_WR);
    while (clock_seconds() < until && poll(&watched, 1, LINGER_QUIET_MILLISECONDS) > 0)
        if (recv(socket, discarded, sizeof discarded, MSG_DONTWAIT) <= 0)
            return;
}

static void complete(void *context, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode how)
{
    const server *s = context;
    exchange *x = *state;
    if (!x)
        return;
    *state = NULL;
    const bool delivered = how == MHD_REQUEST_TERMINATED_COMPLETED_OK && !x->disconnected;
    const int lingering = delivered && x->body_unread ? exchange_socket(connection) : -1;
    outflow_close(x);
    exchange_report(x, delivered);
    exchange_free(x);
    watched(connection)->due = clock_seconds() + s->limits.arrival_seconds;
    if (lingering >= 0)
        discard_body(lingering);
}

weir_status server_start(server *s, weir_error *why)
{
    s->pool.limit = s->limits.pool_bytes;
    s->started = time(NULL);
    STATUS_TRY(watchdog_start(&s->watchdog, s->limits.connections, why));
    /* clang-format off */
    s->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
        0, NULL, NULL, handle, s,
        MHD_OPTION_LISTEN_SOCKET, s->listener.socket,
        MHD_OPTION_NOTIFY_CONNECTION, note_connection, s,
        MHD_OPTION_NOTIFY_COMPLETED, complete, s,
        MHD_OPTION_CONNECTION_LIMIT, s->limits.connections,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, LIMITS_CONNECTION_BUFFER,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)LIMITS_IDLE_SECONDS,
        MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES,
        MHD_OPTION_END);
    /* clang-format on */
    if (s->daemon)
        return WEIR_OK;
    watchdog_stop(&s->watchdog);
    return status_fail(why, WEIR_IO,
                       "cannot start the HTTP server at %s; check the limits on "
                       "threads and open files",
                       s->listener.url);
}

void server_stop(server *s)
{
    const double until = clock_seconds() + FAREWELL_SECONDS;
    while (s->metrics.in_flight && clock_seconds() < until)
        poll(NULL, 0, 10);
    MHD_stop_daemon(s->daemon);
    watchdog_stop(&s->watchdog);
}
