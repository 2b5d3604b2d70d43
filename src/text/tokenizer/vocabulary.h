/* The tokens: how the model's file spells each, and which bytes it stands for. */
#pragma once

#include "base/status.h"
#include "base/strbuf.h"

enum { VOCABULARY_MAX_TOKENS = 1 << 22, VOCABULARY_MAX_SPELLING = 1 << 14, NO_TOKEN = -1 };

enum {
    TOKEN_IN_MODEL = 1, /* BPE may produce it */
    TOKEN_VERBATIM = 2, /* spelled as plain text, even in a byte-level vocabulary */
    TOKEN_BYTE = 4,     /* <0x0A> stands for that byte */
    TOKEN_SPECIAL = 8,
    TOKEN_MARKUP = 16, /* added, and shaped like a tag */
    TOKEN_END = 32,
    TOKEN_CONTROL = TOKEN_SPECIAL | TOKEN_MARKUP, /* either one: only a template may write it */
};

typedef struct {
    uint32_t spelling, bytes; /* offsets in vocabulary.text */
    uint16_t spelling_length, bytes_length;
    uint8_t flags; /* 0 for an id that the file skips */
} vocabulary_entry;

typedef struct {
    mem_budget *budget;
    vocabulary_entry *entries; /* [id] */
    size_t n_tokens, capacity;
    strbuf text;
    int32_t *slots; /* [n_slots]: TOKEN_IN_MODEL ids, by the hash of their spelling */
    size_t n_slots; /* a power of two */
} vocabulary_table;

/* A table is built in this order: put the model's tokens, index, put added tokens, decode. */
weir_status vocabulary_put(vocabulary_table *table, int64_t id, const char *spelling, size_t length,
                           unsigned flags, weir_error *why);
weir_status vocabulary_index(vocabulary_table *table, weir_error *why);

/* Works out each token's bytes. `space_mark` is the character that spells a space, or NULL if
 * spellings are in the byte-level alphabet. */
weir_status vocabulary_decode(vocabulary_table *table, const char *space_mark, weir_error *why);
void vocabulary_free(vocabulary_table *table);

/* The model's token with this spelling, or NO_TOKEN. */
int32_t vocabulary_find(const vocabulary_table *table, const char *spelling, size_t length);

/* For hashing. A file cannot know this address, and so cannot make its tokens or merges collide. */
static inline uint64_t vocabulary_seed(const vocabulary_table *table)
{
    return (uintptr_t)table->slots;
}

static inline const char *vocabulary_spelling(const vocabulary_table *table, int32_t id,
                                              size_t *length)
{
    *length = table->entries[id].spelling_length;
    return table->text.bytes + table->entries[id].spelling;
}

/* 0 for an id outside the vocabulary. */
static inline unsigned vocabulary_flags(const vocabulary_table *table, int64_t id)
{
    return id >= 0 && (size_t)id < table->n_tokens ? table->entries[id].flags : 0;
}

/* A reader's failure. tokenizer_open puts the file's name before it. */
#define vocabulary_damaged(why, format, ...)                                                       \
    status_fail((why), WEIR_BAD_FILE, format "; download the file again", __VA_ARGS__)
