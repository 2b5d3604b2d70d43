/* Finds the schema that a $ref names. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "text/grammar/compiler.h"

enum { MAX_REFERENCE_BYTES = 1024 };

/* A JSON pointer in a URI's fragment. Returns false if it is too long, or has a stray %. */
static bool decode_fragment(const char *fragment, char pointer[MAX_REFERENCE_BYTES])
{
    size_t length = 0;
    for (const char *at = fragment; *at; at++) {
        if (length == MAX_REFERENCE_BYTES - 1)
            return false;
        if (*at != '%') {
            pointer[length++] = *at;
            continue;
        }
        if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
            return false;
        pointer[length++] = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
        at += 2;
    }
    pointer[length] = '\0';
    return true;
}

json_object *compile_reference(compiler *c, json_object *schema)
{
    json_object *reference = compile_keyword(c, schema, "$ref", json_type_string), *target = NULL;
    if (!reference)
        return NULL;
    c->has_reference = true;
    const char *text = compile_string(c, schema, "$ref", reference).bytes;
    char pointer[MAX_REFERENCE_BYTES];
    compile_spend(c, 16);
    if (text[0] != '#' || (text[1] && text[1] != '/'))
        compile_refuse(c, WEIR_UNSUPPORTED, schema, "$ref",
                       "is not a path within the schema; put its target under $defs, and write "
                       "#/$defs/NAME");
    else if (!decode_fragment(text + 1, pointer) || json_pointer_get(c->root, pointer, &target) ||
             !target)
        compile_refuse(c, WEIR_BAD_ARGUMENT, schema, "$ref", "names %s, which the schema lacks",
                       strlen(text) < 256 ? text : "a long path");
    return target;
}
