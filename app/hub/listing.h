/* The files of one commit of a repository. */
#pragma once

#include "base/json.h"
#include "hub/name.h"

enum { LISTING_MAX_FILES = 100000 };

typedef struct {
    char *name; /* relative to the snapshot, and never outside it */
    uint64_t bytes;
    /* Names the blob: the SHA-256 of a file in Git LFS, or else Git's own hash of it. Empty for a
     * file that is known only from a snapshot. */
    char hash[SHA256_DIGITS + 1];
    bool in_lfs; /* known only in a listing from the hub */
    bool wanted;
} hub_file;

/* Start from {0}. */
typedef struct {
    hub_file *files;
    size_t count, capacity;
} hub_listing;

/* Refuses a name or a hash that is unsafe in a path. `hash` is NULL if it is not known. */
weir_status listing_add(hub_listing *listing, const char *name, int64_t bytes, const char *hash,
                        weir_error *why);

/* Adds the files on a page of the hub's tree route. Anyone may list a gated model, but its hashes
 * are then masked, and that failure sets *is_masked. */
weir_status listing_add_page(hub_listing *listing, const json_object *page, bool *is_masked,
                             weir_error *why);

/* Returns NULL if there is no such file. */
hub_file *listing_find(const hub_listing *listing, const char *name);

uint64_t listing_wanted_bytes(const hub_listing *listing);
void listing_free(hub_listing *listing);
