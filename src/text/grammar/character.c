#include "text/grammar/character.h"

#include <string.h>

enum { BETWEEN, ESCAPE, HEXADECIMAL, PAIR_BACKSLASH, PAIR_U, TWO_BYTES, THREE_BYTES, FOUR_BYTES };
enum { FIRST_LOW_SURROGATE = 0xDC00, FIRST_PAIRED = 0x10000 };

static grammar_codes clip(grammar_codes codes, uint32_t first, uint32_t last)
{
    return (grammar_codes){codes.first > first ? codes.first : first,
                           codes.last < last ? codes.last : last};
}

/* A range that ends in the surrogates never has anything beyond them. */
static void include(grammar_outlook *outlook, grammar_codes codes)
{
    if (codes.last >= GRAMMAR_FIRST_SURROGATE && codes.last <= GRAMMAR_LAST_SURROGATE)
        codes.last = GRAMMAR_FIRST_SURROGATE - 1;
    if (codes.first <= codes.last)
        outlook->ranges[outlook->n_ranges++] = codes;
}

static grammar_codes with_unknown_bits(uint32_t code, unsigned n_bits)
{
    return (grammar_codes){code << n_bits, ((code + 1) << n_bits) - 1};
}

static uint32_t paired(uint32_t high, uint32_t low)
{
    return FIRST_PAIRED + ((high - GRAMMAR_FIRST_SURROGATE) << 10) + (low - FIRST_LOW_SURROGATE);
}

static void include_pairs(grammar_outlook *outlook, grammar_codes high, grammar_codes low)
{
    high = clip(high, GRAMMAR_FIRST_SURROGATE, FIRST_LOW_SURROGATE - 1);
    low = clip(low, FIRST_LOW_SURROGATE, GRAMMAR_LAST_SURROGATE);
    if (high.first <= high.last && low.first <= low.last)
        include(outlook,
                (grammar_codes){paired(high.first, low.first), paired(high.last, low.last)});
}

static grammar_outlook one_code(grammar_character *character, uint32_t code)
{
    *character = (grammar_character){0};
    return (grammar_outlook){.ranges = {{code, code}}, .n_ranges = 1, .whole = true};
}

static grammar_outlook outlook_of_utf8(grammar_character *character)
{
    static const grammar_codes encodable[] = {
        {0x80, 0x7FF}, {0x800, 0xFFFF}, {FIRST_PAIRED, GRAMMAR_LAST_CODE}};
    const grammar_codes valid = encodable[character->form - TWO_BYTES];
    grammar_outlook outlook = {.whole = character->n_left == 0};
    include(&outlook, clip(with_unknown_bits(character->code, 6 * character->n_left), valid.first,
                           valid.last));
    if (outlook.whole)
        *character = (grammar_character){0};
    return outlook;
}

static grammar_outlook outlook_of_number(grammar_character *character)
{
    const grammar_codes unit = with_unknown_bits(character->code, 4 * character->n_left);
    grammar_outlook outlook = {.by_number = true};
    if (character->high) {
        include_pairs(&outlook, (grammar_codes){character->high, character->high}, unit);
    } else {
        include(&outlook, unit);
        include_pairs(&outlook, unit, (grammar_codes){0, UINT16_MAX});
    }
    if (character->n_left > 0)
        return outlook;
    outlook.whole = outlook.ranges[0].first == outlook.ranges[0].last;
    *character = outlook.whole
                     ? (grammar_character){0}
                     : (grammar_character){.high = unit.first, .form = PAIR_BACKSLASH, .n_left = 4};
    return outlook;
}

static grammar_outlook begin(grammar_character *character, uint8_t byte)
{
    if (byte == '\\') {
        character->form = ESCAPE;
        return (grammar_outlook){
            .ranges = {{0, GRAMMAR_LAST_CODE}}, .n_ranges = 1, .backslash = true};
    }
    if (byte >= 0x20 && byte < 0x80)
        return one_code(character, byte);
    if (byte < 0xC0 || byte >= 0xF8)
        return (grammar_outlook){0};
    character->n_left = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    character->form = TWO_BYTES + character->n_left - 1;
    character->code = byte & (0x3F >> character->n_left);
    return outlook_of_utf8(character);
}

grammar_outlook grammar_character_add(grammar_character *character, uint8_t byte)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    static const char digits[] = "0123456789abcdefABCDEF";
    const char *found;
    switch (character->form) {
    case BETWEEN:
        return begin(character, byte);
    case ESCAPE:
        if ((found = memchr(letters, byte, sizeof letters - 1)))
            return one_code(character, (uint8_t)meanings[found - letters]);
        if (byte != 'u')
            break;
        *character = (grammar_character){.form = HEXADECIMAL, .n_left = 4};
        return outlook_of_number(character);
    case HEXADECIMAL:
        if (!(found = memchr(digits, byte, sizeof digits - 1)))
            break;
        character->code = character->code << 4 | (found - digits - (found - digits < 16 ? 0 : 6));
        character->n_left--;
        return outlook_of_number(character);
    case PAIR_BACKSLASH:
    case PAIR_U:
        if (byte != (character->form == PAIR_U ? 'u' : '\\'))
            break;
        character->form = character->form == PAIR_U ? HEXADECIMAL : PAIR_U;
        return outlook_of_number(character);
    default:
        if ((byte & 0xC0) != 0x80)
            break;
        character->code = character->code << 6 | (byte & 0x3F);
        character->n_left--;
        return outlook_of_utf8(character);
    }
    return (grammar_outlook){0};
}
