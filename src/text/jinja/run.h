/* One compilation or render: its memory, its limits and its way out.
 *
 * Almost any operation on a value can raise, as in Python. So a run owns all that is allocated
 * during it, and a failure jumps straight back to jinja_protect. No code beneath that call may hold
 * a resource of its own. */
#pragma once

#include <setjmp.h>

#include "text/jinja/jinja.h"

typedef struct jinja_chunk jinja_chunk;

/* A point in a run's allocations. */
typedef struct {
    jinja_chunk *chunk;
    size_t used; /* bytes of that chunk */
    size_t n_escapes;
} jinja_mark;

typedef struct {
    mem_budget *budget;
    jinja_mark top;
    jinja_chunk *spare; /* saves a loop from mapping and unmapping a chunk at every turn */
    size_t held_bytes;

    /* The output. Strings are built at its end and then cut off, so it doubles as a stack. */
    char *bytes;
    jinja_label *labels;
    size_t length, byte_capacity, label_capacity;

    size_t n_steps, max_steps;
    int depth, line;
    weir_status status;
    weir_error *why;
    jmp_buf on_failure;
} jinja_run;

/* Calls `work` in the C locale, and returns how it ended. */
weir_status jinja_protect(jinja_run *run, void (*work)(jinja_run *run, void *context),
                          void *context);
void jinja_run_free(jinja_run *run);

_Noreturn void jinja_fail(jinja_run *run, weir_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void jinja_fail_memory(jinja_run *run);

/* The first is for what jinja2 rejects too; the second for limits and missing features. */
#define jinja_raise(run, ...) jinja_fail((run), WEIR_BAD_ARGUMENT, __VA_ARGS__)
#define jinja_refuse(run, ...) jinja_fail((run), WEIR_UNSUPPORTED, __VA_ARGS__)

/* Zeroed, and never NULL. */
void *jinja_alloc(jinja_run *run, size_t count, size_t size) __attribute__((returns_nonnull));

/* Frees all that was allocated since `mark` was copied from run->top, unless some of it escaped. */
void jinja_release(jinja_run *run, jinja_mark mark);

/* Call this on storing a pointer in an object that may be older than it. */
static inline void jinja_note_escape(jinja_run *run)
{
    run->top.n_escapes++;
}

static inline void jinja_spend(jinja_run *run, size_t n_steps)
{
    run->n_steps += n_steps;
    if (run->n_steps > run->max_steps)
        jinja_refuse(run, "rendering takes more than the limit of %zu steps", run->max_steps);
}

/* For bytes that are copied or compared in bulk. */
static inline void jinja_spend_bytes(jinja_run *run, size_t bytes)
{
    jinja_spend(run, 1 + bytes / 32);
}

/* Every recursion at render time passes through this pair, which bounds the C stack. */
static inline void jinja_enter(jinja_run *run)
{
    jinja_spend(run, 1);
    if (++run->depth > JINJA_MAX_DEPTH)
        jinja_refuse(run, "recursion goes deeper than the limit of %d levels", JINJA_MAX_DEPTH);
}

static inline void jinja_leave(jinja_run *run)
{
    run->depth--;
}
