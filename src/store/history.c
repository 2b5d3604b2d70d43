/* Version 1, little-endian: "WEIRHEAT", u32 version, u32 count, u64 key, u64 identity; for each id
 * an f32 heat and a u64 digest; the XXH3 of all that. */
#include "store/history.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/file_write.h"

typedef struct {
    char magic[8];
    uint32_t version, count;
    uint64_t key, identity;
} history_header;

enum { VERSION = 1, ENTRY_BYTES = sizeof(float) + sizeof(uint64_t) };

static history_header header_for(const store_history *history)
{
    return (history_header){{'W', 'E', 'I', 'R', 'H', 'E', 'A', 'T'},
                            VERSION,
                            (uint32_t)history->n_ids,
                            history->key,
                            history->identity};
}

static size_t entry_offset(size_t id)
{
    return sizeof(history_header) + id * ENTRY_BYTES;
}

static size_t file_bytes(const store_history *history)
{
    return entry_offset(history->n_ids) + sizeof(uint64_t);
}

static uint64_t checksum(const store_history *history)
{
    return XXH3_64bits(history->bytes, entry_offset(history->n_ids));
}

/* A model that is copied with its times keeps its heat. Two models may share sizes and times,
 * though, so digests hold only for the very files that gave them. */
static void identify(store_history *history, const copies_options *model)
{
    for (const file_handle *file = model->files; file < model->files + model->n_files; file++) {
        const uint64_t facts[] = {file->bytes, file->modified, file->inode, file->changed};
        history->key = XXH3_64bits_withSeed(facts, 2 * sizeof *facts, history->key);
        history->identity = XXH3_64bits_withSeed(facts, sizeof facts, history->identity);
    }
}

static bool read_intact(store_history *history)
{
    file_handle file;
    if (file_open(&file, NULL, history->path.text, NULL, NULL) != WEIR_OK)
        return false;
    const bool whole = file.bytes == file_bytes(history) &&
                       file_read(&file, 0, file.bytes, history->bytes, NULL) == WEIR_OK;
    file_close(&file);
    const history_header header = header_for(history);
    const uint64_t sum = checksum(history);
    return whole && memcmp(history->bytes, &header, offsetof(history_header, identity)) == 0 &&
           memcmp(history->bytes + entry_offset(history->n_ids), &sum, sizeof sum) == 0;
}

weir_status history_open(store_history *history, const char *folder, const copies_options *model,
                         store_cache *cache, uint64_t *digests, weir_error *why)
{
    char name[64];
    identify(history, model);
    history->n_ids = store_count_ids(model->layers);
    snprintf(name, sizeof name, "experts/%016" PRIx64, history->key);
    if (!(history->bytes = mem_alloc(model->budget, file_bytes(history), 1)))
        return status_no_memory(why, "the experts' history");
    history->path = file_join(folder, name);
    if (!read_intact(history))
        return WEIR_OK;
    const bool same_files = memcmp(history->bytes + offsetof(history_header, identity),
                                   &history->identity, sizeof history->identity) == 0;
    for (size_t id = 0; id < history->n_ids; id++) {
        float heat;
        memcpy(&heat, history->bytes + entry_offset(id), sizeof heat);
        if (same_files)
            memcpy(&digests[id], history->bytes + entry_offset(id) + sizeof heat, sizeof *digests);
        cache_restore_heat(cache, id, heat > 0 && heat <= 2 ? heat : 0);
    }
    return WEIR_OK;
}

void history_close(store_history *history)
{
    mem_free(history->bytes);
}

void history_gather(store_history *history, const store_cache *cache, const uint64_t *digests)
{
    const history_header header = header_for(history);
    memcpy(history->bytes, &header, sizeof header);
    for (size_t id = 0; id < history->n_ids; id++) {
        const float heat = cache_lasting_heat(cache, id);
        memcpy(history->bytes + entry_offset(id), &heat, sizeof heat);
        memcpy(history->bytes + entry_offset(id) + sizeof heat, &digests[id], sizeof *digests);
    }
    const uint64_t sum = checksum(history);
    memcpy(history->bytes + entry_offset(history->n_ids), &sum, sizeof sum);
}

weir_status history_write(const store_history *history, weir_error *why)
{
    file_path folder = history->path;
    folder.text[file_base_name(folder.text) - folder.text] = '\0';
    if (file_replace(folder.text, history->path.text, history->bytes, file_bytes(history)))
        return WEIR_OK;
    return status_fail(why, WEIR_IO, "cannot write in %s: %s", folder.text, strerror(errno));
}
