/* The reference's patterns know Unicode 16, and its normalizers Unicode 9. Debian 12's PCRE2 knows
 * Unicode 14, and its utf8proc 15. These tables close both gaps. */
#pragma once

#include <stdint.h>

#include "base/strbuf.h"

/* Appends, as members of a character class, what Unicode 15 and 16 added to a property such as L,
 * Lu or Han. */
void unicode_append_recent(strbuf *out, const char *property, size_t length);

/* Whether utf8proc would reorder, split or join a character that the reference leaves alone. */
bool unicode_postdates_normalizer(int32_t code);
