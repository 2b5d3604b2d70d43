#include "text/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/size.h"
#include "text/tokenizer/unicode.h"

/* Keeps every offset within 32 bits, with the decoded bytes beside the spellings. */
#define MAX_TEXT GIB

weir_status vocabulary_put(vocabulary_table *table, int64_t id, const char *spelling, size_t length,
                           unsigned flags, weir_error *why)
{
    if (id < 0 || id >= VOCABULARY_MAX_TOKENS)
        return vocabulary_damaged(why, "token id %" PRId64 " is outside 0 to %d", id,
                                  VOCABULARY_MAX_TOKENS - 1);
    if (length > VOCABULARY_MAX_SPELLING || table->text.length > MAX_TEXT)
        return vocabulary_damaged(why, "token %" PRId64 " is longer than the limit of %d bytes", id,
                                  VOCABULARY_MAX_SPELLING);
    if (vocabulary_flags(table, id))
        return vocabulary_damaged(why, "two tokens have the id %" PRId64, id);
    vocabulary_entry *entries =
        mem_grow(table->budget, table->entries, &table->capacity, id + 1, sizeof *entries);
    if (!entries)
        return status_no_memory(why, "the vocabulary");
    table->entries = entries;
    table->n_tokens = size_max(table->n_tokens, id + 1);
    entries[id] = (vocabulary_entry){
        .spelling = table->text.length, .spelling_length = length, .flags = flags};
    strbuf_append(&table->text, spelling, length);
    return table->text.failed ? status_no_memory(why, "the vocabulary") : WEIR_OK;
}

/* The slot that holds this spelling, or the empty one where it belongs. */
static int32_t *find_slot(const vocabulary_table *table, const char *spelling, size_t length)
{
    for (size_t probe = XXH3_64bits_withSeed(spelling, length, vocabulary_seed(table));; probe++) {
        int32_t *slot = &table->slots[probe & (table->n_slots - 1)];
        if (*slot == NO_TOKEN)
            return slot;
        size_t held_length;
        const char *held = vocabulary_spelling(table, *slot, &held_length);
        if (held_length == length && memcmp(held, spelling, length) == 0)
            return slot;
    }
}

weir_status vocabulary_index(vocabulary_table *table, weir_error *why)
{
    if (table->n_tokens == 0)
        return vocabulary_damaged(why, "%s", "the vocabulary is empty");
    table->n_slots = 2;
    while (table->n_slots < 2 * table->n_tokens)
        table->n_slots *= 2;
    table->slots = mem_alloc(table->budget, table->n_slots, sizeof *table->slots);
    if (!table->slots)
        return status_no_memory(why, "the vocabulary");
    for (size_t i = 0; i < table->n_slots; i++)
        table->slots[i] = NO_TOKEN;
    for (int32_t id = 0; (size_t)id < table->n_tokens; id++) {
        const unsigned flags = table->entries[id].flags;
        if (!(flags & TOKEN_IN_MODEL))
            continue;
        size_t length;
        const char *spelling = vocabulary_spelling(table, id, &length);
        int32_t *slot = find_slot(table, spelling, length);
        /* A GGUF can list one spelling as an ordinary token and again as an added one. */
        if (*slot == NO_TOKEN || !(flags & TOKEN_VERBATIM))
            *slot = id;
    }
    return WEIR_OK;
}

int32_t vocabulary_find(const vocabulary_table *table, const char *spelling, size_t length)
{
    return *find_slot(table, spelling, length);
}

/* The decoders write at most `length` bytes, and return how many. */

static size_t decode_verbatim(const char *spelling, size_t length, char *out)
{
    memcpy(out, spelling, length);
    return length;
}

static size_t decode_byte_level(const char *spelling, size_t length, char *out)
{
    if (unicode_valid_prefix(spelling, length) < length)
        return decode_verbatim(spelling, length, out);
    size_t n_bytes = 0;
    for (size_t at = 0; at < length; at += unicode_width(spelling[at])) {
        const int byte = unicode_to_byte(unicode_decode(spelling + at));
        if (byte < 0)
            return decode_verbatim(spelling, length, out);
        out[n_bytes++] = (char)byte;
    }
    return n_bytes;
}

static size_t decode_spaces(const char *spelling, size_t length, const char *mark, char *out)
{
    const size_t mark_length = strlen(mark);
    size_t n_bytes = 0;
    for (size_t at = 0; at < length;) {
        const bool is_mark =
            length - at >= mark_length && memcmp(spelling + at, mark, mark_length) == 0;
        out[n_bytes++] = is_mark ? ' ' : spelling[at];
        at += is_mark ? mark_length : 1;
    }
    return n_bytes;
}

static size_t decode_byte_name(const char *spelling, char *out)
{
    int byte = 0;
    for (const char *digit = spelling + strlen("<0x"); *digit != '>'; digit++)
        byte = byte * 16 + (*digit <= '9' ? *digit - '0' : *digit - 'A' + 10);
    *out = (char)byte;
    return 1;
}

static size_t decode_token(const vocabulary_table *table, int32_t id, const char *space_mark,
                           char *out)
{
    size_t length;
    const char *spelling = vocabulary_spelling(table, id, &length);
    const unsigned flags = table->entries[id].flags;
    if (flags & TOKEN_BYTE)
        return decode_byte_name(spelling, out);
    if (space_mark && !(flags & TOKEN_SPECIAL))
        return decode_spaces(spelling, length, space_mark, out);
    if (space_mark || flags & TOKEN_VERBATIM)
        return decode_verbatim(spelling, length, out);
    return decode_byte_level(spelling, length, out);
}

weir_status vocabulary_decode(vocabulary_table *table, const char *space_mark, weir_error *why)
{
    /* Both arrays grew by doubling. They move here into blocks of their final size. */
    const size_t capacity = 2 * table->text.length + 1;
    char *text = mem_alloc(table->budget, capacity, 1);
    vocabulary_entry *entries = mem_alloc(table->budget, table->n_tokens, sizeof *entries);
    if (!text || !entries) {
        mem_free(text);
        mem_free(entries);
        return status_no_memory(why, "the vocabulary");
    }
    size_t length = decode_verbatim(table->text.bytes, table->text.length, text);
    for (int32_t id = 0; (size_t)id < table->n_tokens; id++) {
        entries[id] = table->entries[id];
        entries[id].bytes = length;
        entries[id].bytes_length = decode_token(table, id, space_mark, text + length);
        length += entries[id].bytes_length;
    }
    mem_free(table->entries);
    strbuf_free(&table->text);
    table->entries = entries;
    table->capacity = table->n_tokens;
    table->text = (strbuf){table->budget, text, length, capacity, false};
    return WEIR_OK;
}

void vocabulary_free(vocabulary_table *table)
{
    mem_free(table->entries);
    mem_free(table->slots);
    strbuf_free(&table->text);
}
