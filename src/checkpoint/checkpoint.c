#include "checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/readers.h"

typedef struct {
    size_t count;
    file_path first, second;
} model_files;

/* Counts models, not files: later parts belong to another file. */
static weir_status note_model(void *context, const char *name, weir_error *why)
{
    (void)why;
    model_files *found = context;
    unsigned part, n_parts;
    file_path first_part;
    if (reader_parse_part(name, ".gguf", &part, &n_parts)) {
        first_part = reader_part_path(name, ".gguf", 1);
        name = first_part.text;
    }
    if (!strcmp(name, found->first.text))
        return WEIR_OK;
    file_path *kept = found->count++ ? &found->second : &found->first;
    snprintf(kept->text, sizeof kept->text, "%s", name);
    return WEIR_OK;
}

/* A vision projector or a separate MTP head goes with a model, and is not one. */
static weir_status note_unless_sidecar(void *context, const char *name, weir_error *why)
{
    return strstr(name, "mmproj") || !strncmp(name, "mtp-", 4) ? WEIR_OK
                                                               : note_model(context, name, why);
}

static weir_status refuse_q4nx(const char *path, weir_error *why)
{
    return status_fail(why, WEIR_UNSUPPORTED,
                       "%s: Q4NX is FastFlowLM's format for AMD's NPUs, which Weir does not read; "
                       "use the model's safetensors release or a GGUF file",
                       path);
}

static weir_status read_folder(checkpoint *source, const char *folder, checkpoint_depth depth,
                               weir_error *why)
{
    model_files safetensors = {0}, gguf = {0}, q4nx = {0};
    STATUS_TRY(reader_list_folder(folder, ".safetensors", note_model, &safetensors, why));
    STATUS_TRY(reader_list_folder(folder, ".gguf", note_unless_sidecar, &gguf, why));
    if (!gguf.count)
        STATUS_TRY(reader_list_folder(folder, ".gguf", note_model, &gguf, why));
    if (depth == CHECKPOINT_WEIGHTS && !safetensors.count && !gguf.count)
        STATUS_TRY(reader_list_folder(folder, ".q4nx", note_model, &q4nx, why));
    if (q4nx.count)
        return refuse_q4nx(file_join(folder, q4nx.first.text).text, why);
    if (safetensors.count || !gguf.count)
        return safetensors_read(source, folder, depth, why);
    if (gguf.count > 1)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%s: holds several GGUF models, such as %s and %s; name one file",
                           folder, gguf.first.text, gguf.second.text);
    return gguf_read(source, file_join(folder, gguf.first.text).text, depth, why);
}

static bool has_file(const checkpoint *source, const char *name)
{
    for (size_t i = 0; i < source->n_files; i++)
        if (strcmp(file_base_name(source->files[i].path), name) == 0)
            return true;
    return false;
}

static weir_status read_path(checkpoint *source, const char *path, checkpoint_depth depth,
                             weir_error *why)
{
    if (file_is_folder(path))
        return read_folder(source, path, depth, why);
    if (file_has_suffix(path, ".q4nx"))
        return refuse_q4nx(path, why);
    if (!file_exists(path) ||
        !(file_has_suffix(path, ".safetensors") || file_has_suffix(path, ".json")))
        return gguf_read(source, path, depth, why);
    file_path folder = {"."};
    const char *slash = strrchr(path, '/');
    if (slash)
        snprintf(folder.text, sizeof folder.text, "%.*s", (int)(slash - path + 1), path);
    STATUS_TRY(safetensors_read(source, folder.text, depth, why));
    if (depth == CHECKPOINT_METADATA || file_has_suffix(path, ".json") ||
        has_file(source, file_base_name(path)))
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_ARGUMENT,
                       "%s: not part of the model in its folder, which starts at %s; give it a "
                       "folder of its own, with a config.json",
                       path, source->files[0].path);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const checkpoint_tensor *)a)->name, ((const checkpoint_tensor *)b)->name);
}

static weir_status index_tensors(checkpoint *source, weir_error *why)
{
    if (source->n_tensors)
        qsort(source->tensors, source->n_tensors, sizeof *source->tensors, compare_names);
    for (size_t i = 0; i < source->n_tensors; i++) {
        const checkpoint_tensor *tensor = &source->tensors[i];
        const file_extent *extent = &tensor->extent;
        const file_handle *file = extent->file;
        if (extent->offset > file->bytes || extent->bytes > file->bytes - extent->offset)
            return status_fail(why, WEIR_BAD_FILE,
                               "%s: the file is truncated: it has %" PRIu64 " bytes, but tensor %s "
                               "ends at %" PRIu64 "; download it again",
                               file->path, file->bytes, tensor->name,
                               extent->offset + extent->bytes);
        if (i && compare_names(tensor - 1, tensor) == 0)
            return status_fail(why, WEIR_BAD_FILE,
                               "tensor %s is in both %s and %s; keep one model to a folder",
                               tensor->name, tensor[-1].extent.file->path, file->path);
    }
    return WEIR_OK;
}

weir_status checkpoint_open(checkpoint **out, mem_budget *budget, const char *path,
                            checkpoint_depth depth, const file_faults *faults, weir_error *why)
{
    checkpoint *source = mem_alloc(budget, 1, sizeof *source);
    if (!source)
        return status_no_memory(why, path);
    source->budget = budget;
    source->faults = faults;
    source->files = mem_alloc(budget, CHECKPOINT_MAX_FILES, sizeof *source->files);
    weir_status status =
        source->files ? read_path(source, path, depth, why) : status_no_memory(why, path);
    if (status == WEIR_OK && depth == CHECKPOINT_WEIGHTS)
        status = index_tensors(source, why);
    if (status != WEIR_OK) {
        checkpoint_close(source);
        return status;
    }
    *out = source;
    return WEIR_OK;
}

void checkpoint_close(checkpoint *source)
{
    if (!source)
        return;
    checkpoint_drop_arrays(source);
    for (size_t i = 0; i < source->n_tensors; i++)
        mem_free(source->tensors[i].name);
    for (size_t i = 0; i < source->n_files; i++)
        file_close(&source->files[i]);
    json_object_put(source->metadata);
    json_object_put(source->stamps);
    reader_refund(source, source->json_bytes);
    mem_free(source->tensors);
    mem_free(source->files);
    mem_free(source->metadata_path);
    mem_free(source->path);
    mem_free(source);
}

const checkpoint_tensor *checkpoint_find(const checkpoint *source, const char *name)
{
    const checkpoint_tensor key = {.name = (char *)name};
    if (!source->n_tensors)
        return NULL;
    return bsearch(&key, source->tensors, source->n_tensors, sizeof key, compare_names);
}

weir_status checkpoint_read_json(const checkpoint *source, const char *name, json_object **out,
                                 weir_error *why)
{
    reader_json found = {0};
    const weir_status status = source->kind == CHECKPOINT_SAFETENSORS
                                   ? reader_read_json(source, name, &found, why)
                                   : WEIR_OK;
    *out = found.object;
    return status;
}
