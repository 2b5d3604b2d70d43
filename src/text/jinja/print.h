/* Values as text: Python's str and repr, HTML escaping, and json.dumps. */
#pragma once

#include "text/jinja/value.h"

void jinja_print(jinja_run *run, jinja_value value);
void jinja_print_repr(jinja_run *run, jinja_value value);

/* What jinja_print would write. The second keeps a string's markup. */
jinja_text jinja_to_text(jinja_run *run, jinja_value value);
jinja_value jinja_to_string(jinja_run *run, jinja_value value);

/* Gives markup, and leaves markup as it is. */
jinja_value jinja_escape(jinja_run *run, jinja_value value);

typedef struct {
    bool ascii_only, sort_keys, indented;
    jinja_text indent, item_separator, key_separator;
} jinja_json_style;

void jinja_print_json(jinja_run *run, jinja_value value, const jinja_json_style *style);
