#include "fuzz/sections.h"

#include <string.h>

#include "fuzz/harness.h"
#include "text/tokenizer/unicode.h"

char *fuzz_split(const uint8_t *data, size_t size, fuzz_section sections[FUZZ_MAX_SECTIONS])
{
    char *copy = mem_copy_text(NULL, (const char *)data, size);
    REQUIRE(copy);
    char *at = copy, *end = copy + size;
    for (size_t i = 0; i < FUZZ_MAX_SECTIONS; i++) {
        char *feed = i + 1 < FUZZ_MAX_SECTIONS ? memchr(at, '\f', end - at) : NULL;
        sections[i] = (fuzz_section){at, (feed ? feed : end) - at};
        if (feed)
            *feed = '\0';
        at = feed ? feed + 1 : end;
    }
    return copy;
}

bool fuzz_is_json(const char *text, size_t length)
{
    json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    REQUIRE(tokener);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *value = json_tokener_parse_ex(tokener, text, (int)length);
    const bool is_used_up = json_tokener_get_parse_end(tokener) == length;
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        value = json_tokener_parse_ex(tokener, "", 1);
    const bool parses = json_tokener_get_error(tokener) == json_tokener_success;
    json_object_put(value);
    json_tokener_free(tokener);
    return parses && is_used_up && !memchr(text, '\0', length) &&
           unicode_valid_prefix(text, length) == length;
}
