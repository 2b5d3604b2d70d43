/* Immutable UTF-8 strings in which every byte has a label, and the writing of new ones. */
#pragma once

#include <string.h>

#include "text/jinja/run.h"

typedef struct jinja_text_room jinja_text_room;

typedef struct {
    const char *bytes;         /* [length], not terminated */
    const jinja_label *labels; /* [length]; NULL if all are 0 */
    size_t length;
    jinja_text_room *room; /* the buffer around a concatenation, or NULL */
} jinja_text;

#define JINJA_NOT_FOUND SIZE_MAX

/* The arguments of "%.*s", for a name in a message. */
#define JINJA_SHOWN(text) (int)size_min((text).length, 200), (text).bytes

static inline jinja_text jinja_text_of(const char *terminated)
{
    return (jinja_text){.bytes = terminated, .length = strlen(terminated)};
}

static inline bool jinja_text_equal(jinja_text a, jinja_text b)
{
    return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static inline bool jinja_text_is(jinja_text text, const char *terminated)
{
    return text.length && text.bytes[0] == terminated[0] &&
           jinja_text_equal(text, jinja_text_of(terminated));
}

static inline jinja_label jinja_label_at(jinja_text text, size_t at)
{
    return text.labels ? text.labels[at] : 0;
}

/* The bytes [start, end), shared with `text`. */
static inline jinja_text jinja_text_part(jinja_text text, size_t start, size_t end)
{
    return (jinja_text){text.bytes + start, text.labels ? text.labels + start : NULL, end - start,
                        text.room};
}

/* Whether `word` is one of the space-separated `words`. */
bool jinja_text_among(jinja_text word, const char *words);

/* Decodes the character after, or before, the byte offset *at, and moves past it. */
int32_t jinja_text_next(jinja_text text, size_t *at);
int32_t jinja_text_previous(jinja_text text, size_t *at);

size_t jinja_text_count(jinja_run *run, jinja_text text); /* characters */

/* The byte offset of a character, or the length if there are too few. */
size_t jinja_text_offset(jinja_run *run, jinja_text text, size_t index);

/* Byte offsets, or JINJA_NOT_FOUND. */
size_t jinja_text_find(jinja_run *run, jinja_text text, jinja_text needle, size_t from);
size_t jinja_text_find_last(jinja_run *run, jinja_text text, jinja_text needle);

bool jinja_is_space(int32_t character); /* as Python's str.isspace */

enum { JINJA_LEFT = 1, JINJA_RIGHT = 2, JINJA_BOTH = 3 };

/* Strips white space if `characters` is NULL. */
jinja_text jinja_text_strip(jinja_run *run, jinja_text text, const jinja_text *characters,
                            int sides);

/* Takes amortised time in the shorter operand when a loop keeps extending one string. */
jinja_text jinja_text_concat(jinja_run *run, jinja_text left, jinja_text right);

/* ---- Writing. To build a string: note run->length, write, then take what follows. ---- */

void jinja_write(jinja_run *run, jinja_text text);
void jinja_write_plain(jinja_run *run, const char *terminated);
void jinja_write_labelled(jinja_run *run, const char *bytes, size_t length, jinja_label label);
void jinja_write_character(jinja_run *run, int32_t character, jinja_label label);
void jinja_write_repeated(jinja_run *run, jinja_text text, int64_t times);
jinja_text jinja_take(jinja_run *run, size_t start);
