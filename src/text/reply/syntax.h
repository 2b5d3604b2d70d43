/* The ways in which models write reasoning and tool calls, and which one a template teaches. */
#pragma once

#include "text/chat.h"

typedef struct {
    const char *opener, *closer;
} reasoning_syntax;

enum { N_REASONING_SYNTAXES = 2 };
extern const reasoning_syntax reasoning_syntaxes[N_REASONING_SYNTAXES];

/* In a pattern, these stand for a short run, which may be empty. */
enum { PATTERN_BLANKS = '~', PATTERN_ID = '#' };

/* Arguments that are written one by one: a string as raw text, and any other value as JSON. */
typedef struct {
    const char *before_key, *after_key;    /* patterns; the latter's first byte ends a key */
    const char *before_text, *before_json; /* patterns; NULL unless the model states the kind */
    const char *after_value;               /* exact */
    bool on_own_lines;                     /* a newline at each end of a value is not part of it */
} tagged_syntax;

/* opener before_name NAME after_name ARGUMENTS after_arguments, and then either the closer, or
 * before_next NAME and so on. An array holds a pattern and, if there is one, its alternative. */
typedef struct {
    const char *evidence;   /* what a probe conversation then holds, less its white space */
    const char *openers[2]; /* exact; none if a call is told only by being the whole answer */
    const char *before_name[2], *after_name[2], *after_arguments[2];
    const char *before_next;     /* NULL if a reply holds only one call */
    const char *closer;          /* ends in PATTERN_BLANKS */
    const tagged_syntax *tagged; /* NULL if the arguments are a JSON object */
} call_syntax;

typedef struct {
    const call_syntax *calls;                   /* NULL if the model cannot be given tools */
    weir_error refusal;                         /* why not */
    bool python_scalars;                        /* a tagged value may be True, False or None */
    bool knows_reasoning[N_REASONING_SYNTAXES]; /* the vocabulary or the template has its opener */
    /* The newlines that the template itself writes after reasoning, and between text and calls. */
    size_t reasoning_gap, text_gap;
} reply_syntax;

/* Renders a conversation with a call. Fails only for lack of memory. */
weir_status reply_syntax_probe(reply_syntax *out, const text_tokenizer *tokenizer,
                               chat_format *chat, weir_error *why);

static inline bool reply_is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}
