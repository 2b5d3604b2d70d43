/* A record is trees/COMMIT.json in huggingface_hub's format:
 *
 *   {"format_version": 1, "files": {NAME: {"size": N, "blob_id": SHA1, "lfs_sha256": SHA256}}}
 *
 * Weir writes its own as COMMIT.weir.json. Under the first name it would make an offline
 * snapshot_download refuse the snapshot for lacking the files that Weir has no use for. */
#include "hub/record.h"

#include <string.h>

#include "base/json.h"
#include "base/size.h"
#include "hub/disk.h"

enum { FORMAT_VERSION = 1 };
static const char own_suffix[] = ".weir.json";

static file_path record_path(const hub_cache *cache, const char *suffix)
{
    char name[sizeof "trees/" + sizeof cache->commit.hex + sizeof own_suffix];
    snprintf(name, sizeof name, "trees/%s%s", cache->commit.hex, suffix);
    return file_join(cache->folder.text, name);
}

weir_status record_write(const hub_cache *cache, const hub_listing *listing, weir_error *why)
{
    json_object *record = json_object_new_object(), *files = json_object_new_object();
    json_object_object_add(record, "format_version", json_object_new_int(FORMAT_VERSION));
    json_object_object_add(record, "files", files);
    for (size_t i = 0; i < listing->count; i++) {
        const hub_file *file = &listing->files[i];
        json_object *entry = json_object_new_object();
        json_object_object_add(entry, "size", json_object_new_int64((int64_t)file->bytes));
        json_object_object_add(entry, file->in_lfs ? "lfs_sha256" : "blob_id",
                               json_object_new_string(file->hash));
        json_object_object_add(files, file->name, entry);
    }
    const weir_status status =
        disk_replace_text(cache->folder.text, record_path(cache, own_suffix).text,
                          json_object_to_json_string(record), why);
    json_object_put(record);
    return status;
}

static weir_status add_recorded_files(const json_object *record, hub_listing *out)
{
    json_object *files = json_member_of_type(record, "files", json_type_object);
    if (!files || json_integer(record, "format_version", 0) != FORMAT_VERSION)
        return WEIR_BAD_FILE;
    json_object_object_foreach(files, name, entry)
    {
        const char *hash = json_text(entry, "lfs_sha256", json_text(entry, "blob_id", ""));
        STATUS_TRY(listing_add(out, name, json_integer(entry, "size", -1), hash, NULL));
    }
    return WEIR_OK;
}

/* A damaged record is as good as none. */
static bool read_record(const char *path, hub_listing *out)
{
    json_object *record = NULL;
    const bool valid = !json_parse_file(path, &record, NULL) && !add_recorded_files(record, out);
    json_object_put(record);
    if (!valid)
        listing_free(out);
    return valid;
}

typedef struct {
    const hub_cache *cache;
    hub_listing *listing;
} snapshot_reader;

static weir_status add_present_file(void *context, const char *name, weir_error *why)
{
    const snapshot_reader *reader = context;
    const int64_t bytes = disk_file_bytes(cache_snapshot_file(reader->cache, name).text);
    /* A link whose blob is gone still says that the commit has such a file. */
    return listing_add(reader->listing, name, bytes < 0 ? 0 : bytes, NULL, why);
}

static weir_status infer_listing(const hub_cache *cache, hub_listing *out, weir_error *why)
{
    snapshot_reader reader = {cache, out};
    STATUS_TRY(disk_walk(cache_snapshot(cache).text, add_present_file, &reader, why));
    const char *const expected[] = {"config.json", "tokenizer_config.json",
                                    listing_find(out, "tiktoken.model") ? "tiktoken.model"
                                                                        : "tokenizer.json"};
    /* huggingface_hub leaves an empty file here for each name that the hub does not have. */
    const file_path absent =
        file_join(file_join(cache->folder.text, ".no_exist").text, cache->commit.hex);
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        if (!listing_find(out, expected[i]) &&
            !file_exists(file_join(absent.text, expected[i]).text))
            STATUS_TRY(listing_add(out, expected[i], 0, NULL, why));
    return WEIR_OK;
}

weir_status record_read(const hub_cache *cache, hub_listing *out, weir_error *why)
{
    if (read_record(record_path(cache, own_suffix).text, out) ||
        read_record(record_path(cache, ".json").text, out))
        return WEIR_OK;
    return infer_listing(cache, out, why);
}
