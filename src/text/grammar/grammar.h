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

enum {
    GRAMMAR_NULL = 1,
    GRAMMAR_BOOLEAN = 2,
    GRAMMAR_NUMBER = 4, /* integers too */
    GRAMMAR_STRING = 8,
    GRAMMAR_ARRAY = 16,
    GRAMMAR_OBJECT = 32,
};

typedef struct {
    const char *bytes; /* valid UTF-8, unescaped and terminated */
    size_t length;
} grammar_text;

typedef struct {
    grammar_text name;
    bool required;
    unsigned types;            /* those that the value may have; 0 if it must be left out */
    const grammar_rule *value; /* NULL if `types` is 0 */
    /* If there are any, a string value is one of these. Distinct, in the order of their bytes. */
    const grammar_text *choices;
    size_t n_choices;
} grammar_parameter;

typedef struct {
    const grammar_parameter *declared; /* in the order of their names' bytes */
    size_t n_declared;
    grammar_parameter others; /* what any other name may hold; it has no name itself */
} grammar_parameters;

/* The properties of a grammar from grammar_compile_tool, for syntaxes that write each on its own.
 * If the root is a choice of objects, they are merged: a name is required if all require it. */
const grammar_parameters *grammar_tool_parameters(const grammar *compiled);
