#include "hub/listing.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"

/* Small enough that the sizes of a full listing add up without overflow. */
#define MAX_FILE_BYTES (INT64_MAX / LISTING_MAX_FILES)

static bool is_printable(const char *name)
{
    for (; *name; name++)
        if (iscntrl((unsigned char)*name))
            return false;
    return true;
}

weir_status listing_add(hub_listing *listing, const char *name, int64_t bytes, const char *hash,
                        weir_error *why)
{
    /* Git allows such names, no model needs one, and a terminal would obey it. */
    if (!is_printable(name))
        return WEIR_OK;
    if (!name_stays_inside(name))
        return status_fail(why, WEIR_BAD_FILE, "the listing has the unsafe file name '%s'", name);
    if (hash && !name_is_hash(hash, SHA1_DIGITS) && !name_is_hash(hash, SHA256_DIGITS))
        return status_fail(why, WEIR_BAD_FILE, "the listing has no valid hash for %s", name);
    if (bytes < 0 || bytes > MAX_FILE_BYTES)
        return status_fail(why, WEIR_BAD_FILE, "the listing has no valid size for %s", name);
    if (listing->count == LISTING_MAX_FILES)
        return status_fail(why, WEIR_UNSUPPORTED, "the listing has more than %d files",
                           LISTING_MAX_FILES);

    hub_file *files =
        mem_grow(NULL, listing->files, &listing->capacity, listing->count + 1, sizeof *files);
    if (!files)
        return status_no_memory(why, "the list of files");
    listing->files = files;
    hub_file file = {.name = mem_copy_text(NULL, name, strlen(name)), .bytes = (uint64_t)bytes};
    if (!file.name)
        return status_no_memory(why, "the list of files");
    if (hash)
        memcpy(file.hash, hash, strlen(hash) + 1);
    files[listing->count++] = file;
    return WEIR_OK;
}

hub_file *listing_find(const hub_listing *listing, const char *name)
{
    for (size_t i = 0; i < listing->count; i++)
        if (!strcmp(listing->files[i].name, name))
            return &listing->files[i];
    return NULL;
}

uint64_t listing_wanted_bytes(const hub_listing *listing)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < listing->count; i++)
        bytes += listing->files[i].wanted ? listing->files[i].bytes : 0;
    return bytes;
}

void listing_free(hub_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        mem_free(listing->files[i].name);
    mem_free(listing->files);
    *listing = (hub_listing){0};
}
