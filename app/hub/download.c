#include "hub/download.h"

#include <sys/statvfs.h>

#include "base/size.h"
#include "hub/api.h"
#include "hub/blob.h"
#include "hub/record.h"
#include "hub/select.h"

typedef struct {
    http_client *client;
    hub_cache *cache;
    hub_listing listing;
    download_meter meter;
} download_job;

static bool is_pending(const download_job *job, const hub_file *file)
{
    return file->wanted && !cache_has_file(job->cache, file);
}

static weir_status check_free_space(const download_job *job, weir_error *why)
{
    uint64_t needed = 0;
    for (size_t i = 0; i < job->listing.count; i++)
        if (is_pending(job, &job->listing.files[i]))
            needed += blob_missing_bytes(job->cache, &job->listing.files[i]);
    const file_path blobs = file_join(job->cache->folder.text, "blobs");
    struct statvfs disk;
    /* Some network file systems report no size at all. */
    if (statvfs(blobs.text, &disk) != 0 || disk.f_blocks == 0)
        return WEIR_OK;
    const uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (needed <= available)
        return WEIR_OK;
    return status_fail(why, WEIR_IO,
                       "needs %s, but only %s is free at %s;\n"
                       "make room, or set HF_HOME to a folder on a larger disk",
                       size_format(needed).text, size_format(available).text, blobs.text);
}

static weir_status fetch_file(download_job *job, const hub_file *file, weir_error *why)
{
    meter_begin_file(&job->meter, file);
    weir_status status = blob_fetch(job->client, job->cache, file, &job->meter, why);
    if (status == WEIR_OK)
        status = cache_link(job->cache, file, why);
    if (status != WEIR_OK)
        status_prefix(why, "%s", file->name);
    meter_end_file(&job->meter);
    return status;
}

static weir_status fetch_pending(download_job *job, weir_error *why)
{
    const hub_file *files = job->listing.files;
    STATUS_TRY(check_free_space(job, why));
    job->meter.total_bytes = job->meter.finished_bytes;
    for (size_t i = 0; i < job->listing.count; i++)
        job->meter.total_bytes += is_pending(job, &files[i]) ? files[i].bytes : 0;
    for (size_t i = 0; i < job->listing.count; i++)
        if (is_pending(job, &files[i]))
            STATUS_TRY(fetch_file(job, &files[i], why));
    return WEIR_OK;
}

/* Files that a new commit did not change, wanted or not: other quants stay usable when the
 * revision moves on. */
static weir_status link_cached_blobs(const download_job *job, weir_error *why)
{
    for (size_t i = 0; i < job->listing.count; i++) {
        const hub_file *file = &job->listing.files[i];
        if (cache_has_blob(job->cache, file) && !cache_has_file(job->cache, file))
            STATUS_TRY(cache_link(job->cache, file, why));
    }
    return WEIR_OK;
}

static weir_status run(download_job *job, const hub_name *name, hub_need need, hub_model *out,
                       weir_error *why)
{
    hub_cache *cache = job->cache;
    hub_selection selection;
    STATUS_TRY(api_find_commit(job->client, name, &cache->commit, why));
    STATUS_TRY(api_list_files(job->client, name->repository, &cache->commit, &job->listing, why));
    STATUS_TRY(select_files(cache, &job->listing, name->quant, need, &selection, why));

    STATUS_TRY(cache_create(cache, why));
    STATUS_TRY(record_write(cache, &job->listing, why));
    STATUS_TRY(link_cached_blobs(job, why));
    if (selection.missing_index) {
        STATUS_TRY(fetch_pending(job, why));
        STATUS_TRY(select_files(cache, &job->listing, name->quant, need, &selection, why));
    }
    STATUS_TRY(fetch_pending(job, why));
    /* Last, so that an interrupted update leaves the earlier snapshot in use. */
    STATUS_TRY(cache_write_ref(cache, name->revision, why));
    *out = (hub_model){
        .path = select_path(cache, &selection),
        .commit = cache->commit,
        .bytes = listing_wanted_bytes(&job->listing),
        .downloaded_bytes = job->meter.received_bytes,
    };
    return WEIR_OK;
}

weir_status download_model(const hub_settings *settings, hub_cache *cache, const hub_name *name,
                           hub_need need, hub_model *out, weir_error *why)
{
    download_job job = {.cache = cache};
    STATUS_TRY(http_open(&job.client, settings, why));
    const weir_status status = run(&job, name, need, out, why);
    progress_clear(&job.meter.bar);
    listing_free(&job.listing);
    http_close(job.client);
    return status;
}
