#include "text/jinja/operators.h"

#include <math.h>

#include "text/jinja/format.h"
#include "text/jinja/print.h"

const char *jinja_operator_spelling(jinja_operator operation)
{
    static const char *const spellings[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                            "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
    return spellings[operation];
}

static _Noreturn void raise_operands(jinja_run *run, jinja_operator operation, jinja_value left,
                                     jinja_value right)
{
    jinja_need_defined(run, left);
    jinja_need_defined(run, right);
    jinja_raise(run, "'%s' does not apply to '%s' and '%s'", jinja_operator_spelling(operation),
                jinja_type_name(left), jinja_type_name(right));
}

static bool is_list_or_tuple(jinja_value value)
{
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

/* ---- Arithmetic ---- */

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

/* Division rounds down, so a remainder has the divisor's sign. */
static int64_t compute_integers(jinja_run *run, jinja_operator operation, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow = false;
    if (operation == JINJA_ADD)
        overflow = __builtin_add_overflow(a, b, &result);
    else if (operation == JINJA_SUBTRACT)
        overflow = __builtin_sub_overflow(a, b, &result);
    else if (operation == JINJA_MULTIPLY)
        overflow = __builtin_mul_overflow(a, b, &result);
    else if (operation == JINJA_POWER)
        overflow = power_overflows(a, b, &result);
    else if (b == 0)
        jinja_raise(run, "division by zero");
    else if (b == -1)
        overflow = operation == JINJA_FLOOR_DIVIDE && __builtin_sub_overflow(0, a, &result);
    else {
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = operation == JINJA_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflow)
        jinja_refuse(run, "integers are limited to 64 bits");
    return result;
}

static double compute_floats(jinja_run *run, jinja_operator operation, double a, double b)
{
    if (operation == JINJA_ADD)
        return a + b;
    if (operation == JINJA_SUBTRACT)
        return a - b;
    if (operation == JINJA_MULTIPLY)
        return a * b;
    if (operation == JINJA_POWER) {
        const double power = pow(a, b);
        if (isfinite(a) && isfinite(b) && !isfinite(power))
            jinja_raise(run, "%g ** %g is not a finite real number", a, b);
        return power;
    }
    if (b == 0)
        jinja_raise(run, "division by zero");
    if (operation == JINJA_DIVIDE)
        return a / b;
    const double quotient_bits = logb(a) - logb(b); /* fmod may take a turn for each */
    jinja_spend(run, isfinite(quotient_bits) ? (size_t)fabs(quotient_bits) : 0);
    const double remainder = fmod(a, b);
    const bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
    if (operation == JINJA_MODULO)
        return rounded_up ? remainder + b : copysign(remainder, b);
    return copysign(round((a - remainder) / b) - rounded_up, a / b);
}

static jinja_value compute_numbers(jinja_run *run, jinja_operator operation, jinja_value left,
                                   jinja_value right)
{
    const double a = jinja_need_number(run, left), b = jinja_need_number(run, right);
    if (left.kind == JINJA_FLOAT || right.kind == JINJA_FLOAT || operation == JINJA_DIVIDE ||
        (operation == JINJA_POWER && b < 0))
        return jinja_float(compute_floats(run, operation, a, b));
    return jinja_integer(compute_integers(run, operation, jinja_need_integer(run, left),
                                          jinja_need_integer(run, right)));
}

static jinja_value add_strings(jinja_run *run, jinja_value left, jinja_value right)
{
    if (left.markup != right.markup) {
        left = jinja_escape(run, left);
        right = jinja_escape(run, right);
    }
    return jinja_string_like(run, left, jinja_text_concat(run, *left.text, *right.text));
}

/* The sum takes over the left list's spare places, so a loop that appends takes linear time. */
static jinja_value add_lists(jinja_run *run, jinja_value left, jinja_value right)
{
    const jinja_value sum = jinja_new_list(run, left.kind, 0);
    *sum.list = *left.list;
    left.list->spare = 0;
    for (size_t i = 0; i < right.list->count; i++)
        jinja_list_add(run, sum.list, right.list->items[i]);
    return sum;
}

static jinja_value repeat(jinja_run *run, jinja_value sequence, int64_t times)
{
    if (sequence.kind == JINJA_STRING) {
        const size_t start = run->length;
        jinja_write_repeated(run, *sequence.text, times);
        return jinja_string_like(run, sequence, jinja_take(run, start));
    }
    const jinja_value repeated = jinja_new_list(run, sequence.kind, 0);
    for (; times > 0 && sequence.list->count; times--)
        for (size_t i = 0; i < sequence.list->count; i++)
            jinja_list_add(run, repeated.list, sequence.list->items[i]);
    return repeated;
}

jinja_value jinja_compute(jinja_run *run, jinja_operator operation, jinja_value left,
                          jinja_value right)
{
    if (operation == JINJA_CONCAT) {
        const jinja_text first = jinja_to_text(run, left);
        return jinja_string(run, jinja_text_concat(run, first, jinja_to_text(run, right)));
    }
    if (jinja_is_number(left) && jinja_is_number(right))
        return compute_numbers(run, operation, left, right);
    if (operation == JINJA_ADD && left.kind == right.kind) {
        if (left.kind == JINJA_STRING)
            return add_strings(run, left, right);
        if (is_list_or_tuple(left))
            return add_lists(run, left, right);
    }
    if (operation == JINJA_MULTIPLY) {
        const jinja_value sequence = jinja_is_integer(left) ? right : left;
        const jinja_value times = jinja_is_integer(left) ? left : right;
        if (jinja_is_integer(times) &&
            (sequence.kind == JINJA_STRING || is_list_or_tuple(sequence)))
            return repeat(run, sequence, times.integer);
    }
    if (operation == JINJA_MODULO && left.kind == JINJA_STRING)
        return jinja_format_percent(run, *left.text, right);
    raise_operands(run, operation, left, right);
}

/* ---- Comparison ---- */

typedef enum { BELOW, SAME, ABOVE, UNORDERED } ordering;

/* Holds every 64-bit integer exactly on the machines that Weir runs on. */
static long double widen(jinja_value number)
{
    if (number.kind == JINJA_FLOAT)
        return number.real;
    return number.kind == JINJA_UNSIGNED ? (long double)number.large : (long double)number.integer;
}

static ordering order_numbers(jinja_value left, jinja_value right)
{
    const long double a = widen(left), b = widen(right);
    return a < b ? BELOW : a > b ? ABOVE : a == b ? SAME : UNORDERED;
}

static ordering order_sizes(size_t a, size_t b)
{
    return a < b ? BELOW : a > b ? ABOVE : SAME;
}

/* How many leading items two lists share. */
static size_t count_shared(jinja_run *run, jinja_value left, jinja_value right)
{
    const size_t count = size_min(left.list->count, right.list->count);
    size_t shared = 0;
    jinja_enter(run);
    while (shared < count &&
           jinja_equal(run, jinja_item_at(left, shared), jinja_item_at(right, shared)))
        shared++;
    jinja_leave(run);
    return shared;
}

static bool dicts_equal(jinja_run *run, const jinja_dict *left, const jinja_dict *right)
{
    bool equal = left->count == right->count;
    jinja_enter(run);
    for (size_t i = 0; equal && i < left->count; i++)
        equal = jinja_equal(run, left->entries[i].value,
                            jinja_dict_get(run, right, left->entries[i].key));
    jinja_leave(run);
    return equal;
}

bool jinja_equal(jinja_run *run, jinja_value left, jinja_value right)
{
    jinja_spend(run, 1);
    if (jinja_is_number(left) && jinja_is_number(right))
        return order_numbers(left, right) == SAME;
    if (left.kind != right.kind)
        return false;
    if (left.kind <= JINJA_NONE || left.list == right.list)
        return true;
    if (left.kind == JINJA_STRING) {
        if (left.text->length == right.text->length)
            jinja_spend_bytes(run, left.text->length);
        return jinja_text_equal(*left.text, *right.text);
    }
    if (jinja_is_indexed(left) || left.kind == JINJA_VIEW)
        return left.list->count == right.list->count &&
               count_shared(run, left, right) == left.list->count;
    return left.kind == JINJA_DICT && dicts_equal(run, left.dict, right.dict);
}

static ordering order(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right)
{
    while (left.kind == right.kind && is_list_or_tuple(left)) {
        const size_t shared = count_shared(run, left, right);
        if (shared == left.list->count || shared == right.list->count)
            return order_sizes(left.list->count, right.list->count);
        left = left.list->items[shared];
        right = right.list->items[shared];
    }
    if (jinja_is_number(left) && jinja_is_number(right))
        return order_numbers(left, right);
    if (left.kind != JINJA_STRING || right.kind != JINJA_STRING)
        raise_operands(run, operation, left, right);
    /* UTF-8 sorts as its code points do. */
    const size_t length = size_min(left.text->length, right.text->length);
    jinja_spend_bytes(run, length);
    const int sign = memcmp(left.text->bytes, right.text->bytes, length);
    return sign < 0 ? BELOW : sign > 0 ? ABOVE : order_sizes(left.text->length, right.text->length);
}

static bool contains(jinja_run *run, jinja_value container, jinja_value item)
{
    if (container.kind == JINJA_STRING)
        return jinja_text_find(run, *container.text, jinja_need_text(run, item), 0) !=
               JINJA_NOT_FOUND;
    if (container.kind == JINJA_DICT)
        return jinja_dict_get(run, container.dict, item).kind != JINJA_ABSENT;
    const jinja_list list = jinja_iterate(run, container);
    for (size_t i = 0; i < list.count; i++) {
        if (!jinja_equal(run, list.items[i], item))
            continue;
        if (container.kind == JINJA_GENERATOR)
            *container.list =
                (jinja_list){.items = list.items + i + 1, .count = list.count - i - 1};
        return true;
    }
    return false;
}

bool jinja_compare(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right)
{
    if (operation == JINJA_EQUAL || operation == JINJA_NOT_EQUAL)
        return jinja_equal(run, left, right) == (operation == JINJA_EQUAL);
    if (operation == JINJA_IN || operation == JINJA_NOT_IN)
        return contains(run, right, left) == (operation == JINJA_IN);
    switch (order(run, operation, left, right)) {
    case BELOW:
        return operation == JINJA_LESS || operation == JINJA_LESS_EQUAL;
    case SAME:
        return operation == JINJA_LESS_EQUAL || operation == JINJA_GREATER_EQUAL;
    case ABOVE:
        return operation == JINJA_GREATER || operation == JINJA_GREATER_EQUAL;
    default:
        return false;
    }
}

/* A merge sort: qsort is not stable, and may hold memory while a comparison raises. */
void jinja_sort(jinja_run *run, jinja_entry *entries, size_t count, bool descending)
{
    const jinja_operator precedes = descending ? JINJA_GREATER : JINJA_LESS;
    jinja_entry *merged = jinja_alloc(run, count, sizeof *merged);
    for (size_t width = 1; width < count; width *= 2) {
        jinja_spend(run, count);
        for (size_t start = 0; start < count; start += 2 * width) {
            const size_t middle = size_min(start + width, count);
            const size_t end = size_min(middle + width, count);
            for (size_t out = start, a = start, b = middle; out < end; out++) {
                const bool from_second =
                    a == middle ||
                    (b < end && jinja_compare(run, precedes, entries[b].key, entries[a].key));
                merged[out] = entries[from_second ? b++ : a++];
            }
        }
        memcpy(entries, merged, count * sizeof *merged);
    }
}
