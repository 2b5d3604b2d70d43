/* Turns a MODEL argument into a local path, through the Hugging Face hub's cache. */
#pragma once

#include "base/file.h"
#include "hub/name.h"
#include "hub/scratch.h"

typedef enum {
    HUB_TOKENIZER, /* only what tokenizing needs */
    HUB_WEIGHTS,
} hub_need;

/* A path that exists stands for itself. owner/name[:QUANT] comes from the cache if it is complete
 * there, with no network, and is downloaded otherwise. `revision` may be NULL. */
weir_status hub_resolve(const char *model, const char *revision, hub_need need, file_path *out,
                        weir_error *why);

typedef struct {
    file_path path;
    hub_commit commit;         /* empty if MODEL was a path, and then the counts are 0 */
    uint64_t bytes;            /* of the files that the model needs */
    uint64_t downloaded_bytes; /* by this call */
} hub_model;

/* Like hub_resolve for the weights, but always asks the hub where the revision is now. */
weir_status hub_pull(const char *model, const char *revision, hub_model *out, weir_error *why);

/* Like hub_resolve for the weights, but downloads none. If the cache lacks any, the path leads to
 * a stand-in that has only their headers, in `folder`. Close that afterwards, on failure too. */
weir_status hub_preview(const char *model, const char *revision, scratch_folder *folder,
                        hub_model *out, weir_error *why);
