/* Failures travel as a status, with a message beside it. */
#pragma once

#include "weir.h"

/* `why` may be NULL in both. The arguments may point into the message that is being replaced. */
void status_write(weir_error *why, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Puts "TEXT: " before the message, to name the file or item that a callee did not know. */
void status_prefix(weir_error *why, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets the message and yields `status`. A macro, so that analysers see which value comes back. */
#define status_fail(why, status, ...) (status_write((why), __VA_ARGS__), (status))

#define status_no_memory(why, what)                                                                \
    status_fail((why), WEIR_NO_MEMORY, "out of memory for %s; raise --memory", (what))

/* Returns a failure to the caller. Only for functions that hold nothing to release. */
#define STATUS_TRY(call)                                                                           \
    do {                                                                                           \
        const weir_status tried = (call);                                                          \
        if (tried != WEIR_OK)                                                                      \
            return tried;                                                                          \
    } while (0)
