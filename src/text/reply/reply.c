/* The automata work on bytes, so a marker means the same however it is cut into tokens. */
#include "text/reply/reply.h"

#include <string.h>

#include "base/size.h"
#include "text/grammar/trie.h"
#include "text/reply/turn.h"

struct reply_language {
    mem_budget *budget;
    text_tokenizer *tokenizer;
    chat_format *chat;
    bool probed;
    reply_syntax syntax;
    grammar_trie *trie; /* of all but the control tokens; or NULL */
};

typedef struct {
    turn_state state;
    uint32_t top; /* of the matcher */
} walk_level;

struct reply_reader {
    reply_language *language;
    reply_rules rules;
    grammar_matcher matcher;
    reply_output output;
    reply_step taking, trying;
    turn_state state;
    bool strips_space;
    walk_level *walk; /* [the trie's depth + 1]; NULL if any token may come */
};

weir_status reply_language_open(reply_language **out, mem_budget *budget, text_tokenizer *tokenizer,
                                chat_format *chat, weir_error *why)
{
    reply_language *language = mem_alloc(budget, 1, sizeof *language);
    if (!language)
        return status_no_memory(why, "the syntax of replies");
    *language = (reply_language){.budget = budget, .tokenizer = tokenizer, .chat = chat};
    *out = language;
    return WEIR_OK;
}

void reply_language_close(reply_language *language)
{
    if (language)
        grammar_trie_close(language->trie);
    mem_free(language);
}

void reply_language_forget_template(reply_language *language)
{
    language->probed = false;
}

/* The bytes that a token adds to a text, or NULL for a control token and one with no bytes. */
static const char *plain_bytes(const void *tokenizer, int32_t token, size_t *length)
{
    const char *bytes = tokenizer_bytes(tokenizer, token, length);
    return *length && !tokenizer_is_special(tokenizer, token) ? bytes : NULL;
}

/* ---- Opening ---- */

static weir_status read_schema(reply_rules *rules, mem_budget *budget, const char *text,
                               weir_error *why)
{
    json_object *schema;
    weir_status status = json_parse(text, strlen(text), "the schema", &schema, why);
    if (status != WEIR_OK)
        return status == WEIR_NO_MEMORY ? status : WEIR_BAD_ARGUMENT;
    status = grammar_compile(&rules->schema, budget, schema, why);
    json_object_put(schema);
    return status;
}

static weir_status read_rules(reply_rules *rules, reply_language *language,
                              const weir_generation *settings, weir_error *why)
{
    *rules = (reply_rules){.syntax = &language->syntax,
                           .calls = settings->calls,
                           .single_call = settings->single_call};
    const bool must_call = settings->calls == WEIR_CALLS_REQUIRED;
    const char *only = must_call ? settings->required_tool : NULL;
    if (settings->tools)
        STATUS_TRY(reply_tools_read(&rules->tools, language->budget, settings->tools, only, why));
    if (only && !rules->tools.count)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "a call of %.*s is required, but no tool has that name; add it to tools",
                           REPLY_MAX_NAME, only);
    if (must_call && !rules->tools.count)
        return status_fail(why, WEIR_BAD_ARGUMENT, "a tool call is required; give some tools");
    if (!language->probed && (rules->tools.count || settings->schema || settings->on_part)) {
        STATUS_TRY(reply_syntax_probe(&language->syntax, language->tokenizer, language->chat, why));
        language->probed = true;
    }
    if (rules->tools.count && !language->syntax.calls)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "this model cannot call tools: %s; leave them out, or give another "
                           "template with --template",
                           language->syntax.refusal.message);
    return settings->schema ? read_schema(rules, language->budget, settings->schema, why) : WEIR_OK;
}

static weir_status prepare_walk(reply_reader *reader, weir_error *why)
{
    reply_language *language = reader->language;
    if (!language->trie)
        STATUS_TRY(grammar_trie_open(&language->trie, language->budget,
                                     tokenizer_size(language->tokenizer), plain_bytes,
                                     language->tokenizer, why));
    reader->walk =
        mem_alloc(language->budget, grammar_trie_depth(language->trie) + 1, sizeof *reader->walk);
    return reader->walk ? WEIR_OK : status_no_memory(why, "the reply's grammar");
}

/* Whether the prompt ends in `marker`, and perhaps white space. */
static bool ends_in(const text_tokenizer *tokenizer, const int32_t *prompt, size_t n_prompt,
                    const char *marker)
{
    const size_t n_marker = strlen(marker);
    size_t left = n_marker;
    while (left && n_prompt) {
        size_t length;
        const char *bytes = tokenizer_bytes(tokenizer, prompt[--n_prompt], &length);
        while (left && length) {
            const char byte = bytes[--length];
            if (byte == marker[left - 1])
                left--;
            else if (left < n_marker || !reply_is_blank((uint8_t)byte))
                return false;
        }
    }
    return left == 0;
}

/* Further back than the prompt's end only a marker's own token counts, which no user can write. */
static const reasoning_syntax *find_open_reasoning(const text_tokenizer *tokenizer,
                                                   const int32_t *prompt, size_t n_prompt)
{
    for (size_t i = 0; i < N_REASONING_SYNTAXES; i++) {
        const reasoning_syntax *syntax = &reasoning_syntaxes[i];
        const int32_t opener = tokenizer_find_added(tokenizer, syntax->opener);
        const int32_t closer = tokenizer_find_added(tokenizer, syntax->closer);
        size_t end = opener < 0 || closer < 0 ? 0 : n_prompt;
        while (end && prompt[end - 1] != opener && prompt[end - 1] != closer &&
               !tokenizer_is_end(tokenizer, prompt[end - 1]))
            end--;
        if ((end && prompt[end - 1] == opener) ||
            ends_in(tokenizer, prompt, n_prompt, syntax->opener))
            return syntax;
    }
    return NULL;
}

weir_status reply_open(reply_reader **out, reply_language *language,
                       const weir_generation *settings, const int32_t *prompt, size_t n_prompt,
                       weir_error *why)
{
    reply_reader *reader = mem_alloc(language->budget, 1, sizeof *reader);
    if (!reader)
        return status_no_memory(why, "the reply");
    reader->language = language;
    reader->matcher.budget = language->budget;
    output_init(&reader->output, language->budget, settings);
    reader->taking = reader->trying = (reply_step){&reader->rules, &reader->matcher, NULL, false};
    reader->taking.output = settings->on_part ? &reader->output : NULL;

    weir_status status = read_rules(&reader->rules, language, settings, why);
    if (status == WEIR_OK && (reader->rules.tools.count || reader->rules.schema))
        status = prepare_walk(reader, why);
    if (status == WEIR_OK) {
        const text_tokenizer *tokenizer = language->tokenizer;
        turn_begin(&reader->taking, &reader->state,
                   find_open_reasoning(tokenizer, prompt, n_prompt));
        reader->strips_space = tokenizer_strips_space_after(tokenizer, prompt, n_prompt);
        if (reader->matcher.failed)
            status = status_no_memory(why, "the reply's grammar");
    }
    if (status == WEIR_OK)
        *out = reader;
    else
        reply_close(reader);
    return status;
}

void reply_close(reply_reader *reader)
{
    if (!reader)
        return;
    reply_tools_free(&reader->rules.tools);
    grammar_free(reader->rules.schema);
    grammar_matcher_free(&reader->matcher);
    output_free(&reader->output);
    mem_free(reader->walk);
    mem_free(reader);
}

/* ---- Tokens ---- */

static bool step_bytes(const reply_step *step, turn_state *state, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!turn_step(step, state, (uint8_t)bytes[i]))
            return false;
    return true;
}

typedef enum { TOKEN_REFUSED, TOKEN_SILENT, TOKEN_READ } token_verdict;

/* A control token that is no marker here gives no text, and may come only where any text may. */
static token_verdict try_token(reply_reader *reader, int32_t token)
{
    const text_tokenizer *tokenizer = reader->language->tokenizer;
    size_t length;
    const char *bytes = tokenizer_bytes(tokenizer, token, &length);
    reply_step step = reader->trying;
    step.control = !plain_bytes(tokenizer, token, &length);
    turn_state state = reader->state;
    const uint32_t top = reader->matcher.top;
    const bool read = length && step_bytes(&step, &state, bytes, length);
    reader->matcher.top = top;
    if (read)
        return TOKEN_READ;
    const bool opens_calls = state.phase == TURN_CALLS;
    return step.control && !opens_calls && turn_is_free(&reader->rules, &reader->state)
               ? TOKEN_SILENT
               : TOKEN_REFUSED;
}

bool reply_allows(reply_reader *reader, int32_t token)
{
    return !reader->walk || try_token(reader, token) != TOKEN_REFUSED;
}

bool reply_may_end(const reply_reader *reader)
{
    return turn_may_end(&reader->rules, &reader->matcher, &reader->state);
}

static bool walk_byte(void *context, size_t depth, uint8_t byte)
{
    reply_reader *reader = context;
    walk_level *next = &reader->walk[depth + 1];
    next->state = reader->walk[depth].state;
    reader->matcher.top = reader->walk[depth].top;
    const bool accepted = turn_step(&reader->trying, &next->state, byte);
    next->top = reader->matcher.top;
    return accepted;
}

void reply_mask(reply_reader *reader, bool *allowed)
{
    const text_tokenizer *tokenizer = reader->language->tokenizer;
    if (reader->walk) {
        reader->walk[0] = (walk_level){reader->state, reader->matcher.top};
        grammar_trie_mask(reader->language->trie, walk_byte, reader, allowed);
        reader->matcher.top = reader->walk[0].top;
    }
    const int32_t n_tokens = (int32_t)tokenizer_size(tokenizer);
    for (int32_t token = 0; token < n_tokens; token++) {
        size_t length;
        if (!reader->walk || (!allowed[token] && !plain_bytes(tokenizer, token, &length)))
            allowed[token] = reply_allows(reader, token);
    }
}

int32_t reply_reasoning_closer(const reply_reader *reader)
{
    if (reader->state.phase != TURN_REASONING)
        return -1;
    const text_tokenizer *tokenizer = reader->language->tokenizer;
    const char *closer = reader->state.reasoning->closer;
    int32_t best = tokenizer_find_added(tokenizer, closer);
    if (best >= 0)
        return best;
    const char *rest = closer + reader->state.n_matched[0];
    const size_t n_rest = strlen(rest);
    size_t longest = 0;
    for (int32_t token = 0; (size_t)token < tokenizer_size(tokenizer); token++) {
        size_t length;
        const char *bytes = plain_bytes(tokenizer, token, &length);
        if (bytes && length > longest && length <= n_rest && memcmp(bytes, rest, length) == 0) {
            best = token;
            longest = length;
        }
    }
    return best;
}

void reply_push(reply_reader *reader, int32_t token)
{
    if (try_token(reader, token) != TOKEN_READ)
        return;
    const text_tokenizer *tokenizer = reader->language->tokenizer;
    size_t length;
    const char *bytes = tokenizer_bytes(tokenizer, token, &length);
    const size_t skipped = reader->strips_space && bytes[0] == ' ';
    reader->strips_space = false;
    reader->taking.control = tokenizer_is_special(tokenizer, token);
    step_bytes(&reader->taking, &reader->state, bytes + skipped, length - skipped);
    output_flush(reader->taking.output);
    if (reader->walk)
        turn_keep(&reader->matcher, &reader->state);
}

reply_progress reply_observe(const reply_reader *reader)
{
    return (reply_progress){.in_reasoning = reader->state.phase == TURN_REASONING,
                            .failed = reader->output.failed || reader->matcher.failed,
                            .cancelled = reader->output.cancelled,
                            .stop = reader->output.stream.stopped};
}

bool reply_finish(reply_reader *reader)
{
    turn_finish(&reader->taking, &reader->state);
    return !reply_observe(reader).failed;
}
