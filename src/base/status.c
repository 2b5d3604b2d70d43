#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

void status_write(weir_error *why, const char *format, ...)
{
    if (!why)
        return;
    weir_error written;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(written.message, sizeof written.message, format, arguments);
    va_end(arguments);
    *why = written;
}

void status_prefix(weir_error *why, const char *format, ...)
{
    if (!why)
        return;
    weir_error prefix;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix.message, sizeof prefix.message, format, arguments);
    va_end(arguments);
    status_write(why, "%s: %s", prefix.message, why->message);
}
