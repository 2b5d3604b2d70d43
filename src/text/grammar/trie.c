#include "text/grammar/trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"

/* Sorted tokens, each stored as what it adds to the one before, are a trie in preorder. */
typedef struct {
    int32_t token;
    uint16_t shared; /* leading bytes in common with the entry before */
    uint16_t length;
} entry;

typedef struct {
    size_t entry, suffix;
} position;

struct grammar_trie {
    size_t n_tokens, depth;
    entry *entries;
    uint8_t *suffixes;    /* each entry's length - shared bytes, end to end */
    position starts[257]; /* [first byte] */
};

typedef struct {
    grammar_spelling spell;
    const void *context;
} speller;

static const uint8_t *bytes_of(const speller *words, const entry *word)
{
    size_t length;
    return (const uint8_t *)words->spell(words->context, word->token, &length);
}

static int compare_entries(const void *left, const void *right, void *words)
{
    const entry *a = left, *b = right;
    const int order =
        memcmp(bytes_of(words, a), bytes_of(words, b), size_min(a->length, b->length));
    return order ? order : a->length - b->length;
}

/* Fills `shared` and `starts`. */
static void index_entries(grammar_trie *trie, size_t n_entries, const speller *words)
{
    const uint8_t *before = NULL;
    size_t suffix = 0, first_byte = 0;
    for (size_t i = 0; i < n_entries; i++) {
        entry *word = &trie->entries[i];
        const uint8_t *bytes = bytes_of(words, word);
        const size_t most = i ? size_min(word->length, word[-1].length) : 0;
        while (word->shared < most && bytes[word->shared] == before[word->shared])
            word->shared++;
        while (first_byte <= bytes[0])
            trie->starts[first_byte++] = (position){i, suffix};
        suffix += word->length - word->shared;
        before = bytes;
    }
    while (first_byte < COUNT_OF(trie->starts))
        trie->starts[first_byte++] = (position){n_entries, suffix};
}

static weir_status fill(grammar_trie *trie, mem_budget *budget, speller words, weir_error *why)
{
    trie->entries = mem_alloc(budget, trie->n_tokens, sizeof(entry));
    if (!trie->entries)
        return status_no_memory(why, "the index of the vocabulary");
    size_t n_entries = 0;
    for (int32_t token = 0; (size_t)token < trie->n_tokens; token++) {
        size_t length = 0;
        if (!words.spell(words.context, token, &length) || length == 0)
            continue;
        if (length > UINT16_MAX)
            return status_fail(why, WEIR_UNSUPPORTED,
                               "token %d has %zu bytes; schemas and tools need a vocabulary whose "
                               "tokens have at most %d",
                               token, length, UINT16_MAX);
        trie->entries[n_entries++] = (entry){.token = token, .length = length};
        trie->depth = size_max(trie->depth, length);
    }
    qsort_r(trie->entries, n_entries, sizeof(entry), compare_entries, &words);
    index_entries(trie, n_entries, &words);

    uint8_t *suffix = trie->suffixes = mem_alloc(budget, trie->starts[256].suffix, 1);
    if (!suffix)
        return status_no_memory(why, "the index of the vocabulary");
    for (const entry *word = trie->entries; word < trie->entries + n_entries; word++)
        suffix =
            mempcpy(suffix, bytes_of(&words, word) + word->shared, word->length - word->shared);
    return WEIR_OK;
}

weir_status grammar_trie_open(grammar_trie **out, mem_budget *budget, size_t n_tokens,
                              grammar_spelling spell, const void *context, weir_error *why)
{
    grammar_trie *trie = mem_alloc(budget, 1, sizeof *trie);
    if (!trie)
        return status_no_memory(why, "the index of the vocabulary");
    trie->n_tokens = n_tokens;
    const weir_status status = fill(trie, budget, (speller){spell, context}, why);
    if (status == WEIR_OK)
        *out = trie;
    else
        grammar_trie_close(trie);
    return status;
}

void grammar_trie_close(grammar_trie *trie)
{
    if (!trie)
        return;
    mem_free(trie->entries);
    mem_free(trie->suffixes);
    mem_free(trie);
}

size_t grammar_trie_depth(const grammar_trie *trie)
{
    return trie->depth;
}

void grammar_trie_mask(const grammar_trie *trie, grammar_acceptor accept, void *context,
                       bool *allowed)
{
    memset(allowed, 0, trie->n_tokens * sizeof *allowed);
    for (size_t first_byte = 0; first_byte < 256; first_byte++) {
        const uint8_t *suffix = trie->suffixes + trie->starts[first_byte].suffix;
        const entry *word = trie->entries + trie->starts[first_byte].entry;
        const entry *end = trie->entries + trie->starts[first_byte + 1].entry;
        size_t accepted = 0; /* leading bytes of the entry that was tried last */
        for (; word < end; suffix += word->length - word->shared, word++) {
            if (word->shared > accepted) /* it has the byte that was refused */
                continue;
            accepted = word->shared;
            while (accepted < word->length &&
                   accept(context, accepted, suffix[accepted - word->shared]))
                accepted++;
            if (accepted == 0)
                break;
            allowed[word->token] = accepted == word->length;
        }
    }
}
