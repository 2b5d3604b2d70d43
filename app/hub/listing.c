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
    if (hash && !name_is_hash(hash))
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

weir_status listing_add_page(hub_listing *listing, const json_object *page, bool *is_masked,
                             weir_error *why)
{
    if (!json_object_is_type(page, json_type_array))
        return status_fail(why, WEIR_BAD_FILE, "the hub's answer is not a list of files");
    for (size_t i = 0; i < json_count(page); i++) {
        const json_object *entry = json_object_array_get_idx(page, i);
        if (strcmp(json_text(entry, "type", ""), "file") != 0)
            continue;
        const json_object *large = json_member_of_type(entry, "lfs", json_type_object);
        const json_object *content = large ? large : entry;
        const char *hash = json_text(content, "oid", "");
        const size_t index = listing->count;
        const weir_status status = listing_add(listing, json_text(entry, "path", ""),
                                               json_integer(content, "size", -1), hash, why);
        if (status != WEIR_OK) {
            *is_masked = hash[0] == '*';
            return status;
        }
        if (index < listing->count)
            listing->files[index].in_lfs = large != NULL;
    }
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
