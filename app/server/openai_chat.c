/* The reply to POST /v1/chat/completions. */
#include "server/openai.h"

typedef struct {
    strbuf content, reasoning; /* of a whole reply */
    strbuf calls;              /* a list, whose last item lacks its arguments */
    strbuf arguments;
    strbuf scores; /* a list of those not yet written */
    int32_t n_calls;
    const char *finish_reason;
} chat_choice;

typedef struct {
    openai_state common;
    chat_choice *choices; /* [n] */
} chat_state;

static weir_status read_request(api_request *request, weir_error *why)
{
    chat_state *state = request->state;
    STATUS_TRY(openai_read_chat(request, why));
    state->common.id_prefix = "chatcmpl";
    state->common.object = request->stream ? "chat.completion.chunk" : "chat.completion";
    state->choices = mem_alloc(request->budget, (size_t)request->n, sizeof *state->choices);
    if (!state->choices)
        return status_no_memory(why, "the choices");
    const strbuf empty = {.budget = request->budget};
    for (int32_t i = 0; i < request->n; i++)
        state->choices[i] = (chat_choice){empty, empty, empty, empty, empty, 0, NULL};
    return WEIR_OK;
}

static void release(api_request *request)
{
    chat_state *state = request->state;
    for (int32_t i = 0; state->choices && i < request->n; i++) {
        chat_choice *choice = &state->choices[i];
        strbuf_free(&choice->content);
        strbuf_free(&choice->reasoning);
        strbuf_free(&choice->calls);
        strbuf_free(&choice->arguments);
        strbuf_free(&choice->scores);
    }
    mem_free(state->choices);
}

static chat_choice *choice_at(const api_request *request, int32_t index)
{
    return &((chat_state *)request->state)->choices[index];
}

/* Leaves the object open. */
static void write_token(strbuf *out, const api_token *token)
{
    strbuf_append_text(out, "{\"token\":");
    openai_write_string(out, token->bytes, token->length);
    strbuf_append_text(out, ",\"logprob\":");
    openai_write_logprob(out, token->logprob);
    strbuf_append_text(out, ",\"bytes\":[");
    for (uint32_t i = 0; i < token->length; i++)
        strbuf_printf(out, "%s%u", i ? "," : "", (unsigned char)token->bytes[i]);
    strbuf_append_text(out, "]");
}

static void gather_score(strbuf *scores, const api_event *event)
{
    openai_separate(scores);
    write_token(scores, &event->tokens[0]);
    strbuf_append_text(scores, ",\"top_logprobs\":[");
    for (size_t i = 1; i < event->n_tokens; i++) {
        write_token(scores, &event->tokens[i]);
        strbuf_append_text(scores, i + 1 < event->n_tokens ? "}," : "}");
    }
    strbuf_append_text(scores, "]}");
}

/* Ends the delta or the message, and the choice. */
static void close_choice(const api_request *request, chat_choice *choice, strbuf *out)
{
    strbuf_append_text(out, "},\"logprobs\":");
    if (request->wants_scores) {
        strbuf_append_text(out, "{\"refusal\":null,");
        openai_move_list(out, "content", &choice->scores);
        strbuf_append_text(out, "}");
    } else {
        strbuf_append_text(out, "null");
    }
    openai_write_finish(out, choice->finish_reason);
}

/* A call's members, up to the value of its arguments. */
static void open_call(const api_request *request, const api_event *event, int32_t number,
                      strbuf *out)
{
    strbuf_printf(out, "\"id\":\"call_%s_%d_%d\",\"type\":\"function\",\"function\":{\"name\":",
                  request->id, event->choice, number);
    openai_write_string(out, event->text, event->length);
    strbuf_append_text(out, ",\"arguments\":");
}

/* ---- Streams ---- */

static void open_delta(const api_request *request, int32_t index, strbuf *out)
{
    openai_open_choices(request, out);
    strbuf_printf(out, "{\"index\":%d,\"delta\":{", index);
}

static void close_delta(const api_request *request, int32_t index, strbuf *out)
{
    close_choice(request, choice_at(request, index), out);
    openai_close_choices(request, out);
}

static void begin(api_request *request, strbuf *out)
{
    for (int32_t i = 0; request->stream && i < request->n; i++) {
        open_delta(request, i, out);
        strbuf_append_text(out, "\"role\":\"assistant\",\"content\":\"\"");
        close_delta(request, i, out);
    }
}

static void write_part(const api_request *request, const api_event *event, strbuf *out)
{
    const int32_t call = choice_at(request, event->choice)->n_calls - 1;
    if (event->part == WEIR_PART_CALL) {
        strbuf_printf(out, "\"tool_calls\":[{\"index\":%d,", call);
        open_call(request, event, call, out);
        strbuf_append_text(out, "\"\"}}]");
    } else if (event->part == WEIR_PART_ARGUMENTS) {
        strbuf_printf(out, "\"tool_calls\":[{\"index\":%d,\"function\":{\"arguments\":", call);
        openai_write_string(out, event->text, event->length);
        strbuf_append_text(out, "}}]");
    } else {
        strbuf_append_text(out, event->part == WEIR_PART_TEXT ? "\"content\":"
                                                              : "\"reasoning_content\":");
        openai_write_string(out, event->text, event->length);
    }
}

/* ---- Whole replies ---- */

static void close_call(chat_choice *choice)
{
    if (!choice->calls.length)
        return;
    openai_move_string(&choice->calls, &choice->arguments);
    strbuf_append_text(&choice->calls, "}}");
}

static void gather_part(const api_request *request, const api_event *event)
{
    chat_choice *choice = choice_at(request, event->choice);
    if (event->part == WEIR_PART_CALL) {
        close_call(choice);
        openai_separate(&choice->calls);
        strbuf_append_text(&choice->calls, "{");
        open_call(request, event, choice->n_calls - 1, &choice->calls);
        return;
    }
    strbuf_append(event->part == WEIR_PART_TEXT        ? &choice->content
                  : event->part == WEIR_PART_REASONING ? &choice->reasoning
                                                       : &choice->arguments,
                  event->text, event->length);
}

static void write_message(const api_request *request, int32_t index, strbuf *out)
{
    chat_choice *choice = choice_at(request, index);
    strbuf_printf(
        out, "%s{\"index\":%d,\"message\":{\"role\":\"assistant\",\"refusal\":null,\"content\":",
        index ? "," : "", index);
    if (choice->n_calls && !choice->content.length)
        strbuf_append_text(out, "null");
    else
        openai_move_string(out, &choice->content);
    if (choice->reasoning.length) {
        strbuf_append_text(out, ",\"reasoning_content\":");
        openai_move_string(out, &choice->reasoning);
    }
    if (choice->n_calls) {
        close_call(choice);
        strbuf_append_text(out, ",");
        openai_move_list(out, "tool_calls", &choice->calls);
    }
    close_choice(request, choice, out);
}

/* ---- Both ---- */

static void take_event(api_request *request, const api_event *event, strbuf *out)
{
    chat_choice *choice = choice_at(request, event->choice);
    if (event->kind == API_FINISH)
        choice->finish_reason = event->finish == WEIR_FINISH_LENGTH ? "length"
                                : choice->n_calls                   ? "tool_calls"
                                                                    : "stop";
    choice->n_calls += event->kind == API_PART && event->part == WEIR_PART_CALL;
    if (event->kind == API_SCORE) {
        if (!event->ends_reply)
            gather_score(&choice->scores, event);
    } else if (request->stream) {
        open_delta(request, event->choice, out);
        if (event->kind == API_PART)
            write_part(request, event, out);
        close_delta(request, event->choice, out);
    } else if (event->kind == API_PART) {
        gather_part(request, event);
    }
    out->failed |= choice->content.failed || choice->reasoning.failed || choice->calls.failed ||
                   choice->arguments.failed || choice->scores.failed;
}

static void end(api_request *request, strbuf *out)
{
    if (request->stream) {
        openai_end_stream(request, out);
        return;
    }
    openai_open_choices(request, out);
    for (int32_t i = 0; i < request->n; i++)
        write_message(request, i, out);
    openai_close_choices(request, out);
}

const api_dialect dialect_chat = {
    .state_size = sizeof(chat_state),
    .read = read_request,
    .begin = begin,
    .event = take_event,
    .keep_alive = openai_keep_alive,
    .end = end,
    .fail = openai_fail,
    .release = release,
    .error_body = openai_error_body,
};
