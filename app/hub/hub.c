#include "hub/hub.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/system.h"
#include "hub/download.h"
#include "hub/preview.h"
#include "hub/record.h"
#include "hub/select.h"

typedef struct {
    hub_need need;
    bool refresh;            /* ask the hub, even if the cache is complete */
    scratch_folder *preview; /* if not NULL, receives headers in place of a download */
} hub_request;

static weir_status find_complete(const hub_cache *cache, hub_listing *listing, const hub_name *name,
                                 hub_need need, hub_model *out, weir_error *why)
{
    hub_selection selection;
    STATUS_TRY(record_read(cache, listing, why));
    STATUS_TRY(select_files(cache, listing, name->quant, need, &selection, why));
    const hub_file *missing = select_first_missing(cache, listing);
    if (missing)
        return status_fail(why, WEIR_IO, "%s is missing", missing->name);
    *out = (hub_model){
        .path = select_path(cache, &selection),
        .commit = cache->commit,
        .bytes = listing_wanted_bytes(listing),
    };
    return WEIR_OK;
}

/* A failure says in a few words what the cache lacks. */
static weir_status find_cached(hub_cache *cache, const hub_name *name, hub_need need,
                               hub_model *out, weir_error *why)
{
    if (!cache_read_ref(cache, name->revision, &cache->commit) ||
        !file_is_folder(cache_snapshot(cache).text))
        return status_fail(why, WEIR_IO, "no snapshot of %s", name->revision);
    hub_listing listing = {0};
    const weir_status status = find_complete(cache, &listing, name, need, out, why);
    listing_free(&listing);
    return status;
}

static weir_status find_on_hub(const hub_name *name, hub_request request, hub_model *out,
                               weir_error *why)
{
    hub_settings settings;
    hub_cache cache;
    STATUS_TRY(settings_read(&settings, why));
    cache_locate(&cache, settings.cache.text, name->repository);
    weir_error lack;
    if (!request.refresh && find_cached(&cache, name, request.need, out, &lack) == WEIR_OK)
        return WEIR_OK;
    if (!settings.offline)
        return request.preview ? preview_model(&settings, &cache, name, request.preview, out, why)
                               : download_model(&settings, &cache, name, request.need, out, why);
    if (request.refresh)
        return status_fail(why, WEIR_IO, "HF_HUB_OFFLINE is set; unset it to ask the hub");
    return status_fail(why, WEIR_IO,
                       "not in the cache at %s (%.*s);\nunset HF_HUB_OFFLINE to download it",
                       settings.cache.text, (int)strcspn(lack.message, ";"), lack.message);
}

static bool may_be_a_mistyped_path(const hub_name *name)
{
    char owner[NAME_MAX_REPOSITORY];
    snprintf(owner, sizeof owner, "%.*s", (int)strcspn(name->repository, "/"), name->repository);
    return file_is_folder(owner);
}

static weir_status find_model(const char *model, const char *revision, hub_request request,
                              hub_model *out, weir_error *why)
{
    if (file_exists(model)) {
        if (revision)
            fprintf(stderr, "weir: warning: --revision is not used, since %s is a path\n", model);
        *out = (hub_model){0};
        snprintf(out->path.text, sizeof out->path.text, "%s", model);
        return WEIR_OK;
    }
    if (errno == EACCES && model[0] == '/')
        return status_fail(why, WEIR_IO, "%s: permission denied; check the folders above it",
                           model);
    struct stat link;
    if (lstat(model, &link) == 0)
        return status_fail(why, WEIR_IO, "%s: a symlink that leads to no file; check its target",
                           model);
    hub_name name;
    STATUS_TRY(name_parse(model, revision, &name, why));
    const weir_status status = find_on_hub(&name, request, out, why);
    if (status != WEIR_OK)
        status_prefix(why, "%s%s%s%s", model, revision ? " at " : "", revision ? revision : "",
                      may_be_a_mistyped_path(&name)
                          ? " is no file or folder here, so it was taken for a name on the hub"
                          : "");
    /* The heap that TLS and JSON used would otherwise stay resident, under the model's ceiling. */
    system_trim_heap();
    return status;
}

weir_status hub_resolve(const char *model, const char *revision, hub_need need, file_path *out,
                        weir_error *why)
{
    hub_model found;
    STATUS_TRY(find_model(model, revision, (hub_request){.need = need}, &found, why));
    *out = found.path;
    return WEIR_OK;
}

weir_status hub_pull(const char *model, const char *revision, hub_model *out, weir_error *why)
{
    return find_model(model, revision, (hub_request){.need = HUB_WEIGHTS, .refresh = true}, out,
                      why);
}

weir_status hub_preview(const char *model, const char *revision, scratch_folder *folder,
                        hub_model *out, weir_error *why)
{
    return find_model(model, revision, (hub_request){.need = HUB_WEIGHTS, .preview = folder}, out,
                      why);
}
