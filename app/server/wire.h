/* Writing JSON and server-sent events. */
#pragma once

#include "base/json.h"
#include "base/strbuf.h"

/* A JSON string of any bytes, which may be NULL: those that form no character become U+FFFD. If
 * there is no memory for that, writing the string fails. */
json_object *wire_string(const char *bytes, size_t length);

/* Each adds a member. wire_put takes `value`, and returns it; NULL is JSON's null in both. */
json_object *wire_put(json_object *object, const char *key, json_object *value);
void wire_put_text(json_object *object, const char *key, const char *text);
void wire_put_integer(json_object *object, const char *key, int64_t value);

/* Both append `value` and release it. An event with a NULL `name` has only its data line. */
void wire_json(strbuf *out, json_object *value);
void wire_event(strbuf *out, const char *name, json_object *value);

/* Appends a client's own value, not null, as strict JSON. A number that is not finite becomes null.
 */
void wire_echo(strbuf *out, json_object *value);

/* A value that is written as `text`, which must last until then. */
json_object *wire_view(const char *text);

/* An array kept as text: it counts against the budget, and takes a small part of the memory that
 * json-c's values would. The first takes `element`; a view holds until the list next changes. */
void wire_list_append(strbuf *list, json_object *element);
json_object *wire_list_view(const strbuf *list);
