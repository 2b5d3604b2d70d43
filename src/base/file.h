/* Reading files: whole text files, and extents of weight files. */
#pragma once

#include <stdio.h>

#include "base/status.h"
#include "base/strbuf.h"

/* The seam that every read of a weight file passes, where tests inject faults. */
typedef struct {
    /* Takes a read's result, a byte count or -errno, and returns the one to act on. */
    long (*after_read)(void *context, long result);
    void *context;
    bool refuse_uring;
    double hang_seconds; /* if not 0, the wait after which a mirror counts as hung */
} file_faults;

typedef struct {
    char *path;
    int descriptor;
    uint64_t bytes;
    const file_faults *faults; /* may be NULL */
    uint64_t modified;         /* nanoseconds, when it was opened */
    uint64_t inode, changed;   /* which, unlike that time, no copy of the file shares */
    bool had_name;             /* some file systems count no links */
} file_handle;

typedef struct {
    const file_handle *file;
    uint64_t offset, bytes;
} file_extent;

/* Opens a regular file, through symlinks. file_close also takes a zeroed handle. */
weir_status file_open(file_handle *out, mem_budget *budget, const char *path,
                      const file_faults *faults, weir_error *why);
void file_close(file_handle *file);

/* Reads exactly `bytes`, through the page cache. Threads may share a handle. */
weir_status file_read(const file_handle *file, uint64_t offset, size_t bytes, void *out,
                      weir_error *why);

/* Fails if the file has been written to, replaced or deleted since it was opened. Call it after a
 * read, to know that the bytes were the model's. */
weir_status file_check_unchanged(const file_handle *file, weir_error *why);

/* Passes one read's result through the seam. */
long file_read_result(const file_handle *file, long result);

/* The failure for a result of 0 (the file ended) or -errno. */
weir_status file_read_failure(const file_handle *file, long result, weir_error *why);

/* Appends a whole file or stream to `out`, less a leading byte order mark, and refuses more than
 * `limit` bytes. On success out->bytes is not NULL. */
weir_status file_read_text(const char *path, size_t limit, strbuf *out, weir_error *why);
weir_status file_read_stream(FILE *stream, const char *name, size_t limit, strbuf *out,
                             weir_error *why);

/* Fails if a file's first bytes are a Git LFS pointer, saved in place of the content. */
weir_status file_refuse_pointer(const char *path, const void *start, size_t length,
                                weir_error *why);

bool file_exists(const char *path);
bool file_is_folder(const char *path);

typedef struct {
    char text[4096];
} file_path;

/* "folder/name". A result that is too long is empty, and so names no file. */
file_path file_join(const char *folder, const char *name);

const char *file_base_name(const char *path);
bool file_has_suffix(const char *path, const char *suffix);
