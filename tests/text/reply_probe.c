/* reply_probe MODEL
 *
 * Each input line is a JSON object with a template, a prompt and a generation's settings. Its
 * `runs` are lists of tokens to read, where -1 stands for reply_reasoning_closer's; with `walk`,
 * each goes on with tokens that are drawn from the mask. Each output line is a list with a result
 * for each run, or an error. With `starve`, every allocation is first made to fail in turn. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "text/reply/reply.h"

enum { MAX_STOPS = 4, MAX_PROMPT = 256, MAX_WALK = 3000, FREE_WALK = 150 };

typedef struct {
    mem_budget budget;
    text_tokenizer *tokenizer;
    chat_format *chat;
    reply_language *language;

    weir_generation settings;
    const char *stops[MAX_STOPS];
    int32_t prompt[MAX_PROMPT];
    size_t n_prompt;
    int64_t most_pieces; /* after which the sink cancels */
    json_object *pieces;
    bool walks;
    uint64_t random;
} probe;

static int32_t token_at(const json_object *tokens, size_t index)
{
    return json_object_get_int(json_object_array_get_idx(tokens, index));
}

static bool note_piece(void *context, weir_part part, const char *text, size_t length)
{
    probe *p = context;
    json_object *piece = json_object_new_array();
    json_object_array_add(piece, json_object_new_int(part));
    json_object_array_add(piece, json_object_new_string_len(text, (int)length));
    json_object_array_add(p->pieces, piece);
    return (int64_t)json_count(p->pieces) < p->most_pieces;
}

static void read_settings(probe *p, const json_object *request)
{
    const json_object *stops = json_member(request, "stops");
    const json_object *prompt = json_member(request, "prompt");
    p->settings = (weir_generation){
        .on_part = json_flag(request, "silent", false) ? NULL : note_piece,
        .context = p,
        .schema = json_text(request, "schema", NULL),
        .tools = json_text(request, "tools", NULL),
        .calls = (weir_calls)json_integer(request, "calls", WEIR_CALLS_AUTO),
        .required_tool = json_text(request, "required_tool", NULL),
        .single_call = json_flag(request, "single_call", false),
        .stops = p->stops,
    };
    p->walks = json_flag(request, "walk", false);
    p->most_pieces = json_integer(request, "most_pieces", INT64_MAX);
    for (size_t i = 0; i < json_count(stops) && i < MAX_STOPS; i++)
        p->stops[p->settings.n_stops++] =
            json_object_get_string(json_object_array_get_idx(stops, i));
    for (p->n_prompt = 0; p->n_prompt < json_count(prompt) && p->n_prompt < MAX_PROMPT;
         p->n_prompt++)
        p->prompt[p->n_prompt] = token_at(prompt, p->n_prompt);
}

/* Returns how many tokens were taken. */
static size_t read_tokens(reply_reader *reader, const json_object *tokens)
{
    size_t n = 0;
    for (; n < json_count(tokens); n++) {
        const int32_t given = token_at(tokens, n);
        const int32_t token = given < 0 ? reply_reasoning_closer(reader) : given;
        const reply_progress progress = reply_observe(reader);
        if (progress.stop || progress.cancelled || token < 0 || !reply_allows(reader, token))
            break;
        reply_push(reader, token);
    }
    return n;
}

static size_t draw(probe *p, size_t bound)
{
    p->random = p->random * 6364136223846793005U + 1442695040888963407U;
    return (p->random >> 33) % bound;
}

typedef enum { ANY_TOKEN, LONG_TOKEN, CLOSING_TOKEN } token_kind;

static bool is_of_kind(const probe *p, int32_t token, token_kind kind)
{
    size_t length;
    const char *bytes = tokenizer_bytes(p->tokenizer, token, &length);
    const char last = bytes[length - 1];
    return kind == CLOSING_TOKEN ? last && strchr("\"}]>", last) : kind == ANY_TOKEN || length > 1;
}

/* Returns -1 if none of that kind is allowed. */
static int32_t draw_allowed(probe *p, const bool *allowed, token_kind kind)
{
    int32_t chosen = -1;
    size_t n_seen = 0;
    for (int32_t token = 0; (size_t)token < tokenizer_size(p->tokenizer); token++)
        if (allowed[token] && is_of_kind(p, token, kind) && draw(p, ++n_seen) == 0)
            chosen = token;
    return chosen;
}

/* After a while it favours tokens that close something, so that the walk comes to an end. */
static void walk(probe *p, reply_reader *reader, json_object *result)
{
    const size_t n_tokens = tokenizer_size(p->tokenizer);
    bool *allowed = mem_alloc(NULL, n_tokens, sizeof *allowed);
    const char *fault = NULL;
    for (size_t n = 0; n < MAX_WALK && !fault && !(reply_may_end(reader) && draw(p, 3) == 0); n++) {
        reply_mask(reader, allowed);
        for (size_t token = n % 8; token < n_tokens; token += 8)
            if (allowed[token] != reply_allows(reader, (int32_t)token))
                fault = "the mask differs from reply_allows";
        int32_t token = draw_allowed(p, allowed,
                                     n > FREE_WALK ? CLOSING_TOKEN
                                     : draw(p, 2)  ? LONG_TOKEN
                                                   : ANY_TOKEN);
        if (token < 0 && (token = draw_allowed(p, allowed, ANY_TOKEN)) < 0) {
            fault = reply_may_end(reader) ? fault : "a dead end";
            break;
        }
        reply_push(reader, token);
    }
    if (fault)
        json_object_object_add(result, "fault", json_object_new_string(fault));
    mem_free(allowed);
}

static weir_status run(probe *p, const json_object *tokens, json_object *results, weir_error *why)
{
    reply_reader *reader;
    STATUS_TRY(reply_open(&reader, p->language, &p->settings, p->prompt, p->n_prompt, why));
    json_object *result = json_object_new_object();
    json_object_array_add(results, result);
    json_object_object_add(result, "pieces", p->pieces = json_object_new_array());
    const size_t n_taken = read_tokens(reader, tokens);
    if (p->walks)
        walk(p, reader, result);
    json_object_object_add(result, "taken", json_object_new_uint64(n_taken));
    json_object_object_add(result, "early", json_object_new_uint64(json_count(p->pieces)));
    json_object_object_add(result, "may_end", json_object_new_boolean(reply_may_end(reader)));
    const bool whole = reply_finish(reader);
    const reply_progress progress = reply_observe(reader);
    json_object_object_add(result, "in_reasoning", json_object_new_boolean(progress.in_reasoning));
    json_object_object_add(result, "stop",
                           progress.stop ? json_object_new_string(progress.stop) : NULL);
    reply_close(reader);
    return whole ? WEIR_OK : status_no_memory(why, "the reply");
}

static weir_status run_all(probe *p, const json_object *request, json_object *results,
                           weir_error *why)
{
    const json_object *runs = json_member(request, "runs");
    for (size_t i = 0; i < json_count(runs); i++)
        STATUS_TRY(run(p, json_object_array_get_idx(runs, i), results, why));
    return WEIR_OK;
}

/* Leaves the results of every attempt that claimed success. */
static weir_status starve(probe *p, const json_object *request, json_object *results,
                          weir_error *why)
{
    reply_language *const shared = p->language;
    const size_t used = p->budget.used;
    weir_status status = WEIR_OK;
    for (long n = 1; p->budget.fail_countdown <= 0 && status == WEIR_OK; n++) {
        const size_t n_results = json_count(results);
        p->budget.fail_countdown = n;
        p->language = NULL;
        status = reply_language_open(&p->language, &p->budget, p->tokenizer, p->chat, why);
        if (status == WEIR_OK)
            status = run_all(p, request, results, why);
        reply_language_close(p->language);
        if (status == WEIR_NO_MEMORY) {
            if (json_count(results) > n_results)
                json_object_array_del_idx(results, n_results, json_count(results) - n_results);
            status = WEIR_OK;
        }
        if (p->budget.used != used)
            status = status_fail(why, WEIR_NO_MEMORY, "failure %ld leaks", n);
    }
    p->budget.fail_countdown = 0;
    p->language = shared;
    return status;
}

static void answer(probe *p, const char *line)
{
    weir_error why;
    json_object *request = NULL, *results = json_object_new_array();
    weir_status status = json_parse(line, strlen(line), "the request", &request, &why);
    const char *template = json_text(request, "template", NULL);
    if (template) {
        status = chat_format_set_template(p->chat, template, strlen(template), &why);
        reply_language_forget_template(p->language);
    }
    read_settings(p, request);
    p->random = 1;
    if (status == WEIR_OK)
        status =
            (json_flag(request, "starve", false) ? starve : run_all)(p, request, results, &why);
    if (status != WEIR_OK) {
        json_object_put(results);
        results = json_object_new_string(why.message);
    }
    puts(json_object_to_json_string_ext(results, JSON_C_TO_STRING_PLAIN));
    fflush(stdout);
    json_object_put(results);
    json_object_put(request);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    weir_error why;
    probe p = {.budget.limit = SIZE_MAX};
    checkpoint *source = NULL;
    const bool failed = checkpoint_open(&source, NULL, argv[1], CHECKPOINT_METADATA, NULL, &why) ||
                        tokenizer_open(&p.tokenizer, &p.budget, source, &why) ||
                        chat_format_open(&p.chat, &p.budget, source, &why) ||
                        reply_language_open(&p.language, &p.budget, p.tokenizer, p.chat, &why);
    if (failed)
        fprintf(stderr, "%s\n", why.message);
    char *line = NULL;
    size_t capacity = 0;
    while (!failed && getline(&line, &capacity, stdin) > 0)
        answer(&p, line);
    free(line);
    reply_language_close(p.language);
    chat_format_close(p.chat);
    tokenizer_close(p.tokenizer);
    checkpoint_close(source);
    return failed || p.budget.used != 0;
}
