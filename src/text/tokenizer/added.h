/* Added tokens are cut out of the text before BPE sees it: first those that match the text as it
 * was written, then, after normalizing what lies between, those that match its normal form. */
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    int32_t id;
    bool special, normalized;
    bool lstrip, rstrip; /* it swallows the white space on that side */
    bool single_word;    /* it cannot touch a letter or digit */
} added_token;

typedef struct {
    uint32_t first_child, next_sibling; /* 0 for none */
    uint32_t token;                     /* index + 1 of the token that ends here, or 0 */
    uint8_t byte;
} added_node;

typedef struct {
    vocabulary_table *vocabulary;
    added_token *tokens;
    size_t n_tokens, token_capacity;
    added_node *nodes; /* of two tries; node 0 is unused */
    size_t n_nodes, node_capacity;
    uint32_t by_spelling[256];    /* [first byte]: the roots of a trie of all the tokens */
    uint32_t by_normal_form[256]; /* and of one of the normalized tokens alone */
    text_effort effort;           /* of normalizing them */
} added_set;

/* The token is in the vocabulary already, and gets its special and markup flags there. */
weir_status added_insert(added_set *set, added_token token, const text_normalizer *normalizer,
                         weir_error *why);
void added_free(added_set *set);

/* The id of the added token that is spelled so, or NO_TOKEN. */
int32_t added_find(const added_set *set, const char *spelling, size_t length);

/* Whether a spelling is a tag, such as </think> or [TOOL_CALLS], as opposed to plain text. */
bool added_looks_like_markup(const char *spelling, size_t length);

/* Set the first four fields and zero the rest. */
typedef struct {
    marked_text text;
    bool normalized, parse_special;
    text_effort *effort;
    size_t resume;
    int32_t id;
    text_span match; /* with the white space that it swallows */
} added_search;

/* Moves to the next token, the leftmost and then the longest. The id is NO_TOKEN past the last. */
weir_status added_next(const added_set *set, added_search *search, weir_error *why);
