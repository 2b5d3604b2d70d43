#include "server/limits.h"

#include "base/system.h"

enum {
    STACK_IN_USE = 48 * KIB, /* by a connection's thread */
    SPARE_CONNECTIONS = 16,  /* so that /health answers while the queue is full */
    RENDERING_COPIES = 3,    /* of one body at a time, on the engine's thread */
};

server_limits limits_for_ceiling(size_t ceiling, unsigned parallel)
{
    const size_t pool = size_min(size_max(ceiling / 64 / MIB, 8), 256) * MIB;
    server_limits limits = {
        .pool_bytes = pool,
        .body_bytes = pool / 8,
        .tree_bytes = pool / 4,
        .backlog_bytes = pool / 8,
        .requests = (unsigned)size_max(size_max(pool / MIB, 48), 2 * parallel),
        .arrival_seconds = 2 * LIMITS_IDLE_SECONDS,
    };
    limits.connections = limits.requests + SPARE_CONNECTIONS;
    limits.reserved_bytes = pool + RENDERING_COPIES * limits.tree_bytes +
                            limits.connections * (LIMITS_CONNECTION_BUFFER + STACK_IN_USE);
    return limits;
}

size_t limits_ceiling_leaving(size_t bytes, unsigned parallel)
{
    size_t ceiling = 0, needed;
    while ((needed = bytes + limits_for_ceiling(ceiling, parallel).reserved_bytes) > ceiling)
        ceiling = size_round_up(needed, MIB);
    return ceiling;
}

size_t limits_tree_bytes(const char *text, size_t length)
{
    return json_tree_bytes(text, length) - length; /* the parser's own buffer is soon freed */
}

size_t limits_arguments_bytes(const json_object *chat)
{
    const json_object *messages = json_member(chat, "messages");
    size_t bytes = 0;
    for (size_t i = 0; i < json_count(messages); i++) {
        const json_object *calls =
            json_member(json_object_array_get_idx(messages, i), "tool_calls");
        for (size_t j = 0; j < json_count(calls); j++) {
            const json_object *call = json_object_array_get_idx(calls, j);
            const json_object *function = json_member_of_type(call, "function", json_type_object);
            json_object *text =
                json_member_of_type(function ? function : call, "arguments", json_type_string);
            if (text)
                bytes += limits_tree_bytes(json_object_get_string(text),
                                           (size_t)json_object_get_string_len(text));
        }
    }
    return bytes;
}

bool limits_charge(mem_budget *pool, size_t bytes)
{
    if (atomic_fetch_add(&pool->used, bytes) + bytes <= pool->limit)
        return true;
    pool->used -= bytes;
    return false;
}

void limits_refund(mem_budget *pool, size_t bytes)
{
    /* The next user of these bytes may not take them from the heap. */
    if (bytes >= pool->limit / 16)
        system_trim_heap();
    pool->used -= bytes;
}
