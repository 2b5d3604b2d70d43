/* A vocabulary in the order of its bytes, to find every token that an automaton accepts. */
#pragma once

#include "base/mem.h"
#include "base/status.h"

typedef struct grammar_trie grammar_trie;

/* Returns a token's bytes, which stay valid while the trie is being opened. NULL, or no bytes,
 * leaves the token out. */
typedef const char *(*grammar_spelling)(const void *context, int32_t token, size_t *length);

weir_status grammar_trie_open(grammar_trie **out, mem_budget *budget, size_t n_tokens,
                              grammar_spelling spell, const void *context, weir_error *why);
void grammar_trie_close(grammar_trie *trie);

/* The bytes of the longest token. An acceptor needs one state more than this. */
size_t grammar_trie_depth(const grammar_trie *trie);

/* Tries `byte` in the acceptor's state number `depth`, and leaves the result as its state number
 * depth + 1. State 0 is where each token starts. The walk is depth first. */
typedef bool (*grammar_acceptor)(void *context, size_t depth, uint8_t byte);

/* Sets allowed[token], for all n_tokens, to whether every byte of the token is accepted. It is
 * false for a token that was left out. */
void grammar_trie_mask(const grammar_trie *trie, grammar_acceptor accept, void *context,
                       bool *allowed);
