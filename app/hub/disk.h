/* The file operations that the cache is built from. */
#pragma once

#include "base/file.h"

/* The size of a regular file, through symlinks, or -1. */
int64_t disk_file_bytes(const char *path);

/* Describes errno, after a failure to write `path`. */
weir_status disk_write_failure(const char *path, weir_error *why);

/* Writes all of `bytes` at an offset of an open file, which `path` names in a failure. */
weir_status disk_write_at(int descriptor, const char *path, uint64_t offset, const void *bytes,
                          size_t length, weir_error *why);

/* Makes a folder, or the one that will hold a file, with any that are missing above it. */
weir_status disk_make_folder(const char *path, weir_error *why);
weir_status disk_make_parent(const char *path, weir_error *why);

/* These make `path` in one step, from a temporary name in the `scratch` folder. */
weir_status disk_replace_text(const char *scratch, const char *path, const char *text,
                              weir_error *why);
weir_status disk_replace_link(const char *scratch, const char *path, const char *target,
                              weir_error *why);

/* Receives a name relative to the folder that is being read. */
typedef weir_status (*disk_visit)(void *context, const char *name, weir_error *why);

/* Visit, in order, a folder's entries, or the files at any depth below it. Hidden names are left
 * out, and a folder that cannot be read is empty. */
weir_status disk_list(const char *folder, disk_visit visit, void *context, weir_error *why);
weir_status disk_walk(const char *folder, disk_visit visit, void *context, weir_error *why);
