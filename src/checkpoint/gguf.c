/* GGUF versions 2 and 3, little-endian: a header of keys and tensors, then aligned data. */
#include <inttypes.h>
#include <string.h>

#include "base/size.h"
#include "checkpoint/readers.h"

enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, TYPE_COUNT };
static const uint8_t scalar_bytes[TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

enum { MAX_KEYS = 65536, MAX_KEY = 65535, MAX_NESTING = 4, SHORT_ARRAY = 1024, MAX_RANK = 4 };

static const char suffix[] = ".gguf";

/* The header's length is stored nowhere, so it is read as far as parsing has come. After a
 * failure every value reads as zero, and `status` keeps the first cause. */
typedef struct {
    checkpoint *source;
    const file_handle *file;
    uint8_t *bytes;
    size_t capacity, filled, at;
    json_object *metadata, *keys; /* the second is a set, which has the long arrays' too */
    weir_status status;
    weir_error *why;
} parser;

static void damaged(parser *p, const char *what)
{
    if (p->status == WEIR_OK)
        p->status = status_fail(p->why, WEIR_BAD_FILE,
                                "%s: the GGUF header is damaged (%s); download the file again",
                                p->file->path, what);
}

static void out_of_memory(parser *p)
{
    if (p->status == WEIR_OK)
        p->status = status_no_memory(p->why, p->file->path);
}

static bool charge(parser *p, size_t bytes)
{
    if (p->status == WEIR_OK)
        p->status = reader_charge(p->source, bytes, p->file->path, p->why);
    return p->status == WEIR_OK;
}

/* Steps over `count` bytes, and returns them. They move at the next call. */
static const uint8_t *take(parser *p, uint64_t count)
{
    if (p->status == WEIR_OK && count > p->file->bytes - p->at)
        p->status = file_read_failure(p->file, 0, p->why);
    if (p->status == WEIR_OK && count > READER_MAX_HEADERS - p->source->header_bytes - p->at)
        p->status = reader_headers_too_long(p->file->path, p->why);
    if (p->status == WEIR_OK && p->at + count > p->filled) {
        const size_t end = size_min(p->at + count + 256 * KIB, p->file->bytes);
        uint8_t *bytes = mem_grow(p->source->budget, p->bytes, &p->capacity, end, 1);
        p->bytes = bytes ? bytes : p->bytes;
        p->status = bytes
                        ? file_read(p->file, p->filled, end - p->filled, bytes + p->filled, p->why)
                        : status_no_memory(p->why, p->file->path);
        p->filled = end;
    }
    if (p->status != WEIR_OK)
        return NULL;
    p->at += count;
    return p->bytes + p->at - count;
}

static uint64_t load_unsigned(const uint8_t *bytes, size_t width)
{
    uint64_t value = 0;
    if (bytes)
        memcpy(&value, bytes, width);
    return value;
}

static uint64_t take_unsigned(parser *p, size_t width)
{
    return load_unsigned(take(p, width), width);
}

static const char *take_text(parser *p, size_t *length)
{
    *length = take_unsigned(p, 8);
    return (const char *)take(p, *length);
}

/* A key or a tensor's name. NULL after a failure. */
static const char *take_name(parser *p, size_t *length)
{
    const char *text = take_text(p, length);
    if (text && (*length == 0 || *length > MAX_KEY || memchr(text, 0, *length)))
        damaged(p, "an impossible name");
    return p->status == WEIR_OK ? text : NULL;
}

static double load_number(const uint8_t *bytes, uint32_t type)
{
    const union {
        uint64_t u64;
        int64_t i64;
        int32_t i32;
        int16_t i16;
        int8_t i8;
        float f32;
        double f64;
    } value = {load_unsigned(bytes, scalar_bytes[type])};
    switch (type) {
    case I8:
        return value.i8;
    case I16:
        return value.i16;
    case I32:
        return value.i32;
    case I64:
        return (double)value.i64;
    case F32:
        return value.f32;
    case F64:
        return value.f64;
    default:
        return (double)value.u64;
    }
}

static json_object *scalar_to_json(const uint8_t *bytes, uint32_t type)
{
    const double number = load_number(bytes, type);
    if (type == BOOL)
        return json_object_new_boolean(number != 0);
    if (type == F32 || type == F64 || number >= 0x1p53 || number <= -0x1p53)
        return json_object_new_double(number);
    return json_object_new_int64((int64_t)number);
}

/* Steps over an array whose type code has been read. */
static checkpoint_array take_array(parser *p, int depth)
{
    checkpoint_array array = {.type = (uint32_t)take_unsigned(p, 4)};
    array.count = take_unsigned(p, 8);
    array.offset = p->at;
    size_t length;
    if (array.type >= TYPE_COUNT || array.count > READER_MAX_HEADERS || depth == MAX_NESTING)
        damaged(p, "an impossible array");
    else if (scalar_bytes[array.type])
        take(p, array.count * scalar_bytes[array.type]);
    else if (array.type == STRING)
        for (size_t i = 0; i < array.count && p->status == WEIR_OK; i++)
            take_text(p, &length);
    else
        for (size_t i = 0; i < array.count && p->status == WEIR_OK; i++)
            take_array(p, depth + 1);
    return array;
}

static void remember_array(parser *p, const char *key, checkpoint_array array)
{
    checkpoint *source = p->source;
    checkpoint_array *arrays = mem_grow(source->budget, source->arrays, &source->array_capacity,
                                        source->n_arrays + 1, sizeof *arrays);
    source->arrays = arrays ? arrays : source->arrays;
    array.key = arrays ? mem_copy_text(source->budget, key, strlen(key)) : NULL;
    if (array.key)
        arrays[source->n_arrays++] = array;
    else
        out_of_memory(p);
}

static json_object *checked(parser *p, json_object *value)
{
    if (!value)
        out_of_memory(p);
    return value;
}

/* NULL for an array that stays in the header alone. */
static json_object *take_array_value(parser *p, const char *key)
{
    const checkpoint_array array = take_array(p, 0);
    if (p->status != WEIR_OK || array.type == ARRAY || p->file != p->source->files)
        return NULL;
    remember_array(p, key, array);
    if (array.type == STRING || array.count > SHORT_ARRAY ||
        !charge(p, JSON_ARRAY_BYTES + array.count * JSON_VALUE_BYTES))
        return NULL;
    json_object *list = checked(p, json_object_new_array());
    for (size_t i = 0; i < array.count && p->status == WEIR_OK; i++) {
        json_object *item =
            scalar_to_json(p->bytes + array.offset + i * scalar_bytes[array.type], array.type);
        if (!item || json_object_array_add(list, item) != 0) {
            json_object_put(item);
            out_of_memory(p);
        }
    }
    return list;
}

static json_object *take_value(parser *p, const char *key)
{
    const uint32_t type = (uint32_t)take_unsigned(p, 4);
    if (type >= TYPE_COUNT) {
        damaged(p, "a value of an unknown type");
        return NULL;
    }
    if (type == ARRAY)
        return take_array_value(p, key);
    if (type != STRING)
        return checked(p, scalar_to_json(take(p, scalar_bytes[type]), type));
    size_t length;
    const char *text = take_text(p, &length);
    return charge(p, length) ? checked(p, json_object_new_string_len(text, (int)length)) : NULL;
}

static void take_key(parser *p)
{
    size_t length;
    const char *text = take_name(p, &length);
    if (!charge(p, 2 * (JSON_KEY_BYTES + length) + JSON_VALUE_BYTES))
        return;
    char *key = mem_copy_text(p->source->budget, text, length);
    if (key && json_object_object_get_ex(p->keys, key, NULL))
        p->status = status_fail(p->why, WEIR_BAD_FILE,
                                "%s: has the key %.200s twice; download the file again",
                                p->file->path, key);
    else if (!key || json_object_object_add(p->keys, key, NULL) != 0)
        out_of_memory(p);
    json_object *value = p->status == WEIR_OK ? take_value(p, key) : NULL;
    if (value && json_object_object_add(p->metadata, key, value) != 0) {
        json_object_put(value);
        out_of_memory(p);
    }
    mem_free(key);
}

static void take_tensor(parser *p, uint64_t alignment)
{
    size_t length;
    const char *name = take_name(p, &length);
    checkpoint_tensor *tensor;
    if (!name || (p->status = reader_add_tensor(p->source, p->file, name, length, &tensor, p->why)))
        return;
    const size_t rank = take_unsigned(p, 4);
    if (rank > MAX_RANK) {
        damaged(p, "a tensor with more than 4 dimensions");
        return;
    }
    tensor->n_dimensions = rank;
    for (size_t i = rank; i-- > 0;) /* the file lists the innermost first */
        tensor->shape[i] = take_unsigned(p, 8);
    const uint32_t type = (uint32_t)take_unsigned(p, 4);
    tensor->format = format_from_gguf(type);
    snprintf(tensor->type_name, sizeof tensor->type_name, "%s", format_gguf_name(type));
    tensor->extent.offset = take_unsigned(p, 8);
    if (tensor->extent.offset >> 60 || tensor->extent.offset % alignment)
        damaged(p, "an impossible offset");
    if (p->status == WEIR_OK && tensor->format)
        p->status = reader_tensor_bytes(tensor, &tensor->extent.bytes, p->why);
}

/* The specification asks for a multiple of 8, and ggml for a power of two. */
static size_t read_alignment(parser *p)
{
    static const char key[] = "general.alignment";
    if (!json_object_object_get_ex(p->keys, key, NULL))
        return 32;
    const int64_t alignment = json_integer(p->metadata, key, 0);
    if (alignment > 0 && alignment <= (int64_t)GIB && (alignment % 8 == 0 || 8 % alignment == 0))
        return (size_t)alignment;
    damaged(p, "an impossible alignment");
    return 1;
}

static void take_version(parser *p)
{
    const uint32_t version = (uint32_t)take_unsigned(p, 4);
    const bool swapped = version != 0 && version % 65536 == 0;
    if (p->status == WEIR_OK && version != 2 && version != 3)
        p->status = status_fail(p->why, WEIR_UNSUPPORTED,
                                "%s: %sGGUF version %" PRIu32 "; Weir reads little-endian files of "
                                "versions 2 and 3",
                                p->file->path, swapped ? "big-endian " : "",
                                swapped ? __builtin_bswap32(version) : version);
}

static void take_header(parser *p)
{
    take(p, 4);
    take_version(p);
    const uint64_t n_tensors = take_unsigned(p, 8), n_keys = take_unsigned(p, 8);
    if (n_keys > MAX_KEYS || n_tensors > CHECKPOINT_MAX_TENSORS)
        damaged(p, "too many keys or tensors");
    for (uint64_t i = 0; i < n_keys && p->status == WEIR_OK; i++)
        take_key(p);
    const size_t first = p->source->n_tensors, alignment = read_alignment(p);
    for (uint64_t i = 0; i < n_tensors && p->status == WEIR_OK; i++)
        take_tensor(p, alignment);
    for (size_t i = first; i < p->source->n_tensors; i++)
        p->source->tensors[i].extent.offset += size_round_up(p->at, alignment);
    if (p->status == WEIR_OK)
        p->status = reader_refuse_overlaps(p->source, first, p->why);
    p->source->header_bytes += p->at;
}

/* Reads part `index`, counted from 0. The first part's metadata and header are kept. */
static weir_status read_part(checkpoint *source, const char *path, unsigned index, weir_error *why)
{
    parser p = {.source = source, .why = why};
    uint8_t start[READER_START_BYTES];
    STATUS_TRY(reader_add_file(source, path, &p.file, start, why));
    if (memcmp(start, "GGUF", 4) != 0)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: not a GGUF file; name a .gguf file or a folder of safetensors",
                           path);
    const size_t charged_before = source->json_bytes;
    p.metadata = checked(&p, json_object_new_object());
    p.keys = checked(&p, json_object_new_object());
    take_header(&p);
    json_object_put(p.keys);
    const int64_t stated = json_integer(p.metadata, "split.no", 0);
    if (p.status == WEIR_OK && stated != index)
        p.status = status_fail(why, WEIR_BAD_FILE,
                               "%s: holds part %" PRId64 " of a split model, not part %u; give "
                               "the parts their original names",
                               path, stated + 1, index + 1);
    if (index == 0) {
        source->metadata = p.metadata;
        source->header = p.bytes;
    } else {
        json_object_put(p.metadata);
        reader_refund(source, source->json_bytes - charged_before);
        mem_free(p.bytes);
    }
    return p.status;
}

weir_status gguf_read(checkpoint *source, const char *path, checkpoint_depth depth, weir_error *why)
{
    unsigned part, n_named = 1;
    file_path first;
    if (reader_parse_part(path, suffix, &part, &n_named)) {
        first = reader_part_path(path, suffix, 1);
        if (file_exists(path) && !file_exists(first.text))
            return reader_missing_part(first.text, why);
        path = first.text;
    }
    source->kind = CHECKPOINT_GGUF;
    source->path = mem_copy_text(source->budget, path, strlen(path));
    source->metadata_path = mem_copy_text(source->budget, path, strlen(path));
    if (!source->path || !source->metadata_path)
        return status_no_memory(why, path);
    STATUS_TRY(read_part(source, path, 0, why));

    const int64_t n_parts = json_integer(source->metadata, "split.count", 1);
    if (depth == CHECKPOINT_METADATA || n_parts <= 1)
        return WEIR_OK;
    if (n_parts != n_named)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: the first of %" PRId64 " parts; name them "
                           "NAME-00001-of-%05" PRId64 ".gguf and so on",
                           path, n_parts, n_parts);
    for (part = 2; part <= n_named; part++) {
        const file_path other = reader_part_path(path, suffix, part);
        if (!file_exists(other.text))
            return reader_missing_part(other.text, why);
        STATUS_TRY(read_part(source, other.text, part - 1, why));
    }
    const int64_t found = (int64_t)source->n_tensors;
    const int64_t stated = json_integer(source->metadata, "split.tensors.count", found);
    if (stated != found)
        return status_fail(why, WEIR_BAD_FILE,
                           "%s: the parts hold %" PRId64 " tensors, not %" PRId64
                           "; download all parts from one upload",
                           path, found, stated);
    return WEIR_OK;
}

const checkpoint_array *checkpoint_find_array(const checkpoint *source, const char *key)
{
    for (size_t i = 0; i < source->n_arrays; i++)
        if (strcmp(source->arrays[i].key, key) == 0)
            return &source->arrays[i];
    return NULL;
}

bool checkpoint_array_holds_text(const checkpoint_array *array)
{
    return array->type == STRING;
}

double checkpoint_array_number(const checkpoint *source, const checkpoint_array *array,
                               size_t index)
{
    return load_number(source->header + array->offset + index * scalar_bytes[array->type],
                       array->type);
}

const char *checkpoint_array_next_text(const checkpoint *source, size_t *cursor, size_t *length)
{
    *length = load_unsigned(source->header + *cursor, 8);
    *cursor += 8 + *length;
    return (const char *)source->header + *cursor - *length;
}

void checkpoint_drop_arrays(checkpoint *source)
{
    for (size_t i = 0; i < source->n_arrays; i++)
        mem_free(source->arrays[i].key);
    mem_free(source->arrays);
    mem_free(source->header);
    source->arrays = NULL;
    source->header = NULL;
    source->n_arrays = source->array_capacity = 0;
}
