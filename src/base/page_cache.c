#include "base/page_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef WEIR_LINUX

/* Where this fails, ext4 would take O_DIRECT and go on filling the cache. Few file systems say, and
 * only from Linux 6.1. */
static bool takes_unit(int descriptor)
{
#ifdef STATX_DIOALIGN
    struct statx info;
    if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &info) == 0 &&
        info.stx_mask & STATX_DIOALIGN)
        return info.stx_dio_offset_align && info.stx_dio_offset_align <= PAGE_CACHE_DIRECT_UNIT &&
               info.stx_dio_mem_align <= PAGE_CACHE_DIRECT_UNIT;
#endif
    (void)descriptor;
    return true;
}

bool page_cache_bypass(int descriptor)
{
    return takes_unit(descriptor) && fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
}

/* FUSE tells its server of the flag only on opening. */
int page_cache_reopen_direct(const file_handle *file)
{
    char name[32]; /* the path may have come to name another file */
    snprintf(name, sizeof name, "/proc/self/fd/%d", file->descriptor);
    return takes_unit(file->descriptor) ? open(name, O_RDONLY | O_CLOEXEC | O_DIRECT) : -1;
}

#else

bool page_cache_bypass(int descriptor)
{
    (void)descriptor;
    return false;
}

int page_cache_reopen_direct(const file_handle *file)
{
    (void)file;
    return -1;
}

#endif

bool page_cache_refused(long result)
{
    return result == -EINVAL || result == -EOPNOTSUPP;
}

#ifdef POSIX_FADV_NORMAL /* an optional part of POSIX */
#define ADVISE(extent, advice)                                                                     \
    posix_fadvise((extent).file->descriptor, (off_t)(extent).offset, (off_t)(extent).bytes, advice)
#else
#define ADVISE(extent, advice) (void)(extent)
#endif

void page_cache_expect(file_extent extent)
{
    ADVISE(extent, POSIX_FADV_WILLNEED);
}

void page_cache_forget(file_extent extent)
{
    ADVISE(extent, POSIX_FADV_DONTNEED);
}
