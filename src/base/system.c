#include "base/system.h"

#include <signal.h>
#if defined(WEIR_LINUX) && defined(__GLIBC__)
#include <malloc.h>
#define HAS_GLIBC_HEAP
#endif

#include "base/size.h"

size_t system_headroom(size_t available)
{
    return size_min(available / 8, 4 * GIB);
}

size_t system_default_ceiling(void)
{
    const size_t resident = system_resident_bytes(), available = system_available_bytes();
    return resident + available - system_headroom(available);
}

void system_trim_heap(void)
{
#ifdef HAS_GLIBC_HEAP
    malloc_trim(0);
#endif
}

void system_keep_heap_small(void)
{
#ifdef HAS_GLIBC_HEAP
    mallopt(M_ARENA_MAX, 1);              /* or each thread's arena keeps its own peak */
    mallopt(M_MMAP_THRESHOLD, 128 * KIB); /* or it rises to the largest block ever freed */
#endif
}

int system_start_thread(pthread_t *thread, void *(*start)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB); /* too small to be given a huge page */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, &attributes, start, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}
