/* Rewrites the text between added tokens, before it is split into words. */
#pragma once

#include "text/tokenizer/pattern.h"

typedef struct {
    const char *bytes;
    size_t length;
    const char *literal; /* [length]: 1 where a user or tool wrote the byte; NULL if nowhere */
} marked_text;

static inline marked_text marked_text_slice(marked_text text, size_t start, size_t end)
{
    return (marked_text){text.bytes + start, end - start,
                         text.literal ? text.literal + start : NULL};
}

typedef enum {
    NORMALIZE_NFC,
    NORMALIZE_NFD,
    NORMALIZE_NFKC,
    NORMALIZE_NFKD,
    NORMALIZE_PREPEND,
    NORMALIZE_REPLACE,
} normalizer_kind;

enum { NORMALIZER_MAX_STEPS = 16, NORMALIZER_MAX_CONTENT = 64 };

typedef struct {
    normalizer_kind kind;
    text_pattern pattern;                 /* what to replace */
    char content[NORMALIZER_MAX_CONTENT]; /* what to put there, or to prepend */
    size_t content_length;
} normalizer_step;

typedef struct {
    mem_budget *budget;
    normalizer_step steps[NORMALIZER_MAX_STEPS];
    size_t n_steps;
} text_normalizer;

weir_status normalizer_add(text_normalizer *normalizer, normalizer_kind kind, const char *content,
                           size_t length, weir_error *why);
weir_status normalizer_add_replace(text_normalizer *normalizer, pattern_source pattern,
                                   const char *content, size_t length, weir_error *why);
void normalizer_free(text_normalizer *normalizer);

/* Steps write to these in turn. Start zeroed. */
typedef struct {
    strbuf bytes[2], literal[2];
} normalizer_scratch;

void normalizer_scratch_free(normalizer_scratch *scratch);

/* Replaces *text with its normal form, which lives until `scratch` is used again. */
weir_status normalizer_apply(const text_normalizer *normalizer, marked_text *text,
                             normalizer_scratch *scratch, text_effort *effort, weir_error *why);
