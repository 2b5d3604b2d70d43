/* A letter for the kind of file, then the sections: a text, the file, and tokenizer_config.json.
 * A GGUF is given as a JSON object of its tokenizer.ggml keys, so that most mutations keep it
 * whole. */
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "fuzz/harness.h"
#include "fuzz/sections.h"
#include "text/chat.h"

enum { TEXT, FILE_TEXT, CONFIG };
enum { GGUF_INT32 = 5, GGUF_FLOAT32, GGUF_BOOL, GGUF_STRING, GGUF_ARRAY };

/* Little-endian, as both GGUF and the machines that fuzz are. */
static void put_number(strbuf *file, uint64_t number, size_t bytes)
{
    strbuf_append(file, &number, bytes);
}

static uint32_t type_of(const json_object *value)
{
    static const uint32_t types[] = {
        [json_type_null] = GGUF_INT32,    [json_type_int] = GGUF_INT32,
        [json_type_boolean] = GGUF_BOOL,  [json_type_double] = GGUF_FLOAT32,
        [json_type_string] = GGUF_STRING, [json_type_array] = GGUF_ARRAY,
        [json_type_object] = GGUF_INT32,
    };
    return types[json_object_get_type(value)];
}

static void put_value(strbuf *file, json_object *value, uint32_t type)
{
    if (type == GGUF_ARRAY) {
        const size_t count = json_count(value);
        const uint32_t item = count ? type_of(json_object_array_get_idx(value, 0)) : GGUF_STRING;
        put_number(file, item, 4);
        put_number(file, count, 8);
        for (size_t i = 0; i < count; i++)
            put_value(file, json_object_array_get_idx(value, i), item);
    } else if (type == GGUF_STRING) {
        const size_t length = json_object_get_string_len(value);
        put_number(file, length, 8);
        strbuf_append(file, length ? json_object_get_string(value) : "", length);
    } else if (type == GGUF_FLOAT32) {
        const float real = (float)json_object_get_double(value);
        strbuf_append(file, &real, sizeof real);
    } else {
        put_number(file, (uint32_t)json_object_get_int(value), type == GGUF_BOOL ? 1 : 4);
    }
}

/* Returns its path, or NULL. A key with a dot in it is taken as a whole name. */
static const char *write_gguf(fuzz_section text)
{
    json_object *keys = NULL;
    json_parse(text.bytes, text.length, "", &keys, NULL);
    if (!json_object_is_type(keys, json_type_object)) {
        json_object_put(keys);
        return NULL;
    }
    strbuf file = {0};
    strbuf_append_text(&file, "GGUF");
    put_number(&file, 3, 4);
    put_number(&file, 0, 8);
    put_number(&file, json_object_object_length(keys), 8);
    json_object_iter entry;
    json_object_object_foreachC(keys, entry)
    {
        const char *prefix = strchr(entry.key, '.') ? "" : "tokenizer.ggml.";
        put_number(&file, strlen(prefix) + strlen(entry.key), 8);
        strbuf_printf(&file, "%s%s", prefix, entry.key);
        put_number(&file, type_of(entry.val), 4);
        put_value(&file, entry.val, type_of(entry.val));
    }
    const char *path = fuzz_write("vocabulary.gguf", file.bytes, file.length);
    strbuf_free(&file);
    json_object_put(keys);
    return path;
}

static const char *write_files(uint8_t kind, const fuzz_section *sections)
{
    static const char *const names[] = {"tokenizer.json", "tiktoken.model", "tokenizer_config.json",
                                        "vocabulary.gguf"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        remove(file_join(fuzz_folder(), names[i]).text);
    if (kind == 'g')
        return write_gguf(sections[FILE_TEXT]);
    fuzz_write(names[kind == 't'], sections[FILE_TEXT].bytes, sections[FILE_TEXT].length);
    if (sections[CONFIG].length)
        fuzz_write(names[2], sections[CONFIG].bytes, sections[CONFIG].length);
    return fuzz_folder();
}

/* With `is_lossless`, the ids spell the text, less the bytes that have no token. */
static void encode(text_tokenizer *tokenizer, tokenizer_input input, bool is_lossless)
{
    weir_error why = {0};
    int32_t *ids;
    size_t n_ids, at = 0;
    if (tokenizer_encode(tokenizer, &input, &ids, &n_ids, &why) != WEIR_OK) {
        REQUIRE(*why.message);
        return;
    }
    for (size_t i = 0; i < n_ids; i++) {
        size_t length;
        const char *bytes = tokenizer_bytes(tokenizer, ids[i], &length);
        REQUIRE(bytes && (size_t)ids[i] < tokenizer_size(tokenizer));
        for (size_t j = 0; is_lossless && j < length; j++) {
            const char *found = memchr(input.text + at, bytes[j], input.length - at);
            REQUIRE(found);
            at = found + 1 - input.text;
        }
    }
    mem_free(ids);
}

static void use(text_tokenizer *tokenizer, fuzz_section text, bool is_lossless)
{
    const text_span middle = {text.length / 4, text.length / 2};
    const unsigned all = WEIR_ADD_SPECIAL | WEIR_PARSE_SPECIAL | WEIR_START_SEQUENCE;
    encode(tokenizer, (tokenizer_input){text.bytes, text.length, 0, NULL, 0}, is_lossless);
    encode(tokenizer, (tokenizer_input){text.bytes, text.length, all, &middle, 1}, false);

    /* The vocabulary's own bytes are the text most likely to merge. */
    strbuf decoded = {0};
    for (int32_t id = 0; (size_t)id < size_min(tokenizer_size(tokenizer), 32); id++) {
        size_t length;
        const char *bytes = tokenizer_bytes(tokenizer, id, &length);
        strbuf_append(&decoded, bytes, length);
    }
    encode(tokenizer, (tokenizer_input){decoded.bytes, decoded.length, WEIR_PARSE_SPECIAL, NULL, 0},
           is_lossless);
    strbuf_free(&decoded);
}

static void load(const char *path, fuzz_section text, bool is_lossless)
{
    mem_budget budget = {.limit = 16 * MIB};
    weir_error why = {0};
    checkpoint *source = NULL;
    text_tokenizer *tokenizer = NULL;
    chat_format *chat = NULL;
    if (checkpoint_open(&source, &budget, path, CHECKPOINT_METADATA, NULL, &why) ||
        tokenizer_open(&tokenizer, &budget, source, &why) ||
        chat_format_open(&chat, &budget, source, &why))
        REQUIRE(*why.message);
    checkpoint_close(source);
    if (tokenizer)
        use(tokenizer, text, is_lossless);
    chat_format_close(chat);
    tokenizer_close(tokenizer);
    REQUIRE(budget.used == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    fuzz_section sections[FUZZ_MAX_SECTIONS];
    char *copy = fuzz_split(data + 1, size - 1, sections);
    const char *path = write_files(data[0], sections);
    if (path)
        load(path, sections[TEXT], data[0] == 't');
    mem_free(copy);
    return 0;
}
