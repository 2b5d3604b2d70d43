/* Patterns in tokenizer.json are written for Oniguruma. PCRE2 accepts nearly the same text, but
 * gives some of it another meaning. */
#pragma once

#include "base/status.h"
#include "base/strbuf.h"

/* Appends the PCRE2 pattern that matches the same text, or names the construct that has none.
 * It has callouts, between any two of which a match takes no more choices than the pattern lists.
 */
weir_status oniguruma_translate(const char *pattern, size_t length, strbuf *out, weir_error *why);
