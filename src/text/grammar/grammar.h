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

/* For a tool's arguments, which are an object. What cannot be enforced is left free, so this fails
 * only for lack of memory. A NULL schema allows any object. */
weir_status grammar_compile_tool(grammar **out, mem_budget *budget, json_object *schema,
                                 weir_error *why);

void grammar_free(grammar *compiled);

const grammar_rule *grammar_root(const grammar *compiled);
