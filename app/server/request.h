/* A request in no API's own terms, and the parts of a body that the APIs spell alike. */
#pragma once

#include "base/json.h"
#include "base/mem.h"

/* What stands for an image, or any other attachment, in the text that the model reads. */
#define REQUEST_IMAGE_PLACEHOLDER "[image omitted: this model reads only text]"
#define REQUEST_FILE_PLACEHOLDER "[attachment omitted: this model reads only text]"

enum { REQUEST_MAX_STOPS = 32, REQUEST_MAX_STOP_BYTES = 1024, REQUEST_MAX_CHOICES = 256 };

typedef struct {
    size_t prompt_tokens; /* known before the reply begins; it includes the cached ones */
    size_t cached_tokens, reply_tokens, reasoning_tokens; /* of the choices that have finished */
} api_usage;

typedef struct {
    /* The server sets these. */
    json_object *body;  /* an object, which lives as long as the request */
    mem_budget *budget; /* for all that grows with the request or its reply */
    const char *model;  /* the served name */
    char id[25];        /* random hex digits */
    int64_t created;    /* seconds since 1970 */
    void *state;        /* the dialect's own: state_size zeroed bytes */
    api_usage usage;

    /* A dialect's `read` fills the rest. */
    json_object *chat; /* for weir_chat_tokenize; starts with no messages; gone after `read` */
    const char *reply_start; /* if set, plain text after the chat, which the reply continues */
    json_object *prompts;    /* owned; if set, strings or arrays of ids, in place of the chat */
    int32_t n;               /* choices for each prompt; starts as 1 */
    bool stream;
    bool counts_only; /* run nothing: `end` follows as soon as usage.prompt_tokens is known */
    bool wants_scores, echoes_prompt;
    /* Starts as the command line's. The server sets its sinks, and `tools` from the chat's. */
    weir_generation generation;

    /* The functions below keep these. */
    bool thinking_off;
    const char *stops[REQUEST_MAX_STOPS];
    weir_token_value *biases;
    char *schema, *tools;
} api_request;

/* Reads `stream`, `temperature`, `top_p`, `top_k`, `min_p`, `seed`, the three penalties,
 * `logit_bias`, `ignore_eos` and `chat_template_kwargs`. Refuses other servers' extensions. */
weir_status request_read_common(api_request *request, weir_error *why);

/* Reads the body's `key`: a string, or an array of them. */
weir_status request_read_stops(api_request *request, const char *key, weir_error *why);

/* `level` is none, minimal, low, medium, high, xhigh or max; NULL changes nothing. `name` is the
 * field, for the message. A budget in tokens is generation.think_budget, set after this. */
weir_status request_set_effort(api_request *request, const char *name, const char *level,
                               weir_error *why);

/* Holds the reply's text to `schema`, or to any JSON object if that is NULL. */
weir_status request_set_schema(api_request *request, json_object *schema, weir_error *why);

/* Appends {"role": role} to the chat, and returns it for the rest of its members. */
json_object *request_add_message(api_request *request, const char *role);

/* Appends a function to the chat's tools. It shares `parameters`, which may be NULL, as may
 * `description`. Returns the tool. Given "defer_loading": true, it can be called, but the template
 * omits it. */
json_object *request_add_tool(api_request *request, const char *name, const char *description,
                              json_object *parameters, bool strict);

/* A reference to a past call's string of arguments. A call that was cut short comes back too, and
 * templates need an object, so any other text is wrapped in one. */
json_object *request_usable_arguments(const api_request *request, json_object *arguments);

/* Gives a zeroed request its defaults. It takes `body`, and needs request_free in any case. */
weir_status request_init(api_request *request, json_object *body, mem_budget *budget,
                         const weir_generation *defaults, const char *think, weir_error *why);

/* Checks what `read` left, and points `generation` to the tools. */
weir_status request_complete(api_request *request, weir_error *why);
void request_free(api_request *request);
