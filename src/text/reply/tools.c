#include "text/reply/tools.h"

#include <stdlib.h>
#include <string.h>

/* A name is written unescaped in every syntax, so it may hold nothing that ends one. */
static bool is_name(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (name[i] <= ' ' || name[i] > '~' || strchr("\"\\<>[", name[i]))
            return false;
    return length > 0 && length <= REPLY_MAX_NAME;
}

static weir_status add_tool(reply_tools *tools, mem_budget *budget, const json_object *entry,
                            const char *only, int64_t *spent, weir_error *why)
{
    const json_object *nested = json_member_of_type(entry, "function", json_type_object);
    const json_object *function = nested ? nested : entry;
    json_object *member = json_member_of_type(function, "name", json_type_string);
    if (!member)
        return status_fail(why, WEIR_BAD_ARGUMENT, "a tool needs a name, as a string");
    const char *name = json_object_get_string(member);
    const size_t length = (size_t)json_object_get_string_len(member);
    if (!is_name(name, length))
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "a name must be 1 to %d printable ASCII characters, with no space and "
                           "none of \"\\<>[",
                           REPLY_MAX_NAME);
    json_object *schema = json_member(function, "parameters");
    if (schema && !json_object_is_type(schema, json_type_object))
        return status_fail(why, WEIR_BAD_ARGUMENT, "the parameters of %s must be a schema object",
                           name);
    if (only && strcmp(name, only) != 0)
        return WEIR_OK;
    reply_tool *tool = &tools->items[tools->count++];
    tool->name = mem_copy_text(budget, name, length);
    return tool->name ? grammar_compile_tool(&tool->arguments, budget, schema,
                                             json_flag(function, "strict", false), spent, why)
                      : status_no_memory(why, "the tools");
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const reply_tool *)a)->name, ((const reply_tool *)b)->name);
}

static weir_status add_tools(reply_tools *tools, mem_budget *budget, const json_object *list,
                             const char *only, weir_error *why)
{
    if (!json_object_is_type(list, json_type_array))
        return status_fail(why, WEIR_BAD_ARGUMENT, "tools must be an array");
    const size_t count = json_count(list);
    if (count > REPLY_MAX_TOOLS)
        return status_fail(why, WEIR_BAD_ARGUMENT, "%zu tools are over the limit of %d; give fewer",
                           count, REPLY_MAX_TOOLS);
    tools->items = mem_alloc(budget, count, sizeof *tools->items);
    if (!tools->items)
        return status_no_memory(why, "the tools");
    int64_t spent = 0;
    for (size_t i = 0; i < count; i++) {
        const weir_status status =
            add_tool(tools, budget, json_object_array_get_idx(list, i), only, &spent, why);
        if (status != WEIR_OK) {
            status_prefix(why, "tools[%zu]", i);
            return status;
        }
    }
    qsort(tools->items, tools->count, sizeof *tools->items, compare_names);
    for (size_t i = 1; i < tools->count; i++)
        if (compare_names(&tools->items[i - 1], &tools->items[i]) == 0)
            return status_fail(why, WEIR_BAD_ARGUMENT, "two tools are named %s; rename one",
                               tools->items[i].name);
    return WEIR_OK;
}

weir_status reply_tools_read(reply_tools *out, mem_budget *budget, const char *text,
                             const char *only, weir_error *why)
{
    *out = (reply_tools){0};
    json_object *list;
    weir_status status = json_parse(text, strlen(text), "tools", &list, why);
    if (status != WEIR_OK)
        return status == WEIR_NO_MEMORY ? status : WEIR_BAD_ARGUMENT;
    status = add_tools(out, budget, list, only, why);
    json_object_put(list);
    return status;
}

void reply_tools_free(reply_tools *tools)
{
    for (size_t i = 0; i < tools->count; i++) {
        mem_free(tools->items[i].name);
        grammar_free(tools->items[i].arguments);
    }
    mem_free(tools->items);
}
