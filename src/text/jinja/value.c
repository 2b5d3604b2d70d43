#include "text/jinja/value.h"

#include <math.h>

#include "text/jinja/operators.h"

jinja_value jinja_string(jinja_run *run, jinja_text text)
{
    jinja_text *held = jinja_alloc(run, 1, sizeof *held);
    *held = text;
    return (jinja_value){.kind = JINJA_STRING, .text = held};
}

jinja_value jinja_string_like(jinja_run *run, jinja_value model, jinja_text text)
{
    jinja_value string = jinja_string(run, text);
    string.markup = model.markup;
    return string;
}

jinja_value jinja_string_taken(jinja_run *run, size_t start)
{
    return jinja_string(run, jinja_take(run, start));
}

jinja_value jinja_new_list(jinja_run *run, jinja_kind kind, size_t capacity)
{
    jinja_list *list = jinja_alloc(run, 1, sizeof *list);
    list->items = jinja_alloc(run, capacity, sizeof *list->items);
    list->spare = capacity;
    return (jinja_value){.kind = kind, .list = list};
}

jinja_value jinja_new_range(jinja_run *run, int64_t start, int64_t stop, int64_t step)
{
    if (step == 0)
        jinja_raise(run, "the step of a range cannot be zero");
    const uint64_t distance = step > 0 ? (uint64_t)stop - start : (uint64_t)start - stop;
    const uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    const bool empty = step > 0 ? start >= stop : start <= stop;
    const jinja_value range = jinja_new_list(run, JINJA_RANGE, 0);
    *range.list = (jinja_list){.count = empty ? 0 : (distance - 1) / stride + 1,
                               .range = {start, stop, step}};
    if (range.list->count > JINJA_MAX_RANGE)
        jinja_raise(run, "a range is limited to %d items", JINJA_MAX_RANGE);
    return range;
}

jinja_value jinja_new_pair(jinja_run *run, jinja_value first, jinja_value second)
{
    const jinja_value pair = jinja_new_list(run, JINJA_TUPLE, 2);
    jinja_list_add(run, pair.list, first);
    jinja_list_add(run, pair.list, second);
    return pair;
}

jinja_value jinja_new_dict(jinja_run *run, jinja_kind kind, size_t capacity)
{
    jinja_dict *dict = jinja_alloc(run, 1, sizeof *dict);
    dict->entries = jinja_alloc(run, capacity, sizeof *dict->entries);
    dict->capacity = capacity;
    return (jinja_value){.kind = kind, .dict = dict};
}

static void *copy_larger(jinja_run *run, const void *old, size_t count, size_t capacity,
                         size_t size)
{
    void *larger = jinja_alloc(run, capacity, size);
    return count ? memcpy(larger, old, count * size) : larger;
}

void jinja_list_add(jinja_run *run, jinja_list *list, jinja_value item)
{
    jinja_spend(run, 1);
    if (!list->spare) {
        list->spare = size_max(list->count, 4);
        list->items =
            copy_larger(run, list->items, list->count, list->count + list->spare, sizeof item);
    }
    list->items[list->count++] = item;
    list->spare--;
}

jinja_value jinja_item_at(jinja_value indexed, size_t index)
{
    const jinja_list *list = indexed.list;
    if (indexed.kind != JINJA_RANGE)
        return list->items[index];
    /* The result fits, though the product alone may not. */
    return jinja_integer((int64_t)((uint64_t)list->range.start + index * list->range.step));
}

/* A search in order is the quickest for the few keys of a message or a scope. */
static jinja_entry *find_entry(jinja_run *run, const jinja_dict *dict, jinja_value key)
{
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT)
        jinja_raise(run, "a %s cannot be a key", jinja_type_name(key));
    jinja_spend(run, dict->count / 4);
    for (size_t i = 0; i < dict->count; i++) {
        const jinja_value other = dict->entries[i].key;
        if (key.kind == JINJA_STRING && other.kind == JINJA_STRING) {
            if (key.text->length != other.text->length)
                continue;
            jinja_spend(run, key.text->length / 32);
            if (jinja_text_equal(*key.text, *other.text))
                return &dict->entries[i];
        } else if (jinja_equal(run, key, other)) {
            return &dict->entries[i];
        }
    }
    return NULL;
}

void jinja_dict_set(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value)
{
    jinja_entry *entry = find_entry(run, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }
    if (dict->count == dict->capacity) {
        dict->capacity = size_max(2 * dict->capacity, 4);
        dict->entries = copy_larger(run, dict->entries, dict->count, dict->capacity, sizeof *entry);
    }
    dict->entries[dict->count++] = (jinja_entry){key, value};
}

jinja_value jinja_dict_get(jinja_run *run, const jinja_dict *dict, jinja_value key)
{
    const jinja_entry *entry = find_entry(run, dict, key);
    return entry ? entry->value : (jinja_value){0};
}

jinja_value jinja_dict_get_name(jinja_run *run, const jinja_dict *dict, const char *name)
{
    const jinja_text text = jinja_text_of(name);
    return jinja_dict_get(run, dict, (jinja_value){.kind = JINJA_STRING, .text = &text});
}

jinja_value jinja_dict_pairs(jinja_run *run, const jinja_dict *dict, jinja_kind kind)
{
    const jinja_value pairs = jinja_new_list(run, kind, dict->count);
    for (size_t i = 0; i < dict->count; i++)
        jinja_list_add(run, pairs.list,
                       jinja_new_pair(run, dict->entries[i].key, dict->entries[i].value));
    return pairs;
}

jinja_list jinja_iterate(jinja_run *run, jinja_value value)
{
    if (!jinja_is_iterable(value))
        jinja_raise(run, "'%s' object is not iterable", jinja_type_name(value));
    jinja_list list = {0};
    if (value.kind == JINJA_STRING) {
        for (size_t at = 0; at < value.text->length;) {
            const size_t start = at;
            jinja_text_next(*value.text, &at);
            jinja_list_add(run, &list, jinja_string(run, jinja_text_part(*value.text, start, at)));
        }
    } else if (value.kind == JINJA_DICT) {
        for (size_t i = 0; i < value.dict->count; i++)
            jinja_list_add(run, &list, value.dict->entries[i].key);
    } else if (value.kind == JINJA_RANGE) {
        for (size_t i = 0; i < value.list->count; i++)
            jinja_list_add(run, &list, jinja_item_at(value, i));
    } else if (value.kind != JINJA_UNDEFINED) {
        list = *value.list;
        if (value.kind == JINJA_GENERATOR)
            value.list->count = 0;
    }
    return (jinja_list){.items = list.items ? list.items : jinja_alloc(run, 0, 0),
                        .count = list.count};
}

jinja_value jinja_collect(jinja_run *run, jinja_value value, jinja_kind kind)
{
    const jinja_value collected = jinja_new_list(run, kind, 0);
    *collected.list = jinja_iterate(run, value);
    return collected;
}

size_t jinja_length(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_UNDEFINED)
        return 0;
    if (value.kind == JINJA_STRING)
        return jinja_text_count(run, *value.text);
    if (value.kind == JINJA_DICT)
        return value.dict->count;
    if (!jinja_is_indexed(value) && value.kind != JINJA_VIEW)
        jinja_raise(run, "'%s' object has no length", jinja_type_name(value));
    return value.list->count;
}

bool jinja_truth(jinja_value value)
{
    switch (value.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        return false;
    case JINJA_BOOLEAN:
    case JINJA_INTEGER:
        return value.integer != 0;
    case JINJA_FLOAT:
        return value.real != 0;
    case JINJA_STRING:
        return value.text->length > 0;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_VIEW:
        return value.list->count > 0;
    case JINJA_DICT:
        return value.dict->count > 0;
    default:
        return true;
    }
}

const char *jinja_type_name(jinja_value value)
{
    static const char *const names[] = {
        [JINJA_ABSENT] = "NoneType",  [JINJA_UNDEFINED] = "Undefined",
        [JINJA_NONE] = "NoneType",    [JINJA_BOOLEAN] = "bool",
        [JINJA_INTEGER] = "int",      [JINJA_UNSIGNED] = "int",
        [JINJA_FLOAT] = "float",      [JINJA_STRING] = "str",
        [JINJA_LIST] = "list",        [JINJA_TUPLE] = "tuple",
        [JINJA_RANGE] = "range",      [JINJA_GENERATOR] = "generator",
        [JINJA_DICT] = "dict",        [JINJA_NAMESPACE] = "Namespace",
        [JINJA_LOOP] = "LoopContext", [JINJA_CYCLER] = "Cycler",
        [JINJA_MACRO] = "Macro",      [JINJA_FUNCTION] = "function",
    };
    return value.kind == JINJA_VIEW ? value.list->view_type : names[value.kind];
}

void jinja_need_defined(jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_UNDEFINED)
        return;
    if (value.text)
        jinja_raise(run, "'%.*s' is undefined", JINJA_SHOWN(*value.text));
    jinja_raise(run, "a value is undefined");
}

void jinja_raise_type(jinja_run *run, jinja_value value, const char *wanted)
{
    jinja_need_defined(run, value);
    jinja_raise(run, "expected %s, not '%s'", wanted, jinja_type_name(value));
}

int64_t jinja_need_integer(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_UNSIGNED)
        jinja_refuse(run, "integers are limited to 64 bits");
    if (!jinja_is_integer(value))
        jinja_raise_type(run, value, "an integer");
    return value.integer;
}

int64_t jinja_integer_or(jinja_run *run, jinja_value value, int64_t fallback)
{
    return jinja_is_given(value) ? jinja_need_integer(run, value) : fallback;
}

double jinja_need_number(jinja_run *run, jinja_value value)
{
    if (!jinja_is_number(value))
        jinja_raise_type(run, value, "a number");
    if (value.kind == JINJA_FLOAT)
        return value.real;
    return value.kind == JINJA_UNSIGNED ? (double)value.large : (double)value.integer;
}

jinja_text jinja_need_text(jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_STRING)
        jinja_raise_type(run, value, "a string");
    return *value.text;
}

int64_t jinja_truncate(jinja_run *run, double real)
{
    if (!isfinite(real))
        jinja_raise(run, "%f has no integer value", real);
    if (fabs(real) >= 0x1p63)
        jinja_refuse(run, "integers are limited to 64 bits");
    return (int64_t)real;
}
