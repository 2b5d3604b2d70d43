/* json-c allocates outside the budget, so a model's documents are charged by their estimates. */
#include "base/size.h"
#include "checkpoint/readers.h"

static weir_status check_room(const checkpoint *source, size_t bytes, const char *name,
                              weir_error *why)
{
    if (bytes > JSON_MAX_TREE_BYTES - source->json_bytes)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "%s: has too many values; a model's settings and headers are limited "
                           "to %s in memory",
                           name, size_format(JSON_MAX_TREE_BYTES).text);
    if (source->budget && bytes > mem_available(source->budget))
        return status_no_memory(why, name);
    return WEIR_OK;
}

weir_status reader_charge(checkpoint *source, size_t bytes, const char *name, weir_error *why)
{
    STATUS_TRY(check_room(source, bytes, name, why));
    source->json_bytes += bytes;
    if (source->budget)
        source->budget->used += bytes;
    return WEIR_OK;
}

void reader_refund(checkpoint *source, size_t bytes)
{
    source->json_bytes -= bytes;
    if (source->budget)
        source->budget->used -= bytes;
}

weir_status reader_parse_json(const checkpoint *source, const char *text, size_t length,
                              const char *name, reader_json *out, weir_error *why)
{
    *out = (reader_json){0};
    const size_t bytes = json_tree_bytes(text, length);
    json_object *value;
    STATUS_TRY(check_room(source, bytes, name, why));
    STATUS_TRY(json_parse(text, length, name, &value, why));
    if (json_object_is_type(value, json_type_object)) {
        *out = (reader_json){value, bytes};
        return WEIR_OK;
    }
    json_object_put(value);
    return status_fail(why, WEIR_BAD_FILE, "%s: must hold a JSON object; download it again", name);
}

weir_status reader_read_json(const checkpoint *source, const char *name, reader_json *out,
                             weir_error *why)
{
    *out = (reader_json){0};
    const file_path path = file_join(source->path, name);
    if (!file_exists(path.text))
        return reader_refuse_broken_link(path.text, why);
    strbuf text = {.budget = source->budget};
    weir_status status = json_read_file(path.text, &text, why);
    if (status == WEIR_OK)
        status = reader_parse_json(source, text.bytes, text.length, path.text, out, why);
    strbuf_free(&text);
    return status;
}
