/* Python's arithmetic and comparisons. */
#pragma once

#include "text/jinja/value.h"

typedef enum {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_CONCAT,
    /* The rest are comparisons. */
    JINJA_EQUAL,
    JINJA_NOT_EQUAL,
    JINJA_LESS,
    JINJA_LESS_EQUAL,
    JINJA_GREATER,
    JINJA_GREATER_EQUAL,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

const char *jinja_operator_spelling(jinja_operator operation);

jinja_value jinja_compute(jinja_run *run, jinja_operator operation, jinja_value left,
                          jinja_value right);
bool jinja_compare(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right);
bool jinja_equal(jinja_run *run, jinja_value left, jinja_value right);

/* Sorts by key, stably, in either direction. */
void jinja_sort(jinja_run *run, jinja_entry *entries, size_t count, bool descending);
