/* Characters of UTF-8 text. All but unicode_valid_prefix take text that is known to be valid. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UNICODE_SPACE_MARK "\xE2\x96\x81" /* U+2581, which SentencePiece writes for a space */

static inline size_t unicode_width(char lead)
{
    const uint8_t byte = (uint8_t)lead;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

static inline int32_t unicode_decode(const char *text)
{
    const size_t width = unicode_width(*text);
    if (width == 1)
        return *text;
    int32_t code = *text & (0x7F >> width);
    for (size_t i = 1; i < width; i++)
        code = code << 6 | (text[i] & 0x3F);
    return code;
}

static inline bool unicode_is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* Where the character that ends at `end`, which is not 0, starts. */
static inline size_t unicode_step_back(const char *text, size_t end)
{
    do
        end--;
    while (unicode_is_continuation(text[end]));
    return end;
}

/* The offset of the first byte that is not part of a character, or `length`. */
size_t unicode_valid_prefix(const char *text, size_t length);

bool unicode_is_space(int32_t code);
bool unicode_is_word(int32_t code);

/* Byte-level BPE spells each byte as one printable character below this code. */
enum { UNICODE_BYTE_ALPHABET_END = 0x144 };

static inline int32_t unicode_from_byte(uint8_t byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

/* The inverse, or -1 for a character outside that alphabet. */
int unicode_to_byte(int32_t code);
