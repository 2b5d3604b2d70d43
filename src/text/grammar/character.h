/* Decodes the inside of a JSON string, and says what a half-written character can still become. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GRAMMAR_LAST_CODE = 0x10FFFF, GRAMMAR_FIRST_SURROGATE = 0xD800 };
enum { GRAMMAR_LAST_SURROGATE = 0xDFFF };

/* Code points, inclusive. */
typedef struct {
    uint32_t first, last;
} grammar_codes;

/* Starts as zeros. */
typedef struct {
    uint32_t code;  /* the bits so far */
    uint16_t high;  /* the first half of a surrogate pair, or 0 */
    uint8_t form;   /* 0 between characters */
    uint8_t n_left; /* bytes or hexadecimal digits */
} grammar_character;

/* What the bytes of a character allow it to be. With no ranges, they are not valid. */
typedef struct {
    grammar_codes ranges[2];
    size_t n_ranges;
    bool whole;     /* then there is one code point */
    bool backslash; /* nothing follows it yet */
    bool by_number; /* a \u escape */
} grammar_outlook;

/* The quote that ends the string is the caller's to see. */
grammar_outlook grammar_character_add(grammar_character *character, uint8_t byte);
