/* Bounded parsing of JSON with json-c, and typed access to the result. */
#pragma once

#include <json-c/json.h>

#include "base/status.h"
#include "base/strbuf.h"

/* json-c allocates outside the budget, so a document is measured before it is parsed. */
#define JSON_MAX_BYTES ((size_t)128 << 20)
#define JSON_MAX_TREE_BYTES ((size_t)1 << 30)
enum { JSON_MAX_DEPTH = 128 };

/* The most that each part of a tree takes beside its text, with the heap's own overhead. */
enum {
    JSON_OBJECT_BYTES = 900,
    JSON_ARRAY_BYTES = 400,
    JSON_VALUE_BYTES = 128,
    JSON_KEY_BYTES = 200,
};

/* The most that parsing this text takes. */
size_t json_tree_bytes(const char *text, size_t length);

/* `name` says in messages where the text came from. Release *out with json_object_put. */
weir_status json_parse(const char *text, size_t length, const char *name, json_object **out,
                       weir_error *why);

/* Both take only a regular file. */
weir_status json_read_file(const char *path, strbuf *out, weir_error *why);
weir_status json_parse_file(const char *path, json_object **out, weir_error *why);

/* Gives the sink json-c's plain form of a value in pieces, so that no copy of the whole is made.
 * False if the sink returned false, or memory ran out. */
typedef bool (*json_sink)(void *context, const char *text, size_t length);
bool json_stream(json_object *value, json_sink sink, void *context);

/* The start of that form, for a message. */
typedef struct {
    char text[101];
} json_excerpt;
json_excerpt json_abridge(json_object *value);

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
