/* Bounds and multipleOf. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/grammar/compiler.h"

enum { DOWN = -1, UP = 1 };

/* The shortest decimal that reads back as `value`, rounded `toward`. One that is too large comes
 * out just past GRAMMAR_FIXED_MAX. */
static grammar_fixed fixed_of_double(double value, int toward)
{
    const int sign = value < 0 ? -1 : 1;
    if (fabs(value) >= 1e20)
        return sign * (GRAMMAR_FIXED_MAX + 1);
    char text[48];
    int n_decimals = -1;
    do
        snprintf(text, sizeof text, "%.*e", ++n_decimals, fabs(value));
    while (strtod(text, NULL) != fabs(value) && n_decimals < DBL_DECIMAL_DIG);

    grammar_fixed magnitude = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
        magnitude = *at >= '0' && *at <= '9' ? 10 * magnitude + (*at - '0') : magnitude;
    long shift = strtol(at + 1, NULL, 10) - n_decimals + GRAMMAR_DECIMALS;
    for (; shift > 0; shift--)
        magnitude *= 10;
    for (; shift < 0; shift++)
        magnitude = (magnitude + (toward == sign ? 9 : 0)) / 10;
    return sign * magnitude;
}

static grammar_fixed fixed_of(json_object *number, int toward)
{
    if (!json_object_is_type(number, json_type_int))
        return fixed_of_double(json_object_get_double(number), toward);
    const int64_t value = json_object_get_int64(number);
    const uint64_t positive = json_object_get_uint64(number);
    /* json-c gives these for every integer beyond them too. */
    if ((value == INT64_MIN && toward == DOWN) || (positive == UINT64_MAX && toward == UP))
        return toward * (GRAMMAR_FIXED_MAX + 1);
    return (value < 0 ? (grammar_fixed)value : (grammar_fixed)positive) * GRAMMAR_FIXED_ONE;
}

/* The number is to be on the `inward` side of `bound`. Readers take a fraction as a double, so an
 * exclusive bound moves to the next one. Returns false if no fixed number is that far out. */
static bool narrow(grammar_numbers *numbers, json_object *bound, int inward, bool exclusive)
{
    const bool is_integer = json_object_is_type(bound, json_type_int);
    double nearest = json_object_get_double(bound);
    if (exclusive || (is_integer && fabs(nearest) > 0x1p53))
        nearest = nextafter(nearest, inward * HUGE_VAL);
    const grammar_fixed edge = !exclusive || (is_integer && numbers->integer)
                                   ? fixed_of(bound, inward) + (exclusive ? inward : 0)
                                   : fixed_of_double(nearest, inward);
    if (inward * edge > GRAMMAR_FIXED_MAX)
        return false;
    numbers->bounded = true;
    if (inward == UP) {
        numbers->low = edge > numbers->low ? edge : numbers->low;
        numbers->least = fmax(numbers->least, nearest);
    } else {
        numbers->high = edge < numbers->high ? edge : numbers->high;
        numbers->most = fmin(numbers->most, nearest);
    }
    return true;
}

static void refuse_digits(compiler *c, json_object *schema, const char *keyword)
{
    compile_refuse(c, WEIR_UNSUPPORTED, schema, keyword,
                   "needs a number that is too large or too fine; keep within 64 bits before the "
                   "point and %d digits after it",
                   GRAMMAR_DECIMALS);
}

static void read_bounds(compiler *c, json_object *schema, const char *inclusive,
                        const char *exclusive, int inward, grammar_numbers *numbers)
{
    json_object *bound = compile_keyword(c, schema, inclusive, json_type_double);
    /* In draft 4, the exclusive keyword is a flag on the other. */
    if (bound && !narrow(numbers, bound, inward, json_flag(schema, exclusive, false)))
        refuse_digits(c, schema, inclusive);
    if (json_member_of_type(schema, exclusive, json_type_boolean))
        return;
    bound = compile_keyword(c, schema, exclusive, json_type_double);
    if (bound && !narrow(numbers, bound, inward, true))
        refuse_digits(c, schema, exclusive);
}

static grammar_fixed common_divisor(grammar_fixed a, grammar_fixed b)
{
    return b ? common_divisor(b, a % b) : a;
}

static bool is_exact(json_object *number)
{
    const grammar_fixed value = fixed_of(number, UP);
    return value == fixed_of(number, DOWN) && value <= GRAMMAR_FIXED_MAX &&
           value >= -GRAMMAR_FIXED_MAX;
}

static void read_step(compiler *c, json_object *schema, grammar_numbers *numbers)
{
    json_object *multiple = compile_keyword(c, schema, "multipleOf", json_type_double);
    if (!multiple)
        return;
    const grammar_fixed step = fixed_of(multiple, UP);
    if (step <= 0) {
        compile_refuse(c, WEIR_BAD_ARGUMENT, schema, "multipleOf", "must be above 0");
        return;
    }
    const grammar_fixed factor = step / common_divisor(step, numbers->step);
    if (!is_exact(multiple) || factor > GRAMMAR_FIXED_MAX / numbers->step) {
        refuse_digits(c, schema, "multipleOf");
        return;
    }
    numbers->step *= factor;
    numbers->bounded = true;
}

bool compile_numbers(compiler *c, const demand *wanted, bool integer, grammar_numbers *numbers)
{
    integer |= json_object_is_type(wanted->fixed, json_type_int);
    *numbers = (grammar_numbers){
        .low = -GRAMMAR_FIXED_MAX,
        .high = GRAMMAR_FIXED_MAX,
        .step = integer ? GRAMMAR_FIXED_ONE : 1,
        .least = -HUGE_VAL,
        .most = HUGE_VAL,
        .integer = integer,
    };
    if (wanted->is_fixed) {
        if (!isfinite(json_object_get_double(wanted->fixed)) || !is_exact(wanted->fixed)) {
            refuse_digits(c, wanted->fixed, NULL);
        } else {
            narrow(numbers, wanted->fixed, UP, false);
            narrow(numbers, wanted->fixed, DOWN, false);
        }
    }
    for (size_t i = 0; i < wanted->n_schemas; i++) {
        read_bounds(c, wanted->schemas[i], "minimum", "exclusiveMinimum", UP, numbers);
        read_bounds(c, wanted->schemas[i], "maximum", "exclusiveMaximum", DOWN, numbers);
        read_step(c, wanted->schemas[i], numbers);
        compile_spend(c, numbers->bounded ? 64 : 0);
    }
    return grammar_numbers_exist(numbers);
}
