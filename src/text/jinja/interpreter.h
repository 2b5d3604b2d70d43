/* Walks the syntax tree: expressions in evaluate.c, statements in execute.c, loops in loop.c. */
#pragma once

#include "text/jinja/syntax.h"

/* Each turn of a loop, each macro call and each block but `if` has its own, and assigns only there.
 * So what a turn allocates is garbage when it ends, unless a namespace took some of it. */
typedef struct jinja_scope {
    jinja_dict variables;
    struct jinja_scope *outer;
} jinja_scope;

typedef struct jinja_macro {
    const jinja_node *definition;
    jinja_scope *scope;
} jinja_macro;

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } jinja_flow;

jinja_scope *jinja_new_scope(jinja_run *run, jinja_scope *outer);
void jinja_define(jinja_run *run, jinja_scope *scope, const jinja_text *name, jinja_value value);
void jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value);

jinja_value jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node);

/* Evaluates a NODE_CALL. `caller` is the macro of a call block, or NULL. */
jinja_value jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                const jinja_value *caller);

/* Runs a chain of statements, which write to the output. */
jinja_flow jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements);
jinja_value jinja_call_macro(jinja_run *run, const jinja_macro *macro,
                             const jinja_arguments *arguments);

jinja_flow jinja_execute_for(jinja_run *run, jinja_scope *scope, const jinja_node *node);
jinja_value jinja_call_loop(jinja_run *run, jinja_value loop, const jinja_arguments *arguments);
jinja_value jinja_loop_attribute(jinja_run *run, jinja_value loop, jinja_text name); /* or absent */
