/* JSON Schema, compiled for text/grammar/matcher.h. docs/schemas.md says what is enforced. */
#pragma once

#include "base/json.h"
#include "base/mem.h"

typedef struct grammar grammar;

/* A set of JSON values. It lives as long as its grammar. */
typedef struct grammar_rule grammar_rule;

/* Refuses a keyword that it cannot enforce, by name and path, and a schema that no value meets.
 * The grammar keeps nothing of `schema`. */
weir_status grammar_compile(grammar **out, mem_budget *budget, json_object *schema,
                            weir_error *why);

/* For a tool's arguments, which are an object. A NULL schema allows any. Unless `strict`, what
 * cannot be enforced is left free. *spent adds up the steps of a request's tools, which are
 * refused past a limit. */
weir_status grammar_compile_tool(grammar **out, mem_budget *budget, json_object *schema,
                                 bool strict, int64_t *spent, weir_error *why);

void grammar_free(grammar *compiled);

const grammar_rule *grammar_root(const grammar *compiled);
