/* Follows a reply's tool calls, from the end of the opener to the end of the reply. */
#pragma once

#include "text/reply/parameter.h"

typedef enum {
    CALL_PATTERN,
    CALL_NAME,
    CALL_OBJECT, /* arguments in JSON */
    CALL_KEY,
    CALL_VALUE,
} call_phase;

/* What happens when a pattern has been matched. */
typedef enum {
    THEN_NAME,
    THEN_ARGUMENTS,
    THEN_KEY,
    THEN_VALUE,
    THEN_TEXT_VALUE,
    THEN_JSON_VALUE,
    THEN_CLOSE,
    THEN_END,
} call_sequel;

typedef struct {
    const char *rest; /* NULL if it has failed */
    uint8_t n_run;    /* bytes that a wildcard at its start has taken */
    call_sequel then;
} call_pattern;

typedef struct {
    call_phase phase;
    bool committed;        /* a tool has been named, and its arguments have begun */
    bool has_members;      /* tagged: the next key needs a comma */
    bool in_object;        /* JSON: the opening brace has come */
    uint8_t n_blanks;      /* before that */
    uint16_t tool, n_name; /* the first tool whose name starts with the bytes so far */
    grammar_state object;  /* of the arguments */
    call_pattern patterns[2];
    parameter_state value;
} call_state;

void call_begin(const reply_step *step, call_state *state);
bool call_step(const reply_step *step, call_state *state, uint8_t byte);
bool call_may_end(const call_state *state);
