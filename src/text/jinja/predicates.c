/* Jinja's tests: what may follow `is`. */
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

#define KIND(name) (1 << JINJA_##name)

enum {
    INTEGERS = KIND(INTEGER) | KIND(UNSIGNED),
    NUMBERS = INTEGERS | KIND(BOOLEAN) | KIND(FLOAT),
    /* An undefined value has a length, items and a call, though two of the three raise. */
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP),
};

static jinja_value is_of_kind(const jinja_call *call)
{
    return jinja_boolean(call->variant & (1 << call->self.kind));
}

static jinja_value is_truth_value(const jinja_call *call)
{
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value is_related(const jinja_call *call)
{
    return jinja_boolean(jinja_compare(call->run, call->variant, call->self, call->argument[0]));
}

/* Python shares small numbers and short strings, so those count as the same when they are equal. */
static jinja_value is_same(const jinja_call *call)
{
    const jinja_value left = call->self, right = call->argument[0];
    if (left.kind != right.kind || left.kind == JINJA_UNDEFINED)
        return jinja_boolean(false);
    return jinja_boolean(left.kind <= JINJA_STRING ? jinja_equal(call->run, left, right)
                                                   : left.list == right.list);
}

/* The divisor is the argument, or 2. */
static jinja_value has_remainder(const jinja_call *call)
{
    const jinja_value divisor =
        call->argument[0].kind == JINJA_ABSENT ? jinja_integer(2) : call->argument[0];
    const jinja_value remainder = jinja_compute(call->run, JINJA_MODULO, call->self, divisor);
    return jinja_boolean(jinja_equal(call->run, remainder, jinja_integer(call->variant)));
}

static jinja_value is_in_case(const jinja_call *call)
{
    return jinja_boolean(
        jinja_has_case(call->run, jinja_to_text(call->run, call->self), call->variant));
}

static jinja_value is_escaped(const jinja_call *call)
{
    return jinja_boolean(call->self.markup);
}

static jinja_value names_filter(const jinja_call *call)
{
    return jinja_boolean(call->self.kind == JINJA_STRING && jinja_find_filter(*call->self.text));
}

static jinja_value names_test(const jinja_call *call)
{
    return jinja_boolean(call->self.kind == JINJA_STRING && jinja_find_test(*call->self.text));
}

const jinja_builtin jinja_tests[] = {
    {"defined", is_of_kind, "", 0, ~KIND(UNDEFINED)},
    {"undefined", is_of_kind, "", 0, KIND(UNDEFINED)},
    {"none", is_of_kind, "", 0, KIND(NONE)},
    {"boolean", is_of_kind, "", 0, KIND(BOOLEAN)},
    {"integer", is_of_kind, "", 0, INTEGERS},
    {"float", is_of_kind, "", 0, KIND(FLOAT)},
    {"number", is_of_kind, "", 0, NUMBERS},
    {"string", is_of_kind, "", 0, KIND(STRING)},
    {"mapping", is_of_kind, "", 0, KIND(DICT)},
    {"sequence", is_of_kind, "", 0, SEQUENCES},
    {"iterable", is_of_kind, "", 0, ITERABLES},
    {"callable", is_of_kind, "", 0, CALLABLES},
    {"true", is_truth_value, "", 0, true},
    {"false", is_truth_value, "", 0, false},
    {"==", is_related, "other", 1, JINJA_EQUAL},
    {"eq", is_related, "other", 1, JINJA_EQUAL},
    {"equalto", is_related, "other", 1, JINJA_EQUAL},
    {"!=", is_related, "other", 1, JINJA_NOT_EQUAL},
    {"ne", is_related, "other", 1, JINJA_NOT_EQUAL},
    {"<", is_related, "other", 1, JINJA_LESS},
    {"lt", is_related, "other", 1, JINJA_LESS},
    {"lessthan", is_related, "other", 1, JINJA_LESS},
    {"<=", is_related, "other", 1, JINJA_LESS_EQUAL},
    {"le", is_related, "other", 1, JINJA_LESS_EQUAL},
    {">", is_related, "other", 1, JINJA_GREATER},
    {"gt", is_related, "other", 1, JINJA_GREATER},
    {"greaterthan", is_related, "other", 1, JINJA_GREATER},
    {">=", is_related, "other", 1, JINJA_GREATER_EQUAL},
    {"ge", is_related, "other", 1, JINJA_GREATER_EQUAL},
    {"in", is_related, "seq", 1, JINJA_IN},
    {"sameas", is_same, "other", 1, 0},
    {"odd", has_remainder, "", 0, 1},
    {"even", has_remainder, "", 0, 0},
    {"divisibleby", has_remainder, "num", 1, 0},
    {"lower", is_in_case, "", 0, CASE_LOWER},
    {"upper", is_in_case, "", 0, CASE_UPPER},
    {"escaped", is_escaped, "", 0, 0},
    {"filter", names_filter, "", 0, 0},
    {"test", names_test, "", 0, 0},
    {0},
};
