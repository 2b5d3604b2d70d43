/* POST /v1/completions: prompts as they are, with no chat template. */
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "server/fields.h"
#include "server/openai.h"
#include "server/wire.h"

enum { DEFAULT_MAX_TOKENS = 16 }; /* the API's */
enum { TOKENS, LOGPROBS, LIKELIEST, OFFSETS, N_LISTS };

/* What has not been written yet. */
typedef struct {
    strbuf text, lists[N_LISTS];
    size_t offset; /* of the next token, in characters */
    const char *finish_reason;
} text_choice;

typedef struct {
    openai_state common;
    text_choice *choices;
    size_t n_choices;
} completions_state;

static weir_status read_prompts(api_request *request, weir_error *why)
{
    STATUS_TRY(field_require(request->body, "prompt", why));
    json_object *given = json_member(request->body, "prompt");
    if (json_count(given) && !json_is_number(json_object_array_get_idx(given, 0))) {
        request->prompts = json_object_get(given);
    } else {
        request->prompts = json_object_new_array();
        json_object_array_add(request->prompts, json_object_get(given));
    }
    for (size_t i = 0; i < json_count(request->prompts); i++) {
        const json_object *prompt = json_object_array_get_idx(request->prompts, i);
        if (!json_object_is_type(prompt, json_type_string) && !json_count(prompt))
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "prompt must be a string, an array of token ids, or an array of "
                               "either");
    }
    return WEIR_OK;
}

static weir_status read_request(api_request *request, weir_error *why)
{
    const json_object *body = request->body;
    completions_state *state = request->state;
    weir_generation *g = &request->generation;
    state->common.id_prefix = "cmpl";
    state->common.object = "text_completion";
    g->think_budget = -1;
    if (g->max_tokens < 0)
        g->max_tokens = DEFAULT_MAX_TOKENS;
    STATUS_TRY(read_prompts(request, why));
    STATUS_TRY(field_refuse(body, "suffix", "write the model's own fill-in tokens in prompt", why));
    STATUS_TRY(openai_read_common(request, why));
    STATUS_TRY(field_flag(body, "echo", &request->echoes_prompt, why));
    STATUS_TRY(field_integer(body, "logprobs", 0, WEIR_MAX_LIKELIEST, &g->n_likeliest, why));
    request->wants_scores = json_member(body, "logprobs") != NULL;

    const size_t count = json_count(request->prompts) * (size_t)request->n;
    if (count > REQUEST_MAX_CHOICES)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "prompt and n ask for %zu choices; the limit is %d", count,
                           REQUEST_MAX_CHOICES);
    state->choices = mem_alloc(request->budget, count, sizeof *state->choices);
    if (!state->choices)
        return status_no_memory(why, "the choices");
    state->n_choices = count;
    const strbuf empty = {.budget = request->budget};
    for (size_t i = 0; i < count; i++)
        state->choices[i] = (text_choice){.text = empty, .lists = {empty, empty, empty, empty}};
    return WEIR_OK;
}

static void release(api_request *request)
{
    completions_state *state = request->state;
    for (size_t i = 0; i < state->n_choices; i++) {
        strbuf_free(&state->choices[i].text);
        for (size_t list = 0; list < N_LISTS; list++)
            strbuf_free(&state->choices[i].lists[list]);
    }
    mem_free(state->choices);
}

/* Tokens are keys here, so parts of characters cannot all be U+FFFD. The API spells their bytes. */
static void write_token(strbuf *out, const api_token *token)
{
    json_object *string = wire_string(token->bytes, token->length);
    if ((uint32_t)json_object_get_string_len(string) == token->length) {
        wire_json(out, string);
        return;
    }
    json_object_put(string);
    strbuf_append_text(out, "\"bytes:");
    for (uint32_t i = 0; i < token->length; i++)
        strbuf_printf(out, "\\\\x%02x", (unsigned char)token->bytes[i]);
    strbuf_append_text(out, "\"");
}

static bool same_bytes(const api_token *a, const api_token *b)
{
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

/* The likeliest, then the token itself. Of several with the same bytes, only the first. */
static void write_likeliest(strbuf *out, const api_token *tokens, size_t count)
{
    for (size_t i = 1; i <= count; i++) {
        const api_token *token = &tokens[i % count];
        size_t earlier = 1;
        while (earlier < i && !same_bytes(&tokens[earlier], token))
            earlier++;
        if (earlier < i)
            continue;
        strbuf_append_text(out, i == 1 ? "{" : ",");
        write_token(out, token);
        strbuf_append_text(out, ":");
        openai_write_logprob(out, token->logprob);
    }
    strbuf_append_text(out, "}");
}

/* What a tokenizer puts before an echoed string, a token or a space, is not in that string. */
static size_t width_in_text(const text_choice *choice, api_token token)
{
    const strbuf *text = &choice->text;
    if (choice->offset == 0 && text->length && token.length) {
        if (*token.bytes == ' ' && *text->bytes != ' ')
            token = (api_token){token.bytes + 1, token.length - 1, 0};
        if (memcmp(text->bytes, token.bytes, size_min(token.length, text->length)) != 0)
            return 0;
    }
    size_t characters = 0;
    for (uint32_t i = 0; i < token.length; i++)
        characters += (token.bytes[i] & 0xC0) != 0x80;
    return characters;
}

/* An end token is listed too: lm-evaluation-harness asks for one token, and drops the last item. */
static void gather_score(text_choice *choice, const api_event *event)
{
    const api_token *token = &event->tokens[0];
    for (size_t list = 0; list < N_LISTS; list++)
        openai_separate(&choice->lists[list]);
    write_token(&choice->lists[TOKENS], token);
    openai_write_logprob(&choice->lists[LOGPROBS], token->logprob);
    if (isnan(token->logprob))
        strbuf_append_text(&choice->lists[LIKELIEST], "null");
    else
        write_likeliest(&choice->lists[LIKELIEST], event->tokens, event->n_tokens);
    strbuf_printf(&choice->lists[OFFSETS], "%zu", choice->offset);
    choice->offset += width_in_text(choice, *token);
}

static void write_choice(const api_request *request, size_t index, strbuf *out)
{
    static const char *const keys[N_LISTS] = {"tokens", "token_logprobs", "top_logprobs",
                                              "text_offset"};
    text_choice *choice = &((completions_state *)request->state)->choices[index];
    strbuf_printf(out, "{\"index\":%zu,\"text\":", index);
    openai_move_string(out, &choice->text);
    strbuf_append_text(out, request->wants_scores ? ",\"logprobs\":{" : ",\"logprobs\":null");
    for (size_t list = 0; request->wants_scores && list < N_LISTS; list++) {
        openai_move_list(out, keys[list], &choice->lists[list]);
        strbuf_append_text(out, list + 1 < N_LISTS ? "," : "}");
    }
    openai_write_finish(out, choice->finish_reason);
}

static void take_event(api_request *request, const api_event *event, strbuf *out)
{
    text_choice *choice = &((completions_state *)request->state)->choices[event->choice];
    if (event->kind == API_SCORE)
        gather_score(choice, event);
    else if (event->kind == API_FINISH)
        choice->finish_reason = event->finish == WEIR_FINISH_LENGTH ? "length" : "stop";
    else
        strbuf_append(&choice->text, event->text, event->length);
    out->failed |= choice->text.failed;
    for (size_t list = 0; list < N_LISTS; list++)
        out->failed |= choice->lists[list].failed;

    if (request->stream && (event->kind == API_PART || event->kind == API_FINISH)) {
        openai_open_choices(request, out);
        write_choice(request, (size_t)event->choice, out);
        openai_close_choices(request, out);
    }
}

static void end(api_request *request, strbuf *out)
{
    const completions_state *state = request->state;
    if (request->stream) {
        openai_end_stream(request, out);
        return;
    }
    openai_open_choices(request, out);
    for (size_t i = 0; i < state->n_choices; i++) {
        strbuf_append_text(out, i ? "," : "");
        write_choice(request, i, out);
    }
    openai_close_choices(request, out);
}

const api_dialect dialect_completions = {
    .state_size = sizeof(completions_state),
    .read = read_request,
    .event = take_event,
    .keep_alive = openai_keep_alive,
    .end = end,
    .fail = openai_fail,
    .release = release,
    .error_body = openai_error_body,
};
