/* The compiled form of a schema. A rule is a choice of shapes, and a shape is one JSON type with
 * its constraints. References and combinators are gone; rules may form cycles. */
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/number.h"
#include "text/grammar/string_set.h"

enum {
    GRAMMAR_MAX_DEPTH = 64, /* of a value's arrays and objects */
    GRAMMAR_IMPOSSIBLE = GRAMMAR_MAX_DEPTH + 1,
    GRAMMAR_MAX_SHAPES = 65536,
};

typedef enum {
    GRAMMAR_NULL = 1,
    GRAMMAR_BOOLEAN = 2,
    GRAMMAR_NUMBER = 4,
    GRAMMAR_STRING = 8,
    GRAMMAR_ARRAY = 16,
    GRAMMAR_OBJECT = 32,
} grammar_type;

typedef struct {
    const grammar_rule **prefix; /* [n_prefix] */
    const grammar_rule *rest;
    uint32_t n_prefix, min_items, max_items;
} grammar_arrays;

typedef struct {
    const grammar_rule *value;
    bool required;
} grammar_property;

typedef struct {
    grammar_strings names;        /* only its choices are set */
    grammar_property *properties; /* [names.n_choices] */
    const grammar_rule *others;   /* for any other name */
    /* What those names must be, or NULL. It is set only if no name is declared. */
    const grammar_strings *other_names;
    uint32_t n_required, max_properties;
    bool not_empty;
} grammar_objects;

typedef struct {
    grammar_type type;
    uint32_t id; /* below GRAMMAR_MAX_SHAPES, and distinct in its grammar */
    /* The least nesting that one of its values needs, or GRAMMAR_IMPOSSIBLE. */
    unsigned depth;
    union {
        const char *word; /* null, true or false */
        grammar_numbers numbers;
        grammar_strings strings;
        grammar_arrays arrays;
        grammar_objects objects;
    };
} grammar_shape;

struct grammar_rule {
    grammar_shape **shapes;
    uint32_t n_shapes;
    unsigned depth; /* the least of its shapes' */
    /* For the items of a set: one shape has this many strings, and each may come once. Or 0. */
    uint32_t n_distinct;
    json_object *source; /* a schema to name in a message, while it is being compiled */
};

static inline const grammar_rule *grammar_item_rule(const grammar_arrays *arrays, size_t index)
{
    return index < arrays->n_prefix ? arrays->prefix[index] : arrays->rest;
}

static inline uint32_t grammar_most_items(const grammar_arrays *arrays)
{
    const uint32_t n_distinct = arrays->rest->n_distinct;
    return n_distinct && n_distinct < arrays->max_items ? n_distinct : arrays->max_items;
}
