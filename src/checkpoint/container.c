#include "checkpoint/container.h"

#include <inttypes.h>
#include <string.h>

#include "base/size.h"
#include "checkpoint/readers.h"

#define WHOLE_ROW SIZE_MAX
#define ANY_GROUP 0

typedef struct {
    const char *stamp;
    format_id id;
    size_t block_rows, block_columns;
} container_layout;

/* Where two fit and there is no stamp, the first is meant. */
static const container_layout layouts[] = {
    {"e8-iq3-lattice", FORMAT_E8, WHOLE_ROW, WHOLE_ROW},
    {"int8-row", FORMAT_INT8, 1, WHOLE_ROW},
    {"fp8-e4m3-b128", FORMAT_FP8, 128, 128},
    {"int4-row", FORMAT_INT4, 1, WHOLE_ROW},
    {"int4-grouped", FORMAT_INT4, 1, ANY_GROUP},
    {"int2-row", FORMAT_INT2, 1, WHOLE_ROW},
    {"int3-g64", FORMAT_INT3, 1, 64},
};

/* The group's size is not stored either. colibri takes the first of these that fits. */
static const size_t group_sizes[] = {16, 32, 48, 64, 96, 128, 192, 256};

static bool is_known(const char *stamp)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (strcmp(stamp, layouts[i].stamp) == 0)
            return true;
    return strcmp(stamp, "f32") == 0;
}

static weir_status add_stamp(checkpoint *source, const char *tensor, const char *stamp,
                             const char *path, weir_error *why)
{
    if (!is_known(stamp))
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s: tensor %.200s is stamped '%.64s', which Weir does not read; use a "
                           "container in int4, int8, E8 or FP8",
                           path, tensor, stamp);
    const char *earlier = json_text(source->stamps, tensor, stamp);
    if (strcmp(earlier, stamp) != 0)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: stamps tensor %.200s as %s, but another file stamps it as %s; keep "
                           "one model to a folder",
                           path, tensor, stamp, earlier);
    STATUS_TRY(
        reader_charge(source, JSON_KEY_BYTES + JSON_VALUE_BYTES + strlen(tensor), path, why));
    if (!source->stamps)
        source->stamps = json_object_new_object();
    json_object *value = source->stamps ? json_object_new_string(stamp) : NULL;
    if (value && json_object_object_add(source->stamps, tensor, value) == 0)
        return WEIR_OK;
    json_object_put(value);
    return status_no_memory(why, path);
}

weir_status container_add_stamps(checkpoint *source, const json_object *metadata, const char *path,
                                 weir_error *why)
{
    const char *text = json_text(metadata, "colibri.fmt", NULL);
    if (!text)
        return WEIR_OK;
    reader_json stamps;
    weir_status status = reader_parse_json(source, text, strlen(text), path, &stamps, why);
    if (status == WEIR_BAD_FILE)
        return status_fail(why, status,
                           "%s: colibri.fmt is not a JSON object; download the file again", path);
    STATUS_TRY(status);
    status = reader_charge(source, stamps.bytes, path, why);
    json_object_object_foreach(stamps.object, tensor, stamp)
    {
        if (status == WEIR_OK)
            status = add_stamp(source, tensor,
                               json_object_is_type(stamp, json_type_string)
                                   ? json_object_get_string(stamp)
                                   : json_abridge(stamp).text,
                               path, why);
    }
    json_object_put(stamps.object);
    if (status == WEIR_OK)
        reader_refund(source, stamps.bytes);
    return status;
}

static file_path shard_name(size_t number)
{
    file_path name;
    snprintf(name.text, sizeof name.text, "out-%05zu.safetensors", number);
    return name;
}

bool container_is_in(const char *folder)
{
    return file_exists(file_join(folder, shard_name(0).text).text);
}

/* Nothing says how many shards there are, so the first number that is absent is named. */
container_advice container_remedy(const checkpoint *source, bool of_indexer)
{
    container_advice advice = {"download the whole model again"};
    if (source->kind != CHECKPOINT_SAFETENSORS ||
        strncmp(file_base_name(source->files->path), "out-", 4) != 0)
        return advice;
    size_t absent = 0;
    while (file_exists(file_join(source->path, shard_name(absent).text).text))
        absent++;
    if (of_indexer)
        return (container_advice){
            "the indexer is incomplete, so finish downloading the out-idx files, or remove them"};
    snprintf(advice.text, sizeof advice.text,
             "the shards stop short of %.40s, so resume the download", shard_name(absent).text);
    return advice;
}

bool container_holds(const checkpoint_tensor *tensor)
{
    return strcmp(tensor->type_name, "U8") == 0;
}

/* Fills in the layout, and says whether it gives that many bytes and scales. */
static bool fits(const container_layout *layout, const checkpoint_tensor *tensor, size_t rows,
                 size_t columns, container_matrix *out)
{
    const size_t n_scales = out->scales->extent.bytes / sizeof(float);
    out->format = format_get(layout->id);
    out->block_rows = layout->block_rows == WHOLE_ROW ? rows : layout->block_rows;
    out->block_columns = layout->block_columns == WHOLE_ROW ? columns : layout->block_columns;
    if (layout->block_columns == ANY_GROUP)
        for (size_t i = 0; i < COUNT_OF(group_sizes); i++)
            if (rows * size_divide_up(columns, out->block_columns = group_sizes[i]) == n_scales)
                break;
    return columns % out->format->block_weights == 0 &&
           tensor->extent.bytes == rows * format_bytes(out->format, columns) &&
           n_scales ==
               size_divide_up(rows, out->block_rows) * size_divide_up(columns, out->block_columns);
}

weir_status container_identify(const checkpoint *source, const checkpoint_tensor *tensor,
                               size_t rows, size_t columns, container_matrix *out, weir_error *why)
{
    const char *path = tensor->extent.file->path;
    char name[CHECKPOINT_MAX_NAME + sizeof ".qs"];
    snprintf(name, sizeof name, "%s.qs", tensor->name);
    out->scales = checkpoint_find(source, name);
    if (!out->scales || out->scales->format != format_get(FORMAT_F32))
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: tensor %s is U8, and so needs its scales, the F32 tensor %s of a "
                           "colibri container; download the whole model again, or use a GGUF file",
                           path, tensor->name, name);
    const char *stamp = json_text(source->stamps, tensor->name, NULL);
    for (const container_layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++) {
        if ((stamp && strcmp(stamp, layout->stamp) != 0) ||
            !fits(layout, tensor, rows, columns, out))
            continue;
        /* Groups of 64 are the usual ones, so a count that fits both cannot be trusted. */
        if (columns % FORMAT_GROUP == 0 &&
            !(out->block_columns == 48 &&
              size_divide_up(columns, 48) == size_divide_up(columns, 64)))
            return WEIR_OK;
        return status_fail(
            why, WEIR_UNSUPPORTED,
            "%s: tensor %s has rows of %zu weights, which Weir cannot split into groups; "
            "use the model's safetensors release",
            path, tensor->name, columns);
    }
    return status_fail(
        why, WEIR_BAD_FILE,
        "%s: tensor %s has %" PRIu64 " bytes and %" PRIu64 " scales, which as a [%zu, "
        "%zu] matrix is %s%s; the weights and the settings must come from one model",
        path, tensor->name, tensor->extent.bytes, out->scales->extent.bytes / sizeof(float), rows,
        columns, stamp ? "not its stamp, " : "none of colibri's formats", stamp ? stamp : "");
}
