/* A string or regular expression, and the search for its matches. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/tokenizer.h"
#include "text/tokenizer/effort.h"

typedef struct {
    const char *text;
    size_t length;
    bool is_regex; /* in Oniguruma's syntax */
} pattern_source;

typedef struct {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
} text_pattern;

/* Call pattern_free afterwards, on failure too. It also takes a zeroed pattern. */
weir_status pattern_compile(text_pattern *pattern, mem_budget *budget, pattern_source source,
                            weir_error *why);
void pattern_free(text_pattern *pattern);

/* Set the first three fields and zero the rest. */
typedef struct {
    const char *text;
    size_t length;
    text_effort *effort;
    size_t position; /* where the matcher last reported */
    bool found;
    text_span match;
} pattern_search;

/* Moves to the next match, or clears `found`. An empty match cannot touch the one before it. */
weir_status pattern_next(const text_pattern *pattern, pattern_search *search, weir_error *why);
