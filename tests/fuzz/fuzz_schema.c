/* The sections: a schema, and a text to match. A byte that is refused gives way to the next one
 * that is allowed, so every input walks as far as its text is long. */
#include <string.h>

#include "base/size.h"
#include "fuzz/harness.h"
#include "fuzz/sections.h"
#include "text/grammar/matcher.h"
#include "text/grammar/trie.h"

enum { SCHEMA, TEXT };
enum { MAX_TEXT = 256, MAX_CLOSING = 64, MASK_INTERVAL = 16, MAX_TOKEN = 8 };

static const char *const tokens[] = {
    "\"",  "\",",  "\":",     "\"}",  "\":\"", "{",        "{\"",      "}",        "]",
    "],[", "[",    "[[",      ",",    " ",     "\n  ",     "a",        "ab",       "0",
    "12",  "-",    ".5",      "e+",   "true",  "fal",      "null,",    "\\",       "\\u",
    "\\n", "d83d", "\\u00e9", "\xC3", "\xA9",  "\xC3\xA9", "\xED\xA0", "\xF0\x9F", "",
};
static grammar_trie *trie;

static const char *spell(const void *context, int32_t token, size_t *length)
{
    (void)context;
    *length = strlen(tokens[token]);
    return tokens[token];
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    REQUIRE(!grammar_trie_open(&trie, NULL, COUNT_OF(tokens), spell, NULL, NULL));
    REQUIRE(grammar_trie_depth(trie) <= MAX_TOKEN);
    return 0;
}

typedef struct {
    grammar_matcher matcher;
    grammar_state states[MAX_TOKEN + 1]; /* [depth in the trie]; the first is the text's */
    uint32_t tops[MAX_TOKEN + 1];
    char text[MAX_TEXT + MAX_CLOSING];
    size_t length;
} walker;

static bool try_byte(void *context, size_t depth, uint8_t byte)
{
    walker *walk = context;
    walk->matcher.top = walk->tops[depth];
    walk->states[depth + 1] = grammar_step(&walk->matcher, walk->states[depth], byte);
    walk->tops[depth + 1] = walk->matcher.top;
    return walk->states[depth + 1];
}

static void check_mask(walker *walk)
{
    bool allowed[COUNT_OF(tokens)];
    grammar_trie_mask(trie, try_byte, walk, allowed);
    for (size_t token = 0; token < COUNT_OF(tokens); token++) {
        size_t depth = 0;
        while (tokens[token][depth] && try_byte(walk, depth, (uint8_t)tokens[token][depth]))
            depth++;
        REQUIRE(walk->matcher.failed || allowed[token] == (depth && !tokens[token][depth]));
    }
}

static bool take(walker *walk, uint8_t byte)
{
    if (!try_byte(walk, 0, byte))
        return false;
    walk->states[0] = walk->states[1];
    walk->text[walk->length++] = (char)byte;
    grammar_keep(&walk->matcher, walk->states, 1);
    walk->tops[0] = walk->matcher.top;
    return true;
}

/* Returns false at the end of the value. There is no other place from which no byte leads on. */
static bool take_nearest(walker *walk, uint8_t wanted)
{
    for (unsigned offset = 0; offset <= UINT8_MAX; offset++)
        if (take(walk, (uint8_t)(wanted + offset)))
            return true;
    REQUIRE(walk->matcher.failed || grammar_may_end(&walk->matcher, walk->states[0]));
    return false;
}

static void match(mem_budget *budget, const grammar *compiled, fuzz_section text, bool is_tool)
{
    walker walk = {.matcher.budget = budget};
    walk.states[0] = grammar_start(&walk.matcher, grammar_root(compiled));
    walk.tops[0] = walk.matcher.top;
    for (size_t at = 0; at < size_min(text.length, MAX_TEXT); at++) {
        if (at % MASK_INTERVAL == text.length % MASK_INTERVAL)
            check_mask(&walk);
        if (!take_nearest(&walk, (uint8_t)text.bytes[at]))
            break;
    }
    for (size_t n = 0; n < MAX_CLOSING && !grammar_may_end(&walk.matcher, walk.states[0]); n++)
        if (!take(&walk, '}') && !take(&walk, ']') && !take_nearest(&walk, '"'))
            break;
    if (!walk.matcher.failed && grammar_may_end(&walk.matcher, walk.states[0]))
        REQUIRE(fuzz_is_json(walk.text, walk.length) && (!is_tool || walk.text[0] == '{'));
    grammar_matcher_free(&walk.matcher);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_section sections[FUZZ_MAX_SECTIONS];
    char *copy = fuzz_split(data, size, sections);
    json_object *schema = NULL;
    if (json_parse(sections[SCHEMA].bytes, sections[SCHEMA].length, "", &schema, NULL) == WEIR_OK) {
        mem_budget budget = {.limit = 64 * MIB};
        grammar *compiled = NULL;
        weir_error why = {0};
        int64_t spent = 0;
        /* What is refused as a reply's schema is still taken as a tool's. */
        const bool is_tool = grammar_compile(&compiled, &budget, schema, &why) != WEIR_OK;
        if (is_tool) {
            REQUIRE(*why.message);
            const weir_status status =
                grammar_compile_tool(&compiled, &budget, schema, false, &spent, &why);
            REQUIRE(status == WEIR_OK || status == WEIR_NO_MEMORY);
        }
        json_object_put(schema);
        if (compiled)
            match(&budget, compiled, sections[TEXT], is_tool);
        grammar_free(compiled);
        REQUIRE(budget.used == 0);
    }
    mem_free(copy);
    return 0;
}
