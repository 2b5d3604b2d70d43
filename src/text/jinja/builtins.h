/* Filters, tests, methods and global functions. Each is a row in a table. */
#pragma once

#include "text/jinja/value.h"

typedef struct {
    jinja_list positional;
    jinja_dict named;
} jinja_arguments;

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct {
    jinja_run *run;
    jinja_value self; /* what is filtered or tested, or the owner of a method */
    jinja_value argument[JINJA_MAX_PARAMETERS]; /* by parameter; JINJA_ABSENT if not given */
    const jinja_arguments *all;
    int variant;
} jinja_call;

typedef struct {
    const char *name; /* NULL ends a table */
    jinja_value (*apply)(const jinja_call *call);
    const char *parameters; /* names, with spaces between; NULL if `apply` reads call->all */
    int n_required;
    int variant; /* lets one function serve several rows */
} jinja_builtin;

typedef struct jinja_function {
    const jinja_builtin *builtin;
    jinja_value self;
} jinja_function;

extern const jinja_builtin jinja_value_filters[], jinja_sequence_filters[], jinja_tests[],
    jinja_string_methods[], jinja_dict_methods[], jinja_list_methods[], jinja_globals[];

/* These return NULL for an unknown name. */
const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, jinja_text name);
const jinja_builtin *jinja_find_filter(jinja_text name);
const jinja_builtin *jinja_find_test(jinja_text name);

_Noreturn void jinja_raise_unknown(jinja_run *run, const char *what, jinja_text name);

jinja_value jinja_new_function(jinja_run *run, const jinja_builtin *builtin, jinja_value self);
jinja_value jinja_apply(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                        const jinja_arguments *arguments);

/* The attribute of a cycler, or JINJA_ABSENT. */
jinja_value jinja_cycler_attribute(jinja_run *run, jinja_value cycler, jinja_text name);
