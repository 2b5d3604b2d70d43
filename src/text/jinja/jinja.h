/* Jinja, configured as transformers configures it for chat templates. */
#pragma once

#include "base/json.h"
#include "base/size.h"
#include "base/strbuf.h"

#define JINJA_MAX_SOURCE (1 * MIB)
#define JINJA_MAX_TEXT (64 * MIB)    /* the output, and any one string */
#define JINJA_MAX_MEMORY (512 * MIB) /* the values of one render, or one syntax tree */
enum {
    JINJA_MAX_NESTING = 100,     /* of blocks and brackets in the source */
    JINJA_MAX_DEPTH = 1000,      /* of statements, expressions and values under way at once */
    JINJA_MAX_STEPS = 100000000, /* a step is a node, an item, or a few bytes of text */
    JINJA_MAX_RANGE = 100000,
};

typedef struct jinja_template jinja_template;

weir_status jinja_compile(jinja_template **out, mem_budget *budget, const char *source,
                          size_t length, weir_error *why);
void jinja_template_free(jinja_template *template);

/* Says where a byte came from. It follows the byte into the output, and never changes the text.
 * What the template itself writes has the label 0. */
typedef uint8_t jinja_label;

/* Labels the strings and keys in `json`, except under a part with a label of its own. */
void jinja_set_label(json_object *json, jinja_label label);

typedef struct {
    strbuf text;         /* `bytes` is not NULL */
    jinja_label *labels; /* [text.length] */
} jinja_output;

typedef struct {
    size_t limit; /* for each render */
    size_t spent; /* by all renders so far */
} jinja_steps;

/* `variables` is an object whose strings are UTF-8. The status is WEIR_BAD_ARGUMENT where jinja2
 * would raise, and WEIR_UNSUPPORTED past a limit or for a feature that is missing here. */
weir_status jinja_render(const jinja_template *template, mem_budget *budget, json_object *variables,
                         jinja_steps *steps, jinja_output *out, weir_error *why);
void jinja_output_free(jinja_output *output);
