/* Anthropic's /v1/messages and /v1/messages/count_tokens: the replies. */
#include "server/anthropic.h"

#include <stdio.h>
#include <string.h>

#include "server/wire.h"

static const struct {
    const char *type, *key, *delta_type, *delta_key;
} blocks[] = {
    [BLOCK_THINKING] = {"thinking", "thinking", "thinking_delta", "thinking"},
    [BLOCK_TEXT] = {"text", "text", "text_delta", "text"},
    [BLOCK_TOOL_USE] = {"tool_use", "input", "input_json_delta", "partial_json"},
};

static json_object *typed(const char *type)
{
    json_object *object = json_object_new_object();
    wire_put_text(object, "type", type);
    return object;
}

static void send_event(strbuf *out, json_object *event)
{
    wire_event(out, json_text(event, "type", NULL), event);
}

static json_object *block_event(const anthropic_state *state, const char *type)
{
    json_object *event = typed(type);
    wire_put_integer(event, "index", state->n_blocks - 1);
    return event;
}

static void close_block(api_request *request, strbuf *out)
{
    anthropic_state *state = request->state;
    const anthropic_block kind = state->open;
    state->open = BLOCK_NONE;
    if (kind == BLOCK_NONE)
        return;
    if (request->stream) {
        send_event(out, block_event(state, "content_block_stop"));
        return;
    }
    json_object *value = NULL;
    strbuf *text = &state->gathered;
    if (kind != BLOCK_TOOL_USE)
        value = wire_string(text->bytes, text->length);
    /* The input of a call that was cut short stays empty. */
    if (value ||
        (text->length && json_parse(text->bytes, text->length, "", &value, NULL) == WEIR_OK))
        wire_put(state->block, blocks[kind].key, value);
    wire_list_append(&state->content, state->block);
    state->block = NULL;
    strbuf_truncate(text, 0);
}

static void open_block(api_request *request, anthropic_block kind, const char *name, strbuf *out)
{
    anthropic_state *state = request->state;
    close_block(request, out);
    state->open = kind;
    state->n_blocks++;
    json_object *block = typed(blocks[kind].type);
    if (kind == BLOCK_TOOL_USE) {
        char id[64];
        snprintf(id, sizeof id, "toolu_%s%lld", request->id, (long long)state->n_blocks);
        wire_put_text(block, "id", id);
        wire_put_text(block, "name", name);
        wire_put(block, "input", json_object_new_object());
        state->called = true;
    } else {
        wire_put_text(block, blocks[kind].key, "");
    }
    if (kind == BLOCK_THINKING)
        wire_put_text(block, "signature", "");
    if (!request->stream) {
        state->block = block;
        return;
    }
    json_object *event = block_event(state, "content_block_start");
    wire_put(event, "content_block", block);
    send_event(out, event);
}

static void extend_block(api_request *request, const char *text, size_t length, strbuf *out)
{
    anthropic_state *state = request->state;
    if (!request->stream) {
        strbuf_append(&state->gathered, text, length);
        return;
    }
    json_object *event = block_event(state, "content_block_delta");
    json_object *delta = wire_put(event, "delta", typed(blocks[state->open].delta_type));
    wire_put(delta, blocks[state->open].delta_key, wire_string(text, length));
    send_event(out, event);
}

/* Here input_tokens leaves out the cached ones. */
static json_object *usage_object(const api_usage *usage)
{
    json_object *object = json_object_new_object();
    wire_put_integer(object, "input_tokens",
                     (int64_t)(usage->prompt_tokens - usage->cached_tokens));
    wire_put_integer(object, "cache_read_input_tokens", (int64_t)usage->cached_tokens);
    wire_put_integer(object, "cache_creation_input_tokens", 0);
    wire_put_integer(object, "output_tokens", (int64_t)usage->reply_tokens);
    wire_put_integer(wire_put(object, "output_tokens_details", json_object_new_object()),
                     "thinking_tokens", (int64_t)usage->reasoning_tokens);
    return object;
}

static json_object *message_object(const api_request *request, const api_usage *usage)
{
    const anthropic_state *state = request->state;
    char id[32];
    snprintf(id, sizeof id, "msg_%s", request->id);
    json_object *message = typed("message");
    wire_put_text(message, "id", id);
    wire_put_text(message, "role", "assistant");
    wire_put_text(message, "model", request->model);
    wire_put(message, "content", wire_list_view(&state->content));
    wire_put(message, "stop_reason", NULL);
    wire_put(message, "stop_sequence", NULL);
    wire_put(message, "usage", usage_object(usage));
    return message;
}

static void put_stop(const api_request *request, json_object *object)
{
    const anthropic_state *state = request->state;
    const char *reason = state->stop ? "stop_sequence" : state->called ? "tool_use" : "end_turn";
    if (state->finish == WEIR_FINISH_LENGTH)
        reason = request->usage.reply_tokens < (size_t)request->generation.max_tokens
                     ? "model_context_window_exceeded"
                     : "max_tokens";
    wire_put_text(object, "stop_reason", reason);
    wire_put(object, "stop_sequence", json_object_get(state->stop));
}

static void begin(api_request *request, strbuf *out)
{
    anthropic_state *state = request->state;
    state->content.budget = state->gathered.budget = request->budget;
    if (!request->stream)
        return;
    const api_usage so_far = {.prompt_tokens = request->usage.prompt_tokens};
    json_object *event = typed("message_start");
    wire_put(event, "message", message_object(request, &so_far));
    send_event(out, event);
}

static void take_event(api_request *request, const api_event *event, strbuf *out)
{
    anthropic_state *state = request->state;
    if (event->kind == API_FINISH) {
        state->finish = event->finish;
        state->stop = event->text ? wire_string(event->text, event->length) : NULL;
    } else if (event->part == WEIR_PART_CALL) {
        open_block(request, BLOCK_TOOL_USE, event->text, out);
    } else {
        const anthropic_block kind = event->part == WEIR_PART_TEXT ? BLOCK_TEXT : BLOCK_THINKING;
        if (event->part != WEIR_PART_ARGUMENTS && state->open != kind)
            open_block(request, kind, NULL, out);
        extend_block(request, event->text, event->length, out);
    }
    out->failed |= state->gathered.failed || state->content.failed;
}

/* Claude Code gives up on pings after ten minutes, but waits while a block gets empty deltas. */
static void keep_alive(api_request *request, strbuf *out)
{
    const anthropic_state *state = request->state;
    if (state->open == BLOCK_NONE)
        open_block(request, request->thinking_off ? BLOCK_TEXT : BLOCK_THINKING, NULL, out);
    extend_block(request, "", 0, out);
}

static void end(api_request *request, strbuf *out)
{
    const anthropic_state *state = request->state;
    close_block(request, out);
    out->failed |= state->content.failed;
    if (!request->stream) {
        json_object *message = message_object(request, &request->usage);
        put_stop(request, message);
        wire_json(out, message);
        return;
    }
    json_object *event = typed("message_delta");
    put_stop(request, wire_put(event, "delta", json_object_new_object()));
    wire_put(event, "usage", usage_object(&request->usage));
    send_event(out, event);
    send_event(out, typed("message_stop"));
}

static void end_count(api_request *request, strbuf *out)
{
    strbuf_printf(out, "{\"input_tokens\":%zu}", request->usage.prompt_tokens);
}

static json_object *error_body(const api_error *error)
{
    static const char *const types[] = {
        [API_INVALID] = "invalid_request_error",
        [API_OVERFLOW] = "invalid_request_error",
        [API_UNAUTHORIZED] = "authentication_error",
        [API_FORBIDDEN] = "permission_error",
        [API_NOT_FOUND] = "not_found_error",
        [API_WRONG_METHOD] = "invalid_request_error",
        [API_TOO_LARGE] = "request_too_large",
        [API_QUEUE_FULL] = "rate_limit_error",
        [API_INTERNAL] = "api_error",
        [API_UNAVAILABLE] = "overloaded_error",
    };
    json_object *body = typed("error");
    json_object *inner = wire_put(body, "error", typed(types[error->kind]));
    wire_put_text(inner, "message", error->why.message);
    /* The SDK's tool runner asks for a thread, and on this code goes on without one. */
    static const char no_thread[] = "thread is not supported";
    if (strncmp(error->why.message, no_thread, strlen(no_thread)) == 0)
        wire_put_text(wire_put(inner, "details", json_object_new_object()), "error_code",
                      "thread_unsupported_request");
    return body;
}

static void fail(api_request *request, const api_error *error, strbuf *out)
{
    (void)request;
    send_event(out, error_body(error));
}

static void release(api_request *request)
{
    anthropic_state *state = request->state;
    json_object_put(state->deferred);
    json_object_put(state->prefill);
    json_object_put(state->stop);
    json_object_put(state->block);
    strbuf_free(&state->content);
    strbuf_free(&state->gathered);
}

const api_dialect dialect_messages = {
    .state_size = sizeof(anthropic_state),
    .read = anthropic_read_message,
    .begin = begin,
    .event = take_event,
    .keep_alive = keep_alive,
    .end = end,
    .fail = fail,
    .release = release,
    .error_body = error_body,
};

const api_dialect dialect_count_tokens = {
    .state_size = sizeof(anthropic_state),
    .read = anthropic_read_count,
    .end = end_count,
    .release = release,
    .error_body = error_body,
};
