/* The for statement and its `loop` variable. */
#include "text/jinja/interpreter.h"

typedef struct jinja_loop {
    const jinja_node *node;
    jinja_scope *scope; /* around the loop */
    jinja_value source; /* a list or a range */
    /* A condition may read what the body assigns, so an item is tested only when it is needed. */
    size_t n_tested, n_passed;
    size_t *passed; /* [n_passed] indices into `source`; NULL without a condition */
    bool testing;
    size_t index;
    int depth;
    jinja_value last_changed;
} jinja_loop;

static bool passes(jinja_run *run, jinja_loop *loop, jinja_value item)
{
    if (loop->testing)
        jinja_raise(run, "a loop's condition cannot look ahead in that loop");
    const jinja_mark mark = run->top;
    jinja_scope *scope = jinja_new_scope(run, loop->scope);
    jinja_assign(run, scope, loop->node->subject, item);
    loop->testing = true;
    const bool passed = jinja_truth(jinja_evaluate(run, scope, loop->node->condition));
    loop->testing = false;
    jinja_release(run, mark);
    return passed;
}

static bool has_item(jinja_run *run, jinja_loop *loop, size_t index)
{
    for (; loop->n_passed <= index && loop->n_tested < loop->source.list->count; loop->n_tested++)
        if (passes(run, loop, jinja_item_at(loop->source, loop->n_tested)))
            loop->passed[loop->n_passed++] = loop->n_tested;
    return index < loop->n_passed;
}

static jinja_value item_at(const jinja_loop *loop, size_t index)
{
    return jinja_item_at(loop->source, loop->passed ? loop->passed[index] : index);
}

static jinja_flow run_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                           jinja_value iterable, int depth)
{
    static const jinja_text loop_name = {.bytes = "loop", .length = 4};
    jinja_loop *loop = jinja_alloc(run, 1, sizeof *loop);
    if (!jinja_is_indexed(iterable))
        iterable = jinja_collect(run, iterable, JINJA_LIST);
    *loop = (jinja_loop){.node = node, .scope = scope, .source = iterable, .depth = depth};
    const size_t count = jinja_length(run, iterable);
    if (node->condition)
        loop->passed = jinja_alloc(run, count, sizeof *loop->passed);
    else
        loop->n_tested = loop->n_passed = count;

    /* jinja2 runs the else block unless some turn reached the end of the body. */
    bool finished_a_turn = false;
    jinja_flow flow = FLOW_ON;
    for (size_t index = 0; flow != FLOW_BREAK && has_item(run, loop, index); index++) {
        const jinja_mark mark = run->top;
        jinja_scope *turn = jinja_new_scope(run, scope);
        loop->index = index;
        run->line = node->line;
        jinja_assign(run, turn, node->subject, item_at(loop, index));
        jinja_define(run, turn, &loop_name, (jinja_value){.kind = JINJA_LOOP, .loop = loop});
        flow = jinja_execute(run, turn, node->body);
        finished_a_turn |= flow == FLOW_ON;
        jinja_release(run, mark);
    }
    return finished_a_turn ? FLOW_ON
                           : jinja_execute(run, jinja_new_scope(run, scope), node->otherwise);
}

jinja_flow jinja_execute_for(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_mark mark = run->top;
    const jinja_flow flow =
        run_loop(run, scope, node, jinja_evaluate(run, scope, node->operand), 1);
    jinja_release(run, mark);
    return flow;
}

jinja_value jinja_call_loop(jinja_run *run, jinja_value loop, const jinja_arguments *arguments)
{
    const jinja_loop *outer = loop.loop;
    if (!outer->node->recursive || arguments->positional.count != 1 || arguments->named.count)
        jinja_raise(run, "only a loop marked 'recursive' can be called, and with one argument");
    const size_t start = run->length;
    run_loop(run, outer->scope, outer->node, arguments->positional.items[0], outer->depth + 1);
    return jinja_string_taken(run, start);
}

static jinja_value loop_cycle(const jinja_call *call)
{
    const jinja_list *choices = &call->all->positional;
    if (!choices->count)
        jinja_raise(call->run, "'cycle' needs items to cycle through");
    return choices->items[call->self.loop->index % choices->count];
}

static jinja_value loop_changed(const jinja_call *call)
{
    const jinja_value now = jinja_new_list(call->run, JINJA_TUPLE, 0);
    *now.list = call->all->positional;
    if (jinja_equal(call->run, call->self.loop->last_changed, now))
        return jinja_boolean(false);
    call->self.loop->last_changed = now;
    jinja_note_escape(call->run);
    return jinja_boolean(true);
}

static int64_t count_items(jinja_run *run, jinja_loop *loop)
{
    has_item(run, loop, SIZE_MAX);
    return (int64_t)loop->n_passed;
}

jinja_value jinja_loop_attribute(jinja_run *run, jinja_value loop, jinja_text name)
{
    static const jinja_builtin methods[] = {
        {"cycle", loop_cycle, NULL, 0, 0}, {"changed", loop_changed, NULL, 0, 0}, {0}};
    jinja_loop *state = loop.loop;
    const size_t index = state->index;
    const int from_zero = name.length && name.bytes[name.length - 1] == '0';
    if (jinja_text_among(name, "index0 index"))
        return jinja_integer((int64_t)index + 1 - from_zero);
    if (jinja_text_is(name, "first"))
        return jinja_boolean(index == 0);
    if (jinja_text_is(name, "last"))
        return jinja_boolean(!has_item(run, state, index + 1));
    if (jinja_text_is(name, "previtem") && index > 0)
        return item_at(state, index - 1);
    if (jinja_text_is(name, "nextitem") && has_item(run, state, index + 1))
        return item_at(state, index + 1);
    if (jinja_text_is(name, "length"))
        return jinja_integer(count_items(run, state));
    if (jinja_text_among(name, "revindex0 revindex"))
        return jinja_integer(count_items(run, state) - (int64_t)index - from_zero);
    if (jinja_text_among(name, "depth0 depth"))
        return jinja_integer(state->depth - from_zero);
    const jinja_builtin *method = jinja_find_builtin(methods, name);
    return method ? jinja_new_function(run, method, loop) : (jinja_value){0};
}
