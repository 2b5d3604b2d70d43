/* Reading past the system's cache of files, and advising it. Each may do nothing, which costs only
 * speed. */
#pragma once

#include "base/file.h"

/* A direct read's offset, length and address are multiples of this. */
enum { PAGE_CACHE_DIRECT_UNIT = MEM_PAGE };

/* Makes a descriptor's reads and writes direct. False if its file cannot have them in that unit.
 * Some devices say so only at the first read: see page_cache_refused. */
bool page_cache_bypass(int descriptor);

/* A second descriptor of the same file, whose reads are direct; or -1. */
int page_cache_reopen_direct(const file_handle *file);

/* Whether a direct read's result, a count or -errno, says that it should be made buffered. */
bool page_cache_refused(long result);

/* These bytes will soon be read; and will not be read again. */
void page_cache_expect(file_extent extent);
void page_cache_forget(file_extent extent);
