#include "base/strbuf.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Lengthens the string, and returns where the new bytes go. */
static char *extend(strbuf *buffer, size_t length)
{
    char *bytes = buffer->failed ? NULL
                                 : mem_grow(buffer->budget, buffer->bytes, &buffer->capacity,
                                            buffer->length + length + 1, 1);
    if (!bytes) {
        buffer->failed = true;
        return NULL;
    }
    buffer->bytes = bytes;
    buffer->length += length;
    bytes[buffer->length] = '\0';
    return bytes + buffer->length - length;
}

void strbuf_append(strbuf *buffer, const void *bytes, size_t length)
{
    char *end = extend(buffer, length);
    if (end && length)
        memcpy(end, bytes, length);
}

void strbuf_append_text(strbuf *buffer, const char *text)
{
    strbuf_append(buffer, text, strlen(text));
}

void strbuf_printf(strbuf *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = extend(buffer, length);
    if (!end)
        return;
    va_start(arguments, format);
    vsnprintf(end, length + 1, format, arguments);
    va_end(arguments);
}

void strbuf_truncate(strbuf *buffer, size_t length)
{
    if (length >= buffer->length)
        return;
    buffer->length = length;
    buffer->bytes[length] = '\0';
}

void strbuf_free(strbuf *buffer)
{
    mem_free(buffer->bytes);
    *buffer = (strbuf){.budget = buffer->budget};
}
