/* Expressions. */
#include "text/jinja/access.h"
#include "text/jinja/interpreter.h"

static jinja_value look_up(jinja_run *run, const jinja_scope *scope, jinja_value name)
{
    for (; scope; scope = scope->outer) {
        jinja_spend(run, 1);
        const jinja_value found = jinja_dict_get(run, &scope->variables, name);
        if (found.kind != JINJA_ABSENT)
            return found;
    }
    const jinja_builtin *global = jinja_find_builtin(jinja_globals, *name.text);
    return global ? jinja_new_function(run, global, jinja_none()) : jinja_undefined(name.text);
}

static jinja_value evaluate_list(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value list =
        jinja_new_list(run, node->kind == NODE_TUPLE ? JINJA_TUPLE : JINJA_LIST, 0);
    for (const jinja_node *item = node->items; item; item = item->next)
        jinja_list_add(run, list.list, jinja_evaluate(run, scope, item));
    return list;
}

static jinja_value evaluate_dict(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value dict = jinja_new_dict(run, JINJA_DICT, 0);
    for (const jinja_node *item = node->items; item; item = item->next->next) {
        const jinja_value key = jinja_evaluate(run, scope, item);
        jinja_dict_set(run, dict.dict, key, jinja_evaluate(run, scope, item->next));
    }
    return dict;
}

static void add_named(jinja_run *run, jinja_arguments *arguments, jinja_value name,
                      jinja_value value)
{
    const jinja_text text = jinja_need_text(run, name);
    if (jinja_dict_get(run, &arguments->named, name).kind != JINJA_ABSENT)
        jinja_raise(run, "the argument '%.*s' is given twice", JINJA_SHOWN(text));
    jinja_dict_set(run, &arguments->named, name, value);
}

static void add_argument(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                         jinja_arguments *arguments)
{
    const bool wrapped =
        node->kind == NODE_KEYWORD || node->kind == NODE_SPREAD || node->kind == NODE_SPREAD_DICT;
    const jinja_value value = jinja_evaluate(run, scope, wrapped ? node->operand : node);
    if (!wrapped) {
        jinja_list_add(run, &arguments->positional, value);
    } else if (node->kind == NODE_KEYWORD) {
        add_named(run, arguments, node->value, value);
    } else if (node->kind == NODE_SPREAD) {
        const jinja_list list = jinja_iterate(run, value);
        for (size_t i = 0; i < list.count; i++)
            jinja_list_add(run, &arguments->positional, list.items[i]);
    } else {
        if (value.kind != JINJA_DICT)
            jinja_raise_type(run, value, "a dict after **");
        for (size_t i = 0; i < value.dict->count; i++)
            add_named(run, arguments, value.dict->entries[i].key, value.dict->entries[i].value);
    }
}

static jinja_arguments evaluate_arguments(jinja_run *run, jinja_scope *scope,
                                          const jinja_node *node)
{
    jinja_arguments arguments = {0};
    for (const jinja_node *item = node->items; item; item = item->next)
        add_argument(run, scope, item, &arguments);
    run->line = node->line;
    return arguments;
}

jinja_value jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                const jinja_value *caller)
{
    const jinja_value callee = jinja_evaluate(run, scope, node->subject);
    jinja_arguments arguments = evaluate_arguments(run, scope, node);
    if (caller)
        add_named(run, &arguments, caller->macro->definition->value, *caller);
    if (callee.kind == JINJA_FUNCTION)
        return jinja_apply(run, callee.function->builtin, callee.function->self, &arguments);
    if (callee.kind == JINJA_MACRO)
        return jinja_call_macro(run, callee.macro, &arguments);
    if (callee.kind == JINJA_LOOP)
        return jinja_call_loop(run, callee, &arguments);
    if (callee.kind == JINJA_UNDEFINED && node->subject->kind == NODE_ATTRIBUTE)
        jinja_raise(run, "the method '%.*s' is unknown, or would change its object",
                    JINJA_SHOWN(*node->subject->value.text));
    jinja_raise_type(run, callee, "something to call");
}

static jinja_value evaluate_builtin(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value subject = jinja_evaluate(run, scope, node->subject);
    const jinja_arguments arguments = evaluate_arguments(run, scope, node);
    if (!node->builtin)
        jinja_raise_unknown(run, node->kind == NODE_FILTER ? "filter" : "test", *node->value.text);
    return jinja_apply(run, node->builtin, subject, &arguments);
}

static jinja_value evaluate_slice(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value subject = jinja_evaluate(run, scope, node->subject);
    return jinja_get_slice(run, subject, evaluate_list(run, scope, node).list->items);
}

static jinja_value evaluate_sign(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value operand = jinja_evaluate(run, scope, node->operand);
    if (!jinja_is_number(operand))
        jinja_raise_type(run, operand, "a number");
    return jinja_compute(run, JINJA_MULTIPLY, operand,
                         jinja_integer(node->operation == JINJA_SUBTRACT ? -1 : 1));
}

static jinja_value evaluate_pair(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value left = jinja_evaluate(run, scope, node->subject);
    const jinja_value right = jinja_evaluate(run, scope, node->operand);
    run->line = node->line;
    return node->kind == NODE_ITEM ? jinja_get_item(run, left, right)
                                   : jinja_compute(run, node->operation, left, right);
}

static jinja_value evaluate_comparison(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    jinja_value left = jinja_evaluate(run, scope, node->subject);
    for (const jinja_node *link = node->items; link; link = link->next) {
        const jinja_value right = jinja_evaluate(run, scope, link->operand);
        if (!jinja_compare(run, link->operation, left, right))
            return jinja_boolean(false);
        left = right;
    }
    return jinja_boolean(true);
}

static jinja_value evaluate_logic(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value left = jinja_evaluate(run, scope, node->subject);
    const bool decided = jinja_truth(left) == (node->kind == NODE_OR);
    return decided ? left : jinja_evaluate(run, scope, node->operand);
}

static jinja_value evaluate_choice(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_node *chosen =
        jinja_truth(jinja_evaluate(run, scope, node->condition)) ? node->subject : node->otherwise;
    return chosen ? jinja_evaluate(run, scope, chosen) : jinja_undefined(NULL);
}

static jinja_value evaluate_capture(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const size_t start = run->length;
    jinja_execute(run, jinja_new_scope(run, scope), node->body);
    return jinja_string_taken(run, start);
}

static jinja_value dispatch(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    switch (node->kind) {
    case NODE_NAME:
        return look_up(run, scope, node->value);
    case NODE_LIST:
    case NODE_TUPLE:
        return evaluate_list(run, scope, node);
    case NODE_DICT:
        return evaluate_dict(run, scope, node);
    case NODE_ATTRIBUTE:
        return jinja_get_attribute(run, jinja_evaluate(run, scope, node->subject), node->value);
    case NODE_ITEM:
    case NODE_BINARY:
        return evaluate_pair(run, scope, node);
    case NODE_SLICE:
        return evaluate_slice(run, scope, node);
    case NODE_CALL:
        return jinja_evaluate_call(run, scope, node, NULL);
    case NODE_FILTER:
    case NODE_TEST:
        return evaluate_builtin(run, scope, node);
    case NODE_NOT:
        return jinja_boolean(!jinja_truth(jinja_evaluate(run, scope, node->operand)));
    case NODE_SIGN:
        return evaluate_sign(run, scope, node);
    case NODE_COMPARE:
        return evaluate_comparison(run, scope, node);
    case NODE_AND:
    case NODE_OR:
        return evaluate_logic(run, scope, node);
    case NODE_CHOICE:
        return evaluate_choice(run, scope, node);
    case NODE_CAPTURE:
        return evaluate_capture(run, scope, node);
    default:
        return node->value;
    }
}

jinja_value jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    run->line = node->line;
    jinja_enter(run);
    const jinja_value value = dispatch(run, scope, node);
    jinja_leave(run);
    return value;
}
