#include "cli/input.h"

#include <string.h>
#include <utf8proc.h>

#include "base/file.h"
#include "base/json.h"

const char *input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

weir_status input_read_text(const char *path, strbuf *out, weir_error *why)
{
    if (strcmp(path, "-") != 0)
        return file_read_text(path, INPUT_LIMIT, out, why);
    if (feof(stdin))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "two inputs are to come from standard input; put one in a file");
    return file_read_stream(stdin, input_name(path), INPUT_LIMIT, out, why);
}

weir_status input_check_message(const char *name, const strbuf *text, weir_error *why)
{
    for (size_t at = 0; at < text->length;) {
        utf8proc_int32_t character;
        const utf8proc_ssize_t length = utf8proc_iterate(
            (const uint8_t *)text->bytes + at, (utf8proc_ssize_t)(text->length - at), &character);
        if (length <= 0 || character == 0)
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "%s: not UTF-8 text at byte %zu; convert it, with iconv for one",
                               name, at);
        at += (size_t)length;
    }
    return WEIR_OK;
}

weir_status input_tokenize_file(weir_tokenizer *tokenizer, const char *path, unsigned flags,
                                int32_t **tokens, size_t *n_tokens, weir_error *why)
{
    strbuf text = {0};
    weir_status status = input_read_text(path, &text, why);
    if (status == WEIR_OK &&
        (status = weir_tokenize(tokenizer, text.bytes, text.length, flags, tokens, n_tokens, why)))
        status_prefix(why, "%s", input_name(path));
    strbuf_free(&text);
    return status;
}

static weir_status copy_ids(const json_object *array, const char *name, int32_t **tokens,
                            size_t *n_tokens, weir_error *why)
{
    const size_t count = json_count(array);
    if (count == 0)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "%s: holds no ids; write a JSON array such as [1, 504, 3]", name);
    int32_t *ids = mem_alloc(NULL, count, sizeof *ids);
    if (!ids)
        return status_no_memory(why, name);
    for (size_t i = 0; i < count; i++) {
        json_object *item = json_object_array_get_idx(array, i);
        const int64_t id = json_object_get_int64(item);
        if (!json_object_is_type(item, json_type_int) || id < 0 || id > INT32_MAX) {
            mem_free(ids);
            return status_fail(why, WEIR_BAD_ARGUMENT,
                               "%s: item %zu is %.40s, not a token id; write a flat array of "
                               "whole numbers",
                               name, i + 1, json_object_to_json_string(item));
        }
        ids[i] = (int32_t)id;
    }
    *tokens = ids;
    *n_tokens = count;
    return WEIR_OK;
}

weir_status input_read_ids(const char *path, int32_t **tokens, size_t *n_tokens, weir_error *why)
{
    strbuf text = {0};
    json_object *array = NULL;
    weir_status status = input_read_text(path, &text, why);
    if (status == WEIR_OK)
        status = json_parse(text.bytes, text.length, input_name(path), &array, why);
    if (status == WEIR_OK)
        status = copy_ids(array, input_name(path), tokens, n_tokens, why);
    json_object_put(array);
    strbuf_free(&text);
    return status;
}

weir_status input_apply_template(const cli_args *args, weir_tokenizer *tokenizer, weir_error *why)
{
    if (!args->template_file)
        return WEIR_OK;
    strbuf text = {0};
    weir_status status = input_read_text(args->template_file, &text, why);
    if (status == WEIR_OK &&
        (status = weir_chat_set_template(tokenizer, text.bytes, text.length, why)))
        status_prefix(why, "%s", input_name(args->template_file));
    strbuf_free(&text);
    return status;
}
