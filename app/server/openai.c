#include "server/openai.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "server/fields.h"
#include "server/wire.h"

static weir_status read_format(api_request *request, const json_object *format, weir_error *why)
{
    const char *type = "";
    STATUS_TRY(field_text(format, "type", &type, why));
    if (strcmp(type, "text") == 0)
        return WEIR_OK;
    json_object *named = NULL, *schema = NULL;
    if (strcmp(type, "json_object") == 0) {
        STATUS_TRY(field_of_type(format, "schema", json_type_object, &schema, why));
        return request_set_schema(request, schema, why);
    }
    if (strcmp(type, "json_schema") != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "type must be text, json_object or json_schema, not '%.40s'", type);
    STATUS_TRY(field_require(format, "json_schema", why));
    STATUS_TRY(field_of_type(format, "json_schema", json_type_object, &named, why));
    STATUS_TRY(field_within(field_require(named, "schema", why), why, "json_schema."));
    STATUS_TRY(field_within(field_of_type(named, "schema", json_type_object, &schema, why), why,
                            "json_schema."));
    return request_set_schema(request, schema, why);
}

weir_status openai_read_common(api_request *request, weir_error *why)
{
    const json_object *body = request->body;
    openai_state *state = request->state;
    json_object *format = NULL, *options = NULL;
    STATUS_TRY(request_read_common(request, why));
    STATUS_TRY(request_read_stops(request, "stop", why));
    STATUS_TRY(field_integer(body, "n", 1, REQUEST_MAX_CHOICES, &request->n, why));
    if (json_integer(body, "best_of", 0) != request->n)
        STATUS_TRY(field_refuse(body, "best_of", "ask for n choices, with logprobs", why));
    STATUS_TRY(
        field_integer(body, "max_tokens", -1, INT32_MAX, &request->generation.max_tokens, why));
    STATUS_TRY(field_of_type(body, "response_format", json_type_object, &format, why));
    if (format)
        STATUS_TRY(field_within(read_format(request, format, why), why, "response_format."));
    STATUS_TRY(field_of_type(body, "stream_options", json_type_object, &options, why));
    return field_within(field_flag(options, "include_usage", &state->streams_usage, why), why,
                        "stream_options.");
}

void openai_write_string(strbuf *out, const char *bytes, size_t length)
{
    wire_json(out, wire_string(bytes, length));
}

void openai_write_logprob(strbuf *out, float logprob)
{
    enum { IMPOSSIBLE = -9999 }; /* as the API has it */
    if (isnan(logprob))
        strbuf_append_text(out, "null");
    else
        strbuf_printf(out, "%.9g", fmax(logprob, IMPOSSIBLE));
}

void openai_write_finish(strbuf *out, const char *reason)
{
    if (reason)
        strbuf_printf(out, ",\"finish_reason\":\"%s\"}", reason);
    else
        strbuf_append_text(out, ",\"finish_reason\":null}");
}

void openai_separate(strbuf *list)
{
    if (list->length)
        strbuf_append_text(list, ",");
}

void openai_move_string(strbuf *out, strbuf *text)
{
    openai_write_string(out, text->bytes, text->length);
    out->failed |= text->failed;
    strbuf_free(text);
}

void openai_move_list(strbuf *out, const char *key, strbuf *list)
{
    strbuf_printf(out, "\"%s\":[", key);
    strbuf_append(out, list->bytes, list->length);
    strbuf_append_text(out, "]");
    out->failed |= list->failed;
    strbuf_free(list);
}

void openai_open_choices(const api_request *request, strbuf *out)
{
    const openai_state *state = request->state;
    strbuf_printf(out, "%s{\"id\":\"%s-%s\",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":",
                  request->stream ? "data: " : "", state->id_prefix, request->id, state->object,
                  request->created);
    openai_write_string(out, request->model, strlen(request->model));
    strbuf_append_text(out, ",\"choices\":[");
}

static void close_with_usage(const api_usage *usage, strbuf *out)
{
    strbuf_printf(out,
                  "],\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                  "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu},"
                  "\"completion_tokens_details\":{\"reasoning_tokens\":%zu}}}",
                  usage->prompt_tokens, usage->reply_tokens,
                  usage->prompt_tokens + usage->reply_tokens, usage->cached_tokens,
                  usage->reasoning_tokens);
}

void openai_close_choices(const api_request *request, strbuf *out)
{
    const openai_state *state = request->state;
    if (request->stream)
        strbuf_append_text(out, state->streams_usage ? "],\"usage\":null}\n\n" : "]}\n\n");
    else
        close_with_usage(&request->usage, out);
}

void openai_keep_alive(api_request *request, strbuf *out)
{
    (void)request;
    strbuf_append_text(out, ": keep-alive\n\n");
}

void openai_end_stream(api_request *request, strbuf *out)
{
    const openai_state *state = request->state;
    if (state->streams_usage) {
        openai_open_choices(request, out);
        close_with_usage(&request->usage, out);
        strbuf_append_text(out, "\n\n");
    }
    strbuf_append_text(out, "data: [DONE]\n\n");
}

json_object *openai_error_body(const api_error *error)
{
    static const char *const codes[] = {
        [API_OVERFLOW] = "context_length_exceeded",
        [API_UNAUTHORIZED] = "invalid_api_key",
        [API_TOO_LARGE] = "request_too_large",
        [API_QUEUE_FULL] = "rate_limit_exceeded",
        [API_INTERNAL] = "server_error",
        [API_UNAVAILABLE] = "server_error",
    };
    const api_error_kind kind = error->kind;
    weir_error why = error->why;
    if (kind == API_OVERFLOW)
        status_write(&why, "%s; shorten it, or start the server with a larger --context",
                     why.message);
    json_object *body = json_object_new_object();
    json_object *inner = wire_put(body, "error", json_object_new_object());
    wire_put_text(inner, "message", why.message);
    wire_put_text(inner, "type",
                  kind == API_INTERNAL || kind == API_UNAVAILABLE ? "server_error"
                  : kind == API_QUEUE_FULL                        ? "rate_limit_error"
                                                                  : "invalid_request_error");
    wire_put_text(inner, "param", NULL);
    wire_put_text(inner, "code", codes[kind]);
    return body;
}

void openai_fail(api_request *request, const api_error *error, strbuf *out)
{
    (void)request;
    wire_event(out, NULL, openai_error_body(error));
}
