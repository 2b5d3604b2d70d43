#include "store/copies.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/page_cache.h"

enum { NOT_OPENED = -2, N_SAMPLES = 4, SPARE_DESCRIPTORS = 128 };

typedef struct {
    file_handle handle; /* of a mirror, which may lack the file */
    int direct;
    bool refused; /* a direct read; others may still be in flight on the descriptor */
} copy_entry;

typedef struct {
    copy_entry *files; /* [file] */
    char *folder;      /* of a mirror */
    bool dropped;
    size_t queued_bytes;
    double counted_until;
    double bytes, seconds; /* read, and spent with reads in flight; both decay */
} store_copy;

struct store_copies {
    copies_options options;
    uint64_t *digests; /* [id] */
    uint8_t *verified; /* [id], a bit for each copy */
    size_t count;
    store_copy at[1 + COPIES_MAX_MIRRORS];
};

static void drop(store_copies *copies, store_copy *mirror, const char *cause)
{
    if (!mirror->dropped)
        notices_add(copies->options.notices, "the mirror %s is not used: %s", mirror->folder,
                    cause);
    mirror->dropped = true;
}

static weir_status differs(const file_handle *theirs, const file_handle *own, weir_error *why)
{
    return status_fail(why, WEIR_BAD_FILE, "%s differs from %s; copy it again", theirs->path,
                       own->path);
}

/* Catches another model, or a copy that was cut short, before any expert is wanted. */
static weir_status compare_samples(const file_handle *theirs, const file_handle *own,
                                   weir_error *why)
{
    if (theirs->bytes != own->bytes)
        return differs(theirs, own, why);
    uint8_t expected[MEM_PAGE], found[MEM_PAGE];
    const size_t bytes = size_min(MEM_PAGE, own->bytes);
    for (uint64_t i = 0; i < N_SAMPLES; i++) {
        const uint64_t offset = (own->bytes - bytes) * i / (N_SAMPLES - 1);
        STATUS_TRY(file_read(own, offset, bytes, expected, why));
        STATUS_TRY(file_read(theirs, offset, bytes, found, why));
        if (memcmp(expected, found, bytes) != 0)
            return differs(theirs, own, why);
    }
    return WEIR_OK;
}

/* A smaller disk may hold only some of the files. */
static weir_status open_mirror(const copies_options *options, store_copy *mirror, weir_error *why)
{
    if (!file_is_folder(mirror->folder))
        return status_fail(why, WEIR_IO,
                           "there is no such folder; name the one that holds the copies");
    bool has_any = false;
    for (size_t i = 0; i < options->n_files; i++) {
        const file_handle *own = &options->files[i];
        const file_path path = file_join(mirror->folder, file_base_name(own->path));
        if (!file_exists(path.text))
            continue;
        has_any = true;
        STATUS_TRY(
            file_open(&mirror->files[i].handle, options->budget, path.text, own->faults, why));
        STATUS_TRY(compare_samples(&mirror->files[i].handle, own, why));
    }
    if (!has_any)
        return status_fail(why, WEIR_IO, "it has no %s; name the folder that holds the copies",
                           file_base_name(options->files[0].path));
    return WEIR_OK;
}

/* On the reading thread, an open that hung would stop every disk. But where descriptors are short,
 * the rest of the program must have its own first, so those are left until they are wanted. */
static void reopen_mirrors_direct(store_copies *copies)
{
    const size_t n_files = copies->options.n_files;
    if ((size_t)sysconf(_SC_OPEN_MAX) < 2 * copies->count * n_files + SPARE_DESCRIPTORS)
        return;
    for (store_copy *mirror = copies->at + 1; mirror < copies->at + copies->count; mirror++)
        for (size_t i = 0; i < n_files && !mirror->dropped; i++)
            if (mirror->files[i].handle.path)
                mirror->files[i].direct = page_cache_reopen_direct(&mirror->files[i].handle);
}

static bool add_copy(store_copies *copies, const char *folder)
{
    const copies_options *options = &copies->options;
    store_copy *copy = &copies->at[copies->count++];
    copy->files = mem_alloc(options->budget, options->n_files, sizeof *copy->files);
    for (size_t i = 0; copy->files && i < options->n_files; i++)
        copy->files[i].direct = NOT_OPENED;
    copy->folder = mem_copy_text(options->budget, folder, strlen(folder));
    return copy->files && copy->folder;
}

weir_status copies_open(store_copies **out, const copies_options *options, weir_error *why)
{
    store_copies *copies = mem_alloc(options->budget, 1, sizeof *copies);
    if (!copies)
        return status_no_memory(why, "reading experts");
    copies->options = *options;
    copies->digests =
        mem_alloc(options->budget, store_count_ids(options->layers), sizeof(uint64_t));
    copies->verified = mem_alloc(options->budget, store_count_ids(options->layers), 1);
    bool fits = copies->digests && copies->verified && add_copy(copies, "");
    for (size_t i = 0; fits && i < options->n_mirrors; i++) {
        weir_error cause;
        fits = add_copy(copies, options->mirrors[i]);
        if (fits && open_mirror(options, &copies->at[1 + i], &cause) != WEIR_OK)
            drop(copies, &copies->at[1 + i], cause.message);
    }
    if (!fits) {
        copies_close(copies);
        return status_no_memory(why, "reading experts");
    }
    reopen_mirrors_direct(copies);
    *out = copies;
    return WEIR_OK;
}

void copies_close(store_copies *copies)
{
    if (!copies)
        return;
    for (store_copy *copy = copies->at; copy < copies->at + copies->count; copy++) {
        for (size_t i = 0; copy->files && i < copies->options.n_files; i++) {
            if (copy->files[i].direct >= 0)
                close(copy->files[i].direct);
            file_close(&copy->files[i].handle);
        }
        mem_free(copy->files);
        mem_free(copy->folder);
    }
    mem_free(copies->verified);
    mem_free(copies->digests);
    mem_free(copies);
}

size_t copies_in_use(const store_copies *copies)
{
    size_t count = 0;
    for (size_t i = 0; i < copies->count; i++)
        count += !copies->at[i].dropped;
    return count;
}

uint64_t *copies_digests(store_copies *copies)
{
    return copies->digests;
}

static copy_entry *entry_of(const store_copies *copies, size_t copy, const file_handle *own)
{
    return &copies->at[copy].files[own - copies->options.files];
}

copy_file copies_file(store_copies *copies, size_t copy, const file_handle *own)
{
    copy_entry *entry = entry_of(copies, copy, own);
    const file_handle *handle = copy == COPIES_OWN ? own : &entry->handle;
    if (entry->direct == NOT_OPENED)
        entry->direct = page_cache_reopen_direct(handle);
    return (copy_file){handle, entry->direct < 0 || entry->refused ? -1 : entry->direct};
}

void copies_stop_direct(store_copies *copies, size_t copy, const file_handle *own)
{
    entry_of(copies, copy, own)->refused = true;
}

static bool can_serve(const store_copies *copies, size_t mirror, size_t id)
{
    const store_expert *expert = store_expert_at(copies->options.layers, id);
    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        const file_extent extent = store_expert_part(expert, part).extent;
        if (extent.bytes && !entry_of(copies, mirror, extent.file)->handle.path)
            return false;
    }
    return !copies->at[mirror].dropped && copies->digests[id];
}

static double rate_of(const store_copy *copy)
{
    return copy->bytes > 0 && copy->seconds > 0 ? copy->bytes / copy->seconds : 0;
}

static void count_time(store_copy *copy)
{
    const double now = clock_seconds();
    copy->seconds += copy->queued_bytes ? now - copy->counted_until : 0;
    copy->counted_until = now;
}

size_t copies_begin(store_copies *copies, size_t id)
{
    const size_t bytes = store_expert_bytes(store_expert_at(copies->options.layers, id));
    size_t best = COPIES_OWN;
    double soonest = 0;
    for (size_t i = 0; i < copies->count; i++) {
        store_copy *copy = &copies->at[i];
        if (i != COPIES_OWN && !can_serve(copies, i, id))
            continue;
        if (!copy->queued_bytes && copies->count > 1)
            copy->seconds *= 0.998; /* so that one passed over as slow is tried again in the end */
        const double rate = rate_of(copy) > 0 ? rate_of(copy) : copy->queued_bytes ? 1 : 1e12;
        const double ends = (double)(copy->queued_bytes + bytes) / rate;
        if (i == COPIES_OWN || ends < soonest) {
            best = i;
            soonest = ends;
        }
    }
    count_time(&copies->at[best]);
    copies->at[best].queued_bytes += bytes;
    return best;
}

static uint64_t digest_of(const store_expert *expert, const uint8_t *const *parts)
{
    uint64_t digest = 0;
    for (size_t part = 0; part < EXPERT_PARTS; part++)
        digest =
            XXH3_64bits_withSeed(parts[part], store_expert_part(expert, part).extent.bytes, digest);
    return digest | 1;
}

bool copies_end(store_copies *copies, size_t index, size_t id, const uint8_t *const *parts,
                weir_status status, const weir_error *why)
{
    const double kept = 63.0 / 64;
    const store_expert *expert = store_expert_at(copies->options.layers, id);
    store_copy *copy = &copies->at[index];
    count_time(copy);
    copy->queued_bytes -= store_expert_bytes(expert);
    copy->bytes = (copy->bytes + (double)store_expert_bytes(expert)) * kept;
    copy->seconds *= kept;
    if (index == COPIES_OWN) {
        if (status == WEIR_OK && !copies->digests[id] && copies_in_use(copies) > 1)
            copies->digests[id] = digest_of(expert, parts);
        return true;
    }
    if (status == WEIR_OK &&
        (copies->verified[id] >> index & 1 || digest_of(expert, parts) == copies->digests[id])) {
        copies->verified[id] |= (uint8_t)(1 << index);
        return true;
    }
    weir_error cause;
    const file_handle *own = expert->matrices[0].extent.file;
    differs(&entry_of(copies, index, own)->handle, own, &cause);
    drop(copies, copy, status == WEIR_OK ? cause.message : why->message);
    return false;
}

void copies_abandon(store_copies *copies, size_t index, size_t id)
{
    store_copy *copy = &copies->at[index];
    copy->queued_bytes -= store_expert_bytes(store_expert_at(copies->options.layers, id));
    copy->counted_until = clock_seconds(); /* the wait says nothing of this disk's speed */
}

void copies_drop_hung(store_copies *copies, size_t mirror, double seconds)
{
    weir_error cause;
    status_write(&cause, "a read has not ended in %g seconds; check its disk", seconds);
    drop(copies, &copies->at[mirror], cause.message);
}

double copies_rate(const store_copies *copies)
{
    double rate = 0;
    for (size_t i = 0; i < copies->count; i++)
        rate += copies->at[i].dropped ? 0 : rate_of(&copies->at[i]);
    return rate;
}
