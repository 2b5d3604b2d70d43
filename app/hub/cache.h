/* The layout of the cache, which huggingface_hub shares:
 *
 *   models--OWNER--NAME/blobs/HASH             a file's content; HASH.incomplete on the way
 *                       refs/REVISION          the commit of a branch or tag
 *                       snapshots/COMMIT/FILE  a relative symlink to a blob
 *   .locks/models--OWNER--NAME/HASH.lock       held with flock while that blob is written
 *   CACHEDIR.TAG                               tells backup programs to leave the cache out
 *
 * Everything appears by a rename, so a reader needs no lock. */
#pragma once

#include "base/file.h"
#include "hub/listing.h"

typedef struct {
    char repository[NAME_MAX_REPOSITORY];
    file_path folder, locks, tag;
    hub_commit commit; /* the snapshot in use */
} hub_cache;

/* Touches nothing on disk, and leaves the commit empty. */
void cache_locate(hub_cache *out, const char *root, const char *repository);

/* The inverse, for an entry of the root. Fails if that is not a model's folder. */
bool cache_recognise(hub_cache *out, const char *root, const char *entry);

/* A commit stands for itself. Fails if the cache does not know the revision. */
bool cache_read_ref(const hub_cache *cache, const char *revision, hub_commit *out);
weir_status cache_write_ref(const hub_cache *cache, const char *revision, weir_error *why);

file_path cache_snapshot(const hub_cache *cache);
file_path cache_snapshot_file(const hub_cache *cache, const char *name);
file_path cache_blob(const hub_cache *cache, const hub_file *file);
file_path cache_partial_blob(const hub_cache *cache, const hub_file *file);

/* Whether the file is there, with its listed size. */
bool cache_has_file(const hub_cache *cache, const hub_file *file);
bool cache_has_blob(const hub_cache *cache, const hub_file *file);

/* Makes the folders that a download writes in, and fails if they cannot hold symlinks. */
weir_status cache_create(const hub_cache *cache, weir_error *why);

/* Renames a partial blob that is open, whole and verified. */
weir_status cache_publish_blob(const hub_cache *cache, const hub_file *file, int descriptor,
                               weir_error *why);

/* Puts a blob into the snapshot, under the file's name. */
weir_status cache_link(const hub_cache *cache, const hub_file *file, weir_error *why);

/* Takes the lock of a file's blob, which closing *descriptor releases. Unless told to wait, it
 * gives -1 there if another process has the lock. */
weir_status cache_lock(const hub_cache *cache, const hub_file *file, bool wait, int *descriptor,
                       weir_error *why);
