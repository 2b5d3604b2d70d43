/* The filters that go through the items of a value. */
#include "text/jinja/access.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

static jinja_value path_key(jinja_run *run, jinja_text part)
{
    enum { MAX_DIGITS = 18 };
    int64_t index = 0;
    for (size_t at = 0; at < part.length; at++) {
        if (part.bytes[at] < '0' || part.bytes[at] > '9' || at == MAX_DIGITS)
            return jinja_string(run, part);
        index = index * 10 + part.bytes[at] - '0';
    }
    return part.length ? jinja_integer(index) : jinja_string(run, part);
}

/* Follows a path such as "function.name" or "0". Without a path, gives the item itself. */
static jinja_value follow(jinja_run *run, jinja_value item, jinja_value path, jinja_value fallback)
{
    if (!jinja_is_given(path))
        return item;
    for (size_t start = 0;;) {
        jinja_value key = path;
        size_t dot = JINJA_NOT_FOUND;
        if (path.kind == JINJA_STRING) {
            dot = jinja_text_find(run, *path.text, jinja_text_of("."), start);
            key =
                path_key(run, jinja_text_part(*path.text, start, size_min(dot, path.text->length)));
        }
        item = jinja_get_item(run, item, key);
        if (item.kind == JINJA_UNDEFINED && jinja_is_given(fallback))
            item = fallback;
        if (dot == JINJA_NOT_FOUND)
            return item;
        start = dot + 1;
    }
}

static jinja_value fold_case(jinja_run *run, jinja_value key, jinja_value case_sensitive)
{
    if (key.kind != JINJA_STRING || jinja_truth(case_sensitive))
        return key;
    return jinja_string(run, jinja_change_case(run, *key.text, CASE_LOWER));
}

static jinja_value key_of(jinja_run *run, jinja_value item, jinja_value path,
                          jinja_value case_sensitive)
{
    return fold_case(run, follow(run, item, path, jinja_none()), case_sensitive);
}

static jinja_value filter_length(const jinja_call *call)
{
    return jinja_integer((int64_t)jinja_length(call->run, call->self));
}

static jinja_value filter_list(const jinja_call *call)
{
    return jinja_collect(call->run, call->self, JINJA_LIST);
}

static jinja_value filter_first(const jinja_call *call)
{
    if (call->self.kind == JINJA_STRING)
        return jinja_get_item(call->run, call->self, jinja_integer(0));
    const jinja_list list = jinja_iterate(call->run, call->self);
    if (!list.count)
        return jinja_undefined(NULL);
    if (call->self.kind == JINJA_GENERATOR)
        *call->self.list = (jinja_list){.items = list.items + 1, .count = list.count - 1};
    return list.items[0];
}

static jinja_value filter_last(const jinja_call *call)
{
    if (call->self.kind == JINJA_GENERATOR)
        jinja_raise(call->run, "a generator has no last item; make it a list first");
    const jinja_value indexed = call->self.kind == JINJA_STRING ? call->self : filter_list(call);
    return jinja_get_item(call->run, indexed, jinja_integer(-1));
}

static jinja_value filter_reverse(const jinja_call *call)
{
    const jinja_value backward[3] = {[2] = jinja_integer(-1)};
    if (call->self.kind == JINJA_STRING)
        return jinja_get_slice(call->run, call->self, backward);
    jinja_value reversed = jinja_get_slice(call->run, filter_list(call), backward);
    if (call->self.kind != JINJA_GENERATOR)
        reversed.kind = JINJA_GENERATOR;
    return reversed;
}

static jinja_value filter_items(const jinja_call *call)
{
    if (call->self.kind == JINJA_UNDEFINED)
        return jinja_new_list(call->run, JINJA_GENERATOR, 0);
    if (call->self.kind != JINJA_DICT)
        jinja_raise_type(call->run, call->self, "a mapping for 'items'");
    return jinja_dict_pairs(call->run, call->self.dict, JINJA_GENERATOR);
}

static jinja_value filter_join(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list list = jinja_iterate(run, call->self);
    const size_t start = run->length;
    for (size_t i = 0; i < list.count; i++) {
        jinja_spend(run, 1);
        if (i && call->argument[0].kind != JINJA_ABSENT)
            jinja_print(run, call->argument[0]);
        jinja_print(run, follow(run, list.items[i], call->argument[1], jinja_none()));
    }
    return jinja_string_taken(run, start);
}

static jinja_value filter_sum(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list list = jinja_iterate(run, call->self);
    jinja_value sum = call->argument[1].kind == JINJA_ABSENT ? jinja_integer(0) : call->argument[1];
    if (sum.kind == JINJA_STRING)
        jinja_raise(run, "'sum' cannot add strings; use 'join'");
    jinja_spend(run, list.count);
    for (size_t i = 0; i < list.count; i++)
        sum = jinja_compute(run, JINJA_ADD, sum,
                            follow(run, list.items[i], call->argument[0], jinja_none()));
    return sum;
}

/* The variant is the comparison that a better item passes. */
static jinja_value filter_extreme(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list list = jinja_iterate(run, call->self);
    jinja_entry best = {.value = jinja_undefined(NULL)};
    jinja_spend(run, list.count);
    for (size_t i = 0; i < list.count; i++) {
        const jinja_value key = key_of(run, list.items[i], call->argument[1], call->argument[0]);
        if (i == 0 || jinja_compare(run, call->variant, key, best.key))
            best = (jinja_entry){key, list.items[i]};
    }
    return best.value;
}

static jinja_value filter_unique(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list list = jinja_iterate(run, call->self);
    const jinja_value unique = jinja_new_list(run, JINJA_GENERATOR, 0);
    jinja_dict seen = {0};
    for (size_t i = 0; i < list.count; i++) {
        jinja_spend(run, 1);
        jinja_dict_set(run, &seen, key_of(run, list.items[i], call->argument[1], call->argument[0]),
                       jinja_none());
        if (seen.count > unique.list->count)
            jinja_list_add(run, unique.list, list.items[i]);
    }
    return unique;
}

static jinja_value sorted_values(jinja_run *run, jinja_entry *entries, size_t count,
                                 jinja_value reverse)
{
    jinja_sort(run, entries, count, jinja_truth(reverse));
    const jinja_value sorted = jinja_new_list(run, JINJA_LIST, count);
    for (size_t i = 0; i < count; i++)
        jinja_list_add(run, sorted.list, entries[i].value);
    return sorted;
}

/* A key is a list, with one item for each of the comma-separated paths. */
static jinja_value sort_key(jinja_run *run, jinja_value item, jinja_value paths,
                            jinja_value case_sensitive)
{
    const jinja_value key = jinja_new_list(run, JINJA_LIST, 1);
    while (paths.kind == JINJA_STRING) {
        const jinja_text text = *paths.text;
        const size_t comma = jinja_text_find(run, text, jinja_text_of(","), 0);
        if (comma == JINJA_NOT_FOUND)
            break;
        const jinja_value path = jinja_string(run, jinja_text_part(text, 0, comma));
        jinja_list_add(run, key.list, key_of(run, item, path, case_sensitive));
        paths = jinja_string(run, jinja_text_part(text, comma + 1, text.length));
    }
    jinja_list_add(run, key.list, key_of(run, item, paths, case_sensitive));
    return key;
}

static jinja_value filter_sort(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list list = jinja_iterate(run, call->self);
    jinja_entry *entries = jinja_alloc(run, list.count, sizeof *entries);
    for (size_t i = 0; i < list.count; i++)
        entries[i] = (jinja_entry){
            sort_key(run, list.items[i], call->argument[2], call->argument[1]), list.items[i]};
    return sorted_values(run, entries, list.count, call->argument[0]);
}

static jinja_value filter_dict_sort(const jinja_call *call)
{
    jinja_run *run = call->run;
    if (call->self.kind != JINJA_DICT)
        jinja_raise_type(run, call->self, "a mapping for 'dictsort'");
    const jinja_text by = call->argument[1].kind == JINJA_ABSENT
                              ? jinja_text_of("key")
                              : jinja_need_text(run, call->argument[1]);
    if (!jinja_text_among(by, "key value"))
        jinja_raise(run, "'dictsort' sorts by key or by value");
    const jinja_list *pairs = jinja_dict_pairs(run, call->self.dict, JINJA_LIST).list;
    jinja_entry *entries = jinja_alloc(run, pairs->count, sizeof *entries);
    for (size_t i = 0; i < pairs->count; i++) {
        const jinja_value key = jinja_item_at(pairs->items[i], jinja_text_is(by, "value"));
        entries[i] = (jinja_entry){fold_case(run, key, call->argument[0]), pairs->items[i]};
    }
    return sorted_values(run, entries, pairs->count, call->argument[2]);
}

static jinja_value filter_batch(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list list = jinja_iterate(run, call->self);
    const int64_t size = jinja_need_integer(run, call->argument[0]);
    const jinja_value batches = jinja_new_list(run, JINJA_GENERATOR, 0);
    jinja_value batch = jinja_new_list(run, JINJA_LIST, 0);
    for (size_t i = 0; i < list.count; i++) {
        if ((int64_t)batch.list->count == size) {
            jinja_list_add(run, batches.list, batch);
            batch = jinja_new_list(run, JINJA_LIST, 0);
        }
        jinja_list_add(run, batch.list, list.items[i]);
    }
    if (!list.count)
        return batches;
    while (jinja_is_given(call->argument[1]) && (int64_t)batch.list->count < size)
        jinja_list_add(run, batch.list, call->argument[1]);
    jinja_list_add(run, batches.list, batch);
    return batches;
}

/* Applies the filter or test that the argument at `index` names, with the arguments after it. */
static jinja_value apply_named(const jinja_call *call, size_t index, bool is_test, jinja_value item)
{
    const jinja_list *given = &call->all->positional;
    const jinja_text name = jinja_need_text(call->run, given->items[index]);
    const jinja_builtin *builtin = is_test ? jinja_find_test(name) : jinja_find_filter(name);
    if (!builtin)
        jinja_raise_unknown(call->run, is_test ? "test" : "filter", name);
    const jinja_arguments rest = {
        {.items = given->items + index + 1, .count = given->count - index - 1}, call->all->named};
    jinja_spend(call->run, 4);
    return jinja_apply(call->run, builtin, item, &rest);
}

static jinja_value filter_map(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_value mapped = jinja_new_list(run, JINJA_GENERATOR, 0);
    if (!jinja_truth(call->self))
        return mapped;
    const jinja_value path = jinja_dict_get_name(run, &call->all->named, "attribute");
    const jinja_value fallback = jinja_dict_get_name(run, &call->all->named, "default");
    const bool by_filter = call->all->positional.count > 0;
    if (!by_filter && (path.kind == JINJA_ABSENT ||
                       call->all->named.count != 1U + (fallback.kind != JINJA_ABSENT)))
        jinja_raise(run, "'map' takes a filter, or an attribute and a default");
    const jinja_list list = jinja_iterate(run, call->self);
    for (size_t i = 0; i < list.count; i++)
        jinja_list_add(run, mapped.list,
                       by_filter ? apply_named(call, 0, false, list.items[i])
                                 : follow(run, list.items[i], path, fallback));
    return mapped;
}

enum { REJECT = 1, BY_ATTRIBUTE = 2 };

static jinja_value filter_select(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_value selected = jinja_new_list(run, JINJA_GENERATOR, 0);
    if (!jinja_truth(call->self))
        return selected;
    const jinja_list *given = &call->all->positional;
    const size_t test_index = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (given->count < test_index)
        jinja_raise(run, "the name of an attribute is missing");
    const jinja_list list = jinja_iterate(run, call->self);
    jinja_spend(run, list.count);
    for (size_t i = 0; i < list.count; i++) {
        const jinja_mark mark = run->top;
        jinja_value tested = list.items[i];
        if (test_index)
            tested = follow(run, tested, given->items[0], jinja_none());
        if (given->count > test_index)
            tested = apply_named(call, test_index, true, tested);
        const bool passed = jinja_truth(tested);
        jinja_release(run, mark);
        if (passed != (call->variant & REJECT))
            jinja_list_add(run, selected.list, list.items[i]);
    }
    return selected;
}

const jinja_builtin jinja_sequence_filters[] = {
    {"length", filter_length, "", 0, 0},
    {"count", filter_length, "", 0, 0},
    {"list", filter_list, "", 0, 0},
    {"first", filter_first, "", 0, 0},
    {"last", filter_last, "", 0, 0},
    {"reverse", filter_reverse, "", 0, 0},
    {"items", filter_items, "", 0, 0},
    {"join", filter_join, "d attribute", 0, 0},
    {"sum", filter_sum, "attribute start", 0, 0},
    {"min", filter_extreme, "case_sensitive attribute", 0, JINJA_LESS},
    {"max", filter_extreme, "case_sensitive attribute", 0, JINJA_GREATER},
    {"unique", filter_unique, "case_sensitive attribute", 0, 0},
    {"sort", filter_sort, "reverse case_sensitive attribute", 0, 0},
    {"dictsort", filter_dict_sort, "case_sensitive by reverse", 0, 0},
    {"batch", filter_batch, "linecount fill_with", 1, 0},
    {"map", filter_map, NULL, 0, 0},
    {"select", filter_select, NULL, 0, 0},
    {"reject", filter_select, NULL, 0, REJECT},
    {"selectattr", filter_select, NULL, 0, BY_ATTRIBUTE},
    {"rejectattr", filter_select, NULL, 0, BY_ATTRIBUTE | REJECT},
    {0},
};
