#include "hub/disk.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

int64_t disk_file_bytes(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : -1;
}

weir_status disk_write_failure(const char *path, weir_error *why)
{
    return status_fail(why, WEIR_IO,
                       "cannot write %s: %s; check that disk, or set HF_HOME to another folder",
                       path, strerror(errno));
}

weir_status disk_make_parent(const char *path, weir_error *why)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        file_path folder;
        snprintf(folder.text, sizeof folder.text, "%.*s", (int)(slash - path + 1), path);
        if (!file_is_folder(folder.text) && mkdir(folder.text, 0777) != 0 && errno != EEXIST)
            return disk_write_failure(folder.text, why);
    }
    return WEIR_OK;
}

weir_status disk_make_folder(const char *path, weir_error *why)
{
    return disk_make_parent(file_join(path, "").text, why);
}

/* Containers that share a cache can share a process id too, so the time is part of the name. */
static file_path temporary_path(const char *scratch)
{
    char name[64];
    snprintf(name, sizeof name, ".%ld-%" PRIu64 ".tmp", (long)getpid(),
             (uint64_t)(clock_seconds() * 1e9));
    return file_join(scratch, name);
}

static weir_status move_into_place(bool written, const char *temporary, const char *path,
                                   weir_error *why)
{
    if (written && rename(temporary, path) == 0)
        return WEIR_OK;
    const weir_status status = disk_write_failure(path, why);
    unlink(temporary);
    return status;
}

weir_status disk_replace_text(const char *scratch, const char *path, const char *text,
                              weir_error *why)
{
    STATUS_TRY(disk_make_parent(path, why));
    const file_path temporary = temporary_path(scratch);
    FILE *stream = fopen(temporary.text, "wxe");
    if (!stream)
        return disk_write_failure(path, why);
    const bool written = fputs(text, stream) >= 0;
    return move_into_place(fclose(stream) == 0 && written, temporary.text, path, why);
}

weir_status disk_replace_link(const char *scratch, const char *path, const char *target,
                              weir_error *why)
{
    STATUS_TRY(disk_make_parent(path, why));
    const file_path temporary = temporary_path(scratch);
    return move_into_place(symlink(target, temporary.text) == 0, temporary.text, path, why);
}

weir_status disk_list(const char *folder, disk_visit visit, void *context, weir_error *why)
{
    struct dirent **entries = NULL;
    const int n_entries = scandir(folder, &entries, NULL, alphasort);
    weir_status status = WEIR_OK;
    for (int i = 0; i < n_entries; i++) {
        if (status == WEIR_OK && entries[i]->d_name[0] != '.')
            status = visit(context, entries[i]->d_name, why);
        free(entries[i]);
    }
    free(entries);
    return status;
}

typedef struct {
    const char *folder; /* the one being listed */
    size_t root_length; /* of the prefix that visitors do not see */
    disk_visit visit;
    void *context;
} folder_walk;

static weir_status walk_entry(void *context, const char *name, weir_error *why)
{
    folder_walk walk = *(const folder_walk *)context;
    const file_path path = file_join(walk.folder, name);
    struct stat info;
    if (lstat(path.text, &info) != 0)
        return WEIR_OK;
    if (!S_ISDIR(info.st_mode))
        return walk.visit(walk.context, path.text + walk.root_length, why);
    walk.folder = path.text;
    return disk_list(path.text, walk_entry, &walk, why);
}

weir_status disk_walk(const char *folder, disk_visit visit, void *context, weir_error *why)
{
    folder_walk walk = {folder, strlen(file_join(folder, "").text), visit, context};
    return disk_list(folder, walk_entry, &walk, why);
}
