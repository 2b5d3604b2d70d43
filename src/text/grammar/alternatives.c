/* Multiplies out a demand's combinators, types and listed values, into one shape for each case. */
#include <string.h>

#include "base/size.h"
#include "text/grammar/compiler.h"

enum { MAX_ALTERNATIVES = 1024, NO_PARENT = COMPILE_MAX_SCHEMAS };

typedef struct {
    compiler *c;
    grammar_rule *rule;
    unsigned types;
    demand wanted;                        /* grows and shrinks with the branch being tried */
    uint8_t parents[COMPILE_MAX_SCHEMAS]; /* [schema]: the one that brought it in */
    bool overflowed;
} expansion;

static void add_shape(expansion *e, grammar_shape shape)
{
    compiler *c = e->c;
    grammar_rule *rule = e->rule;
    if (rule->n_shapes == MAX_ALTERNATIVES) {
        compile_refuse(
            c, WEIR_UNSUPPORTED, rule->source, NULL,
            "has more than %d alternatives, an enum's strings counting as one; use fewer",
            MAX_ALTERNATIVES);
        e->overflowed = true;
        return;
    }
    if (c->n_shapes == GRAMMAR_MAX_SHAPES)
        compile_fail(c, WEIR_UNSUPPORTED, NULL, NULL,
                     "has more than %d alternatives in all; make it smaller", GRAMMAR_MAX_SHAPES);
    grammar_shape *added = grammar_alloc(c->kept, 1, sizeof *added);
    *added = shape;
    added->id = c->n_shapes;
    c->shapes = grammar_extend(&c->scratch, c->shapes, c->n_shapes, sizeof added);
    rule->shapes = grammar_extend(c->kept, rule->shapes, rule->n_shapes, sizeof added);
    c->shapes[c->n_shapes++] = rule->shapes[rule->n_shapes++] = added;
}

/* ---- Types ---- */

static unsigned types_named(compiler *c, json_object *schema, json_object *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } known[] = {
        {"null", GRAMMAR_NULL},      {"boolean", GRAMMAR_BOOLEAN},
        {"integer", GRAMMAR_NUMBER}, {"number", GRAMMAR_NUMBER | COMPILE_FRACTIONS},
        {"string", GRAMMAR_STRING},  {"array", GRAMMAR_ARRAY},
        {"object", GRAMMAR_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(known) && json_object_is_type(name, json_type_string); i++)
        if (strcmp(json_object_get_string(name), known[i].name) == 0)
            return known[i].types;
    compile_refuse(c, WEIR_BAD_ARGUMENT, schema, "type",
                   "must be null, boolean, integer, number, string, array or object, or a list "
                   "of those");
    return COMPILE_ANY_TYPE;
}

static unsigned types_of_schema(compiler *c, json_object *schema)
{
    json_object *type = json_member(schema, "type"), *negated = json_member(schema, "not");
    if (json_object_is_type(schema, json_type_boolean) || compile_allows_all(negated))
        return 0;
    if (negated)
        compile_refuse(c, WEIR_UNSUPPORTED, schema, "not",
                       "is not supported; say what the value must be instead");
    if (!type)
        return COMPILE_ANY_TYPE;
    unsigned types = json_object_is_type(type, json_type_array) ? 0 : types_named(c, schema, type);
    compile_spend(c, json_count(type));
    for (size_t i = 0; i < json_count(type); i++)
        types |= types_named(c, schema, json_object_array_get_idx(type, i));
    return types | (json_flag(schema, "nullable", false) ? GRAMMAR_NULL : 0);
}

static grammar_type type_of_value(const json_object *value)
{
    static const grammar_type types[] = {
        [json_type_null] = GRAMMAR_NULL,     [json_type_boolean] = GRAMMAR_BOOLEAN,
        [json_type_int] = GRAMMAR_NUMBER,    [json_type_double] = GRAMMAR_NUMBER,
        [json_type_string] = GRAMMAR_STRING, [json_type_array] = GRAMMAR_ARRAY,
        [json_type_object] = GRAMMAR_OBJECT,
    };
    return types[json_object_get_type(value)];
}

/* Strings that are fixed do not come here. */
static void add_types(expansion *e, const demand *wanted, unsigned types)
{
    compiler *c = e->c;
    if (types & GRAMMAR_NULL)
        add_shape(e, (grammar_shape){.type = GRAMMAR_NULL, .word = "null"});
    for (int truth = 0; truth < 2 && types & GRAMMAR_BOOLEAN; truth++)
        if (!wanted->is_fixed || json_object_get_boolean(wanted->fixed) == truth)
            add_shape(e,
                      (grammar_shape){.type = GRAMMAR_BOOLEAN, .word = truth ? "true" : "false"});
    grammar_shape shape = {.type = GRAMMAR_NUMBER};
    if (types & shape.type &&
        compile_numbers(c, wanted, !(types & COMPILE_FRACTIONS), &shape.numbers))
        add_shape(e, shape);
    shape.type = GRAMMAR_STRING;
    if (types & shape.type && compile_strings(c, wanted, true, &shape.strings))
        add_shape(e, shape);
    shape.type = GRAMMAR_ARRAY;
    if (types & shape.type && compile_arrays(c, wanted, &shape.arrays))
        add_shape(e, shape);
    shape.type = GRAMMAR_OBJECT;
    if (types & shape.type && compile_objects(c, wanted, &shape.objects))
        add_shape(e, shape);
}

/* ---- enum and const ---- */

/* An enum, or a const as a list of one. */
typedef struct {
    json_object *array, *only;
    size_t count;
} value_list;

static json_object *value_at(const value_list *list, size_t index)
{
    return list->array ? json_object_array_get_idx(list->array, index) : list->only;
}

static bool list_has(compiler *c, const value_list *list, json_object *value)
{
    compile_spend(c, list->count);
    for (size_t i = 0; i < list->count; i++) {
        json_object *other = value_at(list, i);
        const bool mixed_numbers = json_is_number(value) && json_is_number(other) &&
                                   json_object_get_type(value) != json_object_get_type(other);
        if (mixed_numbers ? json_object_get_double(value) == json_object_get_double(other)
                          : json_object_equal(value, other))
            return true;
    }
    return false;
}

/* Adds the values of the first list that the others have too. The strings make one shape. */
static void add_listed(expansion *e, const value_list *lists, size_t n_lists, unsigned types)
{
    compiler *c = e->c;
    demand wanted = e->wanted;
    grammar_shape shape = {.type = GRAMMAR_STRING};
    if (types & GRAMMAR_STRING && !compile_strings(c, &wanted, false, &shape.strings))
        types &= ~GRAMMAR_STRING;
    grammar_text *texts = grammar_alloc(&c->scratch, lists[0].count, sizeof *texts);
    size_t n_texts = 0;
    wanted.is_fixed = true;
    for (size_t i = 0; i < lists[0].count && !e->overflowed; i++) {
        json_object *value = wanted.fixed = value_at(&lists[0], i);
        unsigned type = type_of_value(value) & types;
        compile_spend(c, 1 + 8 * wanted.n_schemas);
        for (size_t j = 1; j < n_lists && type; j++)
            type = list_has(c, &lists[j], value) ? type : 0;
        if (type != GRAMMAR_STRING) {
            add_types(e, &wanted, type | (types & COMPILE_FRACTIONS));
            continue;
        }
        texts[n_texts] = compile_string(c, e->rule->source, "enum", value);
        n_texts += grammar_strings_have(&shape.strings, texts[n_texts]);
    }
    compile_choices(c, texts, n_texts, &shape.strings);
    if (n_texts)
        add_shape(e, shape);
}

/* Every branch has been chosen. */
static void add_case(expansion *e)
{
    static const char *const unsupported[] = {"if", "$dynamicRef", "$recursiveRef", NULL};
    compiler *c = e->c;
    const demand *wanted = &e->wanted;
    value_list lists[2 * COMPILE_MAX_SCHEMAS + 1];
    size_t n_lists = 0;
    unsigned types = e->types;
    if (wanted->is_fixed)
        lists[n_lists++] = (value_list){.only = wanted->fixed, .count = 1};
    compile_spend(c, 16 + 32 * wanted->n_schemas);
    compile_refuse_keywords(c, wanted, unsupported);
    for (size_t i = 0; i < wanted->n_schemas; i++) {
        json_object *schema = wanted->schemas[i], *values;
        types &= types_of_schema(c, schema);
        if (json_object_object_get_ex(schema, "const", &values))
            lists[n_lists++] = (value_list){.only = values, .count = 1};
        if ((values = compile_keyword(c, schema, "enum", json_type_array)))
            lists[n_lists++] = (value_list){.array = values, .count = json_count(values)};
    }
    if (n_lists)
        add_listed(e, lists, n_lists, types);
    else
        add_types(e, wanted, types);
}

/* ---- Combinators ---- */

/* Adds a schema to the demand, with all that its $ref and allOf bring in. */
static void include(expansion *e, size_t parent, const char *keyword, json_object *schema)
{
    compiler *c = e->c;
    demand *wanted = &e->wanted;
    json_object *holder = parent == NO_PARENT ? NULL : wanted->schemas[parent];
    compile_spend(c, 4);
    for (size_t above = parent; above != NO_PARENT; above = e->parents[above])
        if (wanted->schemas[above] == schema)
            compile_refuse(c, WEIR_BAD_ARGUMENT, holder, keyword,
                           "leads back to itself; recursion must pass through an array or an "
                           "object");
    if (!compile_require(c, wanted, holder, keyword, schema))
        return;
    const size_t index = wanted->n_schemas - 1;
    e->parents[index] = parent;
    if (schema != c->root && json_text(schema, "$id", "#")[0] != '#')
        c->with_own_id = schema;
    include(e, index, "$ref", compile_reference(c, schema));
    json_object *parts = compile_keyword(c, schema, "allOf", json_type_array);
    for (size_t i = 0; i < json_count(parts); i++)
        include(e, index, "allOf", json_object_array_get_idx(parts, i));
}

static void note_exclusive(compiler *c, exclusive_branch branch)
{
    if (c->lenient || branch.first == branch.middle || branch.middle == branch.end)
        return;
    c->branches = grammar_extend(&c->scratch, c->branches, c->n_branches, sizeof branch);
    c->branches[c->n_branches++] = branch;
}

/* Schema n has its anyOf in slot 2n, and its oneOf in the next. Those before `slot` are chosen. */
static void choose_branches(expansion *e, size_t slot)
{
    const size_t n_schemas = e->wanted.n_schemas;
    for (; slot < 2 * n_schemas; slot++) {
        const char *keyword = slot % 2 ? "oneOf" : "anyOf";
        json_object *schema = e->wanted.schemas[slot / 2];
        json_object *branches = compile_keyword(e->c, schema, keyword, json_type_array);
        if (!branches)
            continue;
        const uint32_t first = e->rule->n_shapes;
        for (size_t i = 0; i < json_count(branches) && !e->overflowed; i++) {
            const uint32_t middle = e->rule->n_shapes;
            include(e, slot / 2, keyword, json_object_array_get_idx(branches, i));
            choose_branches(e, slot + 1);
            e->wanted.n_schemas = n_schemas;
            if (slot % 2)
                note_exclusive(
                    e->c, (exclusive_branch){schema, e->rule, first, middle, e->rule->n_shapes});
        }
        return;
    }
    add_case(e);
}

void compile_alternatives(compiler *c, grammar_rule *rule, const demand *wanted, unsigned types)
{
    expansion e = {.c = c, .rule = rule, .types = types, .wanted = *wanted};
    e.wanted.n_schemas = 0;
    for (size_t i = 0; i < wanted->n_schemas; i++)
        include(&e, NO_PARENT, NULL, wanted->schemas[i]);
    /* Beside an enum or a reference too, as the generators that write `nullable` mean it. */
    if (wanted->n_schemas == 1 && !wanted->is_fixed &&
        json_flag(wanted->schemas[0], "nullable", false)) {
        add_types(&e, wanted, types & GRAMMAR_NULL);
        e.types &= ~GRAMMAR_NULL;
    }
    choose_branches(&e, 0);
    if (e.overflowed) { /* only when lenient */
        rule->n_shapes = 0;
        add_types(&e, &(demand){0}, types);
    }
}
