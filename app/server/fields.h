/* A request's members, by type. One that is absent or null leaves *out as it was. One of another
 * type, or out of range, fails with a message that starts with its key. */
#pragma once

#include "base/json.h"

weir_status field_flag(const json_object *object, const char *key, bool *out, weir_error *why);
weir_status field_integer(const json_object *object, const char *key, int32_t min, int32_t max,
                          int32_t *out, weir_error *why);
weir_status field_number(const json_object *object, const char *key, float min, float max,
                         float *out, weir_error *why);

/* Any whole number of 64 bits; a negative one wraps. */
weir_status field_bits(const json_object *object, const char *key, uint64_t *out, weir_error *why);

/* For names and settings: it refuses a NUL. Take a message's text with field_of_type. */
weir_status field_text(const json_object *object, const char *key, const char **out,
                       weir_error *why);
weir_status field_of_type(const json_object *object, const char *key, json_type type,
                          json_object **out, weir_error *why);

/* Fails if the member is absent or null. */
weir_status field_require(const json_object *object, const char *key, weir_error *why);

/* For what would change the answer and is not implemented. Fails unless the member is absent, null,
 * false, zero or empty. */
weir_status field_refuse(const json_object *object, const char *key, const char *remedy,
                         weir_error *why);

/* Returns `status`. If it is a failure, puts a path such as "messages[2]." before the message. */
weir_status field_within(weir_status status, weir_error *why, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
