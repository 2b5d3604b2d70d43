/* Byte-pair encoding: a word starts as characters, and the best-ranked adjacent pair merges until
 * none can. Among equal ranks the leftmost goes first. A control token is never the result: text
 * that spells one reaches BPE only where it must stay text. */
#pragma once

#include "text/tokenizer/unicode.h"
#include "text/tokenizer/vocabulary.h"

typedef struct {
    int32_t left, right, merged;
    uint32_t rank; /* lower merges first; 0 marks an empty slot */
} bpe_merge;

typedef struct {
    vocabulary_table *tokens;
    bpe_merge *merges; /* [n_slots], by the hash of the pair */
    size_t n_slots;
    int32_t character_token[UNICODE_BYTE_ALPHABET_END]; /* saves hashing the commonest ones */
    int32_t byte_token[256];                            /* for characters that have no token */
    int32_t unknown;    /* for those whose bytes have none either; NO_TOKEN drops them */
    bool fuse_unknown;  /* a run of them is one token */
    bool ignore_merges; /* a word that is in the vocabulary is that token */
} bpe_model;

/* `tokens` is indexed, and outlives the model. With `byte_fallback`, marks its byte tokens. */
void bpe_init(bpe_model *model, vocabulary_table *tokens, bool byte_fallback);
void bpe_free(bpe_model *model);

/* Call once, after control tokens have their flags, with the number of bpe_add_merge calls that
 * will follow. */
weir_status bpe_reserve_merges(bpe_model *model, size_t n_merges, weir_error *why);

/* `pair` holds the two spellings back to back. `index` is the merge's place in the file's list. */
weir_status bpe_add_merge(bpe_model *model, size_t index, const char *pair, size_t left_length,
                          size_t length, weir_error *why);

/* The same for a merge written "left right". `scratch` is the caller's to reuse and free. */
weir_status bpe_add_merge_line(bpe_model *model, size_t index, const char *line, size_t length,
                               strbuf *scratch, weir_error *why);

/* In place of all three: SentencePiece and tiktoken list no merges, and join any two tokens that
 * spell a third: the highest of `scores` ([id]) first or, if that is NULL, the lowest id. */
weir_status bpe_derive_merges(bpe_model *model, const float *scores, weir_error *why);

/* The ids of one text so far, and working memory. Start from {.budget = ...}. */
typedef struct {
    mem_budget *budget;
    int32_t *ids;
    size_t n_ids, id_capacity;
    struct bpe_symbol *symbols;
    size_t n_symbols, symbol_capacity;
    uint64_t *queue; /* a binary min-heap of rank << 32 | symbol */
    size_t n_queued, queue_capacity;
} bpe_output;

weir_status bpe_output_append(bpe_output *output, const int32_t *ids, size_t n_ids,
                              weir_error *why);
void bpe_output_free(bpe_output *output);

/* Takes O(n log n), since a SentencePiece word is a whole text. */
weir_status bpe_encode_word(const bpe_model *model, const char *word, size_t length,
                            bpe_output *output, weir_error *why);
