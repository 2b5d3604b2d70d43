/* Making files. Each returns false with the cause in errno, since only the caller knows the remedy.
 */
#pragma once

#include "base/file.h"

/* Makes the folder that will hold a file, with any that are missing above it. */
bool file_make_parent(const char *path);

/* These make `path` in one step, from a temporary name in the `scratch` folder. */
bool file_replace(const char *scratch, const char *path, const void *bytes, size_t length);
bool file_replace_link(const char *scratch, const char *path, const char *target);
