/* The server's share of the memory ceiling, and the limits that keep it there. */
#pragma once

#include "base/json.h"
#include "base/mem.h"
#include "base/size.h"

enum { LIMITS_IDLE_SECONDS = 60, LIMITS_LEAST_BYTES_PER_SECOND = 8 * KIB };
#define LIMITS_CONNECTION_BUFFER (32 * KIB) /* which the headers must fit */

typedef struct {
    size_t pool_bytes;    /* for all requests and replies in flight */
    size_t body_bytes;    /* of one request */
    size_t tree_bytes;    /* of one body, once parsed */
    size_t backlog_bytes; /* of one stream's events that its client has not read */
    unsigned requests;    /* to the model, running or waiting */
    unsigned connections;
    /* For a request to arrive, since its connection opened or was last answered. Its body earns
     * more, at LIMITS_LEAST_BYTES_PER_SECOND. */
    double arrival_seconds;
    size_t reserved_bytes; /* all of it together */
} server_limits;

server_limits limits_for_ceiling(size_t ceiling, unsigned parallel);

/* The least ceiling, in whole MiB, that leaves `bytes` beside the server's own share of it. */
size_t limits_ceiling_leaving(size_t bytes, unsigned parallel);

/* At least what json-c takes to hold this text, whether or not it is valid. */
size_t limits_tree_bytes(const char *text, size_t length);

/* The same for the strings of arguments in a chat's tool calls, which rendering parses. */
size_t limits_arguments_bytes(const json_object *chat);

/* These count memory that json-c holds against the pool. */
bool limits_charge(mem_budget *pool, size_t bytes);
void limits_refund(mem_budget *pool, size_t bytes);
