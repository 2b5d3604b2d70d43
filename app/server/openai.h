/* What chat completions and text completions share. Their replies are written as text, not built
 * as trees, since a reply with log-probabilities can be large. */
#pragma once

#include "server/dialect.h"

/* The first member of both dialects' states. */
typedef struct {
    const char *id_prefix, *object;
    bool streams_usage;
} openai_state;

/* Reads the sampling settings, `stop`, `n`, `max_tokens`, `response_format` and `stream_options`,
 * and refuses the extensions of other servers that would change the answer. */
weir_status openai_read_common(api_request *request, weir_error *why);

/* Between these go the choices, in a whole reply or in one event of a stream. */
void openai_open_choices(const api_request *request, strbuf *out);
void openai_close_choices(const api_request *request, strbuf *out);

void openai_write_string(strbuf *out, const char *bytes, size_t length);
void openai_write_logprob(strbuf *out, float logprob);

/* Ends a choice. `reason` is NULL until it has finished. */
void openai_write_finish(strbuf *out, const char *reason);

/* Starts the next item of a list that is being gathered. */
void openai_separate(strbuf *list);

/* These write what was gathered, as a string or as `"key":[LIST]`, and empty it. */
void openai_move_string(strbuf *out, strbuf *text);
void openai_move_list(strbuf *out, const char *key, strbuf *list);

void openai_keep_alive(api_request *request, strbuf *out);
void openai_end_stream(api_request *request, strbuf *out);
void openai_fail(api_request *request, const api_error *error, strbuf *out);

/* The half of dialect_chat that reads the body. */
weir_status openai_read_chat(api_request *request, weir_error *why);
