#include "checkpoint/readers.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/size.h"

weir_status reader_headers_too_long(const char *path, weir_error *why)
{
    return status_fail(why, WEIR_UNSUPPORTED,
                       "%s: a model's headers are limited to %s in all; if the file is damaged, "
                       "download it again",
                       path, size_format(READER_MAX_HEADERS).text);
}

/* A folder of the hub's cache that is copied without its blobs has only such links. */
weir_status reader_refuse_broken_link(const char *path, weir_error *why)
{
    struct stat facts;
    if (lstat(path, &facts) != 0 || file_exists(path))
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: a link to a file that is missing; copy the model with `cp -rL`, or "
                       "download it again",
                       path);
}

weir_status reader_add_file(checkpoint *source, const char *path, const file_handle **out,
                            uint8_t start[READER_START_BYTES], weir_error *why)
{
    if (source->n_files == CHECKPOINT_MAX_FILES)
        return status_fail(why, WEIR_UNSUPPORTED, "%s: a model is limited to %d files", path,
                           CHECKPOINT_MAX_FILES);
    file_handle *file = &source->files[source->n_files];
    STATUS_TRY(reader_refuse_broken_link(path, why));
    STATUS_TRY(file_open(file, source->budget, path, source->faults, why));
    source->n_files++;
    if (file->bytes == 0)
        return status_fail(why, WEIR_BAD_FILE, "%s: the file is empty; download it again", path);
    memset(start, 0, READER_START_BYTES);
    STATUS_TRY(file_read(file, 0, size_min(file->bytes, READER_START_BYTES), start, why));
    *out = file;
    return file_refuse_pointer(path, start, READER_START_BYTES, why);
}

weir_status reader_add_tensor(checkpoint *source, const file_handle *file, const char *name,
                              size_t length, checkpoint_tensor **out, weir_error *why)
{
    if (length >= CHECKPOINT_MAX_NAME || source->n_tensors == CHECKPOINT_MAX_TENSORS)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s: a model is limited to %d tensors, with names of under %d bytes",
                           file->path, CHECKPOINT_MAX_TENSORS, CHECKPOINT_MAX_NAME);
    checkpoint_tensor *tensors = mem_grow(source->budget, source->tensors, &source->tensor_capacity,
                                          source->n_tensors + 1, sizeof *tensors);
    if (!tensors)
        return status_no_memory(why, "the list of tensors");
    source->tensors = tensors;
    char *copy = mem_copy_text(source->budget, name, length);
    if (!copy)
        return status_no_memory(why, "the list of tensors");
    *out = &tensors[source->n_tensors++];
    **out = (checkpoint_tensor){.name = copy, .extent.file = file};
    return WEIR_OK;
}

weir_status reader_tensor_bytes(const checkpoint_tensor *tensor, uint64_t *bytes, weir_error *why)
{
    uint64_t weights = 1;
    bool valid = true;
    for (size_t i = 0; i < tensor->n_dimensions; i++)
        valid &= !__builtin_mul_overflow(weights, tensor->shape[i], &weights);
    const uint64_t row = tensor->n_dimensions ? tensor->shape[tensor->n_dimensions - 1] : 1;
    if (!valid || weights >> 56 || row % tensor->format->block_weights)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: tensor %s has a shape that %s cannot hold; the file is damaged",
                           tensor->extent.file->path, tensor->name, tensor->format->name);
    *bytes = format_bytes(tensor->format, weights);
    return WEIR_OK;
}

static int compare_places(const void *a, const void *b)
{
    const file_extent *x = &((const checkpoint_tensor *)a)->extent;
    const file_extent *y = &((const checkpoint_tensor *)b)->extent;
    return x->offset != y->offset ? (x->offset > y->offset) - (x->offset < y->offset)
                                  : (x->bytes > y->bytes) - (x->bytes < y->bytes);
}

weir_status reader_refuse_overlaps(checkpoint *source, size_t first, weir_error *why)
{
    checkpoint_tensor *tensors = source->tensors;
    if (source->n_tensors > first)
        qsort(tensors + first, source->n_tensors - first, sizeof *tensors, compare_places);
    for (size_t i = first + 1; i < source->n_tensors; i++)
        if (tensors[i].extent.offset - tensors[i - 1].extent.offset < tensors[i - 1].extent.bytes)
            return status_fail(why, WEIR_BAD_FILE,
                               "%s: tensors %s and %s overlap; download the file again",
                               tensors[i].extent.file->path, tensors[i - 1].name, tensors[i].name);
    return WEIR_OK;
}

weir_status reader_list_folder(const char *folder, const char *suffix, reader_visit visit,
                               void *context, weir_error *why)
{
    struct dirent **entries;
    const int n_entries = scandir(folder, &entries, NULL, alphasort);
    if (n_entries < 0 && errno == ENOMEM)
        return status_no_memory(why, folder);
    if (n_entries < 0)
        return status_fail(why, WEIR_IO, "%s: cannot list it: %s", folder, strerror(errno));
    weir_status status = WEIR_OK;
    for (int i = 0; i < n_entries; i++) {
        const char *name = entries[i]->d_name;
        /* macOS leaves "._NAME" beside each file that it copies. */
        if (status == WEIR_OK && name[0] != '.' && file_has_suffix(name, suffix))
            status = visit(context, name, why);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static const char part_pattern[] = "-00000-of-00000";
enum { PART_DIGITS = 5, PART_AT = 1, N_PARTS_AT = 10 };

bool reader_parse_part(const char *path, const char *suffix, unsigned *part, unsigned *n_parts)
{
    const size_t tail = strlen(part_pattern) + strlen(suffix);
    if (strlen(path) < tail || !file_has_suffix(path, suffix))
        return false;
    const char *text = path + strlen(path) - tail;
    for (size_t i = 0; part_pattern[i]; i++)
        if (part_pattern[i] == '0' ? text[i] < '0' || text[i] > '9' : text[i] != part_pattern[i])
            return false;
    *part = (unsigned)strtoul(text + PART_AT, NULL, 10);
    *n_parts = (unsigned)strtoul(text + N_PARTS_AT, NULL, 10);
    return true;
}

file_path reader_part_path(const char *path, const char *suffix, unsigned part)
{
    const char *digits = path + strlen(path) - strlen(suffix) - strlen(part_pattern) + PART_AT;
    file_path out;
    snprintf(out.text, sizeof out.text, "%.*s%05u%s", (int)(digits - path), path, part,
             digits + PART_DIGITS);
    return out;
}

weir_status reader_missing_part(const char *path, weir_error *why)
{
    STATUS_TRY(reader_refuse_broken_link(path, why));
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: this shard of the model is missing; download it into the same folder",
                       path);
}
