#include "support/shortage.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "support/testing.h"

enum { WATCHED_DESCRIPTORS = 128 };

static atomic_long n_left, n_refused;
static atomic_bool is_lasting, counts_blocks;

static atomic_long n_blocks, mapped_bytes, n_threads;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks; /* a search tree of addresses, since free also takes the C library's blocks */

void shortage_begin(long nth, bool lasting)
{
    n_refused = 0;
    is_lasting = lasting;
    n_left = nth;
}

long shortage_end(void)
{
    is_lasting = false;
    n_left = 0;
    return n_refused;
}

shortage_holdings shortage_count(void)
{
    counts_blocks = true;
    shortage_holdings held = {n_blocks, mapped_bytes, n_threads, 0};
    for (int descriptor = 0; descriptor < WATCHED_DESCRIPTORS; descriptor++)
        held.descriptors += fcntl(descriptor, F_GETFD) >= 0;
    return held;
}

void shortage_require_no_leak(shortage_holdings before)
{
    const shortage_holdings after = shortage_count();
    REQUIRE(after.blocks == before.blocks);
    REQUIRE(after.mapped_bytes == before.mapped_bytes);
    REQUIRE(after.threads == before.threads);
    REQUIRE(after.descriptors == before.descriptors);
}

static bool refuses(void)
{
    if (!(is_lasting && n_refused > 0) && !(n_left > 0 && --n_left == 0))
        return false;
    n_refused++;
    errno = ENOMEM;
    return true;
}

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *note_block(void *block)
{
    if (!block || !counts_blocks)
        return block;
    pthread_mutex_lock(&blocks_lock);
    n_blocks += tsearch(block, &blocks, compare_addresses) != NULL;
    pthread_mutex_unlock(&blocks_lock);
    return block;
}

/* real_NAME is the system's function, and short_NAME what the program calls in its place. */
#define WRAPPED(name)                                                                              \
    __typeof__(name) real_##name __asm__("__real_" #name), short_##name __asm__("__wrap_" #name)

WRAPPED(posix_memalign);
int short_posix_memalign(void **out, size_t alignment, size_t bytes)
{
    const int error = refuses() ? ENOMEM : real_posix_memalign(out, alignment, bytes);
    if (!error)
        note_block(*out);
    return error;
}

WRAPPED(calloc);
void *short_calloc(size_t count, size_t size)
{
    return refuses() ? NULL : note_block(real_calloc(count, size));
}

WRAPPED(free);
void short_free(void *block)
{
    if (counts_blocks) {
        pthread_mutex_lock(&blocks_lock);
        n_blocks -= tdelete(block, &blocks, compare_addresses) != NULL;
        pthread_mutex_unlock(&blocks_lock);
    }
    real_free(block);
}

WRAPPED(mmap);
void *short_mmap(void *at, size_t bytes, int protection, int flags, int descriptor, off_t offset)
{
    void *start =
        refuses() ? MAP_FAILED : real_mmap(at, bytes, protection, flags, descriptor, offset);
    if (start != MAP_FAILED)
        mapped_bytes += (long)bytes;
    return start;
}

WRAPPED(munmap);
int short_munmap(void *start, size_t bytes)
{
    mapped_bytes -= (long)bytes;
    return real_munmap(start, bytes);
}

WRAPPED(pthread_create);
int short_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                         void *(*start)(void *), void *argument)
{
    const int error = refuses() ? EAGAIN : real_pthread_create(thread, attributes, start, argument);
    n_threads += error == 0;
    return error;
}

WRAPPED(pthread_join);
int short_pthread_join(pthread_t thread, void **result)
{
    n_threads--;
    return real_pthread_join(thread, result);
}

WRAPPED(fopen);
FILE *short_fopen(const char *path, const char *mode)
{
    return refuses() ? NULL : real_fopen(path, mode);
}

WRAPPED(fdopen);
FILE *short_fdopen(int descriptor, const char *mode)
{
    return refuses() ? NULL : real_fdopen(descriptor, mode);
}

WRAPPED(opendir);
DIR *short_opendir(const char *path)
{
    return refuses() ? NULL : real_opendir(path);
}

WRAPPED(scandir);
int short_scandir(const char *path, struct dirent ***entries, int (*keeps)(const struct dirent *),
                  int (*compare)(const struct dirent **, const struct dirent **))
{
    return refuses() ? -1 : real_scandir(path, entries, keeps, compare);
}

WRAPPED(newlocale);
locale_t short_newlocale(int categories, const char *name, locale_t base)
{
    return refuses() ? (locale_t)0 : real_newlocale(categories, name, base);
}
