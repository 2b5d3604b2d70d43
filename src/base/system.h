/* What the machine, and the control groups that the process is in, have to give. Whatever systems
 * answer differently is in both system_linux.c and system_posix.c. */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* How many cores' time the process may take, rounded up. SIZE_MAX if there is no limit. */
size_t system_cpu_quota(void);

/* What the process could take without pushing others out, and how much of that it should leave. */
size_t system_available_bytes(void);
size_t system_headroom(size_t available);

/* What it holds, and what it could take but for that headroom. */
size_t system_default_ceiling(void);

/* The process's resident memory now, after the heap has returned what it can, and at its peak. */
size_t system_resident_bytes(void);
size_t system_peak_resident_bytes(void);

/* Returns the heap's free pages to the system, where the C library can. */
void system_trim_heap(void);

/* Has the heap hold on to less, for the whole process. Call it before starting a thread. */
void system_keep_heap_small(void);

/* The shared library that holds this code, or else the program, with symlinks resolved. */
bool system_own_file(char path[PATH_MAX]);

#ifdef __aarch64__
bool system_has_dot_products(void); /* the CPU cannot be asked itself */
#endif

/* The most stack that a thread of the library touches. */
#define SYSTEM_STACK_IN_USE ((size_t)128 << 10)

/* Starts a thread that takes no signals. Returns an errno value. */
int system_start_thread(pthread_t *thread, void *(*start)(void *), void *argument);
