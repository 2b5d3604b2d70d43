/* One HTTP request and its response. Only the connection's thread uses it, but for `task`. */
#pragma once

#include <microhttpd.h>

#include "server/server.h"

typedef struct {
    server *server;
    struct MHD_Connection *connection;
    const struct route *route; /* or NULL */
    char summary[128];         /* the method and path, for the log */
    double started, first_token_seconds;
    unsigned status; /* 0 until there is a response */
    bool failed;     /* with `error`, even after a status of 200 */
    api_error error;
    bool in_flight, body_unread;

    strbuf body;
    size_t received;
    size_t tree_bytes, chat_bytes; /* charged to the pool for what json-c holds */
    api_request request;

    bool submitted, begun, over, disconnected;
    task task;
    channel_state seen;
    strbuf out;
    size_t written; /* of `out` */
    double quiet_since;
} exchange;

/* NULL if there is no memory. */
exchange *exchange_new(server *s, struct MHD_Connection *connection, const char *method,
                       const char *path);

/* Logs and counts it. */
void exchange_report(const exchange *x, bool delivered);

/* The engine must have let go. */
void exchange_free(exchange *x);

const char *exchange_header(const exchange *x, const char *name); /* or NULL */
int exchange_socket(struct MHD_Connection *connection);

/* Records the first failure, and returns false. */
bool exchange_fail(exchange *x, api_error_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool exchange_fail_no_memory(exchange *x);

/* Queues and releases `response`, which may be NULL for want of memory. */
enum MHD_Result exchange_respond(exchange *x, unsigned status, const char *content_type,
                                 struct MHD_Response *response);

/* Responds with `out`, or with the error, in the route's own shape, if there is one. */
enum MHD_Result exchange_respond_whole(exchange *x, const char *content_type);

/* Replaces `out` with the error's JSON. */
void exchange_write_error(exchange *x);
