/* What the files of OpenAI's Responses API share. */
#pragma once

#include "server/responses_scores.h"

typedef enum { ITEM_NONE, ITEM_REASONING, ITEM_MESSAGE, ITEM_CALL } responses_item;

typedef struct {
    json_object *names; /* the model's name for a function -> its {"name", "namespace"} */

    int64_t n_events, n_items; /* the open item included */
    responses_item open;
    json_object *item;       /* the open one */
    strbuf text;             /* of the open item */
    responses_scores scores; /* of the tokens whose text has not come yet */
    /* JSON arrays as text, which takes a small part of the memory that json-c's values would. */
    strbuf logprobs, output;
    bool cut_short;
} responses_state;

weir_status responses_read(api_request *request, weir_error *why);

/* The body's `tools`, `instructions` and `input`. */
weir_status responses_read_conversation(api_request *request, weir_error *why);
