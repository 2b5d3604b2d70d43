#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

size_t unicode_valid_prefix(const char *text, size_t length)
{
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < length) {
        int32_t code;
        const utf8proc_ssize_t width =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, length - at, &code);
        if (width < 0)
            break;
        at += width;
    }
    return at;
}

bool unicode_is_space(int32_t code)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_word(int32_t code)
{
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_joiner = code == 0x200C || code == 0x200D;
    const bool is_enclosed_letter =
        (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
        (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
    /* Letters, marks, decimal digits and letter numbers are adjacent in the enumeration. */
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

int unicode_to_byte(int32_t code)
{
    if (code >= UNICODE_BYTE_ALPHABET_END)
        return -1;
    if (code == 0x143)
        return 0xAD;
    if (code >= 0x100)
        return code <= 0x120 ? code - 0x100 : code - 0x121 + 0x7F;
    return unicode_from_byte((uint8_t)code) == code ? code : -1;
}
