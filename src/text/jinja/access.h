/* Attributes, items and slices. What is missing is undefined; looking into that raises. */
#pragma once

#include "text/jinja/value.h"

/* Python's own attributes alone: methods, and the fields of a namespace or a loop. */
jinja_value jinja_get_own_attribute(jinja_run *run, jinja_value owner, jinja_value name);

/* owner.name prefers an attribute to an item, and owner[key] an item to an attribute. */
jinja_value jinja_get_attribute(jinja_run *run, jinja_value owner, jinja_value name);
jinja_value jinja_get_item(jinja_run *run, jinja_value owner, jinja_value key);

/* `bounds` are start, stop and step, each of which may be none. Strings count in characters. */
jinja_value jinja_get_slice(jinja_run *run, jinja_value owner, const jinja_value bounds[3]);
