#include "hub/disk.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_write.h"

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

weir_status disk_write_at(int descriptor, const char *path, uint64_t offset, const void *bytes,
                          size_t length, weir_error *why)
{
    for (size_t done = 0; done < length;) {
        const ssize_t count =
            pwrite(descriptor, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return disk_write_failure(path, why);
        done += count < 0 ? 0 : (size_t)count;
    }
    return WEIR_OK;
}

weir_status disk_make_parent(const char *path, weir_error *why)
{
    return file_make_parent(path) ? WEIR_OK : disk_write_failure(path, why);
}

weir_status disk_make_folder(const char *path, weir_error *why)
{
    return disk_make_parent(file_join(path, "").text, why);
}

weir_status disk_replace_text(const char *scratch, const char *path, const char *text,
                              weir_error *why)
{
    return file_replace(scratch, path, text, strlen(text)) ? WEIR_OK
                                                           : disk_write_failure(path, why);
}

weir_status disk_replace_link(const char *scratch, const char *path, const char *target,
                              weir_error *why)
{
    return file_replace_link(scratch, path, target) ? WEIR_OK : disk_write_failure(path, why);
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
