/* Text to ids and back, from tokenizer.json, tiktoken.model or a GGUF's vocabulary. */
#pragma once

#include "checkpoint/checkpoint.h"

typedef struct text_tokenizer text_tokenizer;

/* Copies what it needs: the checkpoint may close or drop its arrays afterwards. */
weir_status tokenizer_open(text_tokenizer **out, mem_budget *budget, const checkpoint *source,
                           weir_error *why);
void tokenizer_close(text_tokenizer *tokenizer);

typedef struct {
    size_t start, end; /* bytes */
} text_span;

typedef struct {
    const char *text;
    size_t length;
    unsigned flags; /* those of weir_tokenize */
    /* Ascending and disjoint. A control token that overlaps one of them stays text. */
    const text_span *literal;
    size_t n_literal;
} tokenizer_input;

/* *tokens is a mem_alloc block, even when it is empty. Text that is not UTF-8 is refused. */
weir_status tokenizer_encode(text_tokenizer *tokenizer, const tokenizer_input *input,
                             int32_t **tokens, size_t *n_tokens, weir_error *why);

size_t tokenizer_size(const text_tokenizer *tokenizer);

/* False for an id that only pads the embedding: past the last token, or skipped by the file. */
bool tokenizer_has(const text_tokenizer *tokenizer, int32_t token);

/* The decoded bytes of a token, not terminated, or NULL for an id outside the vocabulary. */
const char *tokenizer_bytes(const text_tokenizer *tokenizer, int32_t token, size_t *length);

/* Whether decoding with skip_special_tokens would drop this token. */
bool tokenizer_is_special(const text_tokenizer *tokenizer, int32_t token);

/* Whether decoding drops one space from the start of what follows these tokens. SentencePiece does
 * where a new text starts, which is after a control token; after text, the space parts two words.
 */
bool tokenizer_strips_space_after(const text_tokenizer *tokenizer, const int32_t *tokens,
                                  size_t n_tokens);

/* The added token that is spelled exactly so, or -1. */
int32_t tokenizer_find_added(const text_tokenizer *tokenizer, const char *spelling);

/* Whether the tokenizer's own files mark this token as the end of a text or of a turn. */
bool tokenizer_is_end(const text_tokenizer *tokenizer, int32_t token);
