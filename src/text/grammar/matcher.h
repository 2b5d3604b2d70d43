/* Matches JSON text against a rule, a byte at a time. Whatever it accepts can be completed.
 *
 * A state is a handle to the matcher's stack, and never changes, so any number may be alive and be
 * stepped from. One matcher serves any number of grammars. */
#pragma once

#include "text/grammar/grammar.h"

typedef uint64_t grammar_state;
enum { GRAMMAR_NO_STATE = 0 };

/* Start from {.budget = ...}. */
typedef struct {
    mem_budget *budget;
    bool failed; /* memory ran out at some point, and a byte or a start was refused for that */
    /* Set it back to an earlier value to discard the states made since: after trying a token, and
     * before each byte of a trie's walk. */
    uint32_t top;
    unsigned char *stack;
    size_t capacity;
    uint64_t *marks; /* a bit for each shape of a grammar; all clear between calls */
} grammar_matcher;

void grammar_matcher_free(grammar_matcher *matcher);

/* The state before the first byte of a value. White space before and after the value is the
 * caller's to match. */
grammar_state grammar_start(grammar_matcher *matcher, const grammar_rule *rule);

/* Returns GRAMMAR_NO_STATE if the byte is refused, or if `state` is that. */
grammar_state grammar_step(grammar_matcher *matcher, grammar_state state, uint8_t byte);

/* Whether the bytes so far are a whole value. Only a number can then go on. */
bool grammar_may_end(const grammar_matcher *matcher, grammar_state state);

/* Discards every state but these, and rewrites their handles and `top`. Call it after each token
 * that is taken for good, or the stack grows with the text. GRAMMAR_NO_STATE stays as it is. */
void grammar_keep(grammar_matcher *matcher, grammar_state *states, size_t n_states);
