/* Python's two ways to fill in a string. */
#pragma once

#include "text/jinja/builtins.h"

/* pattern % values, where `values` is a tuple, a dict or a single value. */
jinja_value jinja_format_percent(jinja_run *run, jinja_text pattern, jinja_value values);

/* pattern.format(arguments) */
jinja_value jinja_format_braces(jinja_run *run, jinja_text pattern,
                                const jinja_arguments *arguments);

/* The zeros go after any sign. */
jinja_text jinja_pad_with_zeros(jinja_run *run, jinja_text number, int64_t width);
