/* Sets of strings, followed a character at a time. */
#pragma once

#include "text/grammar/regex.h"

typedef struct {
    /* If there are any, the fields below do not apply. Distinct, in the order of their bytes. */
    const grammar_text *choices;
    uint32_t n_choices;
    uint32_t min_length, max_length; /* in code points */
    const regex_automaton *pattern;  /* or NULL */
    /* [k <= min_length][state]: the shortest way to a match that has at least k characters */
    const uint32_t *distances;
} grammar_strings;

/* How far a string has come. */
typedef struct {
    uint32_t first, end; /* the choices that begin with it */
    uint32_t n_bytes, n_codes;
    uint32_t state; /* of the pattern */
} grammar_cursor;

/* Says which choices are still to be had, by index. */
typedef struct {
    bool (*is_open)(const void *context, uint32_t choice);
    const void *context;
} grammar_filter;

int grammar_text_compare(const void *left, const void *right);

/* The index of the choice, or -1. */
int64_t grammar_strings_find(const grammar_strings *strings, grammar_text text);

bool grammar_strings_exist(const grammar_strings *strings);

bool grammar_strings_have(const grammar_strings *strings, grammar_text text);

grammar_cursor grammar_cursor_start(const grammar_strings *strings);

/* Whether some string of the set goes on with a character that the outlook allows. */
bool grammar_cursor_admits(const grammar_cursor *cursor, const grammar_strings *strings,
                           const grammar_outlook *outlook, const grammar_filter *filter);

void grammar_cursor_advance(grammar_cursor *cursor, const grammar_strings *strings, uint32_t code);

/* Whether the string may end. If there are choices, it is then number `first` of them. */
bool grammar_cursor_may_end(const grammar_cursor *cursor, const grammar_strings *strings);

/* How many more characters the set takes whatever they are. */
uint32_t grammar_cursor_room(const grammar_cursor *cursor, const grammar_strings *strings);
