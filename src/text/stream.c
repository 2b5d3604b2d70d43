#include "text/stream.h"

#include <string.h>

static const char replacement[] = "\xEF\xBF\xBD";

/* 0 for a byte that starts no character. */
static size_t character_length(uint8_t lead)
{
    return lead < 0x80   ? 1
           : lead < 0xC2 ? 0
           : lead < 0xE0 ? 2
           : lead < 0xF0 ? 3
           : lead < 0xF5 ? 4
                         : 0;
}

/* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
static bool continues(const text_stream *stream, uint8_t byte)
{
    const uint8_t lead = stream->n_partial == 1 ? stream->partial[0] : 0;
    const uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

static void replace_partial(text_stream *stream)
{
    strbuf_append_text(&stream->held, replacement);
    stream->n_partial = 0;
}

static void take_byte(text_stream *stream, uint8_t byte)
{
    if (stream->n_partial && !continues(stream, byte))
        replace_partial(stream);
    stream->partial[stream->n_partial++] = byte;
    const size_t length = character_length(stream->partial[0]);
    if (length == 0) {
        replace_partial(stream);
    } else if (stream->n_partial == length) {
        strbuf_append(&stream->held, stream->partial, length);
        stream->n_partial = 0;
    }
}

/* How many bytes at the start of a stop string the text has. */
static size_t shared_length(const char *stop, const char *text, size_t length)
{
    size_t shared = 0;
    while (shared < length && stop[shared] && stop[shared] == text[shared])
        shared++;
    return shared;
}

/* Where the first stop string starts; failing that, with `open`, where one might be starting. */
static size_t safe_length(text_stream *stream, bool open)
{
    const strbuf *held = &stream->held;
    size_t safe = held->length;
    for (size_t at = 0; at < held->length; at++) {
        if ((held->bytes[at] & 0xC0) == 0x80)
            continue;
        const size_t left = held->length - at;
        for (size_t i = 0; i < stream->n_stops; i++) {
            const size_t shared = shared_length(stream->stops[i], held->bytes + at, left);
            if (shared && !stream->stops[i][shared]) {
                stream->stopped = stream->stops[i];
                return at;
            }
            safe = open && shared == left && at < safe ? at : safe;
        }
    }
    return safe;
}

static void give_out(text_stream *stream, bool open)
{
    strbuf *held = &stream->held;
    const size_t length = safe_length(stream, open);
    if (length == 0)
        return;
    if (stream->sink && !stream->sink(stream->context, held->bytes, length))
        stream->cancelled = true;
    memmove(held->bytes, held->bytes + length, held->length - length);
    strbuf_truncate(held, held->length - length);
}

void stream_push(text_stream *stream, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        take_byte(stream, (uint8_t)bytes[i]);
    give_out(stream, true);
}

bool stream_finish(text_stream *stream)
{
    if (!stream->stopped && !stream->cancelled) {
        if (stream->n_partial)
            replace_partial(stream);
        give_out(stream, false);
    }
    const bool whole = !stream->held.failed;
    strbuf_free(&stream->held);
    return whole;
}
