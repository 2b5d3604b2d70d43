#include "text/jinja/run.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/poison.h"

#define CHUNK_BYTES (63 * KIB) /* leaves room for the headers in a whole number of pages */

struct jinja_chunk {
    jinja_chunk *older;
    size_t capacity;
    char bytes[];
};

static weir_status catch_failure(jinja_run *run, void (*work)(jinja_run *, void *), void *context)
{
    if (setjmp(run->on_failure) == 0)
        work(run, context);
    return run->status;
}

weir_status jinja_protect(jinja_run *run, void (*work)(jinja_run *run, void *context),
                          void *context)
{
    /* The host's locale must not reach decimal points or the names of months. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return status_no_memory(run->why, "the chat template");
    const locale_t hosts = uselocale(plain);
    const weir_status status = catch_failure(run, work, context);
    uselocale(hosts);
    freelocale(plain);
    return status;
}

void jinja_fail(jinja_run *run, weir_status status, const char *format, ...)
{
    weir_error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.message, sizeof cause.message, format, arguments);
    va_end(arguments);
    run->status = run->line ? status_fail(run->why, status, "line %d: %s", run->line, cause.message)
                            : status_fail(run->why, status, "%s", cause.message);
    longjmp(run->on_failure, 1);
}

void jinja_fail_memory(jinja_run *run)
{
    run->status = status_no_memory(run->why, "the chat template");
    longjmp(run->on_failure, 1);
}

static void push_chunk(jinja_run *run, size_t bytes)
{
    const size_t capacity = size_max(bytes, CHUNK_BYTES);
    if (capacity > JINJA_MAX_MEMORY - run->held_bytes)
        jinja_refuse(run, "the template's values take more than the limit of %s",
                     size_format(JINJA_MAX_MEMORY).text);
    jinja_chunk *chunk = run->spare;
    if (chunk && capacity == CHUNK_BYTES)
        run->spare = NULL;
    else if (!(chunk = mem_alloc(run->budget, 1, sizeof *chunk + capacity)))
        jinja_fail_memory(run);
    chunk->older = run->top.chunk;
    chunk->capacity = capacity;
    ASAN_POISON_MEMORY_REGION(chunk->bytes, capacity);
    run->held_bytes += capacity;
    run->top.chunk = chunk;
    run->top.used = 0;
}

static void pop_chunk(jinja_run *run)
{
    jinja_chunk *chunk = run->top.chunk;
    run->top.chunk = chunk->older;
    run->held_bytes -= chunk->capacity;
    ASAN_POISON_MEMORY_REGION(chunk->bytes, chunk->capacity);
    if (!run->spare && chunk->capacity == CHUNK_BYTES)
        run->spare = chunk;
    else
        mem_free(chunk);
}

void *jinja_alloc(jinja_run *run, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > JINJA_MAX_MEMORY)
        bytes = JINJA_MAX_MEMORY + 1;
    const size_t padded = size_round_up(bytes, sizeof(int64_t));
    if (!run->top.chunk || padded > run->top.chunk->capacity - run->top.used)
        push_chunk(run, padded);
    jinja_spend_bytes(run, bytes);
    char *block = run->top.chunk->bytes + run->top.used;
    run->top.used += padded;
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    /* A chunk of its own is fresh, and the pages of it that are never written cost nothing. */
    return padded > CHUNK_BYTES ? block : memset(block, 0, bytes);
}

void jinja_release(jinja_run *run, jinja_mark mark)
{
    if (mark.n_escapes != run->top.n_escapes)
        return;
    while (run->top.chunk != mark.chunk)
        pop_chunk(run);
    run->top = mark;
    if (mark.chunk)
        ASAN_POISON_MEMORY_REGION(mark.chunk->bytes + mark.used, mark.chunk->capacity - mark.used);
}

void jinja_run_free(jinja_run *run)
{
    while (run->top.chunk)
        pop_chunk(run);
    mem_free(run->spare);
    mem_free(run->bytes);
    mem_free(run->labels);
}
