/* An HTTP API is a dialect: it reads a body into a neutral request, and writes neutral events in
 * its own bytes. One thread makes all the calls for a request, and it is not the engine's. */
#pragma once

#include "base/strbuf.h"
#include "server/request.h"

typedef enum {
    API_INVALID,      /* 400 */
    API_OVERFLOW,     /* 400; the message is "prompt is too long: N tokens > M maximum" */
    API_UNAUTHORIZED, /* 401 */
    API_FORBIDDEN,    /* 403 */
    API_NOT_FOUND,    /* 404 */
    API_WRONG_METHOD, /* 405 */
    API_TOO_LARGE,    /* 413 */
    API_QUEUE_FULL,   /* 429 */
    API_INTERNAL,     /* 500 */
    API_UNAVAILABLE,  /* 503: out of memory for now, or stopping */
} api_error_kind;

typedef struct {
    api_error_kind kind;
    weir_error why;
} api_error;

typedef struct {
    const char *bytes; /* not terminated, and perhaps part of a character */
    uint32_t length;
    float logprob;
} api_token;

typedef enum {
    API_PART,   /* of the reply */
    API_ECHO,   /* with echoes_prompt: the prompt's text, as a choice's first event */
    API_SCORE,  /* with wants_scores: a token, before its text. An echo's first has a NaN. */
    API_FINISH, /* a choice's last event */
} api_event_kind;

/* What it points to is valid during the call. */
typedef struct {
    api_event_kind kind;
    int32_t choice; /* the prompt's index * n + the sample's */
    weir_part part;
    const char *text; /* terminated. For API_FINISH, the stop string that was met, or NULL. */
    size_t length;
    const api_token *tokens; /* API_SCORE: the token, then the likeliest in its place */
    size_t n_tokens;
    bool ends_reply;    /* API_SCORE: an end token, which has no text */
    weir_finish finish; /* API_FINISH: never WEIR_FINISH_CANCELLED */
} api_event;

/* A reply is `begin`, any `event`s, then `end`; a stream may end with `fail`, and has `keep_alive`s
 * between. A reply that is not streamed writes to `out` only in `end`. Gather text in strbufs on
 * request->budget, and set out->failed if one has failed. */
typedef struct {
    size_t state_size;
    /* A failure is a 400, or a 503 for WEIR_NO_MEMORY. */
    weir_status (*read)(api_request *request, weir_error *why);
    void (*begin)(api_request *request, strbuf *out); /* may be NULL */
    void (*event)(api_request *request, const api_event *event, strbuf *out);
    void (*keep_alive)(api_request *request, strbuf *out);
    void (*end)(api_request *request, strbuf *out);
    void (*fail)(api_request *request, const api_error *error, strbuf *out);
    /* Frees what the state holds, even after a failed `read`. May be NULL. */
    void (*release)(api_request *request);
    /* The body that goes with an error's HTTP status. */
    json_object *(*error_body)(const api_error *error);
    /* A stream reports API_OVERFLOW with status 200, through `begin` and `fail`. */
    bool streams_overflow;
} api_dialect;

extern const api_dialect dialect_chat, dialect_completions;
extern const api_dialect dialect_responses, dialect_messages, dialect_count_tokens;

/* {"error": {"message", "type", "param", "code"}}, as all of OpenAI's routes give it. */
json_object *openai_error_body(const api_error *error);
