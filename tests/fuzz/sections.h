/* An input that is several texts with form feeds between them, and checks on text. */
#pragma once

#include "base/json.h"
#include "base/strbuf.h"

enum { FUZZ_MAX_SECTIONS = 4 };

typedef struct {
    const char *bytes; /* terminated; empty if the input has too few sections */
    size_t length;
} fuzz_section;

/* The last section takes the rest. The sections point into the result, which is for mem_free. */
char *fuzz_split(const uint8_t *data, size_t size, fuzz_section sections[FUZZ_MAX_SECTIONS]);

/* Whether it is one value in UTF-8, with none of json-c's extensions. */
bool fuzz_is_json(const char *text, size_t length);
