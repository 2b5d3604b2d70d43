#include "base/file_write.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

bool file_make_parent(const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        file_path folder;
        snprintf(folder.text, sizeof folder.text, "%.*s", (int)(slash - path + 1), path);
        if (!file_is_folder(folder.text) && mkdir(folder.text, 0777) != 0 && errno != EEXIST)
            return false;
    }
    return true;
}

/* Containers that share a cache can share a process id too, so the time is part of the name. */
static file_path temporary_path(const char *scratch)
{
    char name[64];
    snprintf(name, sizeof name, ".%ld-%" PRIu64 ".tmp", (long)getpid(),
             (uint64_t)(clock_seconds() * 1e9));
    return file_join(scratch, name);
}

static bool move_into_place(bool written, const char *temporary, const char *path)
{
    if (written && rename(temporary, path) == 0)
        return true;
    const int cause = errno;
    unlink(temporary);
    errno = cause;
    return false;
}

bool file_replace(const char *scratch, const char *path, const void *bytes, size_t length)
{
    const file_path temporary = temporary_path(scratch);
    FILE *stream = file_make_parent(path) ? fopen(temporary.text, "wxe") : NULL;
    if (!stream)
        return false;
    const bool written = fwrite(bytes, 1, length, stream) == length;
    return move_into_place(fclose(stream) == 0 && written, temporary.text, path);
}

bool file_replace_link(const char *scratch, const char *path, const char *target)
{
    const file_path temporary = temporary_path(scratch);
    return file_make_parent(path) &&
           move_into_place(symlink(target, temporary.text) == 0, temporary.text, path);
}
