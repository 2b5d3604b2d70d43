/* An entry, version 1, little-endian: "WEIRSTAT", u32 version, u32 kind, u64 length, the 128-bit
 * key and hash; each layer's page or state in order, as the back ends hold it; a u64 checksum of
 * those layers, the XXH3 of each PIECE_BYTES of a layer seeded by the one before. A `state` entry
 * of a model with an MTP head ends in the hidden row. */
#include "engine/prompt_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "engine/prompt_folder.h"
#include "model/snapshot.h"

enum { VERSION = 1 };
#define PIECE_BYTES (256 * KIB)
#define NANOSECONDS UINT64_C(1000000000)
#define STAMP_STEP 1000 /* nanoseconds between the times of one prefix's entries */

typedef struct {
    char magic[8];
    uint32_t version, kind;
    uint64_t length;
    XXH128_hash_t key, hash;
} entry_header;

struct prompt_files {
    const model_decoder *decoder;
    uint64_t limit;
    XXH128_hash_t key;
    file_path root, folder, model_path;
    size_t payload_bytes[ENTRY_KINDS]; /* 0 for a kind that the model lacks */
    size_t windowed_layer;             /* one of them; a model's windows are alike */
};

/* Both halves of `before` go into the result, whatever the bytes are. */
static XXH128_hash_t chain(XXH128_hash_t before, const void *bytes, size_t length)
{
    const XXH128_hash_t pair[] = {before, XXH3_128bits(bytes, length)};
    return XXH3_128bits(pair, sizeof pair);
}

static XXH128_hash_t chain_text(XXH128_hash_t before, const char *text)
{
    return chain(before, text, strlen(text));
}

static bool add_to_hash(void *state, const char *text, size_t length)
{
    return XXH3_128bits_update(state, text, length) == XXH_OK;
}

/* As chain_text does for the value's text, of which the plan has no room for a copy. */
static bool chain_json(XXH128_hash_t *hash, json_object *value)
{
    XXH3_state_t *state = XXH3_createState();
    const bool whole =
        state && XXH3_128bits_reset(state) == XXH_OK && json_stream(value, add_to_hash, state);
    if (whole) {
        const XXH128_hash_t pair[] = {*hash, XXH3_128bits_digest(state)};
        *hash = XXH3_128bits(pair, sizeof pair);
    }
    XXH3_freeState(state);
    return whole;
}

/* Of all that decides the stored bits. Two models may share sizes and times, so it takes the very
 * files: a copy of a model has another key. */
static XXH128_hash_t make_key(const model_decoder *decoder, const weir_options *options,
                              const char *device)
{
    const checkpoint *source = decoder->source;
    const char *precision = options->precision ? options->precision : "fast";
    const uint64_t settings[] = {VERSION,
                                 NUMERICS_VERSION,
                                 strcmp(precision, "f32") == 0,
                                 decoder->quantised_pages,
                                 decoder->spec.uses_mtp,
                                 device ? decoder->n_host_layers : 0};
    XXH128_hash_t key = XXH3_128bits(settings, sizeof settings);
    key = chain_text(key, WEIR_VERSION);
    key = chain_text(key, device ? device : "");
    if (device)
        key = chain(key, &(uint32_t){NUMERICS_NATIVE_VERSION}, sizeof(uint32_t));
    for (size_t i = decoder->n_host_layers; i < spec_layers_in_use(&decoder->spec); i++)
        if (decoder->routed[i].side == EXPERTS_ON_HOST)
            key = chain(key, &i, sizeof i);
    key = chain_text(key, options->resident_format ? options->resident_format : "stored");
    for (const file_handle *file = source->files; file < source->files + source->n_files; file++) {
        const uint64_t facts[] = {file->bytes, file->modified, file->inode, file->changed};
        key = chain(key, facts, sizeof facts);
    }
    return key;
}

/* What an entry of that kind holds of a layer. The MTP layer's state is the hidden row. */
static size_t part_bytes(const model_decoder *decoder, entry_kind kind, size_t layer)
{
    const model_spec *spec = &decoder->spec;
    const layer_spec *own = &spec->layers[layer];
    if (kind == ENTRY_STATE && layer == spec->n_layers)
        return spec->deltanet.n_taps ? spec->hidden * sizeof(float) : 0;
    if (own->mixer == MIXER_DELTANET)
        return kind == ENTRY_STATE ? deltanet_state_bytes(&spec->deltanet) : 0;
    return kind == (own->heads.window ? ENTRY_WINDOW : ENTRY_PAGES)
               ? state_page_bytes(decoder, layer)
               : 0;
}

weir_status prompt_files_open(prompt_files **out, const model_decoder *decoder,
                              const weir_options *options, const char *device, weir_error *why)
{
    const checkpoint *source = decoder->source;
    XXH128_hash_t key = make_key(decoder, options, device);
    prompt_files *files =
        chain_json(&key, source->metadata) ? mem_alloc(decoder->budget, 1, sizeof *files) : NULL;
    if (!files)
        return status_no_memory(why, "the cache of prompts");
    files->decoder = decoder;
    files->limit = options->cache_bytes;
    files->key = key;
    files->root = file_join(options->cache_folder, PROMPT_ROOT);
    files->folder = prompt_folder_path(files->root.text, files->key);
    if (!realpath(source->path, files->model_path.text))
        files->model_path.text[0] = '\0';
    for (size_t layer = 0; layer < spec_layers_in_use(&decoder->spec); layer++) {
        for (entry_kind kind = 0; kind < ENTRY_KINDS; kind++)
            files->payload_bytes[kind] += part_bytes(decoder, kind, layer);
        if (part_bytes(decoder, ENTRY_WINDOW, layer))
            files->windowed_layer = layer;
    }
    *out = files;
    return WEIR_OK;
}

void prompt_files_close(prompt_files *files)
{
    mem_free(files);
}

static size_t page_of(size_t length)
{
    return (length - 1) / NUMERICS_PAGE;
}

/* Of the first `length` tokens, from the hash of the whole pages before their last. */
static XXH128_hash_t hash_prefix(XXH128_hash_t before, const int32_t *tokens, size_t length)
{
    const size_t start = page_of(length) * NUMERICS_PAGE;
    return chain(before, tokens + start, (length - start) * sizeof *tokens);
}

static size_t first_window_page(const prompt_files *files, size_t length)
{
    return snapshot_pages(files->decoder, files->windowed_layer, length).first;
}

/* ---- Finding ---- */

typedef struct {
    const int32_t *tokens;
    size_t n_tokens;
    XXH128_hash_t *before; /* [page]: the hash of the pages before it */
    uint8_t *kinds;        /* [length]: a bit for each kind that is stored */
} prefix_search;

static void note_entry(void *context, const prompt_entry *entry)
{
    const prefix_search *search = context;
    if (entry->length <= search->n_tokens &&
        XXH128_isEqual(entry->hash, hash_prefix(search->before[page_of(entry->length)],
                                                search->tokens, entry->length)))
        search->kinds[entry->length] |= 1 << entry->kind;
}

static bool is_complete(const prompt_files *files, const uint8_t *kinds, size_t length)
{
    for (entry_kind kind = 0; kind < ENTRY_KINDS; kind++) {
        const size_t first = kind == ENTRY_PAGES    ? 0
                             : kind == ENTRY_WINDOW ? first_window_page(files, length)
                                                    : page_of(length);
        for (size_t page = first; files->payload_bytes[kind] && page <= page_of(length); page++)
            if (!(kinds[size_min((page + 1) * NUMERICS_PAGE, length)] & 1 << kind))
                return false;
    }
    return true;
}

size_t prompt_files_find(const prompt_files *files, const int32_t *tokens, size_t n_tokens,
                         size_t *n_shared)
{
    mem_budget *budget = files->decoder->budget;
    prefix_search search = {tokens, n_tokens,
                            mem_alloc(budget, state_pages_for(n_tokens), sizeof *search.before),
                            mem_alloc(budget, n_tokens + 1, 1)};
    size_t length = 0;
    *n_shared = 0;
    if (search.before && search.kinds && prompt_folder_is_private(files->root.text)) {
        for (size_t page = 1; page < state_pages_for(n_tokens); page++)
            search.before[page] =
                hash_prefix(search.before[page - 1], tokens, page * NUMERICS_PAGE);
        prompt_folder_visit(files->folder.text, note_entry, &search);
        for (length = n_tokens; length > 0; length--) {
            *n_shared = size_max(*n_shared, search.kinds[length] ? length : 0);
            if (search.kinds[length] && is_complete(files, search.kinds, length))
                break;
        }
    }
    mem_free(search.kinds);
    mem_free(search.before);
    return length;
}

/* ---- Reading and writing ---- */

/* Steps through the entries of a prefix, earliest first. */
typedef struct {
    const prompt_files *files;
    const sequence_state *state;
    const int32_t *tokens;
    prompt_entry entry; /* starts zeroed */
    file_path path;     /* the entry's */
    size_t count;       /* so far */
    uint8_t *piece;     /* [PIECE_BYTES] */
} prefix_walk;

static bool has_entry(const prefix_walk *walk)
{
    const size_t length = walk->state->length, page = page_of(walk->entry.length);
    const entry_kind kind = walk->entry.kind;
    const page_range held = walk->state->held[walk->files->windowed_layer];
    return walk->files->payload_bytes[kind] &&
           (kind != ENTRY_STATE || walk->entry.length == length) &&
           (kind != ENTRY_WINDOW ||
            page >= size_max(first_window_page(walk->files, length), held.first));
}

static bool next_entry(prefix_walk *walk)
{
    prompt_entry *entry = &walk->entry;
    do {
        if (entry->length > 0 && entry->kind + 1 < ENTRY_KINDS) {
            entry->kind++;
            continue;
        }
        if (entry->length == walk->state->length)
            return false;
        entry->kind = 0;
        entry->length = size_min(entry->length + NUMERICS_PAGE, walk->state->length);
        entry->hash = hash_prefix(entry->hash, walk->tokens, entry->length);
    } while (!has_entry(walk));
    walk->path = prompt_entry_path(walk->files->folder.text, entry);
    walk->count++;
    return true;
}

static uint64_t now_in_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS + (uint64_t)now.tv_nsec;
}

/* Later entries look older, and so go first: they are of no use without the earlier ones. False if
 * there is no such file. */
static bool stamp(const prefix_walk *walk, uint64_t now)
{
    const uint64_t time = now - walk->count * STAMP_STEP;
    const struct timespec both = {(time_t)(time / NANOSECONDS), (long)(time % NANOSECONDS)};
    return utimensat(AT_FDCWD, walk->path.text, (struct timespec[]){both, both}, 0) == 0;
}

static entry_header header_of(const prefix_walk *walk)
{
    return (entry_header){{'W', 'E', 'I', 'R', 'S', 'T', 'A', 'T'},
                          VERSION,
                          walk->entry.kind,
                          walk->entry.length,
                          walk->files->key,
                          walk->entry.hash};
}

static size_t entry_bytes(const prefix_walk *walk)
{
    return sizeof(entry_header) + walk->files->payload_bytes[walk->entry.kind] + sizeof(uint64_t);
}

static backend_ref part_of(const prefix_walk *walk, size_t layer)
{
    const sequence_state *state = walk->state;
    if (walk->entry.kind == ENTRY_STATE)
        return (backend_ref){state->sides[decoder_side_of(state->decoder, layer)].recurrent,
                             state_recurrent_offset(state->decoder, layer)};
    return (backend_ref){state->pages[state_index(state, layer, page_of(walk->entry.length))], 0};
}

/* Moves the entry's layers between the state and the stream, and sums them. */
static bool transfer(const prefix_walk *walk, FILE *stream, bool writes, uint64_t *sum)
{
    const model_decoder *decoder = walk->files->decoder;
    for (size_t layer = 0; layer < spec_layers_in_use(&decoder->spec); layer++) {
        backend *owner = decoder->sides[decoder_side_of(decoder, layer)];
        const size_t bytes = part_bytes(decoder, walk->entry.kind, layer);
        for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
            const op_copy copy = {backend_at(part_of(walk, layer), done), walk->piece,
                                  size_min(PIECE_BYTES, bytes - done)};
            if (!writes && fread(copy.host, copy.bytes, 1, stream) != 1)
                return false;
            (writes ? owner->ops->download : owner->ops->upload)(owner, &copy);
            if (backend_finish(owner, NULL) != WEIR_OK ||
                (writes && fwrite(copy.host, copy.bytes, 1, stream) != 1))
                return false;
            *sum = XXH3_64bits_withSeed(copy.host, copy.bytes, *sum);
        }
    }
    return true;
}

static bool read_entry(const prefix_walk *walk)
{
    struct stat facts;
    FILE *stream = stat(walk->path.text, &facts) == 0 && S_ISREG(facts.st_mode) &&
                           (size_t)facts.st_size == entry_bytes(walk)
                       ? fopen(walk->path.text, "re")
                       : NULL;
    if (!stream)
        return false;
    const entry_header expected = header_of(walk);
    entry_header header;
    uint64_t sum = 0, stored_sum;
    const bool intact = fread(&header, sizeof header, 1, stream) == 1 &&
                        memcmp(&header, &expected, sizeof header) == 0 &&
                        transfer(walk, stream, false, &sum) &&
                        fread(&stored_sum, sizeof stored_sum, 1, stream) == 1 && stored_sum == sum;
    fclose(stream);
    return intact;
}

bool prompt_files_load(const prompt_files *files, sequence_state *snapshot, const int32_t *tokens)
{
    prefix_walk walk = {files, snapshot, tokens,
                        .piece = mem_alloc(files->decoder->budget, PIECE_BYTES, 1)};
    const uint64_t now = now_in_nanoseconds();
    bool whole = walk.piece;
    /* It reads on past a damaged one, so that the next save replaces them all. */
    while (walk.piece && next_entry(&walk))
        if (read_entry(&walk)) {
            stamp(&walk, now);
        } else {
            unlink(walk.path.text);
            whole = false;
        }
    snapshot->has_hidden = snapshot->is_recurrent;
    mem_free(walk.piece);
    return whole;
}

static bool write_entry(const prefix_walk *walk)
{
    file_path partial;
    FILE *stream = prompt_folder_begin(walk->files->folder.text, &partial);
    if (!stream)
        return false;
    const entry_header header = header_of(walk);
    uint64_t sum = 0;
    errno = EIO; /* what a lost device reports as */
    return prompt_folder_end(stream, partial.text, walk->path.text,
                             fwrite(&header, sizeof header, 1, stream) == 1 &&
                                 transfer(walk, stream, true, &sum) &&
                                 fwrite(&sum, sizeof sum, 1, stream) == 1);
}

static weir_status cannot_write(const prompt_files *files, weir_error *why)
{
    const int cause = errno;
    if (file_is_folder(files->root.text) && !prompt_folder_is_private(files->root.text))
        return status_fail(why, WEIR_IO,
                           "%s is open to other users, or is not yours; give it mode 700, or use "
                           "another --cache-dir",
                           files->root.text);
    return status_fail(why, WEIR_IO,
                       "cannot write in %s: %s; use another --cache-dir, or --no-cache",
                       files->root.text, strerror(cause));
}

static weir_status write_missing(prefix_walk walk, uint64_t now, uint64_t room, weir_error *why)
{
    const prompt_files *files = walk.files;
    if (!prompt_folder_make(files->root.text, files->folder.text, files->model_path.text))
        return cannot_write(files, why);
    while (next_entry(&walk)) {
        if (stamp(&walk, now))
            continue;
        if (prompt_folder_cost(entry_bytes(&walk)) > room)
            return status_fail(why, WEIR_IO,
                               "it does not fit in %s, which may take %s and half of the disk's "
                               "free space; raise --cache-size, or free some space",
                               files->root.text, size_format(files->limit).text);
        if (!write_entry(&walk))
            return cannot_write(files, why);
        room -= prompt_folder_cost(entry_bytes(&walk));
        stamp(&walk, now);
    }
    return WEIR_OK;
}

weir_status prompt_files_save(const prompt_files *files, const sequence_state *state,
                              const int32_t *tokens, weir_error *why)
{
    mem_budget *budget = files->decoder->budget;
    const uint64_t now = now_in_nanoseconds();
    prefix_walk walk = {files, state, tokens, .count = 0}, survey = walk;
    room_request need = {0};
    while (next_entry(&survey)) {
        const uint64_t cost = prompt_folder_cost(entry_bytes(&survey));
        need.bytes += stamp(&survey, now) ? 0 : cost;
        need.least_limit += state_forgets(files->decoder) ? cost : 0;
    }
    need.since = now - survey.count * STAMP_STEP;
    if (need.bytes == 0)
        return WEIR_OK;
    if (!prompt_folder_make(files->root.text, files->folder.text, files->model_path.text))
        return cannot_write(files, why);
    const uint64_t room = prompt_folder_trim(files->root.text, budget, files->limit, need);
    if (!(walk.piece = mem_alloc(budget, PIECE_BYTES, 1)))
        return status_no_memory(why, "writing it");
    const weir_status status = write_missing(walk, now, room, why);
    mem_free(walk.piece);
    return status;
}
