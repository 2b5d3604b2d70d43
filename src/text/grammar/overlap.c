/* A oneOf is matched as an anyOf, which is right if no value can meet two branches. The proofs
 * here are simple ones, so "apart" is certain and "not apart" is not. */
#include <string.h>

#include "base/size.h"
#include "text/grammar/compiler.h"

enum { MAX_LEVELS = 4 }; /* of nesting, searched for a member that tells two shapes apart */

static bool shapes_apart(compiler *c, const grammar_shape *a, const grammar_shape *b, int levels);

static bool rules_apart(compiler *c, const grammar_rule *a, const grammar_rule *b, int levels)
{
    for (size_t i = 0; i < a->n_shapes; i++)
        for (size_t j = 0; j < b->n_shapes; j++)
            if (!shapes_apart(c, a->shapes[i], b->shapes[j], levels))
                return false;
    return true;
}

static bool strings_apart(compiler *c, const grammar_strings *a, const grammar_strings *b)
{
    if (!a->n_choices && b->n_choices)
        return strings_apart(c, b, a);
    for (size_t i = 0; i < a->n_choices; i++) {
        compile_spend(c, 1 + a->choices[i].length / 8);
        if (grammar_strings_have(b, a->choices[i]))
            return false;
    }
    return a->n_choices || a->min_length > b->max_length || b->min_length > a->max_length;
}

static bool arrays_apart(compiler *c, const grammar_arrays *a, const grammar_arrays *b, int levels)
{
    const size_t n_present = size_max(a->min_items, b->min_items);
    if (n_present > size_min(a->max_items, b->max_items))
        return true;
    for (size_t i = 0; levels && i < n_present && i <= size_max(a->n_prefix, b->n_prefix); i++)
        if (rules_apart(c, grammar_item_rule(a, i), grammar_item_rule(b, i), levels - 1))
            return true;
    return false;
}

/* Whether `a` requires a property with a value that `b` cannot have there. */
static bool requires_what_is_barred(compiler *c, const grammar_objects *a, const grammar_objects *b,
                                    int levels)
{
    if (levels == 0 || b->other_names)
        return false;
    compile_spend(c, a->names.n_choices);
    for (size_t i = 0; i < a->names.n_choices; i++) {
        if (!a->properties[i].required)
            continue;
        const int64_t index = grammar_strings_find(&b->names, a->names.choices[i]);
        const grammar_rule *other = index < 0 ? b->others : b->properties[index].value;
        if (rules_apart(c, a->properties[i].value, other, levels - 1))
            return true;
    }
    return false;
}

static bool shapes_apart(compiler *c, const grammar_shape *a, const grammar_shape *b, int levels)
{
    compile_spend(c, 1);
    if (a->type != b->type || a->depth == GRAMMAR_IMPOSSIBLE || b->depth == GRAMMAR_IMPOSSIBLE)
        return true;
    switch (a->type) {
    case GRAMMAR_NUMBER:
        return a->numbers.low > b->numbers.high || b->numbers.low > a->numbers.high;
    case GRAMMAR_STRING:
        return strings_apart(c, &a->strings, &b->strings);
    case GRAMMAR_ARRAY:
        return arrays_apart(c, &a->arrays, &b->arrays, levels);
    case GRAMMAR_OBJECT:
        return requires_what_is_barred(c, &a->objects, &b->objects, levels) ||
               requires_what_is_barred(c, &b->objects, &a->objects, levels);
    default:
        return strcmp(a->word, b->word) != 0;
    }
}

/* A tag is usually near the top, so the search deepens a level at a time. */
static bool apart(compiler *c, const grammar_shape *a, const grammar_shape *b)
{
    for (int levels = 1; levels <= MAX_LEVELS; levels++)
        if (shapes_apart(c, a, b, levels))
            return true;
    return false;
}

void compile_check_branches(compiler *c)
{
    for (size_t n = 0; n < c->n_branches; n++) {
        const exclusive_branch *branch = &c->branches[n];
        grammar_shape *const *shapes = branch->rule->shapes;
        for (size_t i = branch->first; i < branch->middle; i++)
            for (size_t j = branch->middle; j < branch->end; j++)
                if (!apart(c, shapes[i], shapes[j]))
                    compile_fail(c, WEIR_UNSUPPORTED, branch->schema, "oneOf",
                                 "has branches that one value might both meet; use anyOf, or give "
                                 "each a type or a required const of its own");
    }
}
