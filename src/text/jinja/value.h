/* The values of a template, which behave as their Python counterparts do. */
#pragma once

#include "text/jinja/text.h"

typedef enum {
    JINJA_ABSENT, /* an argument that was not given, or a failed look-up; templates never see it */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_UNSIGNED, /* 2^63 and above, as schemas have them: printed and compared, never computed */
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW,      /* of a dict's keys, values or items */
    JINJA_GENERATOR, /* computed at once, but always true, without length, and used up by reading */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_CYCLER,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

typedef struct jinja_list jinja_list;
typedef struct jinja_dict jinja_dict;

typedef struct {
    jinja_kind kind;
    bool markup; /* a string marked safe: adding a plain one to it escapes the plain one */
    union {
        int64_t integer; /* a boolean too */
        uint64_t large;
        double real;
        const jinja_text *text; /* for an undefined value, the name that was missing, or NULL */
        jinja_list *list;
        jinja_dict *dict;
        struct jinja_loop *loop;
        const struct jinja_macro *macro;
        struct jinja_function *function;
    };
} jinja_value;

struct jinja_list {
    jinja_value *items; /* [count], except in a range */
    size_t count;
    size_t spare; /* free places after the items, which only this list may fill */
    union {
        struct {
            int64_t start, stop, step;
        } range;
        const char *view_type;
        size_t cycler_position;
    };
};

typedef struct {
    jinja_value key, value;
} jinja_entry;

struct jinja_dict {
    jinja_entry *entries; /* in order of insertion */
    size_t count, capacity;
};

static inline jinja_value jinja_undefined(const jinja_text *name)
{
    return (jinja_value){.kind = JINJA_UNDEFINED, .text = name};
}

static inline jinja_value jinja_none(void)
{
    return (jinja_value){.kind = JINJA_NONE};
}

static inline jinja_value jinja_boolean(bool truth)
{
    return (jinja_value){.kind = JINJA_BOOLEAN, .integer = truth};
}

static inline jinja_value jinja_integer(int64_t integer)
{
    return (jinja_value){.kind = JINJA_INTEGER, .integer = integer};
}

static inline jinja_value jinja_float(double real)
{
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

static inline bool jinja_is_integer(jinja_value value)
{
    return value.kind == JINJA_INTEGER || value.kind == JINJA_BOOLEAN;
}

static inline bool jinja_is_number(jinja_value value)
{
    return value.kind >= JINJA_BOOLEAN && value.kind <= JINJA_FLOAT;
}

static inline bool jinja_is_indexed(jinja_value value)
{
    return value.kind >= JINJA_LIST && value.kind <= JINJA_RANGE;
}

static inline bool jinja_is_iterable(jinja_value value)
{
    return value.kind == JINJA_UNDEFINED ||
           (value.kind >= JINJA_STRING && value.kind <= JINJA_DICT);
}

/* Whether an optional argument has a value other than none. */
static inline bool jinja_is_given(jinja_value value)
{
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

jinja_value jinja_string(jinja_run *run, jinja_text text);
jinja_value jinja_string_like(jinja_run *run, jinja_value model, jinja_text text); /* its markup */
jinja_value jinja_string_taken(jinja_run *run, size_t start);

/* Lists and dicts change only while they are being built; namespaces and scopes at any time. */
jinja_value jinja_new_list(jinja_run *run, jinja_kind kind, size_t capacity);
jinja_value jinja_new_range(jinja_run *run, int64_t start, int64_t stop, int64_t step);
jinja_value jinja_new_pair(jinja_run *run, jinja_value first, jinja_value second);
jinja_value jinja_new_dict(jinja_run *run, jinja_kind kind, size_t capacity);
void jinja_list_add(jinja_run *run, jinja_list *list, jinja_value item);
void jinja_dict_set(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value);

jinja_value jinja_item_at(jinja_value indexed, size_t index);

/* These give JINJA_ABSENT for a missing key. */
jinja_value jinja_dict_get(jinja_run *run, const jinja_dict *dict, jinja_value key);
jinja_value jinja_dict_get_name(jinja_run *run, const jinja_dict *dict, const char *name);

/* The (key, value) tuples of a dict. */
jinja_value jinja_dict_pairs(jinja_run *run, const jinja_dict *dict, jinja_kind kind);

/* All that a loop over `value` would visit, in a list with no spare places. */
jinja_list jinja_iterate(jinja_run *run, jinja_value value);

/* The same as a value of a list kind. It shares its items, so it must not be changed. */
jinja_value jinja_collect(jinja_run *run, jinja_value value, jinja_kind kind);

size_t jinja_length(jinja_run *run, jinja_value value);
bool jinja_truth(jinja_value value);
const char *jinja_type_name(jinja_value value);

/* These raise for a value of another type. */
void jinja_need_defined(jinja_run *run, jinja_value value);
_Noreturn void jinja_raise_type(jinja_run *run, jinja_value value, const char *wanted);
int64_t jinja_need_integer(jinja_run *run, jinja_value value);
int64_t jinja_integer_or(jinja_run *run, jinja_value value, int64_t fallback);
double jinja_need_number(jinja_run *run, jinja_value value);
jinja_text jinja_need_text(jinja_run *run, jinja_value value);

/* Raises unless `real` is finite and its whole part fits. */
int64_t jinja_truncate(jinja_run *run, double real);
