/* Warnings that arise on the reading thread, kept until the caller's thread can pass them on. */
#pragma once

#include <stdatomic.h>

#include "base/status.h"

enum { NOTICES_MAX = 16 }; /* in a model's life; each has one cause, which gives it once */

/* One thread at a time adds, and one takes. */
typedef struct {
    weir_error messages[NOTICES_MAX];
    atomic_size_t n_added;
    size_t n_taken;
} store_notices;

#define notices_add(notices, ...)                                                                  \
    do {                                                                                           \
        if ((notices)->n_added < NOTICES_MAX) {                                                    \
            status_write(&(notices)->messages[(notices)->n_added], __VA_ARGS__);                   \
            (notices)->n_added++;                                                                  \
        }                                                                                          \
    } while (0)

/* NULL if there is no new one. */
static inline const char *notices_take(store_notices *notices)
{
    return notices->n_taken < notices->n_added ? notices->messages[notices->n_taken++].message
                                               : NULL;
}
