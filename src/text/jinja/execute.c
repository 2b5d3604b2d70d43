/* Statements, scopes and macros. */
#include "text/jinja/interpreter.h"
#include "text/jinja/print.h"

jinja_scope *jinja_new_scope(jinja_run *run, jinja_scope *outer)
{
    jinja_scope *scope = jinja_alloc(run, 1, sizeof *scope);
    scope->outer = outer;
    return scope;
}

void jinja_define(jinja_run *run, jinja_scope *scope, const jinja_text *name, jinja_value value)
{
    jinja_dict_set(run, &scope->variables, (jinja_value){.kind = JINJA_STRING, .text = name},
                   value);
}

static void assign_attribute(jinja_run *run, jinja_scope *scope, const jinja_node *target,
                             jinja_value value)
{
    const jinja_value owner = jinja_evaluate(run, scope, target->subject);
    if (owner.kind != JINJA_NAMESPACE)
        jinja_raise_type(run, owner, "a namespace to assign to");
    if (target->value.text->bytes[0] == '_')
        jinja_raise(run, "a name in a namespace cannot start with '_'");
    const jinja_entry *entries = owner.dict->entries;
    jinja_dict_set(run, owner.dict, target->value, value);
    const bool holds_pointer = value.kind != JINJA_NONE && !jinja_is_number(value);
    if (holds_pointer || entries != owner.dict->entries)
        jinja_note_escape(run);
}

void jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value)
{
    if (target->kind == NODE_NAME) {
        jinja_define(run, scope, target->value.text, value);
        return;
    }
    if (target->kind == NODE_ATTRIBUTE) {
        assign_attribute(run, scope, target, value);
        return;
    }
    const jinja_list values = jinja_iterate(run, value);
    const jinja_node *item = target->items;
    size_t index = 0;
    jinja_enter(run);
    for (; item && index < values.count; item = item->next)
        jinja_assign(run, scope, item, values.items[index++]);
    jinja_leave(run);
    if (item || index < values.count)
        jinja_raise(run, "too %s values to unpack", item ? "few" : "many");
}

static jinja_value new_macro(jinja_run *run, jinja_scope *scope, const jinja_node *definition)
{
    jinja_macro *macro = jinja_alloc(run, 1, sizeof *macro);
    *macro = (jinja_macro){definition, scope};
    return (jinja_value){.kind = JINJA_MACRO, .macro = macro};
}

/* Defines varargs, kwargs and caller from the arguments that no parameter took. */
static void bind_extras(jinja_run *run, jinja_scope *scope, const jinja_node *definition,
                        const jinja_arguments *arguments, size_t n_parameters)
{
    static const jinja_text varargs = {.bytes = "varargs", .length = 7},
                            kwargs = {.bytes = "kwargs", .length = 6};
    const jinja_text name = *definition->value.text;
    if (definition->uses & USES_VARARGS) {
        const jinja_value rest = jinja_new_list(run, JINJA_TUPLE, 0);
        for (size_t i = n_parameters; i < arguments->positional.count; i++)
            jinja_list_add(run, rest.list, arguments->positional.items[i]);
        jinja_define(run, scope, &varargs, rest);
    } else if (arguments->positional.count > n_parameters) {
        jinja_raise(run, "the macro '%.*s' takes at most %zu arguments", JINJA_SHOWN(name),
                    n_parameters);
    }
    const jinja_value others = jinja_new_dict(run, JINJA_DICT, 0);
    const size_t n_by_position = size_min(arguments->positional.count, n_parameters);
    const jinja_dict by_name = {scope->variables.entries + n_by_position,
                                size_min(n_parameters, scope->variables.count) - n_by_position, 0};
    for (size_t i = 0; i < arguments->named.count; i++) {
        const jinja_entry given = arguments->named.entries[i];
        if (jinja_dict_get(run, &by_name, given.key).kind != JINJA_ABSENT)
            continue;
        if ((definition->uses & USES_CALLER) && jinja_text_is(*given.key.text, "caller"))
            jinja_define(run, scope, given.key.text, given.value);
        else if (definition->uses & USES_KWARGS)
            jinja_dict_set(run, others.dict, given.key, given.value);
        else
            jinja_raise(run, "the macro '%.*s' cannot take the argument '%.*s'", JINJA_SHOWN(name),
                        JINJA_SHOWN(*given.key.text));
    }
    if (definition->uses & USES_KWARGS)
        jinja_define(run, scope, &kwargs, others);
}

jinja_value jinja_call_macro(jinja_run *run, const jinja_macro *macro,
                             const jinja_arguments *arguments)
{
    jinja_scope *scope = jinja_new_scope(run, macro->scope);
    size_t n_parameters = 0;
    for (const jinja_node *parameter = macro->definition->items; parameter;
         parameter = parameter->next, n_parameters++) {
        jinja_value value = n_parameters < arguments->positional.count
                                ? arguments->positional.items[n_parameters]
                                : jinja_dict_get(run, &arguments->named, parameter->value);
        if (value.kind == JINJA_ABSENT)
            value = parameter->operand ? jinja_evaluate(run, scope, parameter->operand)
                                       : jinja_undefined(parameter->value.text);
        jinja_define(run, scope, parameter->value.text, value);
        if (scope->variables.count == n_parameters)
            jinja_raise(run, "the parameter '%.*s' appears twice",
                        JINJA_SHOWN(*parameter->value.text));
    }
    if (macro->definition->uses || arguments->named.count ||
        arguments->positional.count > n_parameters)
        bind_extras(run, scope, macro->definition, arguments, n_parameters);
    const size_t start = run->length;
    jinja_execute(run, scope, macro->definition->body);
    return jinja_string_taken(run, start);
}

static void execute_print(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_mark mark = run->top;
    jinja_print(run, jinja_evaluate(run, scope, node->operand));
    jinja_release(run, mark);
}

static jinja_flow execute_if(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    for (;; node = node->otherwise) {
        const jinja_mark mark = run->top;
        const bool holds = jinja_truth(jinja_evaluate(run, scope, node->condition));
        jinja_release(run, mark);
        if (holds)
            return jinja_execute(run, scope, node->body);
        const bool has_elif =
            node->otherwise && node->otherwise->kind == NODE_IF && !node->otherwise->next;
        if (!has_elif)
            return jinja_execute(run, scope, node->otherwise);
    }
}

static jinja_flow execute_with(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    jinja_scope *inner = jinja_new_scope(run, scope);
    for (const jinja_node *item = node->items; item; item = item->next)
        jinja_assign(run, inner, item->subject, jinja_evaluate(run, scope, item->operand));
    return jinja_execute(run, inner, node->body);
}

static jinja_flow execute_one(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    switch (node->kind) {
    case NODE_IF:
        return execute_if(run, scope, node);
    case NODE_FOR:
        return jinja_execute_for(run, scope, node);
    case NODE_WITH:
        return execute_with(run, scope, node);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        jinja_assign(run, scope, node->subject, jinja_evaluate(run, scope, node->operand));
        return FLOW_ON;
    case NODE_MACRO:
        jinja_define(run, scope, node->value.text, new_macro(run, scope, node));
        return FLOW_ON;
    case NODE_CALL_BLOCK: {
        const jinja_value caller = new_macro(run, scope, node->subject);
        jinja_print(run, jinja_evaluate_call(run, scope, node->operand, &caller));
        return FLOW_ON;
    }
    default:
        execute_print(run, scope, node);
        return FLOW_ON;
    }
}

jinja_flow jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements)
{
    jinja_flow flow = FLOW_ON;
    jinja_enter(run);
    for (const jinja_node *node = statements; node && flow == FLOW_ON; node = node->next)
        flow = execute_one(run, scope, node);
    jinja_leave(run);
    return flow;
}
