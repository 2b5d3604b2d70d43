#include "text/grammar/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* What the last byte was. */
enum { NOTHING, MINUS, WHOLE, POINT, DECIMAL, LETTER_E, EXPONENT_SIGN, EXPONENT };

/* A model must not be able to write digits for ever, or a number that is read as infinity. */
enum { MAX_DIGITS = 40, MAX_EXPONENT_DIGITS = 3, MAX_EXPONENT = 308, MAX_NEGATIVE_EXPONENT = 324 };

/* What the last of `n_decimals` digits is worth. */
static int64_t place_value(int n_decimals)
{
    int64_t value = 1;
    for (int i = n_decimals; i < GRAMMAR_DECIMALS; i++)
        value *= 10;
    return value;
}

static bool add_digit(grammar_numeral *numeral, int digit)
{
    if (numeral->part >= LETTER_E) {
        numeral->part = EXPONENT;
        numeral->exponent = 10 * numeral->exponent + digit;
        return ++numeral->n_exponent <= MAX_EXPONENT_DIGITS;
    }
    if (numeral->part >= POINT) {
        numeral->part = DECIMAL;
        if (++numeral->n_decimals <= GRAMMAR_DECIMALS)
            numeral->magnitude += (grammar_fixed)digit * place_value(numeral->n_decimals);
        return numeral->n_decimals <= MAX_DIGITS;
    }
    if (numeral->part == WHOLE && numeral->magnitude == 0)
        return false;
    numeral->part = WHOLE;
    if (++numeral->n_whole <= GRAMMAR_WHOLE_DIGITS)
        numeral->magnitude = 10 * numeral->magnitude + digit * GRAMMAR_FIXED_ONE;
    return numeral->n_whole <= MAX_DIGITS;
}

bool grammar_numeral_add(grammar_numeral *numeral, uint8_t byte)
{
    const uint8_t part = numeral->part;
    if (byte >= '0' && byte <= '9')
        return add_digit(numeral, byte - '0');
    if (byte == '-' && part == NOTHING) {
        numeral->part = MINUS;
        numeral->negative = true;
    } else if (byte == '.' && part == WHOLE) {
        numeral->part = POINT;
    } else if ((byte == 'e' || byte == 'E') && (part == WHOLE || part == DECIMAL)) {
        numeral->part = LETTER_E;
    } else if ((byte == '-' || byte == '+') && part == LETTER_E) {
        numeral->part = EXPONENT_SIGN;
        numeral->negative_exponent = byte == '-';
    } else {
        return false;
    }
    return true;
}

/* Whether one of the numbers has this sign and a magnitude in [from, to]. Minus zero is not one,
 * or a minus sign would be allowed wherever zero is. */
static bool has_magnitude(const grammar_numbers *numbers, bool negative, grammar_fixed from,
                          grammar_fixed to)
{
    const grammar_fixed low = negative ? -numbers->high : numbers->low;
    const grammar_fixed high = negative ? -numbers->low : numbers->high;
    from = from < low ? low : from;
    from = negative && from == 0 ? 1 : from;
    to = to > high ? high : to;
    return from <= to && to - to % numbers->step >= from;
}

bool grammar_numbers_exist(const grammar_numbers *numbers)
{
    return has_magnitude(numbers, false, 0, GRAMMAR_FIXED_MAX) ||
           has_magnitude(numbers, true, 0, GRAMMAR_FIXED_MAX);
}

static bool allows_exponent(const grammar_numbers *numbers, const grammar_numeral *numeral,
                            int exponent)
{
    if (exponent < -MAX_NEGATIVE_EXPONENT || exponent + numeral->n_whole > MAX_EXPONENT)
        return false;
    if (!numbers->bounded)
        return true;
    /* Read as its reader will read it. The text has no point, so no locale matters. */
    const grammar_fixed half = 10 * GRAMMAR_FIXED_ONE;
    char text[64];
    snprintf(text, sizeof text, "%s%" PRIu64 "%019" PRIu64 "e%d", numeral->negative ? "-" : "",
             (uint64_t)(numeral->magnitude / half), (uint64_t)(numeral->magnitude % half),
             exponent - GRAMMAR_DECIMALS);
    const double value = strtod(text, NULL);
    return value >= numbers->least && value <= numbers->most;
}

static bool reaches_by_exponent(const grammar_numbers *numbers, const grammar_numeral *numeral)
{
    int completions = 1;
    for (int n = numeral->n_exponent; n < MAX_EXPONENT_DIGITS; n++)
        completions *= 10;
    for (int width = 1; width <= completions; width *= 10)
        for (int i = 0; i < width; i++) {
            const int exponent = numeral->exponent * width + i;
            if (allows_exponent(numbers, numeral,
                                numeral->negative_exponent ? -exponent : exponent) ||
                (numeral->part == LETTER_E && allows_exponent(numbers, numeral, -exponent)))
                return true;
        }
    return false;
}

/* The digits before an exponent are judged as if none could follow. Otherwise 50 would be a fine
 * start below a maximum of 1, and the model would be driven to write 50e-2. */
bool grammar_numbers_reach(const grammar_numbers *numbers, const grammar_numeral *numeral)
{
    if (numbers->integer && numeral->part > WHOLE)
        return false;
    if (numeral->part >= LETTER_E)
        return numbers->step == 1 && reaches_by_exponent(numbers, numeral);
    if (!numbers->bounded)
        return true;
    if (numeral->n_whole > GRAMMAR_WHOLE_DIGITS || numeral->n_decimals > GRAMMAR_DECIMALS)
        return false;
    if (numeral->part == MINUS)
        return has_magnitude(numbers, true, 0, GRAMMAR_FIXED_MAX);
    grammar_fixed from = numeral->magnitude, width = place_value(numeral->n_decimals);
    for (int n = numeral->n_whole;; n++, from *= 10, width *= 10) {
        if (has_magnitude(numbers, numeral->negative, from, from + width - 1))
            return true;
        if (numeral->part != WHOLE || from == 0 || n == GRAMMAR_WHOLE_DIGITS)
            return false;
    }
}

bool grammar_numbers_have(const grammar_numbers *numbers, const grammar_numeral *numeral)
{
    if (numeral->part == EXPONENT)
        return allows_exponent(numbers, numeral,
                               numeral->negative_exponent ? -numeral->exponent : numeral->exponent);
    if (numeral->part != WHOLE && numeral->part != DECIMAL)
        return false;
    return !numbers->bounded ||
           has_magnitude(numbers, numeral->negative, numeral->magnitude, numeral->magnitude);
}
