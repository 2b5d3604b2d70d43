/* What the files of OpenAI's Responses API share. */
#pragma once

#include "server/responses_scores.h"

typedef enum { ITEM_NONE, ITEM_REASONING, ITEM_MESSAGE, ITEM_CALL } responses_item;

typedef struct {
    json_object *names; /* the model's name for a function -> its {"name", "namespace"} */
    strbuf settings;    /* the JSON of each that a response repeats, with a NUL after it */

    int64_t n_events, n_items; /* the open item included */
    responses_item open;
    json_object *item;       /* the open one */
    strbuf text;             /* of the open item */
    responses_scores scores; /* of the tokens whose text has not come yet */
    strbuf logprobs, output; /* lists, as wire.h keeps them */
    bool cut_short;
} responses_state;

weir_status responses_read(api_request *request, weir_error *why);

/* Adds the request's settings to a response. */
void responses_put_settings(const api_request *request, json_object *response);

/* The body's `tools`, `instructions` and `input`. */
weir_status responses_read_conversation(api_request *request, weir_error *why);
