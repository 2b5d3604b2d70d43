/* What any other system says. Where that is less than Linux would, these err on the safe side. */
#include "base/system.h"

#ifndef WEIR_LINUX
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/size.h"

size_t system_cpu_quota(void)
{
    return SIZE_MAX;
}

/* Nothing says how much of the memory in use would give way, so half is left to the others. */
size_t system_available_bytes(void)
{
    const long pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? (size_t)pages / 2 * (size_t)sysconf(_SC_PAGESIZE) : 4 * GIB;
}

size_t system_resident_bytes(void)
{
    system_trim_heap();
    return system_peak_resident_bytes();
}

size_t system_peak_resident_bytes(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (size_t)usage.ru_maxrss * KIB : 0;
}

/* A bare name is a program's argv[0], which says nothing of its folder. */
bool system_own_file(char path[PATH_MAX])
{
    static const char anchor;
    Dl_info own;
    return dladdr(&anchor, &own) && strchr(own.dli_fname, '/') && realpath(own.dli_fname, path);
}

#ifdef __aarch64__
bool system_has_dot_products(void)
{
#ifdef __ARM_FEATURE_DOTPROD /* the whole build was told so */
    return true;
#else
    return false;
#endif
}
#endif

#endif
