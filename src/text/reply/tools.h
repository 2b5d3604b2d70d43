/* The tools that a reply may call, each with the grammar of its arguments. */
#pragma once

#include "text/grammar/grammar.h"

enum { REPLY_MAX_TOOLS = 1024, REPLY_MAX_NAME = 256 };

typedef struct {
    char *name;
    grammar *arguments;
} reply_tool;

typedef struct {
    reply_tool *items; /* in the order of their names' bytes */
    size_t count;
} reply_tools;

/* `text` is a chat request's array of tools. If `only` is not NULL, the others are left out.
 * Free *out even after a failure. */
weir_status reply_tools_read(reply_tools *out, mem_budget *budget, const char *text,
                             const char *only, weir_error *why);
void reply_tools_free(reply_tools *tools);
