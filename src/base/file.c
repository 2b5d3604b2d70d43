#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/size.h"

static weir_status open_failure(const char *path, weir_error *why)
{
    if (errno == ENOMEM)
        return status_no_memory(why, path);
    return status_fail(why, WEIR_IO, "%s: cannot open it: %s; %s", path, strerror(errno),
                       errno == EMFILE ? "raise `ulimit -n`"
                                       : "check the path and its permissions");
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

weir_status file_open(file_handle *out, mem_budget *budget, const char *path,
                      const file_faults *faults, weir_error *why)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for ever. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return open_failure(path, why);
    struct stat info;
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode) ||
        fcntl(descriptor, F_SETFL, 0) != 0) {
        close(descriptor);
        return status_fail(why, WEIR_BAD_FILE, "%s: not a regular file; name the model's own file",
                           path);
    }
    char *name = mem_copy_text(budget, path, strlen(path));
    if (!name) {
        close(descriptor);
        return status_no_memory(why, path);
    }
    *out = (file_handle){name,
                         descriptor,
                         (uint64_t)info.st_size,
                         faults,
                         nanoseconds(info.st_mtim),
                         info.st_ino,
                         nanoseconds(info.st_ctim),
                         info.st_nlink > 0};
    return WEIR_OK;
}

void file_close(file_handle *file)
{
    if (file->path)
        close(file->descriptor);
    mem_free(file->path);
    *file = (file_handle){0};
}

weir_status file_check_unchanged(const file_handle *file, weir_error *why)
{
    struct stat info;
    if (fstat(file->descriptor, &info) != 0)
        return file_read_failure(file, -errno, why);
    if ((uint64_t)info.st_size < file->bytes)
        return file_read_failure(file, 0, why);
    if (nanoseconds(info.st_mtim) == file->modified && (info.st_nlink > 0 || !file->had_name))
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: the file was changed, replaced or deleted while in use; start again",
                       file->path);
}

long file_read_result(const file_handle *file, long result)
{
    const file_faults *faults = file->faults;
    return faults && faults->after_read ? faults->after_read(faults->context, result) : result;
}

weir_status file_read_failure(const file_handle *file, long result, weir_error *why)
{
    if (result == 0)
        return status_fail(why, WEIR_BAD_FILE, "%s: the file is truncated; download it again",
                           file->path);
    return status_fail(why, WEIR_IO, "%s: cannot read it: %s; check the disk", file->path,
                       strerror((int)-result));
}

weir_status file_read(const file_handle *file, uint64_t offset, size_t bytes, void *out,
                      weir_error *why)
{
    for (size_t done = 0; done < bytes;) {
        const long count =
            pread(file->descriptor, (char *)out + done, bytes - done, (off_t)(offset + done));
        const long result = file_read_result(file, count < 0 ? -errno : count);
        if (result > 0)
            done += (size_t)result;
        else if (result != -EINTR && result != -EAGAIN)
            return file_read_failure(file, result, why);
    }
    return WEIR_OK;
}

weir_status file_read_stream(FILE *stream, const char *name, size_t limit, strbuf *out,
                             weir_error *why)
{
    char piece[16 * KIB];
    size_t total = 0;
    do {
        const size_t count = fread(piece, 1, sizeof piece, stream);
        if (ferror(stream))
            return status_fail(why, WEIR_IO, "%s: cannot read it: %s", name, strerror(errno));
        const size_t mark = total == 0 && count >= 3 && !memcmp(piece, "\xEF\xBB\xBF", 3) ? 3 : 0;
        total += count;
        if (total > limit)
            return status_fail(why, WEIR_UNSUPPORTED,
                               "%s: larger than the limit of %s; use a smaller file", name,
                               size_format(limit).text);
        strbuf_append(out, piece + mark, count - mark);
    } while (!feof(stream) && !out->failed);
    return out->failed ? status_no_memory(why, name) : WEIR_OK;
}

weir_status file_read_text(const char *path, size_t limit, strbuf *out, weir_error *why)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return open_failure(path, why);
    const weir_status status = file_read_stream(stream, path, limit, out, why);
    fclose(stream);
    return status;
}

weir_status file_refuse_pointer(const char *path, const void *start, size_t length, weir_error *why)
{
    static const char pointer[] = "version https://git-lfs";
    if (length < strlen(pointer) || memcmp(start, pointer, strlen(pointer)) != 0)
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: a Git LFS pointer, not the file itself; run `git lfs pull` there, or "
                       "use `weir pull`",
                       path);
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

file_path file_join(const char *folder, const char *name)
{
    file_path path;
    const char *slash = file_has_suffix(folder, "/") ? "" : "/";
    if ((size_t)snprintf(path.text, sizeof path.text, "%s%s%s", folder, slash, name) >=
        sizeof path.text)
        path.text[0] = '\0';
    return path;
}

const char *file_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool file_has_suffix(const char *path, const char *suffix)
{
    const size_t length = strlen(path), tail = strlen(suffix);
    return length >= tail && strcasecmp(path + length - tail, suffix) == 0;
}
