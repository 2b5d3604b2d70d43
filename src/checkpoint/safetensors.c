/* A folder with config.json and safetensors files. Each file is a u64 length, that many bytes of
 * JSON, and the data. */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/size.h"
#include "checkpoint/container.h"
#include "checkpoint/readers.h"

static const char suffix[] = ".safetensors";

static bool read_counts(const json_object *array, size_t limit, uint64_t *out, size_t *n)
{
    *n = json_count(array);
    if (!json_object_is_type(array, json_type_array) || *n > limit)
        return false;
    for (size_t i = 0; i < *n; i++) {
        const json_object *item = json_object_array_get_idx(array, i);
        if (!json_object_is_type(item, json_type_int) || json_object_get_int64(item) < 0)
            return false;
        out[i] = (uint64_t)json_object_get_int64(item);
    }
    return true;
}

static weir_status add_tensor(checkpoint *source, const file_handle *file, uint64_t data_start,
                              const char *name, const json_object *entry, weir_error *why)
{
    checkpoint_tensor *tensor;
    STATUS_TRY(reader_add_tensor(source, file, name, strlen(name), &tensor, why));
    const char *dtype = json_text(entry, "dtype", NULL);
    uint64_t range[2];
    size_t n_range;
    if (!dtype ||
        !read_counts(json_member(entry, "shape"), CHECKPOINT_MAX_DIMENSIONS, tensor->shape,
                     &tensor->n_dimensions) ||
        !read_counts(json_member(entry, "data_offsets"), 2, range, &n_range) || n_range != 2 ||
        range[1] < range[0])
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: tensor %s lacks a valid dtype, shape or data_offsets; download "
                           "the file again",
                           file->path, name);
    snprintf(tensor->type_name, sizeof tensor->type_name, "%s", dtype);
    tensor->format = format_from_dtype(dtype);
    tensor->extent.offset = data_start + range[0];
    tensor->extent.bytes = range[1] - range[0];
    uint64_t implied = tensor->extent.bytes;
    if (tensor->format)
        STATUS_TRY(reader_tensor_bytes(tensor, &implied, why));
    if (implied != tensor->extent.bytes)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: the shape of tensor %s does not match its bytes; download the "
                           "file again",
                           file->path, name);
    return WEIR_OK;
}

/* The format has the tensors fill the rest of the file. A download that was resumed at the wrong
 * place has more, and its weights are shifted. */
static weir_status check_data(checkpoint *source, const file_handle *file, uint64_t data_start,
                              size_t first, weir_error *why)
{
    STATUS_TRY(reader_refuse_overlaps(source, first, why));
    uint64_t end = data_start;
    for (size_t i = first; i < source->n_tensors; i++)
        end += source->tensors[i].extent.bytes;
    if (end >= file->bytes) /* one that ends beyond the file is refused with the others' */
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: %" PRIu64 " bytes of the file belong to no tensor; download it again",
                       file->path, file->bytes - end);
}

static weir_status add_tensors(checkpoint *source, const file_handle *file, uint64_t data_start,
                               reader_json header, weir_error *why)
{
    const size_t first = source->n_tensors;
    STATUS_TRY(reader_charge(source, header.bytes, file->path, why));
    json_object_object_foreach(header.object, key, entry)
    {
        if (strcmp(key, "__metadata__") != 0)
            STATUS_TRY(add_tensor(source, file, data_start, key, entry, why));
    }
    STATUS_TRY(
        container_add_stamps(source, json_member(header.object, "__metadata__"), file->path, why));
    reader_refund(source, header.bytes);
    return check_data(source, file, data_start, first, why);
}

static weir_status add_file(void *context, const char *name, weir_error *why)
{
    checkpoint *source = context;
    const file_path path = file_join(source->path, name);
    const file_handle *file;
    uint8_t start[READER_START_BYTES];
    uint64_t length;
    STATUS_TRY(reader_add_file(source, path.text, &file, start, why));
    memcpy(&length, start, sizeof length);
    if (length > JSON_MAX_BYTES || start[sizeof length] != '{')
        return status_fail(why, WEIR_BAD_FILE, "%s: not a safetensors file; download it again",
                           path.text);
    if (sizeof length + length > file->bytes)
        return file_read_failure(file, 0, why);
    if ((source->header_bytes += length) > READER_MAX_HEADERS)
        return reader_headers_too_long(path.text, why);

    char *text = mem_alloc(source->budget, length, 1);
    if (!text)
        return status_no_memory(why, path.text);
    reader_json header = {0};
    weir_status status = file_read(file, sizeof length, length, text, why);
    if (status == WEIR_OK)
        status = reader_parse_json(source, text, length, path.text, &header, why);
    mem_free(text);
    if (status == WEIR_OK)
        status = add_tensors(source, file, sizeof length + length, header, why);
    json_object_put(header.object);
    return status;
}

/* `added` is the set of the names so far. */
static weir_status add_mapped_files(checkpoint *source, json_object *map, json_object *added,
                                    weir_error *why)
{
    json_object_object_foreach(map, tensor, value)
    {
        const char *name =
            json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
        if (json_object_object_get_ex(added, name, NULL))
            continue;
        if (!*name || strchr(name, '/'))
            return status_fail(
                why, WEIR_BAD_FILE,
                "%s: the index puts %.200s in %s, which is not a file of this folder", source->path,
                tensor, json_abridge(value).text);
        const file_path path = file_join(source->path, name);
        if (!file_exists(path.text))
            return reader_missing_part(path.text, why);
        STATUS_TRY(add_file(source, name, why));
        if (json_object_object_add(added, name, NULL) != 0)
            return status_no_memory(why, path.text);
    }
    return WEIR_OK;
}

static weir_status add_indexed_files(checkpoint *source, reader_json index, weir_error *why)
{
    json_object *map = json_member_of_type(index.object, "weight_map", json_type_object);
    if (!map)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: model.safetensors.index.json has no weight_map; download it again",
                           source->path);
    STATUS_TRY(reader_charge(source, index.bytes, source->path, why));
    json_object *added = json_object_new_object();
    const weir_status status =
        added ? add_mapped_files(source, map, added, why) : status_no_memory(why, source->path);
    json_object_put(added);
    reader_refund(source, index.bytes);
    return status;
}

/* Without an index, only the names say that a shard is missing. */
static weir_status add_listed_file(void *context, const char *name, weir_error *why)
{
    const checkpoint *source = context;
    const file_path path = file_join(source->path, name);
    unsigned part, n_parts = 0;
    if (source->n_files == 0)
        reader_parse_part(path.text, suffix, &part, &n_parts);
    for (part = 1; part <= n_parts; part++) {
        const file_path other = reader_part_path(path.text, suffix, part);
        if (!file_exists(other.text))
            return reader_missing_part(other.text, why);
    }
    return add_file(context, name, why);
}

static weir_status add_files(checkpoint *source, weir_error *why)
{
    /* transformers also takes the single file first, whatever else is there. */
    if (file_exists(file_join(source->path, "model.safetensors").text))
        return add_file(source, "model.safetensors", why);
    reader_json index = {0};
    if (!container_is_in(source->path)) /* where an index would be its source's */
        STATUS_TRY(reader_read_json(source, "model.safetensors.index.json", &index, why));
    const weir_status status =
        index.object ? add_indexed_files(source, index, why)
                     : reader_list_folder(source->path, suffix, add_listed_file, source, why);
    json_object_put(index.object);
    return status;
}

/* The vocabulary and the template are read as text, which would wait for a pipe or a terminal. */
static weir_status refuse_special_file(void *context, const char *name, weir_error *why)
{
    const file_path path = file_join(((const checkpoint *)context)->path, name);
    const bool is_text = file_has_suffix(name, ".json") || file_has_suffix(name, ".jinja") ||
                         file_has_suffix(name, ".model");
    struct stat facts;
    if (!is_text || stat(path.text, &facts) != 0 || S_ISREG(facts.st_mode) ||
        S_ISDIR(facts.st_mode))
        return WEIR_OK;
    return status_fail(why, WEIR_BAD_FILE,
                       "%s: not a regular file; take it out of the model's folder", path.text);
}

weir_status safetensors_read(checkpoint *source, const char *folder, checkpoint_depth depth,
                             weir_error *why)
{
    const file_path config = file_join(folder, "config.json");
    source->kind = CHECKPOINT_SAFETENSORS;
    source->path = mem_copy_text(source->budget, folder, strlen(folder));
    source->metadata_path = mem_copy_text(source->budget, config.text, strlen(config.text));
    if (!source->path || !source->metadata_path)
        return status_no_memory(why, folder);
    STATUS_TRY(reader_list_folder(folder, "", refuse_special_file, source, why));
    reader_json settings;
    STATUS_TRY(reader_read_json(source, "config.json", &settings, why));
    source->metadata = settings.object;
    STATUS_TRY(reader_charge(source, settings.bytes, config.text, why));
    if (depth == CHECKPOINT_METADATA)
        return WEIR_OK;
    if (file_exists(file_join(folder, "qwen36_meta.json").text))
        return status_fail(
            why, WEIR_UNSUPPORTED,
            "%s: qwen36_meta.json marks one of colibri's Qwen containers, which Weir "
            "does not read; use the model's safetensors release or a GGUF file",
            folder);
    if (!source->metadata)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: no config.json or .gguf file here; name a model's folder or file",
                           folder);
    STATUS_TRY(add_files(source, why));
    if (!source->n_files)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: no .safetensors or .gguf file here; download the weights in one "
                           "of those forms",
                           folder);
    return WEIR_OK;
}
