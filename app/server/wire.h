/* Writing JSON and server-sent events. */
#pragma once

#include "base/json.h"
#include "base/strbuf.h"

/* A JSON string of any bytes, which may be NULL: those that form no character become U+FFFD. */
json_object *wire_string(const char *bytes, size_t length);

/* Each adds a member. wire_put takes `value`, and returns it; NULL is JSON's null in both. */
json_object *wire_put(json_object *object, const char *key, json_object *value);
void wire_put_text(json_object *object, const char *key, const char *text);
void wire_put_integer(json_object *object, const char *key, int64_t value);

/* Both append `value` and release it. An event with a NULL `name` has only its data line. */
void wire_json(strbuf *out, json_object *value);
void wire_event(strbuf *out, const char *name, json_object *value);
