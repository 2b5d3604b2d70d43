/* OpenAI's /v1/responses: the reply. */
#include "server/responses.h"

#include <stdio.h>

#include "server/wire.h"

static const struct {
    const char *type, *id_prefix, *part_type, *delta_event, *done_event, *done_key;
} items[] = {
    [ITEM_REASONING] = {"reasoning", "rs", "reasoning_text", "response.reasoning_text.delta",
                        "response.reasoning_text.done", "text"},
    [ITEM_MESSAGE] = {"message", "msg", "output_text", "response.output_text.delta",
                      "response.output_text.done", "text"},
    [ITEM_CALL] = {"function_call", "fc", NULL, "response.function_call_arguments.delta",
                   "response.function_call_arguments.done", "arguments"},
};

static void put_id(const api_request *request, json_object *object, const char *key,
                   const char *prefix)
{
    const responses_state *state = request->state;
    char id[64];
    snprintf(id, sizeof id, "%s_%s%lld", prefix, request->id, (long long)state->n_items);
    wire_put_text(object, key, id);
}

/* Takes `event`, and drops it if the reply is not streamed. */
static void send_event(api_request *request, const char *type, json_object *event, strbuf *out)
{
    responses_state *state = request->state;
    wire_put_text(event, "type", type);
    wire_put_integer(event, "sequence_number", state->n_events++);
    if (request->stream)
        wire_event(out, type, event);
    else
        json_object_put(event);
}

static json_object *item_event(const responses_state *state)
{
    json_object *event = json_object_new_object();
    wire_put_integer(event, "output_index", state->n_items - 1);
    wire_put(event, "item", json_object_get(state->item));
    return event;
}

/* An event about what the open item holds, with one member of its own. */
static json_object *content_event(const responses_state *state, const char *key, json_object *value)
{
    json_object *event = json_object_new_object();
    wire_put_integer(event, "output_index", state->n_items - 1);
    wire_put_text(event, "item_id", json_text(state->item, "id", NULL));
    if (state->open != ITEM_CALL)
        wire_put_integer(event, "content_index", 0);
    wire_put(event, key, value);
    return event;
}

static json_object *content_part(const responses_state *state)
{
    json_object *part = json_object_new_object();
    wire_put_text(part, "type", items[state->open].part_type);
    wire_put(part, "text", wire_string(state->text.bytes, state->text.length));
    if (state->open == ITEM_MESSAGE) {
        wire_put(part, "annotations", json_object_new_array());
        wire_put(part, "logprobs", wire_list_view(&state->logprobs));
    }
    return part;
}

static void close_item(api_request *request, const char *status, strbuf *out)
{
    responses_state *state = request->state;
    if (state->open == ITEM_NONE)
        return;
    json_object *text = wire_string(state->text.bytes, state->text.length);
    json_object *done = content_event(state, items[state->open].done_key, text);
    if (state->open == ITEM_MESSAGE)
        wire_put(done, "logprobs", wire_list_view(&state->logprobs));
    if (state->open == ITEM_CALL) {
        wire_put_text(done, "name", json_text(state->item, "name", NULL));
        wire_put(state->item, "arguments", json_object_get(text));
    }
    send_event(request, items[state->open].done_event, done, out);
    if (state->open != ITEM_CALL) {
        json_object *part = content_part(state);
        json_object_array_add(json_member(state->item, "content"), json_object_get(part));
        send_event(request, "response.content_part.done", content_event(state, "part", part), out);
    }
    wire_put_text(state->item, "status", status);
    send_event(request, "response.output_item.done", item_event(state), out);
    wire_list_append(&state->output, state->item);
    state->item = NULL;
    state->open = ITEM_NONE;
    strbuf_truncate(&state->text, 0);
    strbuf_truncate(&state->logprobs, 0);
}

static void describe_call(const api_request *request, const char *flat_name)
{
    const responses_state *state = request->state;
    const json_object *names = json_member(state->names, flat_name);
    put_id(request, state->item, "call_id", "call");
    wire_put_text(state->item, "name", json_text(names, "name", flat_name));
    if (json_member(names, "namespace"))
        wire_put_text(state->item, "namespace", json_text(names, "namespace", NULL));
    wire_put_text(state->item, "arguments", "");
}

static void open_item(api_request *request, responses_item kind, const char *name, strbuf *out)
{
    responses_state *state = request->state;
    close_item(request, "completed", out);
    state->open = kind;
    state->n_items++;
    state->item = json_object_new_object();
    wire_put_text(state->item, "type", items[kind].type);
    put_id(request, state->item, "id", items[kind].id_prefix);
    wire_put_text(state->item, "status", "in_progress");
    if (kind == ITEM_CALL)
        describe_call(request, name);
    else
        wire_put(state->item, "content", json_object_new_array());
    if (kind == ITEM_MESSAGE)
        wire_put_text(state->item, "role", "assistant");
    if (kind == ITEM_REASONING)
        wire_put(state->item, "summary", json_object_new_array());
    send_event(request, "response.output_item.added", item_event(state), out);
    if (kind != ITEM_CALL)
        send_event(request, "response.content_part.added",
                   content_event(state, "part", content_part(state)), out);
}

static void take_part(api_request *request, const api_event *event, strbuf *out)
{
    responses_state *state = request->state;
    if (event->part != WEIR_PART_TEXT)
        responses_scores_forget(&state->scores);
    if (event->part == WEIR_PART_CALL) {
        open_item(request, ITEM_CALL, event->text, out);
        return;
    }
    const responses_item kind = event->part == WEIR_PART_TEXT ? ITEM_MESSAGE : ITEM_REASONING;
    const bool opens = event->part != WEIR_PART_ARGUMENTS && state->open != kind;
    if (opens)
        open_item(request, kind, NULL, out);
    strbuf_append(&state->text, event->text, event->length);
    json_object *delta = content_event(state, "delta", wire_string(event->text, event->length));
    if (state->open == ITEM_MESSAGE) {
        if (opens)
            responses_scores_skip_to(&state->scores, event->text, event->length);
        json_object *scores = wire_put(delta, "logprobs", responses_scores_take(&state->scores));
        for (size_t i = 0; i < json_count(scores); i++)
            wire_list_append(&state->logprobs,
                             json_object_get(json_object_array_get_idx(scores, i)));
    }
    send_event(request, items[state->open].delta_event, delta, out);
}

/* Checked after each event, or a client could act on an item that lacks a piece. */
static bool lost_something(const responses_state *state)
{
    return state->text.failed || state->logprobs.failed || state->output.failed ||
           state->scores.bytes.failed;
}

static void take_event(api_request *request, const api_event *event, strbuf *out)
{
    responses_state *state = request->state;
    if (event->kind == API_PART)
        take_part(request, event, out);
    else if (event->kind == API_SCORE)
        responses_scores_add(&state->scores, event);
    else if (event->kind == API_FINISH)
        state->cut_short = event->finish == WEIR_FINISH_LENGTH;
    out->failed |= lost_something(state);
}

static json_object *response_object(const api_request *request, const char *status)
{
    const responses_state *state = request->state;
    char id[32];
    snprintf(id, sizeof id, "resp_%s", request->id);
    json_object *response = json_object_new_object();
    wire_put_text(response, "id", id);
    wire_put_text(response, "object", "response");
    wire_put_integer(response, "created_at", request->created);
    wire_put_text(response, "model", request->model);
    wire_put_text(response, "status", status);
    wire_put(response, "output", wire_list_view(&state->output));
    wire_put(response, "error", NULL);
    wire_put(response, "incomplete_details", NULL);
    wire_put(response, "usage", NULL);
    responses_put_settings(request, response);
    return response;
}

static void send_response(api_request *request, const char *type, json_object *response,
                          strbuf *out)
{
    json_object *event = json_object_new_object();
    wire_put(event, "response", response);
    send_event(request, type, event, out);
}

/* Comments would not reset Codex's idle timer. */
static void keep_alive(api_request *request, strbuf *out)
{
    send_response(request, "response.in_progress", response_object(request, "in_progress"), out);
}

static void begin(api_request *request, strbuf *out)
{
    responses_state *state = request->state;
    state->text.budget = state->logprobs.budget = request->budget;
    state->output.budget = state->scores.bytes.budget = request->budget;
    send_response(request, "response.created", response_object(request, "in_progress"), out);
    keep_alive(request, out);
}

static json_object *usage_object(const api_usage *usage)
{
    json_object *object = json_object_new_object();
    wire_put_integer(object, "input_tokens", (int64_t)usage->prompt_tokens);
    json_object *details = wire_put(object, "input_tokens_details", json_object_new_object());
    wire_put_integer(details, "cached_tokens", (int64_t)usage->cached_tokens);
    wire_put_integer(details, "cache_write_tokens", 0);
    wire_put_integer(object, "output_tokens", (int64_t)usage->reply_tokens);
    details = wire_put(object, "output_tokens_details", json_object_new_object());
    wire_put_integer(details, "reasoning_tokens", (int64_t)usage->reasoning_tokens);
    wire_put_integer(object, "total_tokens", (int64_t)(usage->prompt_tokens + usage->reply_tokens));
    return object;
}

static void end(api_request *request, strbuf *out)
{
    const responses_state *state = request->state;
    const char *status = state->cut_short ? "incomplete" : "completed";
    close_item(request, status, out);
    json_object *response = response_object(request, status);
    wire_put(response, "usage", usage_object(&request->usage));
    if (state->cut_short)
        wire_put_text(wire_put(response, "incomplete_details", json_object_new_object()), "reason",
                      "max_output_tokens");
    if (request->stream)
        send_response(request, state->cut_short ? "response.incomplete" : "response.completed",
                      response, out);
    else
        wire_json(out, response);
    out->failed |= lost_something(state);
}

static void fail(api_request *request, const api_error *error, strbuf *out)
{
    json_object *response = response_object(request, "failed");
    json_object *details = wire_put(response, "error", json_object_new_object());
    wire_put_text(details, "code",
                  error->kind == API_OVERFLOW  ? "context_length_exceeded"
                  : error->kind == API_INVALID ? "invalid_prompt"
                                               : "server_error");
    wire_put_text(details, "message", error->why.message);
    send_response(request, "response.failed", response, out);
}

static void release(api_request *request)
{
    responses_state *state = request->state;
    json_object_put(state->names);
    strbuf_free(&state->settings);
    json_object_put(state->item);
    responses_scores_forget(&state->scores);
    strbuf_free(&state->scores.bytes);
    strbuf_free(&state->text);
    strbuf_free(&state->logprobs);
    strbuf_free(&state->output);
}

const api_dialect dialect_responses = {
    .state_size = sizeof(responses_state),
    .read = responses_read,
    .begin = begin,
    .event = take_event,
    .keep_alive = keep_alive,
    .end = end,
    .fail = fail,
    .release = release,
    .error_body = openai_error_body,
    .streams_overflow = true,
};
