#include "text/jinja/text.h"

#include <utf8proc.h>

/* Strings in a buffer share the bytes [start, end). One that touches either edge may grow into the
 * free space beyond it without copying, since no other string can see those bytes. */
struct jinja_text_room {
    char *bytes;
    jinja_label *labels;
    size_t start, end, capacity;
};

static bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

bool jinja_text_among(jinja_text word, const char *words)
{
    while (*words) {
        const size_t length = strcspn(words, " ");
        if (length == word.length && memcmp(words, word.bytes, length) == 0)
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

int32_t jinja_text_next(jinja_text text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text.bytes + *at;
    int32_t character = *bytes;
    const utf8proc_ssize_t width =
        character < 0x80
            ? 1
            : utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.length - *at), &character);
    *at += width > 0 ? (size_t)width : 1;
    return width > 0 ? character : 0xFFFD;
}

int32_t jinja_text_previous(jinja_text text, size_t *at)
{
    do
        --*at;
    while (*at > 0 && is_continuation(text.bytes[*at]));
    size_t start = *at;
    return jinja_text_next(text, &start);
}

size_t jinja_text_count(jinja_run *run, jinja_text text)
{
    jinja_spend_bytes(run, text.length);
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++)
        count += !is_continuation(text.bytes[at]);
    return count;
}

size_t jinja_text_offset(jinja_run *run, jinja_text text, size_t index)
{
    size_t at = 0;
    while (at < text.length && (is_continuation(text.bytes[at]) || index-- > 0))
        at++;
    jinja_spend(run, at / 8);
    return at;
}

size_t jinja_text_find(jinja_run *run, jinja_text text, jinja_text needle, size_t from)
{
    const char *found = memmem(text.bytes + from, text.length - from, needle.bytes, needle.length);
    const size_t end = found ? (size_t)(found - text.bytes) : text.length;
    jinja_spend(run, 1 + (end - from + needle.length) / 8);
    return found ? end : JINJA_NOT_FOUND;
}

size_t jinja_text_find_last(jinja_run *run, jinja_text text, jinja_text needle)
{
    for (size_t end = text.length + 1; end-- > needle.length;) {
        jinja_spend_bytes(run, needle.length);
        if (memcmp(text.bytes + end - needle.length, needle.bytes, needle.length) == 0)
            return end - needle.length;
    }
    return JINJA_NOT_FOUND;
}

bool jinja_is_space(int32_t character)
{
    if (character < 0x80)
        return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
    const utf8proc_category_t category = utf8proc_category(character);
    return character == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

static bool is_stripped(jinja_run *run, jinja_text character, const jinja_text *characters)
{
    size_t at = 0;
    jinja_spend(run, 1);
    return characters ? jinja_text_find(run, *characters, character, 0) != JINJA_NOT_FOUND
                      : jinja_is_space(jinja_text_next(character, &at));
}

jinja_text jinja_text_strip(jinja_run *run, jinja_text text, const jinja_text *characters,
                            int sides)
{
    while ((sides & JINJA_LEFT) && text.length) {
        size_t at = 0;
        jinja_text_next(text, &at);
        if (!is_stripped(run, jinja_text_part(text, 0, at), characters))
            break;
        text = jinja_text_part(text, at, text.length);
    }
    while ((sides & JINJA_RIGHT) && text.length) {
        size_t at = text.length;
        jinja_text_previous(text, &at);
        if (!is_stripped(run, jinja_text_part(text, at, text.length), characters))
            break;
        text = jinja_text_part(text, 0, at);
    }
    return text;
}

static void check_length(jinja_run *run, size_t length)
{
    if (length > JINJA_MAX_TEXT)
        jinja_refuse(run, "the text grows past the limit of %s", size_format(JINJA_MAX_TEXT).text);
}

/* The room's labels start as zeros, and each byte of it is written once. */
static void place(jinja_run *run, jinja_text_room *room, size_t at, jinja_text text)
{
    jinja_spend_bytes(run, text.length);
    memcpy(room->bytes + at, text.bytes, text.length);
    if (text.labels)
        memcpy(room->labels + at, text.labels, text.length);
}

static jinja_text text_in_room(jinja_text_room *room, size_t start, size_t length)
{
    return (jinja_text){room->bytes + start, room->labels + start, length, room};
}

static jinja_text concat_in_new_room(jinja_run *run, jinja_text left, jinja_text right)
{
    /* A string that came from a concatenation is likely to grow again, and at the same end. */
    const size_t length = left.length + right.length;
    const bool appending = left.length >= right.length;
    const jinja_text_room *old = appending ? left.room : right.room;
    size_t before = 0, after = 0;
    if (old) {
        before = appending ? size_min(old->start, length) : length;
        after = appending ? length : size_min(old->capacity - old->end, length);
    }
    jinja_text_room *room = jinja_alloc(run, 1, sizeof *room);
    room->start = before;
    room->end = before + length;
    room->capacity = before + length + after;
    room->bytes = jinja_alloc(run, room->capacity, 1);
    room->labels = jinja_alloc(run, room->capacity, sizeof *room->labels);
    place(run, room, before, left);
    place(run, room, before + left.length, right);
    return text_in_room(room, before, length);
}

jinja_text jinja_text_concat(jinja_run *run, jinja_text left, jinja_text right)
{
    if (!left.length || !right.length)
        return left.length ? left : right;
    const size_t length = left.length + right.length;
    check_length(run, length);
    jinja_text_room *room = left.room;
    if (room && left.bytes + left.length == room->bytes + room->end &&
        right.length <= room->capacity - room->end) {
        place(run, room, room->end, right);
        room->end += right.length;
        return text_in_room(room, room->end - length, length);
    }
    room = right.room;
    if (room && right.bytes == room->bytes + room->start && left.length <= room->start) {
        room->start -= left.length;
        place(run, room, room->start, left);
        return text_in_room(room, room->start, length);
    }
    return concat_in_new_room(run, left, right);
}

/* Keeps a byte free at the end, for the terminator of the finished output. */
static void reserve(jinja_run *run, size_t more)
{
    const size_t needed = run->length + more + 1;
    check_length(run, needed - 1);
    jinja_spend_bytes(run, more);
    if (needed <= run->label_capacity)
        return;
    char *bytes = mem_grow(run->budget, run->bytes, &run->byte_capacity, needed, 1);
    if (!bytes)
        jinja_fail_memory(run);
    run->bytes = bytes;
    jinja_label *labels =
        mem_grow(run->budget, run->labels, &run->label_capacity, needed, sizeof *labels);
    if (!labels)
        jinja_fail_memory(run);
    run->labels = labels;
}

void jinja_write_labelled(jinja_run *run, const char *bytes, size_t length, jinja_label label)
{
    reserve(run, length);
    memcpy(run->bytes + run->length, bytes, length);
    memset(run->labels + run->length, label, length);
    run->length += length;
}

void jinja_write(jinja_run *run, jinja_text text)
{
    jinja_write_labelled(run, text.bytes, text.length, 0);
    if (text.labels)
        memcpy(run->labels + run->length - text.length, text.labels, text.length);
}

void jinja_write_plain(jinja_run *run, const char *terminated)
{
    jinja_write(run, jinja_text_of(terminated));
}

void jinja_write_character(jinja_run *run, int32_t character, jinja_label label)
{
    if (!utf8proc_codepoint_valid(character))
        jinja_refuse(run, "U+%04X is not a character that UTF-8 can hold", (unsigned)character);
    uint8_t bytes[4];
    const size_t length = (size_t)utf8proc_encode_char(character, bytes);
    jinja_write_labelled(run, (const char *)bytes, length, label);
}

void jinja_write_repeated(jinja_run *run, jinja_text text, int64_t times)
{
    if (times <= 0 || !text.length)
        return;
    check_length(run, size_min((size_t)times, JINJA_MAX_TEXT + 1) * text.length);
    while (times--)
        jinja_write(run, text);
}

jinja_text jinja_take(jinja_run *run, size_t start)
{
    const size_t length = run->length - start;
    if (!length)
        return jinja_text_of("");
    jinja_text text = {.length = length};
    text.bytes = memcpy(jinja_alloc(run, length, 1), run->bytes + start, length);
    const jinja_label *labels = run->labels + start;
    if (labels[0] || memcmp(labels, labels + 1, length - 1) != 0)
        text.labels = memcpy(jinja_alloc(run, length, sizeof *labels), labels, length);
    run->length = start;
    return text;
}
