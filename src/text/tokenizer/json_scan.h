/* Reads the two large values of a tokenizer.json in place. As json-c trees they would take many
 * times the file's size, outside the budget, and a key would end at its first NUL. */
#pragma once

#include <stdint.h>

#include "base/strbuf.h"

/* A function that meets something else than it expects sets `failed`, and leaves `at` there. */
typedef struct {
    const char *at, *end;
    bool failed;
} json_scanner;

/* Whether the next value starts with this character. */
bool json_scan_sees(json_scanner *scanner, char first);

/* Steps into the object or array that `bracket` opens if `index` is 0, and over a comma
 * otherwise. Returns false after the closing bracket, or after a failure. */
bool json_scan_item(json_scanner *scanner, char bracket, size_t index);

/* Appends a string's value. */
void json_scan_string(json_scanner *scanner, strbuf *out);

/* Replaces `out` with a member's name, and steps over the colon. */
void json_scan_key(json_scanner *scanner, strbuf *out);

int64_t json_scan_integer(json_scanner *scanner);

/* Steps over a value, checking only that its brackets and quotes close. */
void json_scan_skip(json_scanner *scanner);
