#include "engine/prompt_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "base/file_write.h"
#include "base/size.h"

#define LABEL "model"
#define PARTIAL "partial-"
#define NANOSECONDS UINT64_C(1000000000)
enum {
    KEY_DIGITS = 32,
    MOST_FILES = 65536,         /* which bounds the time and memory of a scan */
    CLOCK_SLACK_SECONDS = 3600, /* a file from further in the future counts as the oldest */
    ABANDONED_SECONDS = 600, /* without a write, after which a partial file has lost its writer */
};

static const char *const kind_names[ENTRY_KINDS] = {"pages", "window", "state"};

file_path prompt_folder_path(const char *root, XXH128_hash_t key)
{
    char name[KEY_DIGITS + 1];
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64, key.high64, key.low64);
    return file_join(root, name);
}

file_path prompt_entry_path(const char *folder, const prompt_entry *entry)
{
    char name[96];
    snprintf(name, sizeof name, "%s-%zu-%016" PRIx64 "%016" PRIx64, kind_names[entry->kind],
             entry->length, entry->hash.high64, entry->hash.low64);
    return file_join(folder, name);
}

static bool is_key(const char *text)
{
    return strspn(text, "0123456789abcdef") == KEY_DIGITS && !text[KEY_DIGITS];
}

static bool parse_name(const char *name, prompt_entry *out)
{
    const size_t n_letters = strcspn(name, "-");
    for (out->kind = 0; out->kind < ENTRY_KINDS; out->kind++)
        if (strlen(kind_names[out->kind]) == n_letters &&
            !strncmp(name, kind_names[out->kind], n_letters))
            break;
    if (out->kind == ENTRY_KINDS || !name[n_letters])
        return false;
    char *end, high[KEY_DIGITS / 2 + 1] = "";
    out->length = strtoull(name + n_letters + 1, &end, 10);
    if (out->length == 0 || *end != '-' || !is_key(end + 1))
        return false;
    memcpy(high, end + 1, KEY_DIGITS / 2);
    out->hash.high64 = strtoull(high, NULL, 16);
    out->hash.low64 = strtoull(end + 1 + KEY_DIGITS / 2, NULL, 16);
    return true;
}

bool prompt_folder_is_private(const char *root)
{
    struct stat facts;
    return stat(root, &facts) == 0 && S_ISDIR(facts.st_mode) && facts.st_uid == geteuid() &&
           !(facts.st_mode & (S_IRWXG | S_IRWXO));
}

FILE *prompt_folder_begin(const char *folder, file_path *partial)
{
    *partial = file_join(folder, PARTIAL "XXXXXX");
    const int descriptor = mkostemp(partial->text, O_CLOEXEC);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!stream && descriptor >= 0) {
        close(descriptor);
        unlink(partial->text);
    }
    return stream;
}

bool prompt_folder_end(FILE *stream, const char *partial, const char *path, bool whole)
{
    int cause = errno;
    const bool closed = fclose(stream) == 0;
    if (whole && closed && rename(partial, path) == 0)
        return true;
    cause = whole ? errno : cause;
    unlink(partial);
    errno = cause;
    return false;
}

bool prompt_folder_make(const char *root, const char *folder, const char *model_path)
{
    if (!file_make_parent(root) || (mkdir(root, S_IRWXU) != 0 && errno != EEXIST))
        return false;
    if (!prompt_folder_is_private(root)) {
        errno = EPERM;
        return false;
    }
    if (mkdir(folder, S_IRWXU) != 0 && errno != EEXIST)
        return false;
    const file_path label = file_join(folder, LABEL);
    if (file_exists(label.text))
        return true;
    file_path partial;
    FILE *stream = prompt_folder_begin(folder, &partial);
    return stream &&
           prompt_folder_end(stream, partial.text, label.text, fputs(model_path, stream) >= 0);
}

void prompt_folder_visit(const char *folder,
                         void (*visit)(void *context, const prompt_entry *entry), void *context)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    prompt_entry entry;
    for (const struct dirent *item; (item = readdir(listing));)
        if (parse_name(item->d_name, &entry))
            visit(context, &entry);
    closedir(listing);
}

/* ---- Every model's files ---- */

typedef struct {
    uint64_t used, bytes; /* nanoseconds; as it counts */
    size_t length;        /* 0 for a partial file */
} stored_file;

typedef struct {
    bool (*keeps)(void *context, const stored_file *file);
    void (*after_model)(void *context, const char *folder); /* may be NULL */
    void *context;
    int failure; /* the errno of a file that could not be removed */
} folder_sweep;

/* Returns whether it removed the last of the model's files. */
static bool sweep_model(const char *folder, folder_sweep *sweep)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    size_t n_left = 0, n_removed = 0;
    for (const struct dirent *item; (item = readdir(listing));) {
        prompt_entry entry = {0};
        struct stat facts;
        if ((strncmp(item->d_name, PARTIAL, strlen(PARTIAL)) != 0 &&
             !parse_name(item->d_name, &entry)) ||
            fstatat(dirfd(listing), item->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        const uint64_t used =
            (uint64_t)facts.st_mtim.tv_sec * NANOSECONDS + (uint64_t)facts.st_mtim.tv_nsec;
        const stored_file file = {facts.st_mtim.tv_sec > time(NULL) + CLOCK_SLACK_SECONDS ? 0
                                                                                          : used,
                                  prompt_folder_cost((uint64_t)facts.st_size), entry.length};
        if (sweep->keeps(sweep->context, &file))
            n_left++;
        else if (unlinkat(dirfd(listing), item->d_name, 0) == 0 || errno == ENOENT)
            n_removed++;
        else
            sweep->failure = errno;
    }
    closedir(listing);
    return n_removed > 0 && n_left == 0;
}

/* False, with the cause in errno, if the root cannot be read or a file cannot be removed. */
static bool sweep_models(const char *root, folder_sweep sweep)
{
    DIR *listing = opendir(root);
    if (!listing)
        return errno == ENOENT;
    for (const struct dirent *item; (item = readdir(listing));) {
        if (!is_key(item->d_name))
            continue;
        const file_path folder = file_join(root, item->d_name);
        if (sweep_model(folder.text, &sweep)) {
            unlink(file_join(folder.text, LABEL).text);
            rmdir(folder.text);
        }
        if (sweep.after_model)
            sweep.after_model(sweep.context, folder.text);
    }
    closedir(listing);
    errno = sweep.failure;
    return sweep.failure == 0;
}

typedef struct {
    mem_budget *budget;
    stored_file *files;
    size_t count, capacity;
    uint64_t bytes, abandoned_before;
} file_census;

static bool count_file(void *context, const stored_file *file)
{
    file_census *census = context;
    if (file->length == 0 && file->used < census->abandoned_before)
        return false;
    stored_file *files = mem_grow(census->budget, census->files, &census->capacity,
                                  census->count + 1, sizeof *files);
    census->bytes += file->bytes;
    if (files) {
        census->files = files;
        files[census->count++] = *file;
    }
    return true;
}

static int least_recent_first(const void *a, const void *b)
{
    const stored_file *x = a, *y = b;
    return (x->used > y->used) - (x->used < y->used);
}

static bool is_used_after(void *context, const stored_file *file)
{
    return file->used > *(const uint64_t *)context;
}

uint64_t prompt_folder_trim(const char *root, mem_budget *budget, uint64_t limit, room_request need)
{
    file_census census = {.budget = budget,
                          .abandoned_before =
                              ((uint64_t)time(NULL) - ABANDONED_SECONDS) * NANOSECONDS};
    sweep_models(root, (folder_sweep){.keeps = count_file, .context = &census});
    struct statvfs disk;
    if (statvfs(root, &disk) == 0)
        limit = size_min(limit, (census.bytes + (uint64_t)disk.f_bavail * disk.f_frsize) / 2);
    if (census.count)
        qsort(census.files, census.count, sizeof *census.files, least_recent_first);
    size_t n_removed = 0;
    while (need.least_limit <= limit && n_removed < census.count &&
           census.files[n_removed].used < need.since &&
           (census.bytes + need.bytes > limit || census.count - n_removed > MOST_FILES))
        census.bytes -= census.files[n_removed++].bytes;
    if (n_removed)
        sweep_models(root, (folder_sweep){.keeps = is_used_after,
                                          .context = &census.files[n_removed - 1].used});
    mem_free(census.files);
    return need.least_limit <= limit ? limit - size_min(limit, census.bytes) : 0;
}

typedef struct {
    weir_cache_entry entry;
    weir_cache_sink sink;
    void *context;
} folder_listing;

static bool add_to_listing(void *context, const stored_file *file)
{
    weir_cache_entry *entry = &((folder_listing *)context)->entry;
    entry->bytes += file->bytes;
    entry->files++;
    entry->longest_tokens = size_max(entry->longest_tokens, file->length);
    entry->last_used = size_max(entry->last_used, file->used / NANOSECONDS);
    return true;
}

static void report_model(void *context, const char *folder)
{
    folder_listing *listing = context;
    strbuf label = {0};
    const file_path path = file_join(folder, LABEL);
    struct stat facts;
    const bool named = stat(path.text, &facts) == 0 && S_ISREG(facts.st_mode) &&
                       file_read_text(path.text, sizeof path, &label, NULL) == WEIR_OK;
    listing->entry.model = named ? label.bytes : "";
    listing->entry.folder = folder;
    if (listing->entry.files)
        listing->sink(listing->context, &listing->entry);
    listing->entry = (weir_cache_entry){0};
    strbuf_free(&label);
}

weir_status weir_cache_list(const char *cache_folder, weir_cache_sink sink, void *context,
                            weir_error *error)
{
    const file_path root = file_join(cache_folder, PROMPT_ROOT);
    folder_listing listing = {.sink = sink, .context = context};
    if (sweep_models(root.text, (folder_sweep){add_to_listing, report_model, &listing, 0}))
        return WEIR_OK;
    return status_fail(error, WEIR_IO, "cannot read %s: %s; check --cache-dir", root.text,
                       strerror(errno));
}

weir_status weir_cache_clear(const char *cache_folder, weir_error *error)
{
    const file_path root = file_join(cache_folder, PROMPT_ROOT);
    uint64_t never = UINT64_MAX;
    if (sweep_models(root.text, (folder_sweep){.keeps = is_used_after, .context = &never}))
        return WEIR_OK;
    return status_fail(error, WEIR_IO, "cannot clear %s: %s; check --cache-dir", root.text,
                       strerror(errno));
}
