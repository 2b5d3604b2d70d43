/* ECMA-262 patterns as deterministic automata. PCRE2's partial matching would not do: it can say
 * yes to a prefix that nothing completes, and it knows nothing of a limit on the length. */
#pragma once

#include "text/grammar/arena.h"
#include "text/grammar/character.h"

#define GRAMMAR_UNBOUNDED UINT32_MAX

typedef struct {
    const char *bytes; /* valid UTF-8, terminated */
    size_t length;
} grammar_text;

typedef enum {
    REGEX_EMPTY,
    REGEX_SET,
    REGEX_SEQUENCE,
    REGEX_EITHER,
    REGEX_REPEAT,
    REGEX_AHEAD,
    REGEX_NOT_AHEAD,
    REGEX_START,
    REGEX_END,
} regex_kind;

typedef struct regex_node regex_node;
struct regex_node {
    regex_kind kind;
    const regex_node *left, *right; /* a node with one child has `left` */
    uint32_t min, max;              /* of a repeat */
    grammar_codes *ranges;          /* of a set, in any order */
    size_t n_ranges;
    bool negated;
};

/* Returns NULL, and what it cannot read in *problem. */
const regex_node *regex_parse(grammar_arena *arena, grammar_text source, const char **problem);

/* State 0 is the start. A class is a run of code points that no pattern tells apart. */
typedef struct {
    size_t n_states, n_classes;
    uint32_t *class_starts; /* [class + 1], ascending from 0 to past the last code point */
    uint16_t *next;         /* [state][class] */
    /* [state]: the fewest characters that lead to a match, or GRAMMAR_UNBOUNDED */
    uint32_t *distances;
} regex_automaton;

/* Accepts the strings in which every one of the patterns finds a match. Takes its steps from
 * *effort, and returns NULL if that runs out or the automaton is too large. */
const regex_automaton *regex_determinise(grammar_arena *kept, grammar_arena *scratch,
                                         const regex_node *const *patterns, size_t n_patterns,
                                         int64_t *effort);

/* One more than the least of `distances` among the states that follow this one. */
uint32_t regex_distance_after(const regex_automaton *automaton, const uint32_t *distances,
                              size_t state);

/* The pattern of a `format`, or NULL for one that is only an annotation. */
const char *regex_of_format(const char *name);
