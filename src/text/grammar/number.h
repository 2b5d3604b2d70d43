/* The text of a JSON number, and whether it can still end inside a range. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A decimal with 20 digits before the point and 18 after, so that bounds are compared exactly. */
typedef __int128 grammar_fixed;
enum { GRAMMAR_WHOLE_DIGITS = 20, GRAMMAR_DECIMALS = 18 };
#define GRAMMAR_FIXED_ONE ((grammar_fixed)1000000000000000000)
#define GRAMMAR_FIXED_MAX (100 * GRAMMAR_FIXED_ONE * GRAMMAR_FIXED_ONE - 1)

typedef struct {
    grammar_fixed low, high; /* inclusive */
    grammar_fixed step;      /* the number is a multiple of this, which is at least 1 */
    double least, most;      /* the bounds again, for a number with an exponent */
    bool integer;            /* written with no point and no exponent */
    bool bounded;            /* if not, only `integer` applies */
} grammar_numbers;

/* Starts as zeros. */
typedef struct {
    grammar_fixed magnitude; /* of the digits that fit */
    uint16_t exponent;
    uint8_t part;
    uint8_t n_whole, n_decimals, n_exponent; /* digits */
    bool negative, negative_exponent;
} grammar_numeral;

/* Returns false if the byte cannot go on any number. */
bool grammar_numeral_add(grammar_numeral *numeral, uint8_t byte);

/* Whether the numeral, which has a byte at least, is the start of one of the numbers. */
bool grammar_numbers_reach(const grammar_numbers *numbers, const grammar_numeral *numeral);

/* Whether a numeral that reaches the numbers is one of them as it stands. */
bool grammar_numbers_have(const grammar_numbers *numbers, const grammar_numeral *numeral);

bool grammar_numbers_exist(const grammar_numbers *numbers);
