/* Bounded parsing of JSON with json-c, and typed access to the result. */
#pragma once

#include <json-c/json.h>

#include "base/status.h"

/* json-c allocates outside the budget, so a document is measured before it is parsed. */
#define JSON_MAX_BYTES ((size_t)128 << 20)
enum { JSON_MAX_DEPTH = 128, JSON_MAX_BRACKETS = 2000000 };

/* `name` says in messages where the text came from. Release *out with json_object_put. */
weir_status json_parse(const char *text, size_t length, const char *name, json_object **out,
                       weir_error *why);
weir_status json_parse_file(const char *path, json_object **out, weir_error *why);

/* These return NULL or the fallback for a NULL object, a missing key, a null or another type. */
json_object *json_member(const json_object *object, const char *key);
json_object *json_member_of_type(const json_object *object, const char *key, json_type type);
const char *json_text(const json_object *object, const char *key, const char *fallback);
int64_t json_integer(const json_object *object, const char *key, int64_t fallback);
double json_number(const json_object *object, const char *key, double fallback);
bool json_flag(const json_object *object, const char *key, bool fallback);

/* 0 for anything but an array. */
size_t json_count(const json_object *array);

bool json_is_number(const json_object *value);
