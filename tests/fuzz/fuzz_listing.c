/* A hub's listing, from its JSON to the files that it makes in the cache, and the program's other
 * small parsers. The first byte chooses among them. Nothing here uses the network. */
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/size.h"
#include "cli/input.h"
#include "cli/npy.h"
#include "fuzz/harness.h"
#include "hub/disk.h"
#include "hub/quant.h"
#include "hub/record.h"
#include "hub/response.h"
#include "hub/select.h"
#include "hub/settings.h"

enum { MOST_WRITTEN_FILES = 8, OPEN_FOLDERS = 16 };

/* Ends the first line of *rest, and steps past it. */
static char *take_line(char **rest)
{
    char *line = *rest, *end = line + strcspn(line, "\n");
    *rest = end + (*end != '\0');
    *end = '\0';
    return line;
}

static bool is_below(const char *path, const char *folder)
{
    const size_t length = strlen(folder);
    return !strncmp(path, folder, length) && path[length] == '/' && path[length + 1] &&
           !strstr(path + length, "/../") && !file_has_suffix(path, "/..");
}

static hub_cache locate(const char *repository)
{
    hub_cache cache;
    cache_locate(&cache, file_join(fuzz_folder(), "cache").text, repository);
    REQUIRE(name_parse_commit("0123456789012345678901234567890123456789", &cache.commit));
    return cache;
}

/* ---- Listings ---- */

static void check_paths(const hub_cache *cache, const hub_listing *listing)
{
    const file_path blobs = file_join(cache->folder.text, "blobs"),
                    snapshot = cache_snapshot(cache);
    for (size_t i = 0; i < listing->count; i++) {
        const hub_file *file = &listing->files[i];
        REQUIRE(is_below(cache_snapshot_file(cache, file->name).text, snapshot.text));
        REQUIRE(is_below(cache_blob(cache, file).text, blobs.text) && !strchr(file->hash, '/'));
        REQUIRE(is_below(cache_partial_blob(cache, file).text, blobs.text));
    }
}

static bool check_selection(const hub_cache *cache, hub_listing *listing, const char *quant,
                            hub_need need, hub_selection *selection)
{
    weir_error why = {""};
    if (select_files(cache, listing, quant, need, selection, &why) != WEIR_OK) {
        REQUIRE(why.message[0]);
        return false;
    }
    REQUIRE(is_below(select_path(cache, selection).text, cache->folder.text));
    REQUIRE(listing_wanted_bytes(listing) <= INT64_MAX);
    const hub_file *model = selection->gguf, *again = NULL;
    if (!model)
        return true;
    REQUIRE(listing_find(listing, model->name)->wanted);
    /* The name that `weir list` would print must choose a model. */
    REQUIRE(quant_choose(listing, quant_name(listing, model).text, &again, NULL) == WEIR_OK);
    return true;
}

/* Each link must lead to its own blob, however deep it lies. */
static void write_files(const hub_cache *cache, const hub_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        const hub_file *file = &listing->files[i];
        const file_path blob = cache_blob(cache, file);
        REQUIRE(disk_replace_text(cache->folder.text, blob.text, "", NULL) == WEIR_OK);
        if (cache_link(cache, file, NULL) != WEIR_OK)
            continue; /* below another file, in a folder's place, or too long for the disk */
        struct stat linked, expected;
        REQUIRE(stat(cache_snapshot_file(cache, file->name).text, &linked) == 0);
        REQUIRE(stat(blob.text, &expected) == 0 && linked.st_ino == expected.st_ino);
    }
}

static void check_record(const hub_cache *cache, const hub_listing *listing)
{
    hub_listing kept = {0};
    REQUIRE(record_write(cache, listing, NULL) == WEIR_OK);
    REQUIRE(record_read(cache, &kept, NULL) == WEIR_OK && kept.count <= listing->count);
    for (size_t i = 0; i < listing->count; i++)
        REQUIRE(listing_find(&kept, listing->files[i].name));
    check_paths(cache, &kept);
    listing_free(&kept);
}

/* With no record, the listing comes from the snapshot's own files. */
static void check_inferred(const hub_cache *cache)
{
    hub_listing found = {0};
    hub_selection selection;
    if (record_read(cache, &found, NULL) == WEIR_OK &&
        check_selection(cache, &found, NULL, HUB_WEIGHTS, &selection)) {
        const hub_file *missing = select_first_missing(cache, &found);
        REQUIRE(!missing || !file_exists(cache_snapshot_file(cache, missing->name).text) ||
                file_is_folder(cache_snapshot_file(cache, missing->name).text));
    }
    listing_free(&found);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void fill_cache(const hub_cache *cache, hub_listing *listing, const char *index_text)
{
    REQUIRE(cache_create(cache, NULL) == WEIR_OK);
    write_files(cache, listing);
    check_inferred(cache);
    check_record(cache, listing);
    hub_file *index = listing_find(listing, "model.safetensors.index.json");
    if (index && disk_replace_text(cache->folder.text, cache_snapshot_file(cache, index->name).text,
                                   index_text, NULL) == WEIR_OK) {
        index->bytes = strlen(index_text);
        check_selection(cache, listing, NULL, HUB_WEIGHTS, &(hub_selection){0});
    }
    REQUIRE(nftw(cache->folder.text, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0);
}

/* Three lines: a quant, a page of the listing, and the index of shards. */
static void try_listing(char *text, bool writes)
{
    const char *quant = take_line(&text), *page_text = take_line(&text);
    json_object *page = NULL;
    hub_listing listing = {0};
    bool is_masked = false;
    if (json_parse(page_text, strlen(page_text), "", &page, NULL) == WEIR_OK &&
        listing_add_page(&listing, page, &is_masked, NULL) == WEIR_OK) {
        const hub_cache cache = locate("acme/model");
        hub_selection selection;
        check_paths(&cache, &listing);
        check_selection(&cache, &listing, *quant ? quant : NULL, HUB_TOKENIZER, &selection);
        if (check_selection(&cache, &listing, *quant ? quant : NULL, HUB_WEIGHTS, &selection) &&
            writes && listing.count <= MOST_WRITTEN_FILES)
            fill_cache(&cache, &listing, text);
    }
    listing_free(&listing);
    json_object_put(page);
}

/* ---- The small parsers ---- */

/* Two lines: MODEL, and a revision. */
static void try_name(char *text)
{
    const char *model = take_line(&text);
    hub_name name;
    weir_error why;
    if (name_parse(model, *text ? text : NULL, &name, &why) != WEIR_OK)
        return;
    const hub_cache cache = locate(name.repository);
    const file_path root = file_join(fuzz_folder(), "cache");
    const file_path refs = file_join(cache.folder.text, "refs");
    REQUIRE(is_below(cache.folder.text, root.text) && is_below(cache.locks.text, root.text));
    REQUIRE(is_below(file_join(refs.text, name.revision).text, refs.text));
    hub_cache found;
    REQUIRE(cache_recognise(&found, root.text, file_base_name(cache.folder.text)));
    REQUIRE(!strcmp(found.repository, name.repository));
}

static void try_headers(char *text)
{
    response_headers headers = RESPONSE_HEADERS_INIT;
    strbuf next_page = {0};
    while (*text)
        response_read_header(&headers, take_line(&text), &next_page);
    REQUIRE(headers.pause_seconds >= -1 && !strpbrk(headers.reason, "\033\r\n"));
    strbuf_free(&next_page);
}

static void try_path(const char *text)
{
    if (text[0] == '~' && text[1] != '/')
        return; /* a user's name may be looked up over the network */
    const file_path path = settings_expand_path(text);
    REQUIRE(strpbrk(text, "~$") || !strcmp(path.text, strlen(text) < sizeof path ? text : ""));
}

static void try_size(const char *text)
{
    uint64_t bytes, again;
    if (!size_parse(text, &bytes))
        return;
    const size_text shown = size_format(bytes);
    if (bytes >= KIB && bytes < (uint64_t)1 << 61) /* shown to a tenth of its unit */
        REQUIRE(size_parse(shown.text, &again) &&
                size_max(bytes, again) - size_min(bytes, again) <= bytes / 19);
}

static void try_ids(const char *path)
{
    int32_t *ids;
    size_t n_ids;
    weir_error why;
    if (input_read_ids(path, &ids, &n_ids, &why) != WEIR_OK)
        return;
    REQUIRE(n_ids > 0);
    for (size_t i = 0; i < n_ids; i++)
        REQUIRE(ids[i] >= 0);
    weir_free(ids);
}

static void try_logits(const char *path, size_t file_bytes)
{
    npy_file file;
    weir_error why;
    float row[3];
    size_t n_rows = 0;
    if (npy_open(&file, path, 2, COUNT_OF(row), &why) == WEIR_OK) {
        REQUIRE(npy_recognise(path));
        while (npy_read_row(&file, row, &why) == WEIR_OK)
            n_rows++;
    }
    REQUIRE(n_rows * sizeof row <= file_bytes);
    npy_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = size ? mem_copy_text(NULL, (const char *)data + 1, size - 1) : NULL;
    if (!text)
        return 0;
    if (data[0] == 'L' || data[0] == 'W')
        try_listing(text, data[0] == 'W');
    else if (data[0] == 'N')
        try_name(text);
    else if (data[0] == 'H')
        try_headers(text);
    else if (data[0] == 'P')
        try_path(text);
    else if (data[0] == 'S')
        try_size(text);
    else if (data[0] == 'I')
        try_ids(fuzz_write("ids", text, size - 1));
    else if (data[0] == 'Y')
        try_logits(fuzz_write("logits", text, size - 1), size - 1);
    mem_free(text);
    return 0;
}
