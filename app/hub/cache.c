#include "hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_write.h"
#include "base/size.h"
#include "hub/disk.h"

/* A lock file stays, and the other members of a group that shares the cache must open it. */
enum { LOCK_MODE = 0664 };

static const char model_prefix[] = "models--";

void cache_locate(hub_cache *out, const char *root, const char *repository)
{
    const size_t owner = strcspn(repository, "/");
    char entry[sizeof model_prefix + NAME_MAX_REPOSITORY];
    snprintf(entry, sizeof entry, "%s%.*s--%s", model_prefix, (int)owner, repository,
             repository + owner + 1);
    *out = (hub_cache){
        .folder = file_join(root, entry),
        .locks = file_join(file_join(root, ".locks").text, entry),
        .tag = file_join(root, "CACHEDIR.TAG"),
    };
    snprintf(out->repository, sizeof out->repository, "%s", repository);
}

bool cache_recognise(hub_cache *out, const char *root, const char *entry)
{
    if (strncmp(entry, model_prefix, strlen(model_prefix)) != 0)
        return false;
    const char *owner = entry + strlen(model_prefix), *separator = strstr(owner, "--");
    if (!separator)
        return false;
    file_path repository;
    snprintf(repository.text, sizeof repository.text, "%.*s/%s", (int)(separator - owner), owner,
             separator + 2);
    if (!name_is_repository(repository.text))
        return false;
    cache_locate(out, root, repository.text);
    return true;
}

static file_path in_section(const hub_cache *cache, const char *section, const char *name)
{
    return file_join(file_join(cache->folder.text, section).text, name);
}

bool cache_read_ref(const hub_cache *cache, const char *revision, hub_commit *out)
{
    if (name_parse_commit(revision, out))
        return true;
    strbuf text = {0};
    bool known = !file_read_text(in_section(cache, "refs", revision).text, KIB, &text, NULL);
    if (known) {
        strbuf_truncate(&text, strcspn(text.bytes, "\r\n"));
        known = name_parse_commit(text.bytes, out);
    }
    strbuf_free(&text);
    return known;
}

weir_status cache_write_ref(const hub_cache *cache, const char *revision, weir_error *why)
{
    hub_commit known;
    if (cache_read_ref(cache, revision, &known) && !strcmp(known.hex, cache->commit.hex))
        return WEIR_OK;
    return disk_replace_text(cache->folder.text, in_section(cache, "refs", revision).text,
                             cache->commit.hex, why);
}

file_path cache_snapshot(const hub_cache *cache)
{
    return in_section(cache, "snapshots", cache->commit.hex);
}

file_path cache_snapshot_file(const hub_cache *cache, const char *name)
{
    return file_join(cache_snapshot(cache).text, name);
}

file_path cache_blob(const hub_cache *cache, const hub_file *file)
{
    return in_section(cache, "blobs", file->hash);
}

file_path cache_partial_blob(const hub_cache *cache, const hub_file *file)
{
    char name[sizeof file->hash + sizeof ".incomplete"];
    snprintf(name, sizeof name, "%s.incomplete", file->hash);
    return in_section(cache, "blobs", name);
}

bool cache_has_file(const hub_cache *cache, const hub_file *file)
{
    return disk_file_bytes(cache_snapshot_file(cache, file->name).text) == (int64_t)file->bytes;
}

bool cache_has_blob(const hub_cache *cache, const hub_file *file)
{
    return disk_file_bytes(cache_blob(cache, file).text) == (int64_t)file->bytes;
}

/* Otherwise an exFAT drive would fail only once the first file had arrived. */
static weir_status check_symlinks(const hub_cache *cache, weir_error *why)
{
    const file_path trial = file_join(cache->locks.text, "trial-link");
    if (!file_replace_link(cache->locks.text, trial.text, "nothing") &&
        (errno == EPERM || errno == ENOTSUP || errno == ENOSYS))
        return status_fail(why, WEIR_IO,
                           "%s cannot hold symlinks, which the cache needs;\nset HF_HOME to a "
                           "folder on another file system, or use `hf download --local-dir`",
                           cache->folder.text);
    unlink(trial.text);
    return WEIR_OK;
}

weir_status cache_create(const hub_cache *cache, weir_error *why)
{
    /* huggingface_hub reports a model without a snapshots folder as damaged. */
    STATUS_TRY(disk_make_folder(file_join(cache->folder.text, "snapshots").text, why));
    STATUS_TRY(disk_make_folder(file_join(cache->folder.text, "blobs").text, why));
    STATUS_TRY(disk_make_folder(cache->locks.text, why));
    /* The Cache Directory Tagging Specification fixes this line. A download can do without it. */
    static const char signature[] = "Signature: 8a477f597d28d172789f06886806bc55\n";
    if (!file_exists(cache->tag.text))
        file_replace(cache->folder.text, cache->tag.text, signature, strlen(signature));
    return check_symlinks(cache, why);
}

weir_status cache_publish_blob(const hub_cache *cache, const hub_file *file, int descriptor,
                               weir_error *why)
{
    const file_path partial = cache_partial_blob(cache, file);
    struct stat verified, named;
    if (fstat(descriptor, &verified) == 0 && lstat(partial.text, &named) == 0 &&
        verified.st_ino == named.st_ino)
        return rename(partial.text, cache_blob(cache, file).text) == 0
                   ? WEIR_OK
                   : disk_write_failure(partial.text, why);
    /* Where locks do nothing, another process may have finished first, or begun a new file. */
    if (cache_has_blob(cache, file))
        return WEIR_OK;
    return status_fail(why, WEIR_IO, "%s was removed during the download; try again", partial.text);
}

weir_status cache_link(const hub_cache *cache, const hub_file *file, weir_error *why)
{
    strbuf target = {0};
    for (const char *slash = strchr(file->name, '/'); slash; slash = strchr(slash + 1, '/'))
        strbuf_append_text(&target, "../");
    strbuf_printf(&target, "../../blobs/%s", file->hash);
    const file_path path = cache_snapshot_file(cache, file->name);
    const weir_status status =
        target.failed ? status_no_memory(why, file->name)
                      : disk_replace_link(cache->folder.text, path.text, target.bytes, why);
    strbuf_free(&target);
    return status;
}

weir_status cache_lock(const hub_cache *cache, const hub_file *file, bool wait, int *descriptor,
                       weir_error *why)
{
    char name[sizeof file->hash + sizeof ".lock"];
    snprintf(name, sizeof name, "%s.lock", file->hash);
    const file_path path = file_join(cache->locks.text, name);
    for (;;) {
        const int lock = open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, LOCK_MODE);
        if (lock < 0)
            return disk_write_failure(path.text, why);
        fchmod(lock, LOCK_MODE); /* whatever the umask; it fails on another user's file */
        /* Where the file system has no locks, the download goes ahead without one. */
        const int error = flock(lock, LOCK_EX | (wait ? 0 : LOCK_NB)) == 0 ? 0 : errno;
        /* Python's filelock may delete the file as it lets go, and then this lock guards nothing.
         */
        struct stat info;
        const bool deleted = fstat(lock, &info) == 0 && info.st_nlink == 0;
        if (error != EWOULDBLOCK && error != EINTR && !deleted) {
            *descriptor = lock;
            return WEIR_OK;
        }
        close(lock);
        if (error == EWOULDBLOCK) {
            *descriptor = -1;
            return WEIR_OK;
        }
    }
}
