/* Patterns in tokenizer.json are written for Oniguruma. PCRE2 accepts nearly the same text, but
 * gives some of it another meaning. */
#pragma once

#include "base/status.h"
#include "base/strbuf.h"

/* Appends the PCRE2 pattern that matches the same text, or names the construct that has none. */
weir_status oniguruma_translate(const char *pattern, size_t length, strbuf *out, weir_error *why);
