/* The operations on strings that both methods and filters offer. */
#pragma once

#include "text/jinja/builtins.h"

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* str.title: a word starts after anything that has no case */
    CASE_TITLE_WORDS, /* the filter: a word starts after a space, a hyphen or an opening bracket */
} jinja_case;

jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_case change);

/* Whether there are letters with case, and all have this one: CASE_LOWER or CASE_UPPER. */
bool jinja_has_case(jinja_run *run, jinja_text text, jinja_case wanted);

/* A negative limit replaces all. */
jinja_text jinja_replace(jinja_run *run, jinja_text text, jinja_text old, jinja_text replacement,
                         int64_t limit);
jinja_value jinja_split_lines(jinja_run *run, jinja_text text, bool keep_ends);

/* Pads to `width` characters, on JINJA_LEFT, JINJA_RIGHT or JINJA_BOTH. */
jinja_text jinja_pad(jinja_run *run, jinja_text text, int64_t width, jinja_text fill, int sides);
