#include "text/jinja/builtins.h"

const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, jinja_text name)
{
    for (; table->name; table++)
        if (jinja_text_is(name, table->name))
            return table;
    return NULL;
}

const jinja_builtin *jinja_find_filter(jinja_text name)
{
    const jinja_builtin *filter = jinja_find_builtin(jinja_value_filters, name);
    return filter ? filter : jinja_find_builtin(jinja_sequence_filters, name);
}

const jinja_builtin *jinja_find_test(jinja_text name)
{
    return jinja_find_builtin(jinja_tests, name);
}

void jinja_raise_unknown(jinja_run *run, const char *what, jinja_text name)
{
    jinja_raise(run, "the %s '%.*s' is unknown", what, JINJA_SHOWN(name));
}

jinja_value jinja_new_function(jinja_run *run, const jinja_builtin *builtin, jinja_value self)
{
    jinja_function *function = jinja_alloc(run, 1, sizeof *function);
    *function = (jinja_function){builtin, self};
    return (jinja_value){.kind = JINJA_FUNCTION, .function = function};
}

static void bind_arguments(const jinja_builtin *builtin, jinja_call *call)
{
    const jinja_list *positional = &call->all->positional;
    size_t index = 0, n_used = 0;
    for (const char *names = builtin->parameters; *names; index++) {
        const jinja_text name = {.bytes = names, .length = strcspn(names, " ")};
        names += name.length + (names[name.length] == ' ');
        const jinja_value key = {.kind = JINJA_STRING, .text = &name};
        call->argument[index] = index < positional->count
                                    ? positional->items[index]
                                    : jinja_dict_get(call->run, &call->all->named, key);
        if (call->argument[index].kind != JINJA_ABSENT)
            n_used++;
        else if (index < (size_t)builtin->n_required)
            jinja_raise(call->run, "'%s' needs the argument '%.*s'", builtin->name,
                        JINJA_SHOWN(name));
    }
    if (n_used != positional->count + call->all->named.count)
        jinja_raise(call->run, "'%s' takes only the arguments (%s)", builtin->name,
                    builtin->parameters);
}

jinja_value jinja_apply(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                        const jinja_arguments *arguments)
{
    jinja_call call = {.run = run, .self = self, .all = arguments, .variant = builtin->variant};
    if (builtin->parameters)
        bind_arguments(builtin, &call);
    jinja_enter(run);
    const jinja_value result = builtin->apply(&call);
    jinja_leave(run);
    return result;
}
