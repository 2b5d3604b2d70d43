/* The methods of dicts and lists that leave them unchanged. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

static jinja_value dict_get(const jinja_call *call)
{
    const jinja_value found = jinja_dict_get(call->run, call->self.dict, call->argument[0]);
    if (found.kind != JINJA_ABSENT)
        return found;
    return call->argument[1].kind == JINJA_ABSENT ? jinja_none() : call->argument[1];
}

static jinja_value dict_items(const jinja_call *call)
{
    const jinja_value view = jinja_dict_pairs(call->run, call->self.dict, JINJA_VIEW);
    view.list->view_type = "dict_items";
    return view;
}

static jinja_value dict_keys(const jinja_call *call)
{
    const jinja_value view = jinja_collect(call->run, call->self, JINJA_VIEW);
    view.list->view_type = "dict_keys";
    return view;
}

static jinja_value dict_values(const jinja_call *call)
{
    const jinja_dict *dict = call->self.dict;
    const jinja_value view = jinja_new_list(call->run, JINJA_VIEW, dict->count);
    view.list->view_type = "dict_values";
    for (size_t i = 0; i < dict->count; i++)
        jinja_list_add(call->run, view.list, dict->entries[i].value);
    return view;
}

/* Nothing can change either one, so the original serves as its copy. */
static jinja_value copy(const jinja_call *call)
{
    return call->self;
}

static jinja_value list_count(const jinja_call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.list->count; i++)
        count += jinja_equal(call->run, jinja_item_at(call->self, i), call->argument[0]);
    return jinja_integer(count);
}

static jinja_value list_index(const jinja_call *call)
{
    for (size_t i = 0; i < call->self.list->count; i++)
        if (jinja_equal(call->run, jinja_item_at(call->self, i), call->argument[0]))
            return jinja_integer((int64_t)i);
    jinja_raise(call->run, "the item is not in the list");
}

const jinja_builtin jinja_dict_methods[] = {
    {"get", dict_get, "key default", 1, 0},
    {"items", dict_items, "", 0, 0},
    {"keys", dict_keys, "", 0, 0},
    {"values", dict_values, "", 0, 0},
    {"copy", copy, "", 0, 0},
    {0},
};

const jinja_builtin jinja_list_methods[] = {
    {"count", list_count, "value", 1, 0},
    {"index", list_index, "value", 1, 0},
    {"copy", copy, "", 0, 0},
    {0},
};
