#include "server/exchange.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "server/routes.h"
#include "server/wire.h"
#include "web/web.h"

enum { STATUS_DISCONNECTED = 499 }; /* nginx's */

static const unsigned error_statuses[] = {
    [API_INVALID] = 400,     [API_OVERFLOW] = 400,   [API_UNAUTHORIZED] = 401,
    [API_FORBIDDEN] = 403,   [API_NOT_FOUND] = 404,  [API_WRONG_METHOD] = 405,
    [API_TOO_LARGE] = 413,   [API_QUEUE_FULL] = 429, [API_INTERNAL] = 500,
    [API_UNAVAILABLE] = 503,
};

exchange *exchange_new(server *s, struct MHD_Connection *connection, const char *method,
                       const char *path)
{
    /* It counts as part of the connection, so that a full pool can still be reported. */
    exchange *x = calloc(1, sizeof *x);
    if (!x)
        return NULL;
    x->server = s;
    x->connection = connection;
    x->route = route_find(path);
    x->started = clock_seconds();
    x->body.budget = &s->pool;
    x->out.budget = x->route && x->route->dialect ? &s->pool : NULL;
    snprintf(x->summary, sizeof x->summary, "%.16s %.100s", method, path);
    return x;
}

const char *exchange_header(const exchange *x, const char *name)
{
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

int exchange_socket(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

bool exchange_fail(exchange *x, api_error_kind kind, const char *format, ...)
{
    if (x->failed)
        return false;
    x->failed = true;
    x->error.kind = kind;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(x->error.why.message, sizeof x->error.why.message, format, arguments);
    va_end(arguments);
    return false;
}

bool exchange_fail_no_memory(exchange *x)
{
    return exchange_fail(x, API_UNAVAILABLE,
                         "the %s for requests and replies is used up; try again, ask for less, or "
                         "raise --memory",
                         size_format(x->server->pool.limit).text);
}

enum MHD_Result exchange_respond(exchange *x, unsigned status, const char *content_type,
                                 struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    const char *id = *x->request.id ? x->request.id : NULL;
    const char *const headers[][2] = {
        {"Content-Type", content_type},
        {"Cache-Control", "no-cache"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", WEB_POLICY},
        {"X-Accel-Buffering", "no"}, /* or nginx would hold back streams and keep-alives */
        {"X-Request-Id", id},        /* as OpenAI names it */
        {"Request-Id", id},          /* and Anthropic */
        {"WWW-Authenticate", status == 401 ? "Bearer" : NULL},
        {"Allow", status != 405       ? NULL
                  : x->route->dialect ? "POST"
                                      : "GET, HEAD"},
        {"Retry-After", status == 429 || status == 503 ? "1" : NULL},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
    x->status = status;
    const enum MHD_Result result = MHD_queue_response(x->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

void exchange_write_error(exchange *x)
{
    /* Both APIs have /v1/models, and paths that are not here. */
    const api_dialect *dialect = x->route && x->route->dialect             ? x->route->dialect
                                 : exchange_header(x, "anthropic-version") ? &dialect_messages
                                                                           : &dialect_chat;
    strbuf_free(&x->out);
    x->out.budget = NULL;
    wire_json(&x->out, dialect->error_body(&x->error));
}

enum MHD_Result exchange_respond_whole(exchange *x, const char *content_type)
{
    if (x->out.failed)
        exchange_fail_no_memory(x);
    if (x->failed)
        exchange_write_error(x);
    return exchange_respond(
        x, x->failed ? error_statuses[x->error.kind] : MHD_HTTP_OK,
        x->failed ? "application/json" : content_type,
        MHD_create_response_from_buffer(x->out.length, x->out.bytes, MHD_RESPMEM_PERSISTENT));
}

/* A client's bytes cannot break the line, or reach a terminal as commands. */
static void append_printable(strbuf *line, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        strbuf_printf(line, *at >= ' ' && *at <= '~' && *at != '\\' ? "%c" : "\\x%02x", *at);
}

static void write_log_line(const exchange *x, unsigned status, double seconds)
{
    char stamp[32];
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ ", gmtime_r(&(time_t){time(NULL)}, &parts));
    strbuf line = {0};
    strbuf_append_text(&line, stamp);
    append_printable(&line, x->summary);
    strbuf_printf(&line, " %u %.3fs", status, seconds);
    const api_usage *usage = &x->seen.usage;
    if (x->seen.accepted)
        strbuf_printf(&line, " id=%s prompt=%zu cached=%zu reply=%zu", x->request.id,
                      usage->prompt_tokens, usage->cached_tokens, usage->reply_tokens);
    if (x->first_token_seconds)
        strbuf_printf(&line, " first=%.3fs", x->first_token_seconds);
    if (x->failed) {
        strbuf_append_text(&line, " error: ");
        append_printable(&line, x->error.why.message);
    }
    strbuf_append_text(&line, "\n");
    if (!line.failed)
        fputs(line.bytes, stderr);
    strbuf_free(&line);
}

void exchange_report(const exchange *x, bool delivered)
{
    server *s = x->server;
    const double seconds = clock_seconds() - x->started;
    const unsigned status = x->failed                ? error_statuses[x->error.kind]
                            : delivered && x->status ? x->status
                                                     : STATUS_DISCONNECTED;
    s->metrics.responses[status]++;
    if (x->first_token_seconds) {
        metrics_observe(&s->metrics.first_token, x->first_token_seconds);
        metrics_observe(&s->metrics.duration, seconds);
    }
    if (x->failed || !x->route->unlogged)
        write_log_line(x, status, seconds);
}

void exchange_free(exchange *x)
{
    server *s = x->server;
    if (x->request.state && x->route->dialect->release)
        x->route->dialect->release(&x->request);
    request_free(&x->request);
    limits_refund(&s->pool, x->tree_bytes + x->chat_bytes);
    strbuf_free(&x->body);
    strbuf_free(&x->out);
    s->metrics.in_flight -= x->in_flight;
    free(x);
}
