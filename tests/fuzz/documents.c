#include "fuzz/documents.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/models.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

size_t fuzz_split_documents(const uint8_t *data, size_t size, fuzz_document *out)
{
    size_t count = 0;
    for (size_t at = 0; at < size; at += out[count++].length + 2) {
        const char *text = (const char *)data + at + 1;
        const size_t rest = size - at - 1;
        out[count] = (fuzz_document){data[at], text,
                                     count + 1 < FUZZ_MAX_DOCUMENTS ? strnlen(text, rest) : rest};
    }
    return count;
}

typedef struct {
    unsigned seed;
    const char *const *words;
    size_t n_words;
} mutator;

static size_t draw(mutator *m, size_t limit)
{
    return (size_t)rand_r(&m->seed) % limit;
}

static json_object *draw_number(mutator *m, double old)
{
    const double power = ldexp(1, (int)draw(m, draw(m, 4) ? 13 : 65));
    const double numbers[] = {0,
                              1,
                              -1,
                              (double)draw(m, 17),
                              16.0 * (double)draw(m, 17),
                              old + 1,
                              old - 1,
                              old * 2,
                              old / 2,
                              old + 16,
                              old + 32,
                              old * 3,
                              power,
                              power - 1,
                              power + 1,
                              1 / power,
                              1e-30,
                              1e30,
                              INFINITY,
                              NAN};
    const double number = numbers[draw(m, COUNT_OF(numbers))];
    return fabs(number) < 0x1p63 && number == floor(number) ? json_object_new_int64((int64_t)number)
                                                            : json_object_new_double(number);
}

static json_object *draw_value(mutator *m, json_object *old)
{
    if (json_is_number(old) && draw(m, 8))
        return draw_number(m, json_object_get_double(old));
    if (json_object_is_type(old, json_type_boolean) && draw(m, 8))
        return json_object_new_boolean(!json_object_get_boolean(old));
    switch (draw(m, 8)) {
    case 0:
        return NULL;
    case 1:
        return json_object_new_boolean((json_bool)draw(m, 2));
    case 2:
        return json_object_new_array();
    case 3:
        return json_object_new_object();
    case 4:
    case 5:
        return json_object_new_string(m->words[draw(m, m->n_words)]);
    default:
        return draw_number(m, 2);
    }
}

static bool change(mutator *m, json_object *value);

static void change_array(mutator *m, json_object *array)
{
    const size_t count = json_count(array), at = draw(m, count + 1);
    json_object *item = json_object_array_get_idx(array, at);
    if (at == count)
        json_object_array_add(array, count ? json_object_get(json_object_array_get_idx(array, 0))
                                           : draw_value(m, NULL));
    else if (!draw(m, 8))
        json_object_array_del_idx(array, at, 1);
    else if (!change(m, item))
        json_object_array_put_idx(array, at, draw_value(m, item));
}

static void change_object(mutator *m, json_object *object)
{
    const size_t count = (size_t)json_object_object_length(object);
    size_t n_skipped = draw(m, count + count / 4 + 1);
    json_object_object_foreach(object, key, member)
    {
        if (n_skipped-- > 0)
            continue;
        if (!draw(m, 8))
            json_object_object_del(object, key);
        else if (!change(m, member))
            json_object_object_add(object, key, draw_value(m, member));
        return;
    }
    json_object_object_add(object, m->words[draw(m, m->n_words)], draw_value(m, NULL));
}

/* False if the caller should replace the value instead. */
static bool change(mutator *m, json_object *value)
{
    const bool enters = draw(m, 16);
    if (enters && json_object_is_type(value, json_type_array))
        change_array(m, value);
    else if (enters && json_object_is_type(value, json_type_object))
        change_object(m, value);
    else
        return false;
    return true;
}

size_t fuzz_mutate_documents(uint8_t *data, size_t size, size_t most, unsigned seed,
                             const char *const *words)
{
    mutator m = {seed, words, 1};
    while (words[m.n_words])
        m.n_words++;
    fuzz_document documents[FUZZ_MAX_DOCUMENTS];
    const size_t count = fuzz_split_documents(data, size, documents);
    if (!count || !draw(&m, 5))
        return LLVMFuzzerMutate(data, size, most);
    const fuzz_document *chosen = &documents[draw(&m, count)];
    const size_t start = (size_t)(chosen->text - (char *)data), end = start + chosen->length;
    json_object *value = NULL;
    if (chosen->length == 0)
        data[start - 1] = (uint8_t)draw(&m, 256);
    else if (json_parse(chosen->text, chosen->length, "", &value, NULL) != WEIR_OK ||
             !change(&m, value))
        size = LLVMFuzzerMutate(data, size, most);
    else {
        size_t length;
        const char *text = json_object_to_json_string_length(
            value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, &length);
        if (size - chosen->length + length <= most) {
            memmove(data + start + length, data + end, size - end);
            memcpy(data + start, text, length);
            size += length - chosen->length;
        }
    }
    json_object_put(value);
    return size;
}

static uint64_t implied_bytes(const json_object *entry)
{
    const format *kind = format_from_dtype(json_text(entry, "dtype", ""));
    const json_object *shape = json_member(entry, "shape");
    uint64_t bytes = kind ? kind->block_bytes : 1;
    for (size_t i = 0; i < json_count(shape); i++)
        bytes *= (uint64_t)json_object_get_int64(json_object_array_get_idx(shape, i));
    return bytes;
}

void fuzz_write_safetensors(const char *name, json_object *header)
{
    uint64_t end = 0;
    json_object_object_foreach(header, key, entry)
    {
        if (!strcmp(key, "__metadata__") || !json_object_is_type(entry, json_type_object))
            continue;
        json_object *range = json_member(entry, "data_offsets");
        if (!range) {
            range = json_object_new_array();
            json_object_array_add(range, json_object_new_uint64(end));
            json_object_array_add(range, json_object_new_uint64(end + implied_bytes(entry)));
            json_object_object_add(entry, "data_offsets", range);
        }
        if (json_count(range) == 2)
            end = size_max(end, json_object_get_uint64(json_object_array_get_idx(range, 1)));
    }
    const char *text = json_object_to_json_string_ext(header, JSON_C_TO_STRING_PLAIN);
    const uint64_t length = strlen(text);
    strbuf start = {0};
    strbuf_append(&start, &length, sizeof length);
    strbuf_append_text(&start, text);
    fuzz_write_sparse(name, start.bytes, start.length, end);
    strbuf_free(&start);
}
