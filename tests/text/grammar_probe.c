/* grammar_probe
 *
 * Reads commands, each a JSON array on a line, and answers each with a line of JSON. Bytes travel
 * in hexadecimal. A schema travels as text, in the same way.
 *
 *   ["strict" or "tool", SCHEMA]  compiles it: [status, message, bytes that it holds]
 *   ["match", TEXT]               [bytes accepted, whether it may end there]
 *   ["walk", SEED]                random bytes that the matcher accepts: [TEXT, whether it ended]
 *   ["tokens", TOKEN...]          sets the vocabulary: [bytes that its trie holds]
 *   ["mask", TEXT]                after the text: [the trie's mask, one by trial, seconds of each]
 *   ["starve", SCHEMA, TEXT]      fails each allocation in turn: [how many failed cleanly] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "text/grammar/matcher.h"
#include "text/grammar/trie.h"

enum { MAX_WALK = 20000 };

typedef struct {
    char *bytes;
    size_t length;
} text;

typedef struct {
    grammar_state state;
    uint32_t top;
} level;

typedef struct {
    mem_budget budget;
    grammar *compiled;
    grammar_matcher matcher;
    text *tokens;
    size_t n_tokens;
    grammar_trie *trie;
    level *levels; /* [depth in the trie] */
} probe;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "grammar_probe: %s\n", what);
        abort();
    }
}

static text argument(json_object *command, size_t index)
{
    const char *digits = json_object_get_string(json_object_array_get_idx(command, index));
    const size_t length = strlen(digits) / 2;
    const text decoded = {calloc(length + 1, 1), length};
    for (size_t i = 0; i < length; i++)
        decoded.bytes[i] = (char)strtol((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
    return decoded;
}

static weir_status compile(probe *p, json_object *command, bool is_tool, weir_error *why)
{
    const text source = argument(command, 1);
    json_object *schema = NULL;
    grammar_free(p->compiled);
    p->compiled = NULL;
    weir_status status = json_parse(source.bytes, source.length, "schema", &schema, why);
    if (status == WEIR_OK)
        status = is_tool ? grammar_compile_tool(&p->compiled, &p->budget, schema, false,
                                                &(int64_t){0}, why)
                         : grammar_compile(&p->compiled, &p->budget, schema, why);
    json_object_put(schema);
    free(source.bytes);
    return status;
}

static void run_compile(probe *p, json_object *command, bool is_tool)
{
    weir_error why = {0};
    grammar_free(p->compiled);
    p->compiled = NULL;
    const size_t before = p->budget.used;
    const weir_status status = compile(p, command, is_tool, &why);
    json_object *message = json_object_new_string(status ? why.message : "");
    printf("[%d,%s,%zu]", status, json_object_to_json_string(message), p->budget.used - before);
    json_object_put(message);
}

/* Keeps the start alive beside the newest state, and checks at the end that it was not harmed. */
static grammar_state feed(probe *p, json_object *command, size_t index, size_t *n_accepted)
{
    const text input = argument(command, index);
    const grammar_state start = grammar_start(&p->matcher, grammar_root(p->compiled));
    grammar_state states[] = {start, start};
    for (*n_accepted = 0; *n_accepted < input.length; ++*n_accepted) {
        const grammar_state next = grammar_step(&p->matcher, states[1], input.bytes[*n_accepted]);
        if (!next)
            break;
        states[1] = next;
        if (*n_accepted % 3 == 0)
            grammar_keep(&p->matcher, states, 2);
    }
    require(!*n_accepted || grammar_step(&p->matcher, states[0], input.bytes[0]) ||
                p->matcher.failed,
            "an older state was lost");
    free(input.bytes);
    return states[1];
}

static void run_match(probe *p, json_object *command)
{
    size_t n_accepted;
    const grammar_state state = feed(p, command, 1, &n_accepted);
    printf("[%zu,%d]", n_accepted, grammar_may_end(&p->matcher, state));
}

/* Mostly what JSON is made of, and ever more often what closes something. */
static uint8_t draw_byte(unsigned short *seed, size_t length)
{
    static const char common[] = "\"\"\"{{[[,,,:-.e0019 \\\\udDcC8tfn@a", closing[] = "\"\"]}";
    if (nrand48(seed) % 1000 < (long)(length < 700 ? length : 700))
        return closing[nrand48(seed) % (sizeof closing - 1)];
    const long kind = nrand48(seed) % 10, number = nrand48(seed);
    return kind < 5 ? common[number % (sizeof common - 1)] : number % (kind < 9 ? 128 : 256);
}

static void run_walk(probe *p, json_object *command)
{
    unsigned short seed[] = {1, json_object_get_int(json_object_array_get_idx(command, 1)), 7};
    grammar_state state = grammar_start(&p->matcher, grammar_root(p->compiled));
    printf("[\"");
    for (size_t length = 0; length < MAX_WALK; length++) {
        if (grammar_may_end(&p->matcher, state) && nrand48(seed) % 4 == 0)
            break;
        grammar_state next = GRAMMAR_NO_STATE;
        uint8_t byte = 0;
        for (int tries = 0; !next && tries < 64 + 256; tries++) {
            byte = tries < 64 ? draw_byte(seed, length) : byte + 101; /* then each byte once */
            next = grammar_step(&p->matcher, state, byte);
        }
        if (!next)
            break;
        printf("%02x", byte);
        state = next;
        grammar_keep(&p->matcher, &state, 1);
    }
    printf("\",%d]", grammar_may_end(&p->matcher, state));
}

static const char *spell(const void *context, int32_t token, size_t *length)
{
    const text *tokens = context;
    *length = tokens[token].length;
    return tokens[token].bytes;
}

static void forget_tokens(probe *p)
{
    for (size_t i = 0; i < p->n_tokens; i++)
        free(p->tokens[i].bytes);
    free(p->tokens);
    free(p->levels);
    grammar_trie_close(p->trie);
}

static void run_tokens(probe *p, json_object *command)
{
    forget_tokens(p);
    p->n_tokens = json_count(command) - 1;
    p->tokens = calloc(p->n_tokens + 1, sizeof *p->tokens);
    for (size_t i = 0; i < p->n_tokens; i++)
        p->tokens[i] = argument(command, i + 1);
    const size_t before = p->budget.used;
    require(!grammar_trie_open(&p->trie, &p->budget, p->n_tokens, spell, p->tokens, NULL),
            "no trie");
    p->levels = calloc(grammar_trie_depth(p->trie) + 1, sizeof *p->levels);
    printf("[%zu]", p->budget.used - before);
}

static bool accept_byte(void *context, size_t depth, uint8_t byte)
{
    probe *p = context;
    p->matcher.top = p->levels[depth].top;
    const grammar_state next = grammar_step(&p->matcher, p->levels[depth].state, byte);
    p->levels[depth + 1] = (level){next, p->matcher.top};
    return next != GRAMMAR_NO_STATE;
}

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static void print_mask(const bool *allowed, size_t n_tokens)
{
    putchar('"');
    for (size_t i = 0; i < n_tokens; i++)
        putchar('0' + allowed[i]);
    printf("\",");
}

static void run_mask(probe *p, json_object *command)
{
    size_t n_accepted;
    const grammar_state state = feed(p, command, 1, &n_accepted);
    p->levels[0] = (level){state, p->matcher.top};
    bool *allowed = memset(malloc(p->n_tokens + 1), true, p->n_tokens);
    double start = cpu_seconds();
    grammar_trie_mask(p->trie, accept_byte, p, allowed);
    const double mask_seconds = cpu_seconds() - start;
    putchar('[');
    print_mask(allowed, p->n_tokens);

    start = cpu_seconds();
    for (size_t i = 0; i < p->n_tokens; i++) {
        p->matcher.top = p->levels[0].top;
        grammar_state next = state;
        for (size_t j = 0; j < p->tokens[i].length && next; j++)
            next = grammar_step(&p->matcher, next, p->tokens[i].bytes[j]);
        allowed[i] = next && p->tokens[i].length;
    }
    const double trial_seconds = cpu_seconds() - start;
    print_mask(allowed, p->n_tokens);
    printf("%g,%g]", mask_seconds, trial_seconds);
    free(allowed);
}

static void run_starve(json_object *command)
{
    static const text tokens[] = {{"a", 1}, {"ab", 2}};
    long n_failed = 0;
    for (;; n_failed++) {
        probe p = {.budget = {.limit = SIZE_MAX, .fail_countdown = n_failed + 1}};
        p.matcher.budget = &p.budget;
        weir_status status = compile(&p, command, false, NULL);
        if (status == WEIR_OK)
            status = grammar_trie_open(&p.trie, &p.budget, 2, spell, tokens, NULL);
        size_t n_accepted;
        const bool matched =
            status == WEIR_OK && grammar_may_end(&p.matcher, feed(&p, command, 2, &n_accepted));
        const bool reported = status == WEIR_NO_MEMORY || p.matcher.failed;
        grammar_matcher_free(&p.matcher);
        grammar_trie_close(p.trie);
        grammar_free(p.compiled);
        require(p.budget.used == 0, "a failure leaked");
        require(p.budget.fail_countdown ? matched : reported, "a failure was not reported");
        if (p.budget.fail_countdown)
            break;
    }
    printf("[%ld]", n_failed);
}

int main(void)
{
    probe p = {.budget = {.limit = SIZE_MAX}};
    p.matcher.budget = &p.budget;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        json_object *command = json_tokener_parse(line);
        const char *name = json_object_get_string(json_object_array_get_idx(command, 0));
        p.matcher.top = 0;
        if (strcmp(name, "match") == 0)
            run_match(&p, command);
        else if (strcmp(name, "walk") == 0)
            run_walk(&p, command);
        else if (strcmp(name, "tokens") == 0)
            run_tokens(&p, command);
        else if (strcmp(name, "mask") == 0)
            run_mask(&p, command);
        else if (strcmp(name, "starve") == 0)
            run_starve(command);
        else
            run_compile(&p, command, strcmp(name, "tool") == 0);
        putchar('\n');
        fflush(stdout);
        json_object_put(command);
    }
    free(line);
    forget_tokens(&p);
    grammar_matcher_free(&p.matcher);
    grammar_free(p.compiled);
    require(p.budget.used == 0, "memory leaked");
    return 0;
}
