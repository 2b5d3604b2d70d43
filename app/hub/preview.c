#include "hub/preview.h"

#include <stdlib.h>

#include "hub/api.h"
#include "hub/blob.h"
#include "hub/disk.h"
#include "hub/header.h"
#include "hub/select.h"

typedef struct {
    http_client *client;
    const hub_cache *kept;
    hub_cache temporary;
    hub_listing listing;
    download_meter meter;
    uint64_t header_guess;
} preview_job;

static weir_status place_file(preview_job *job, const hub_file *file, weir_error *why)
{
    const hub_cache *temporary = &job->temporary;
    file_path blob;
    if (cache_has_blob(job->kept, file) && realpath(cache_blob(job->kept, file).text, blob.text))
        return disk_replace_link(temporary->folder.text,
                                 cache_snapshot_file(temporary, file->name).text, blob.text, why);
    if (header_is_weight_file(file))
        return header_fetch(job->client, temporary, file, &job->header_guess, why);
    job->meter = (download_meter){.total_bytes = file->bytes, .file = file, .bar = job->meter.bar};
    STATUS_TRY(blob_fetch(job->client, temporary, file, &job->meter, why));
    return cache_link(temporary, file, why);
}

static weir_status place_wanted(preview_job *job, weir_error *why)
{
    size_t n_wanted = 0, n_done = 0;
    for (size_t i = 0; i < job->listing.count; i++)
        n_wanted += job->listing.files[i].wanted;
    for (size_t i = 0; i < job->listing.count; i++) {
        const hub_file *file = &job->listing.files[i];
        if (!file->wanted)
            continue;
        progress_update(&job->meter.bar, "Reading headers", (double)n_done++ / (double)n_wanted,
                        "");
        const weir_status status =
            cache_has_file(&job->temporary, file) ? WEIR_OK : place_file(job, file, why);
        if (status != WEIR_OK) {
            status_prefix(why, "%s", file->name);
            return status;
        }
    }
    return WEIR_OK;
}

static weir_status run(preview_job *job, const hub_name *name, hub_model *out, weir_error *why)
{
    hub_cache *cache = &job->temporary;
    hub_selection selection;
    STATUS_TRY(api_find_commit(job->client, name, &cache->commit, why));
    STATUS_TRY(api_list_files(job->client, name->repository, &cache->commit, &job->listing, why));
    STATUS_TRY(select_files(cache, &job->listing, name->quant, HUB_WEIGHTS, &selection, why));
    STATUS_TRY(cache_create(cache, why));
    if (selection.missing_index) {
        STATUS_TRY(place_wanted(job, why));
        STATUS_TRY(select_files(cache, &job->listing, name->quant, HUB_WEIGHTS, &selection, why));
    }
    STATUS_TRY(place_wanted(job, why));
    *out = (hub_model){.path = select_path(cache, &selection),
                       .commit = cache->commit,
                       .bytes = listing_wanted_bytes(&job->listing)};
    return WEIR_OK;
}

weir_status preview_model(const hub_settings *settings, const hub_cache *cache,
                          const hub_name *name, scratch_folder *folder, hub_model *out,
                          weir_error *why)
{
    /* On the cache's disk, so that timing the disk beside the files times the right one. */
    STATUS_TRY(scratch_open(folder, settings->cache.text, why));
    preview_job job = {.kept = cache};
    cache_locate(&job.temporary, folder->path.text, name->repository);
    STATUS_TRY(http_open(&job.client, settings, why));
    const weir_status status = run(&job, name, out, why);
    progress_clear(&job.meter.bar);
    listing_free(&job.listing);
    http_close(job.client);
    return status;
}
