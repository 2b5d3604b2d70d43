#include "server/fields.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static weir_status refuse_value(const char *key, const char *wanted, json_object *value,
                                weir_error *why)
{
    const char *given = json_object_is_type(value, json_type_object)  ? "an object"
                        : json_object_is_type(value, json_type_array) ? "an array"
                        : json_object_get_string_len(value) > 64
                            ? "a long string"
                            : json_object_to_json_string(value);
    return status_fail(why, WEIR_BAD_ARGUMENT, "%s must be %s, not %.80s", key, wanted, given);
}

weir_status field_of_type(const json_object *object, const char *key, json_type type,
                          json_object **out, weir_error *why)
{
    static const char *const names[] = {
        [json_type_boolean] = "true or false", [json_type_double] = "a number",
        [json_type_int] = "a whole number",    [json_type_object] = "an object",
        [json_type_array] = "an array",        [json_type_string] = "a string",
    };
    json_object *value = json_member(object, key);
    if (!value)
        return WEIR_OK;
    if (!json_object_is_type(value, type))
        return refuse_value(key, names[type], value, why);
    *out = value;
    return WEIR_OK;
}

weir_status field_flag(const json_object *object, const char *key, bool *out, weir_error *why)
{
    json_object *value = NULL;
    STATUS_TRY(field_of_type(object, key, json_type_boolean, &value, why));
    if (value)
        *out = json_object_get_boolean(value);
    return WEIR_OK;
}

weir_status field_text(const json_object *object, const char *key, const char **out,
                       weir_error *why)
{
    json_object *value = NULL;
    STATUS_TRY(field_of_type(object, key, json_type_string, &value, why));
    if (!value)
        return WEIR_OK;
    if (strlen(json_object_get_string(value)) != (size_t)json_object_get_string_len(value))
        return status_fail(why, WEIR_BAD_ARGUMENT, "%s must not hold the character U+0000", key);
    *out = json_object_get_string(value);
    return WEIR_OK;
}

static weir_status check_range(const char *key, json_object *value, bool whole, double min,
                               double max, weir_error *why)
{
    const double number = json_is_number(value) ? json_object_get_double(value) : NAN;
    if (number >= min && number <= max && (!whole || number == floor(number)))
        return WEIR_OK;
    char wanted[80];
    snprintf(wanted, sizeof wanted,
             whole ? "a whole number from %.0f to %.0f" : "a number from %g to %g", min, max);
    return refuse_value(key, wanted, value, why);
}

weir_status field_integer(const json_object *object, const char *key, int32_t min, int32_t max,
                          int32_t *out, weir_error *why)
{
    json_object *value = json_member(object, key);
    if (!value)
        return WEIR_OK;
    STATUS_TRY(check_range(key, value, true, min, max, why));
    *out = json_object_get_int(value);
    return WEIR_OK;
}

weir_status field_bits(const json_object *object, const char *key, uint64_t *out, weir_error *why)
{
    const double exact = 0x1p53; /* one written as 7.0 has been through a double */
    json_object *value = json_member(object, key);
    if (!value)
        return WEIR_OK;
    if (!json_object_is_type(value, json_type_int))
        STATUS_TRY(check_range(key, value, true, -exact, exact, why));
    const int64_t number = json_object_get_int64(value);
    *out = number < 0 ? (uint64_t)number : json_object_get_uint64(value);
    return WEIR_OK;
}

weir_status field_number(const json_object *object, const char *key, float min, float max,
                         float *out, weir_error *why)
{
    json_object *value = json_member(object, key);
    if (!value)
        return WEIR_OK;
    STATUS_TRY(check_range(key, value, false, min, max, why));
    *out = (float)json_object_get_double(value);
    return WEIR_OK;
}

weir_status field_require(const json_object *object, const char *key, weir_error *why)
{
    return json_member(object, key) ? WEIR_OK
                                    : status_fail(why, WEIR_BAD_ARGUMENT, "%s is required", key);
}

static bool asks_for_something(const json_object *value)
{
    if (json_object_is_type(value, json_type_object))
        return json_object_object_length(value) > 0;
    return json_count(value) > 0 || json_object_get_boolean(value);
}

weir_status field_refuse(const json_object *object, const char *key, const char *remedy,
                         weir_error *why)
{
    if (!asks_for_something(json_member(object, key)))
        return WEIR_OK;
    return status_fail(why, WEIR_UNSUPPORTED, "%s is not supported; %s", key, remedy);
}

weir_status field_within(weir_status status, weir_error *why, const char *format, ...)
{
    if (status == WEIR_OK || status == WEIR_NO_MEMORY)
        return status;
    char path[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    return status_fail(why, status, "%s%s", path, why->message);
}
