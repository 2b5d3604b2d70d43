#include "server/outflow.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/peer.h"
#include "server/routes.h"

#define POLL_SECONDS 0.1
#define PIECE_BYTES (8 * KIB)

enum { PATIENT_INTERVALS = 10 };

/* Any byte fixes the status at 200. So the first is put off for a whole reply, and for a stream
 * that may yet be refused, as one past the context would be. */
static bool needs_keep_alive(const exchange *x)
{
    const bool prompt = x->status || (x->request.stream && x->seen.accepted);
    return clock_seconds() - x->quiet_since >=
           x->server->keep_alive_seconds * (prompt ? 1 : PATIENT_INTERVALS);
}

static void begin_once(exchange *x)
{
    if (!x->begun && x->route->dialect->begin)
        x->route->dialect->begin(&x->request, &x->out);
    x->begun = true;
}

/* Before there is a response, an error is left for the status to carry. */
static void write_failure(exchange *x)
{
    const api_dialect *dialect = x->route->dialect;
    const bool in_stream =
        x->request.stream &&
        (x->status || (dialect->streams_overflow && x->error.kind == API_OVERFLOW));
    x->over = true;
    x->task.channel.abandoned = true;
    strbuf_free(&x->out);
    x->out.budget = NULL;
    if (in_stream) {
        begin_once(x);
        dialect->fail(&x->request, &x->error, &x->out);
    } else if (x->status) {
        exchange_write_error(x);
    }
}

static void write_end(exchange *x)
{
    if (x->seen.failed) {
        exchange_fail(x, x->task.channel.error.kind, "%s", x->task.channel.error.why.message);
        write_failure(x);
        return;
    }
    x->over = true;
    begin_once(x);
    x->route->dialect->end(&x->request, &x->out);
}

static bool write_events(exchange *x)
{
    api_event event;
    bool any = false;
    while (x->out.length < PIECE_BYTES && !x->out.failed &&
           channel_next(&x->task.channel, &event)) {
        if (!x->first_token_seconds && event.kind != API_ECHO)
            x->first_token_seconds = clock_seconds() - x->started;
        begin_once(x);
        x->route->dialect->event(&x->request, &event, &x->out);
        any = true;
    }
    return any;
}

static void write_keep_alive(exchange *x)
{
    begin_once(x);
    if (x->request.stream)
        x->route->dialect->keep_alive(&x->request, &x->out);
    else
        strbuf_append_text(&x->out, "\n"); /* JSON may start with any white space */
}

static void wait_for_engine(exchange *x)
{
    x->seen = channel_take(&x->task.channel, fmin(POLL_SECONDS, x->server->keep_alive_seconds));
    x->request.usage = x->seen.usage;
    if (x->seen.accepted && x->chat_bytes) {
        limits_refund(&x->server->pool, x->chat_bytes);
        x->chat_bytes = 0;
    }
}

/* Goes on until `out` holds something, or the exchange is over. libmicrohttpd does not watch the
 * socket meanwhile. */
static void fill(exchange *x)
{
    while (!x->out.length && !x->over) {
        if (write_events(x))
            ;
        else if (x->seen.closed)
            write_end(x);
        else if (peer_has_closed(exchange_socket(x->connection)))
            x->over = x->disconnected = true;
        else if (needs_keep_alive(x))
            write_keep_alive(x);
        else
            wait_for_engine(x);
        if (x->out.failed) {
            exchange_fail_no_memory(x);
            write_failure(x);
        }
    }
}

static ssize_t read_more(void *context, uint64_t position, char *bytes, size_t room)
{
    (void)position;
    exchange *x = context;
    if (x->written == x->out.length) {
        strbuf_truncate(&x->out, 0);
        x->written = 0;
        x->quiet_since = clock_seconds();
        fill(x);
    }
    if (x->out.failed) /* even the error could not be written */
        return MHD_CONTENT_READER_END_WITH_ERROR;
    const size_t length = size_min(room, x->out.length - x->written);
    /* A whole reply that failed after its 200 is broken off, so that no client takes it for one. */
    if (length == 0)
        return x->disconnected || (x->failed && !x->request.stream)
                   ? MHD_CONTENT_READER_END_WITH_ERROR
                   : MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(bytes, x->out.bytes + x->written, length);
    x->written += length;
    return (ssize_t)length;
}

enum MHD_Result outflow_respond(exchange *x)
{
    server *s = x->server;
    const bool stream = x->request.stream;
    x->task.request = &x->request;
    x->task.body_bytes = x->received;
    /* Only a stream waits for its client. */
    channel_init(&x->task.channel, &s->pool, stream ? s->limits.backlog_bytes : SIZE_MAX, stream);
    x->submitted = worker_submit(&s->worker, &x->task);
    if (!x->submitted) {
        channel_free(&x->task.channel);
        exchange_fail(x, API_UNAVAILABLE, "the server is stopping");
        return exchange_respond_whole(x, NULL);
    }

    x->quiet_since = clock_seconds();
    /* The wait for the engine is not the client's idleness. */
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0u);
    fill(x);
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              (unsigned)LIMITS_IDLE_SECONDS);
    if (x->disconnected)
        return MHD_NO;
    if (x->over && (!stream || !x->out.length || x->out.failed))
        return exchange_respond_whole(x, "application/json");
    return exchange_respond(
        x, MHD_HTTP_OK, stream ? "text/event-stream; charset=utf-8" : "application/json",
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, KIB, read_more, x, NULL));
}

void outflow_close(exchange *x)
{
    if (!x->submitted)
        return;
    x->task.channel.abandoned = true;
    while (!x->seen.closed)
        x->seen = channel_take(&x->task.channel, 1);
    channel_free(&x->task.channel);
}
