/* Where a model keeps its chat templates and the special tokens that they name. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "text/jinja/jinja.h"

/* A template, or why there is none. A model runs without one, so the reason waits for a render. */
typedef struct {
    jinja_template *compiled;
    weir_status status; /* WEIR_OK with nothing compiled: the model has no such template */
    weir_error problem;
} chat_template;

typedef struct {
    chat_template standard, tool_use;
    json_object *special_tokens; /* {"bos_token": "<s>", ...} */
} chat_source;

/* Fills a zeroed `out`, which needs chat_source_free even after a failure. */
weir_status chat_source_read(chat_source *out, mem_budget *budget, const checkpoint *source,
                             weir_error *why);
void chat_source_free(chat_source *chat);
