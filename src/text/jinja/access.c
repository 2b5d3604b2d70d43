#include "text/jinja/access.h"

#include "text/jinja/interpreter.h"

/* The sandbox hides these, so `tool.update` is undefined even where "update" is a key. */
static bool is_mutator(jinja_value owner, jinja_text name)
{
    if (owner.kind == JINJA_DICT)
        return jinja_text_among(name, "clear pop popitem setdefault update");
    return owner.kind == JINJA_LIST &&
           jinja_text_among(name, "append clear extend insert pop remove reverse sort");
}

/* Gives JINJA_ABSENT if there is no such attribute. */
static jinja_value find_attribute(jinja_run *run, jinja_value owner, jinja_value name)
{
    const jinja_builtin *methods = NULL;
    jinja_spend(run, 4);
    if (owner.kind == JINJA_NAMESPACE)
        return jinja_dict_get(run, owner.dict, name);
    if (owner.kind == JINJA_LOOP)
        return jinja_loop_attribute(run, owner, *name.text);
    if (owner.kind == JINJA_CYCLER)
        return jinja_cycler_attribute(run, owner, *name.text);
    if (is_mutator(owner, *name.text))
        return jinja_undefined(name.text);
    if (owner.kind == JINJA_STRING)
        methods = jinja_string_methods;
    else if (owner.kind == JINJA_DICT)
        methods = jinja_dict_methods;
    else if (jinja_is_indexed(owner))
        methods = jinja_list_methods;
    const jinja_builtin *method = methods ? jinja_find_builtin(methods, *name.text) : NULL;
    return method ? jinja_new_function(run, method, owner) : (jinja_value){0};
}

static jinja_value character_at(jinja_run *run, jinja_value string, int64_t index)
{
    const jinja_text text = *string.text;
    size_t start = text.length;
    if (index >= 0)
        start = jinja_text_offset(run, text, (size_t)index);
    for (; index < 0 && start > 0; index++) {
        jinja_spend(run, 1);
        jinja_text_previous(text, &start);
    }
    if (index < 0 || start == text.length)
        return (jinja_value){0};
    size_t end = start;
    jinja_text_next(text, &end);
    return jinja_string_like(run, string, jinja_text_part(text, start, end));
}

/* Gives JINJA_ABSENT if there is no such item. */
static jinja_value find_item(jinja_run *run, jinja_value owner, jinja_value key)
{
    if (owner.kind == JINJA_DICT && key.kind != JINJA_LIST && key.kind != JINJA_DICT)
        return jinja_dict_get(run, owner.dict, key);
    if (owner.kind == JINJA_STRING && jinja_is_integer(key))
        return character_at(run, owner, key.integer);
    if (jinja_is_indexed(owner) && jinja_is_integer(key)) {
        const int64_t count = (int64_t)owner.list->count;
        if (key.integer >= -count && key.integer < count)
            return jinja_item_at(owner, (size_t)(key.integer + (key.integer < 0 ? count : 0)));
    }
    return (jinja_value){0};
}

static jinja_value or_undefined(jinja_value found, jinja_value key)
{
    if (found.kind != JINJA_ABSENT)
        return found;
    return jinja_undefined(key.kind == JINJA_STRING ? key.text : NULL);
}

jinja_value jinja_get_own_attribute(jinja_run *run, jinja_value owner, jinja_value name)
{
    jinja_need_defined(run, owner);
    return or_undefined(find_attribute(run, owner, name), name);
}

jinja_value jinja_get_attribute(jinja_run *run, jinja_value owner, jinja_value name)
{
    jinja_need_defined(run, owner);
    const jinja_value found = find_attribute(run, owner, name);
    return or_undefined(found.kind == JINJA_ABSENT ? find_item(run, owner, name) : found, name);
}

jinja_value jinja_get_item(jinja_run *run, jinja_value owner, jinja_value key)
{
    jinja_need_defined(run, owner);
    jinja_value found = find_item(run, owner, key);
    if (found.kind == JINJA_ABSENT && key.kind == JINJA_STRING)
        found = find_attribute(run, owner, key);
    return or_undefined(found, key);
}

static int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

/* A backward slice runs from count - 1 down to -1; a forward one from 0 up to count. */
static int64_t resolve_bound(jinja_run *run, jinja_value bound, int64_t count, int64_t step,
                             bool is_start)
{
    const int64_t low = step < 0 ? -1 : 0, high = count + low;
    if (!jinja_is_given(bound))
        return is_start == (step > 0) ? low : high;
    const int64_t index = jinja_need_integer(run, bound);
    return clamp(index < 0 ? index + count : index, low, high);
}

jinja_value jinja_get_slice(jinja_run *run, jinja_value owner, const jinja_value bounds[3])
{
    const bool is_string = owner.kind == JINJA_STRING;
    if (!is_string && !jinja_is_indexed(owner))
        jinja_raise_type(run, owner, "a string or a list to slice");
    const int64_t count = (int64_t)jinja_length(run, owner);
    const int64_t step = clamp(jinja_integer_or(run, bounds[2], 1), -count - 1, count + 1);
    if (step == 0)
        jinja_raise(run, "the step of a slice cannot be zero");
    const int64_t start = resolve_bound(run, bounds[0], count, step, true);
    const int64_t stop = resolve_bound(run, bounds[1], count, step, false);
    const size_t span = stop > start ? (size_t)(stop - start) : 0;

    if (is_string && step == 1) {
        const jinja_text text = *owner.text;
        const jinja_text rest =
            jinja_text_part(text, jinja_text_offset(run, text, (size_t)start), text.length);
        return jinja_string_like(run, owner,
                                 jinja_text_part(rest, 0, jinja_text_offset(run, rest, span)));
    }
    const jinja_list all = jinja_iterate(run, owner);
    if (is_string) {
        const size_t written = run->length;
        for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step)
            jinja_write(run, *all.items[i].text);
        return jinja_string_like(run, owner, jinja_take(run, written));
    }
    const jinja_value slice =
        jinja_new_list(run, owner.kind == JINJA_TUPLE ? JINJA_TUPLE : JINJA_LIST, 0);
    if (step == 1)
        *slice.list = (jinja_list){.items = all.items + start, .count = span};
    else
        for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step)
            jinja_list_add(run, slice.list, all.items[i]);
    return slice;
}
