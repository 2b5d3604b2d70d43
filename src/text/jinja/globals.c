/* The functions that every template can call. */
#include <time.h>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/tokenizer/unicode.h"

static jinja_value global_range(const jinja_call *call)
{
    jinja_run *run = call->run;
    const int64_t first = jinja_need_integer(run, call->argument[0]);
    if (call->argument[1].kind == JINJA_ABSENT)
        return jinja_new_range(run, 0, first, 1);
    const int64_t stop = jinja_need_integer(run, call->argument[1]);
    return jinja_new_range(run, first, stop, jinja_integer_or(run, call->argument[2], 1));
}

static void copy_entries(jinja_run *run, jinja_dict *out, const jinja_dict *from)
{
    for (size_t i = 0; i < from->count; i++)
        jinja_dict_set(run, out, from->entries[i].key, from->entries[i].value);
}

static void copy_pairs(jinja_run *run, jinja_dict *out, jinja_value from)
{
    jinja_need_defined(run, from);
    const jinja_list pairs = jinja_iterate(run, from);
    for (size_t i = 0; i < pairs.count; i++) {
        const jinja_list pair = jinja_iterate(run, pairs.items[i]);
        if (pair.count != 2)
            jinja_raise(run, "a dict is made of pairs, not of %zu items", pair.count);
        jinja_dict_set(run, out, pair.items[0], pair.items[1]);
    }
}

/* The variant is JINJA_DICT or JINJA_NAMESPACE. */
static jinja_value global_dict(const jinja_call *call)
{
    jinja_run *run = call->run;
    const jinja_list *positional = &call->all->positional;
    const jinja_value made = jinja_new_dict(run, call->variant, 0);
    if (positional->count > 1)
        jinja_raise(run, "'%s' takes at most one unnamed argument", jinja_type_name(made));
    if (positional->count && positional->items[0].kind == JINJA_DICT)
        copy_entries(run, made.dict, positional->items[0].dict);
    else if (positional->count)
        copy_pairs(run, made.dict, positional->items[0]);
    copy_entries(run, made.dict, &call->all->named);
    for (size_t i = 0; made.kind == JINJA_NAMESPACE && i < made.dict->count; i++) {
        const jinja_value key = made.dict->entries[i].key;
        if (key.kind == JINJA_STRING && key.text->length && key.text->bytes[0] == '_')
            jinja_raise(run, "a name in a namespace cannot start with '_'");
    }
    return made;
}

static jinja_value global_raise(const jinja_call *call)
{
    const jinja_text message = jinja_to_text(call->run, call->argument[0]);
    jinja_raise(call->run, "%.*s", (int)jinja_text_offset(call->run, message, 600), message.bytes);
}

static jinja_value global_strftime_now(const jinja_call *call)
{
    enum { MAX_PATTERN = 256, MAX_DATE = 4096 };
    jinja_run *run = call->run;
    const jinja_text given = jinja_need_text(run, call->argument[0]);
    if (given.length >= MAX_PATTERN)
        jinja_refuse(run, "a date format is limited to %d bytes", MAX_PATTERN - 1);
    char pattern[MAX_PATTERN] = "";
    memcpy(pattern, given.bytes, given.length);
    const time_t now = time(NULL);
    struct tm local = {0};
    localtime_r(&now, &local);
    char *date = jinja_alloc(run, MAX_DATE, 1);
    const size_t length = strftime(date, MAX_DATE, pattern, &local);
    return jinja_string(run,
                        (jinja_text){.bytes = date, .length = unicode_valid_prefix(date, length)});
}

/* A cycler, and a joiner too, is a list with a position. */
static jinja_value global_cycler(const jinja_call *call)
{
    if (!call->all->positional.count)
        jinja_raise(call->run, "'cycler' needs items to cycle through");
    const jinja_value cycler = jinja_new_list(call->run, JINJA_CYCLER, 0);
    cycler.list->items = call->all->positional.items;
    cycler.list->count = call->all->positional.count;
    return cycler;
}

static jinja_value cycler_next(const jinja_call *call)
{
    jinja_list *list = call->self.list;
    const jinja_value current = list->items[list->cycler_position];
    list->cycler_position = (list->cycler_position + 1) % list->count;
    return current;
}

static jinja_value cycler_reset(const jinja_call *call)
{
    call->self.list->cycler_position = 0;
    return jinja_none();
}

jinja_value jinja_cycler_attribute(jinja_run *run, jinja_value cycler, jinja_text name)
{
    static const jinja_builtin methods[] = {
        {"next", cycler_next, "", 0, 0}, {"reset", cycler_reset, "", 0, 0}, {0}};
    if (jinja_text_is(name, "current"))
        return cycler.list->items[cycler.list->cycler_position];
    const jinja_builtin *method = jinja_find_builtin(methods, name);
    return method ? jinja_new_function(run, method, cycler) : (jinja_value){0};
}

static jinja_value joiner_next(const jinja_call *call)
{
    jinja_list *list = call->self.list;
    const jinja_value current = list->items[list->cycler_position];
    list->cycler_position = 1;
    return current;
}

static jinja_value global_joiner(const jinja_call *call)
{
    static const jinja_builtin next = {"joiner", joiner_next, "", 0, 0};
    jinja_run *run = call->run;
    const jinja_value separator = call->argument[0].kind == JINJA_ABSENT
                                      ? jinja_string(run, jinja_text_of(", "))
                                      : call->argument[0];
    return jinja_new_function(run, &next,
                              jinja_new_pair(run, jinja_string(run, jinja_text_of("")), separator));
}

const jinja_builtin jinja_globals[] = {
    {"range", global_range, "start stop step", 1, 0},
    {"dict", global_dict, NULL, 0, JINJA_DICT},
    {"namespace", global_dict, NULL, 0, JINJA_NAMESPACE},
    {"cycler", global_cycler, NULL, 0, 0},
    {"joiner", global_joiner, "sep", 0, 0},
    {"raise_exception", global_raise, "message", 1, 0},
    {"strftime_now", global_strftime_now, "format", 1, 0},
    {0},
};
