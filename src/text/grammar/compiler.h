/* What the parts of the schema compiler share.
 *
 * A rule is made for each demand: a list of schemas that must all hold. So allOf and $ref only
 * lengthen a list, each branch of an anyOf gives one more list, and a member's demand is what each
 * schema of its container's list says of it. Equal demands share a rule, which ends recursion. */
#pragma once

#include "text/grammar/shapes.h"

enum { COMPILE_MAX_SCHEMAS = 64 };

/* With the bits of grammar_type, a set of types. GRAMMAR_NUMBER alone stands for the integers. */
enum { COMPILE_FRACTIONS = 64, COMPILE_ANY_TYPE = 127 };

typedef struct {
    json_object *schemas[COMPILE_MAX_SCHEMAS];
    size_t n_schemas;
    bool is_fixed; /* the value must equal `fixed`, which is NULL for null */
    json_object *fixed;
    json_object *set;           /* the schema with uniqueItems that this is an item of, or NULL */
    json_object *name_patterns; /* a patternProperties with one pattern, which a string matches */
} demand;

typedef struct pending_rule pending_rule;
typedef struct known_pattern known_pattern;

/* The shapes [middle, end) of a rule are one branch of a oneOf, and [first, middle) the earlier. */
typedef struct {
    json_object *schema;
    const grammar_rule *rule;
    uint32_t first, middle, end;
} exclusive_branch;

typedef struct {
    grammar_arena *kept, scratch, pattern_scratch;
    json_object *root;
    bool lenient, is_tool;
    jmp_buf stop;
    weir_status status;
    weir_error *why;
    int64_t effort, pattern_effort; /* steps that are left */
    pending_rule **buckets, *oldest, *newest;
    grammar_shape **shapes; /* [id] */
    size_t n_shapes;
    known_pattern *patterns;
    exclusive_branch *branches;
    size_t n_branches;
    bool has_reference;
    json_object *with_own_id; /* a schema below the root that has an $id */
} compiler;

/* ---- keywords.c ---- */

/* Stops the compilation. The message follows `"KEYWORD" at PATH`. */
_Noreturn void compile_fail(compiler *c, weir_status status, json_object *schema,
                            const char *keyword, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

/* The same, but a lenient compilation goes on, and the caller leaves the keyword unenforced. */
#define compile_refuse(c, ...) ((c)->lenient ? (void)0 : compile_fail((c), __VA_ARGS__))

/* Counts work and memory against the limits. */
void compile_spend(compiler *c, size_t steps);

/* NULL if it is absent, null, or refused for its type. json_type_double stands for any number. */
json_object *compile_keyword(compiler *c, json_object *schema, const char *keyword, json_type type);

/* The greatest `min_keyword` and the least `max_keyword` of the demand's schemas. */
void compile_counts(compiler *c, const demand *wanted, const char *min_keyword,
                    const char *max_keyword, uint32_t *min, uint32_t *max);

/* Refuses those of the keywords, a list that ends with NULL, which the demand's schemas have. */
void compile_refuse_keywords(compiler *c, const demand *wanted, const char *const *keywords);

/* Whether it is `true` or `{}`. */
bool compile_allows_all(json_object *schema);

/* Points into the schema. */
grammar_text compile_text(compiler *c, json_object *schema, const char *keyword, const char *bytes,
                          size_t length);
grammar_text compile_string(compiler *c, json_object *schema, const char *keyword,
                            json_object *string);

/* Sorts the texts, drops repeats, and makes the rest the set's choices, in the grammar's memory. */
void compile_choices(compiler *c, grammar_text *texts, size_t n_texts, grammar_strings *strings);

/* ---- compile.c ---- */

extern const grammar_rule compile_no_value;

/* Adds what `parent` has as `keyword`, or inside it. NULL adds nothing. Returns whether it did. */
bool compile_require(compiler *c, demand *wanted, json_object *parent, const char *keyword,
                     json_object *schema);

/* Its shapes are filled in later. */
const grammar_rule *compile_rule(compiler *c, const demand *wanted);

/* A rule for those of the demand's values that have these types, with its shapes. */
const grammar_rule *compile_rule_now(compiler *c, const demand *wanted, unsigned types);

/* ---- references.c ---- */

/* The target of the schema's $ref, or NULL. */
json_object *compile_reference(compiler *c, json_object *schema);

/* ---- alternatives.c ---- */

void compile_alternatives(compiler *c, grammar_rule *rule, const demand *wanted, unsigned types);

/* ---- One type's keywords. The demand has no combinators left. False means no such value. ---- */

bool compile_numbers(compiler *c, const demand *wanted, bool integer, grammar_numbers *numbers);
bool compile_strings(compiler *c, const demand *wanted, bool with_formats,
                     grammar_strings *strings);
bool compile_arrays(compiler *c, const demand *wanted, grammar_arrays *arrays);
bool compile_objects(compiler *c, const demand *wanted, grammar_objects *objects);

/* Sets n_distinct of the rule for a set's items, once it has its shapes. */
void compile_set_items(compiler *c, json_object *set, grammar_rule *items);

/* ---- overlap.c ---- */

/* Refuses a oneOf unless no value can meet two of its branches. The depths are known by now. */
void compile_check_branches(compiler *c);
