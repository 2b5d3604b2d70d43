#include "server/task.h"

#include <math.h>
#include <string.h>

#include "base/size.h"
#include "cli/conversation.h"

struct task_prompt {
    int32_t *tokens;
    size_t count;
    json_object *text; /* NULL unless it came as a string */
};

struct task_choice {
    task *task;
    weir_job *job; /* NULL before it starts and once it ends */
};

void task_fail(task *t, api_error_kind kind, const char *message)
{
    if (t->state.failed)
        return;
    t->state.failed = true;
    t->channel.error.kind = kind;
    status_write(&t->channel.error.why, "%s", message);
}

static void fail_with_status(task *t, weir_status status, const weir_error *why)
{
    task_fail(t,
              status == WEIR_CONTEXT_FULL                                 ? API_OVERFLOW
              : status == WEIR_NO_MEMORY                                  ? API_UNAVAILABLE
              : status == WEIR_BAD_ARGUMENT || status == WEIR_UNSUPPORTED ? API_INVALID
                                                                          : API_INTERNAL,
              why->message);
}

static bool is_wanted(const task *t)
{
    return !t->state.failed && !t->channel.abandoned;
}

/* ---- Prompts ---- */

/* Moves the library's tokens to the end of the prompt, so that a long queue takes none of the
 * model's memory. */
static weir_status keep_tokens(task *t, task_prompt *prompt, int32_t *tokens, size_t count,
                               weir_error *why)
{
    size_t capacity = prompt->count;
    int32_t *all = mem_grow(t->request->budget, prompt->tokens, &capacity, prompt->count + count,
                            sizeof *tokens);
    if (all && count)
        memcpy(all + prompt->count, tokens, count * sizeof *tokens);
    weir_free(tokens);
    if (!all)
        return status_no_memory(why, "the prompt");
    prompt->tokens = all;
    prompt->count += count;
    return WEIR_OK;
}

static weir_status read_text(task *t, task_prompt *prompt, const char *text, size_t length,
                             unsigned flags, weir_error *why)
{
    int32_t *tokens;
    size_t count;
    STATUS_TRY(weir_tokenize(t->host->tokenizer, text, length, flags, &tokens, &count, why));
    return keep_tokens(t, prompt, tokens, count, why);
}

static weir_status read_chat(task *t, task_prompt *prompt, weir_error *why)
{
    const char *start = t->request->reply_start;
    int32_t *tokens = NULL;
    size_t count;
    const weir_status status =
        conversation_tokenize(t->host->tokenizer, t->request->chat, &tokens, &count, why);
    if (status != WEIR_OK) {
        weir_free(tokens);
        return status;
    }
    STATUS_TRY(keep_tokens(t, prompt, tokens, count, why));
    return start ? read_text(t, prompt, start, strlen(start), 0, why) : WEIR_OK;
}

static weir_status read_ids(task *t, task_prompt *prompt, const json_object *ids, weir_error *why)
{
    prompt->tokens = mem_alloc(t->request->budget, json_count(ids), sizeof *prompt->tokens);
    if (!prompt->tokens)
        return status_no_memory(why, "the prompt");
    for (; prompt->count < json_count(ids); prompt->count++) {
        const json_object *id = json_object_array_get_idx(ids, prompt->count);
        const int32_t token = json_object_is_type(id, json_type_int) ? json_object_get_int(id) : -1;
        if (token < 0 || token >= t->host->vocabulary)
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "item %zu of a prompt must be a token id from 0 to %d",
                               prompt->count, t->host->vocabulary - 1);
        prompt->tokens[prompt->count] = token;
    }
    return WEIR_OK;
}

static weir_status read_prompt(task *t, int32_t index, weir_error *why)
{
    task_prompt *prompt = &t->prompts[index];
    if (!t->request->prompts)
        return read_chat(t, prompt, why);
    json_object *given = json_object_array_get_idx(t->request->prompts, (size_t)index);
    if (!json_object_is_type(given, json_type_string))
        return read_ids(t, prompt, given, why);
    prompt->text = given;
    return read_text(t, prompt, json_object_get_string(given),
                     (size_t)json_object_get_string_len(given),
                     WEIR_ADD_SPECIAL | WEIR_PARSE_SPECIAL | WEIR_START_SEQUENCE, why);
}

static weir_status read_prompts(task *t, weir_error *why)
{
    const api_request *request = t->request;
    const int32_t n_prompts = request->prompts ? (int32_t)json_count(request->prompts) : 1;
    const int32_t n_choices = request->counts_only ? 0 : n_prompts * request->n;
    t->prompts = mem_alloc(request->budget, (size_t)n_prompts, sizeof *t->prompts);
    t->choices = mem_alloc(request->budget, (size_t)n_choices, sizeof *t->choices);
    if (!t->prompts || !t->choices)
        return status_no_memory(why, "the request");
    t->n_prompts = n_prompts;
    t->n_choices = n_choices;
    for (int32_t i = 0; i < n_prompts; i++) {
        STATUS_TRY(read_prompt(t, i, why));
        const size_t count = t->prompts[i].count;
        t->state.usage.prompt_tokens += count;
        if (count == 0)
            return status_fail(why, WEIR_BAD_ARGUMENT, "a prompt must have at least one token");
        if (count > (size_t)t->host->context && !request->counts_only)
            return status_fail(why, WEIR_CONTEXT_FULL,
                               "prompt is too long: %zu tokens > %d maximum", count,
                               t->host->context);
    }
    return WEIR_OK;
}

/* ---- Jobs ---- */

static int32_t index_of(const task_choice *choice)
{
    return (int32_t)(choice - choice->task->choices);
}

static bool send_event(task_choice *choice, api_event event)
{
    task *t = choice->task;
    event.choice = index_of(choice);
    if (is_wanted(t) && !channel_send(&t->channel, &event))
        task_fail(t, API_UNAVAILABLE,
                  "the reply outgrew the memory for it before it was read; read it as it arrives, "
                  "or ask for less");
    return is_wanted(t);
}

static bool on_part(void *context, weir_part part, const char *text, size_t length)
{
    return send_event(context,
                      (api_event){.kind = API_PART, .part = part, .text = text, .length = length});
}

static bool on_text(void *context, const char *text, size_t length)
{
    return on_part(context, WEIR_PART_TEXT, text, length);
}

static api_token describe_token(const task *t, weir_token_value token)
{
    size_t length = 0;
    const char *bytes = weir_token_bytes(t->host->tokenizer, token.token, &length);
    return (api_token){bytes ? bytes : "", bytes ? (uint32_t)length : 0, token.value};
}

static void on_score(void *context, const weir_token_score *score)
{
    task_choice *choice = context;
    api_token tokens[1 + WEIR_MAX_LIKELIEST] = {describe_token(choice->task, score->token)};
    for (size_t i = 0; i < score->n_likeliest; i++)
        tokens[1 + i] = describe_token(choice->task, score->likeliest[i]);
    send_event(choice, (api_event){.kind = API_SCORE,
                                   .tokens = tokens,
                                   .n_tokens = 1 + score->n_likeliest,
                                   .ends_reply = score->ends_reply});
}

static void on_end(void *context, weir_status status, const weir_reply *reply,
                   const weir_error *why)
{
    task_choice *choice = context;
    task *t = choice->task;
    choice->job = NULL;
    t->n_live--;
    api_usage *usage = &t->state.usage;
    usage->cached_tokens += index_of(choice) % t->request->n == 0 ? reply->cached_tokens : 0;
    usage->reply_tokens += reply->n_tokens;
    usage->reasoning_tokens += reply->reasoning_tokens;

    /* A reply that a limit of the model cut short is still worth having. */
    const bool cut_short = status == WEIR_CONTEXT_FULL && reply->n_tokens;
    if (status == WEIR_CANCELLED || (status == WEIR_OK && reply->finish == WEIR_FINISH_CANCELLED)) {
        task_fail(t, API_UNAVAILABLE, "the reply was cancelled");
    } else if (status != WEIR_OK && !cut_short) {
        fail_with_status(t, status, why);
    } else if (is_wanted(t)) {
        channel_publish(&t->channel, &t->state);
        send_event(choice, (api_event){.kind = API_FINISH,
                                       .finish = cut_short ? WEIR_FINISH_LENGTH : reply->finish,
                                       .text = reply->stop,
                                       .length = reply->stop ? strlen(reply->stop) : 0});
    }
}

static void send_echo(task_choice *choice, const task_prompt *prompt)
{
    task *t = choice->task;
    strbuf text = {.budget = t->request->budget};
    if (prompt->text)
        strbuf_append(&text, json_object_get_string(prompt->text),
                      (size_t)json_object_get_string_len(prompt->text));
    for (size_t i = 0; i < prompt->count && !prompt->text; i++) {
        const api_token token = describe_token(t, (weir_token_value){prompt->tokens[i], 0});
        strbuf_append(&text, token.bytes, token.length);
    }
    if (text.failed)
        task_fail(t, API_UNAVAILABLE, "out of memory for the echo; try again, or raise --memory");
    send_event(choice, (api_event){.kind = API_ECHO, .text = text.bytes, .length = text.length});
    strbuf_free(&text);
    if (t->request->wants_scores)
        on_score(choice, &(weir_token_score){.token = {prompt->tokens[0], NAN}});
}

static void start_choice(task *t, int32_t index)
{
    const api_request *request = t->request;
    const task_prompt *prompt = &t->prompts[index / request->n];
    task_choice *choice = &t->choices[index];
    choice->task = t;

    weir_generation generation = request->generation;
    generation.seed += (uint64_t)(index % request->n);
    generation.context = choice;
    generation.on_text = request->prompts ? on_text : NULL;
    generation.on_part = request->prompts ? NULL : on_part;
    generation.on_score = request->wants_scores ? on_score : NULL;
    generation.scores_prompt = request->wants_scores && request->echoes_prompt;
    weir_error why;
    const weir_status status = weir_batch_add(t->host->batch, prompt->tokens, prompt->count,
                                              &generation, on_end, &choice->job, &why);
    if (status != WEIR_OK) {
        fail_with_status(t, status, &why);
        return;
    }
    t->n_live++;
    if (request->echoes_prompt)
        send_echo(choice, prompt);
}

/* A request has no more jobs in the batch than there are slots, so later ones get their turn. */
void task_feed(task *t)
{
    while (is_wanted(t) && t->n_started < t->n_choices && t->n_live < t->host->slots)
        start_choice(t, t->n_started++);
}

void task_start(task *t, const task_host *host)
{
    enum { PLAUSIBLE_TOKEN_BYTES = 8 };
    t->host = host;
    if (!is_wanted(t))
        return;
    weir_error why;
    const weir_status status = read_prompts(t, &why);
    json_object_put(t->request->chat);
    t->request->chat = NULL;
    /* Trying again would not help a text that is far past the context. */
    if (status == WEIR_NO_MEMORY && t->body_bytes > PLAUSIBLE_TOKEN_BYTES * (size_t)host->context)
        task_fail(t, API_TOO_LARGE,
                  "the prompt is too large to tokenize in the memory that is left; shorten it, or "
                  "raise --memory");
    else if (status != WEIR_OK)
        fail_with_status(t, status, &why);
    task_feed(t);
    if (t->state.failed)
        return;
    t->state.accepted = true;
    channel_publish(&t->channel, &t->state);
}

void task_cancel_if_unwanted(task *t)
{
    if (t->cancelled || is_wanted(t))
        return;
    t->cancelled = true;
    for (int32_t i = 0; i < t->n_started; i++)
        if (t->choices[i].job)
            weir_job_cancel(t->choices[i].job);
}

bool task_is_over(const task *t)
{
    return t->n_live == 0 && (t->n_started == t->n_choices || !is_wanted(t));
}

void task_close(task *t)
{
    for (int32_t i = 0; i < t->n_prompts; i++)
        mem_free(t->prompts[i].tokens);
    mem_free(t->prompts);
    mem_free(t->choices);
    t->state.closed = true;
    channel_publish(&t->channel, &t->state);
}
