/* Source to tokens. White space control and comments end here. */
#pragma once

#include "text/jinja/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_DATA,
    TOKEN_PRINT_OPEN,
    TOKEN_BLOCK_OPEN,
    TOKEN_CLOSE,
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_NUMBER,
    TOKEN_STRING,
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    jinja_text text; /* as spelled, but a string is decoded */
    jinja_value number;
} jinja_token;

typedef struct {
    jinja_run *run;
    jinja_text source;
    size_t at;
    size_t counted; /* `line` is the line of this offset */
    int line;
    const char *closer; /* of the tag that is open, or NULL */
    int open_brackets;  /* inside which "}}" does not close a tag */
} jinja_lexer;

/* Copies the source into the run, where tokens point. */
jinja_lexer jinja_lexer_start(jinja_run *run, const char *source, size_t length);
jinja_token jinja_lexer_next(jinja_lexer *lexer);

/* The value of a digit in any base up to 36, or 36 for another byte. */
int jinja_digit_value(char byte);
