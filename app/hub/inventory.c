#include "hub/inventory.h"

#include <string.h>

#include "hub/disk.h"
#include "hub/quant.h"
#include "hub/record.h"
#include "hub/select.h"

typedef struct {
    const char *root;
    inventory_visit visit;
    void *context;
    hub_cache cache; /* the repository being read */
    size_t n_refs;
} cache_scan;

/* The files are selected as hub_resolve selects them, so a name that is listed opens this path. */
static void report_if_complete(const cache_scan *scan, hub_listing *listing, const char *revision,
                               const char *quant)
{
    const hub_cache *cache = &scan->cache;
    hub_selection selection;
    if (select_files(cache, listing, quant, HUB_WEIGHTS, &selection, NULL) != WEIR_OK ||
        select_first_missing(cache, listing))
        return;
    if (selection.gguf && !quant)
        return; /* the default quant is reported under its own name */
    file_path name;
    snprintf(name.text, sizeof name.text, "%s%s%s", cache->repository, quant ? ":" : "",
             quant ? quant : "");
    const file_path path = select_path(cache, &selection);
    const inventory_model model = {
        .name = name.text,
        .revision = strcmp(revision, "main") != 0 ? revision : NULL,
        .path = path.text,
        .bytes = listing_wanted_bytes(listing),
    };
    scan->visit(scan->context, &model);
}

static weir_status scan_revision(void *context, const char *revision, weir_error *why)
{
    cache_scan *scan = context;
    if (!cache_read_ref(&scan->cache, revision, &scan->cache.commit))
        return WEIR_OK;
    scan->n_refs++;
    hub_listing listing = {0};
    const weir_status status = record_read(&scan->cache, &listing, why);
    if (status == WEIR_OK) {
        report_if_complete(scan, &listing, revision, NULL);
        for (size_t i = 0; i < listing.count; i++) {
            const hub_file *file = &listing.files[i];
            if (quant_is_model(file->name) && cache_has_file(&scan->cache, file))
                report_if_complete(scan, &listing, revision, quant_name(&listing, file).text);
        }
    }
    listing_free(&listing);
    /* One damaged snapshot should not hide the others. */
    return status == WEIR_NO_MEMORY ? status : WEIR_OK;
}

static weir_status scan_repository(void *context, const char *entry, weir_error *why)
{
    cache_scan *scan = context;
    if (!cache_recognise(&scan->cache, scan->root, entry))
        return WEIR_OK;
    const char *folder = scan->cache.folder.text;
    scan->n_refs = 0;
    STATUS_TRY(disk_walk(file_join(folder, "refs").text, scan_revision, scan, why));
    /* A model that was pulled by commit has no ref. Where there are refs, the snapshots without
     * one are mostly earlier states of a branch, and would only repeat it. */
    if (scan->n_refs)
        return WEIR_OK;
    return disk_list(file_join(folder, "snapshots").text, scan_revision, scan, why);
}

weir_status inventory_scan(const hub_settings *settings, inventory_visit visit, void *context,
                           weir_error *why)
{
    cache_scan scan = {.root = settings->cache.text, .visit = visit, .context = context};
    return disk_list(scan.root, scan_repository, &scan, why);
}
