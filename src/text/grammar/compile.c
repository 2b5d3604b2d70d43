/* Makes a rule for each demand, and then finds which shapes can be completed. */
#include <string.h>

#include "base/size.h"
#include "text/grammar/compiler.h"

enum { N_BUCKETS = 1024, MAX_EFFORT = 10000000, MAX_PATTERN_EFFORT = 4000000 };
enum { MAX_TOOLS_EFFORT = MAX_EFFORT + MAX_PATTERN_EFFORT };

struct grammar {
    grammar_arena arena;
    const grammar_rule *root;
};

struct pending_rule {
    grammar_rule *rule;
    pending_rule *newer, *same_bucket;
    bool has_shapes, is_fixed;
    json_object *fixed, *set;
    size_t n_schemas;
    json_object *schemas[];
};

const grammar_rule compile_no_value = {.depth = GRAMMAR_IMPOSSIBLE};

bool compile_require(compiler *c, demand *wanted, json_object *parent, const char *keyword,
                     json_object *schema)
{
    if (!schema || compile_allows_all(schema))
        return false;
    if (!json_object_is_type(schema, json_type_object) &&
        !json_object_is_type(schema, json_type_boolean)) {
        compile_refuse(c, WEIR_BAD_ARGUMENT, parent, keyword,
                       "has a JSON %s where a schema belongs; write an object or a boolean",
                       json_type_to_name(json_object_get_type(schema)));
        return false;
    }
    for (size_t i = 0; i < wanted->n_schemas; i++)
        if (wanted->schemas[i] == schema)
            return false;
    if (wanted->n_schemas == COMPILE_MAX_SCHEMAS) {
        compile_refuse(c, WEIR_UNSUPPORTED, parent, keyword,
                       "makes more than %d schemas apply to one value; merge some",
                       COMPILE_MAX_SCHEMAS);
        return false;
    }
    wanted->schemas[wanted->n_schemas++] = schema;
    return true;
}

static pending_rule *add_rule(compiler *c, const demand *wanted)
{
    const size_t bytes = wanted->n_schemas * sizeof(json_object *);
    pending_rule *added = grammar_alloc(&c->scratch, 1, sizeof *added + bytes);
    added->rule = grammar_alloc(c->kept, 1, sizeof(grammar_rule));
    added->rule->depth = GRAMMAR_IMPOSSIBLE;
    added->rule->source = wanted->n_schemas ? wanted->schemas[0] : wanted->fixed;
    added->is_fixed = wanted->is_fixed;
    added->fixed = wanted->fixed;
    added->set = wanted->set;
    added->n_schemas = wanted->n_schemas;
    memcpy(added->schemas, wanted->schemas, bytes);
    *(c->newest ? &c->newest->newer : &c->oldest) = added;
    return c->newest = added;
}

const grammar_rule *compile_rule(compiler *c, const demand *wanted)
{
    uint64_t hash = (uintptr_t)wanted->fixed;
    for (size_t i = 0; i < wanted->n_schemas; i++)
        hash = hash * 31 + (uintptr_t)wanted->schemas[i];
    pending_rule **bucket = &c->buckets[(hash * 0x9E3779B97F4A7C15 >> 40) % N_BUCKETS];
    compile_spend(c, 16 + 4 * wanted->n_schemas);
    for (const pending_rule *old = *bucket; old; old = old->same_bucket) {
        compile_spend(c, 1);
        if (old->is_fixed == wanted->is_fixed && old->fixed == wanted->fixed &&
            old->set == wanted->set && old->n_schemas == wanted->n_schemas &&
            memcmp(old->schemas, wanted->schemas, old->n_schemas * sizeof(json_object *)) == 0)
            return old->rule;
    }
    pending_rule *added = add_rule(c, wanted);
    added->same_bucket = *bucket;
    *bucket = added;
    return added->rule;
}

const grammar_rule *compile_rule_now(compiler *c, const demand *wanted, unsigned types)
{
    pending_rule *added = add_rule(c, wanted);
    added->has_shapes = true;
    compile_alternatives(c, added->rule, wanted, types);
    return added->rule;
}

static void fill_rules(compiler *c)
{
    for (const pending_rule *pending = c->oldest; pending; pending = pending->newer) {
        if (pending->has_shapes)
            continue;
        demand wanted = {.n_schemas = pending->n_schemas,
                         .is_fixed = pending->is_fixed,
                         .fixed = pending->fixed};
        memcpy(wanted.schemas, pending->schemas, wanted.n_schemas * sizeof(json_object *));
        compile_alternatives(c, pending->rule, &wanted, COMPILE_ANY_TYPE);
        if (pending->set)
            compile_set_items(c, pending->set, pending->rule);
    }
}

/* ---- Depths ---- */

static const grammar_rule *deeper(const grammar_rule *a, const grammar_rule *b)
{
    return a && a->depth >= b->depth ? a : b;
}

/* The deepest member that the shape's shallowest value has, or NULL for none. */
static const grammar_rule *hardest_member(const grammar_shape *shape)
{
    const grammar_rule *hardest = NULL;
    if (shape->type == GRAMMAR_ARRAY &&
        shape->arrays.min_items > grammar_most_items(&shape->arrays))
        return &compile_no_value;
    if (shape->type == GRAMMAR_ARRAY)
        for (size_t i = 0; i < shape->arrays.min_items && i <= shape->arrays.n_prefix; i++)
            hardest = deeper(hardest, grammar_item_rule(&shape->arrays, i));
    if (shape->type != GRAMMAR_OBJECT)
        return hardest;
    const grammar_objects *objects = &shape->objects;
    const grammar_rule *easiest = objects->others;
    for (size_t i = 0; i < objects->names.n_choices; i++) {
        const grammar_property *property = &objects->properties[i];
        hardest = property->required ? deeper(hardest, property->value) : hardest;
        easiest = property->value->depth < easiest->depth ? property->value : easiest;
    }
    return hardest || !objects->not_empty ? hardest : easiest;
}

/* Every rule starts as impossible. Round n finds, at the latest, those of depth n. */
static void measure_depths(compiler *c)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t id = 0; id < c->n_shapes; id++) {
            grammar_shape *shape = c->shapes[id];
            const grammar_rule *member = hardest_member(shape);
            const bool nests = shape->type == GRAMMAR_ARRAY || shape->type == GRAMMAR_OBJECT;
            shape->depth = size_min(nests + (member ? member->depth : 0), GRAMMAR_IMPOSSIBLE);
        }
        for (const pending_rule *pending = c->oldest; pending; pending = pending->newer) {
            grammar_rule *rule = pending->rule;
            for (size_t i = 0; i < rule->n_shapes; i++)
                if (rule->shapes[i]->depth < rule->depth) {
                    rule->depth = rule->shapes[i]->depth;
                    changed = true;
                }
        }
    }
}

/* A misspelt name under `required` is the usual way to write an impossible schema. */
static void refuse_undeclared(compiler *c, const grammar_rule *rule)
{
    const grammar_objects *objects = &rule->shapes[0]->objects;
    if (rule->shapes[0]->type != GRAMMAR_OBJECT ||
        !json_object_is_type(objects->others->source, json_type_boolean))
        return;
    for (size_t i = 0; i < objects->names.n_choices; i++)
        if (objects->properties[i].required && objects->properties[i].value == objects->others)
            compile_fail(c, WEIR_BAD_ARGUMENT, rule->source, NULL,
                         "requires \"%.*s\", but neither declares it nor allows other properties; "
                         "add it to properties",
                         (int)objects->names.choices[i].length, objects->names.choices[i].bytes);
}

/* Follows the members that make the rule impossible, to name the cause if there is just one. */
_Noreturn static void refuse_impossible(compiler *c, const grammar_rule *rule)
{
    for (int depth = 0; rule->n_shapes == 1; depth++) {
        if (depth == GRAMMAR_MAX_DEPTH)
            compile_fail(c, WEIR_BAD_ARGUMENT, NULL, NULL,
                         "has no value that nests at most %d deep; make a recursive member "
                         "optional",
                         GRAMMAR_MAX_DEPTH);
        refuse_undeclared(c, rule);
        const grammar_rule *member = hardest_member(rule->shapes[0]);
        if (!member->source)
            break;
        rule = member;
    }
    compile_fail(c, WEIR_BAD_ARGUMENT, rule->source, NULL,
                 "needs a value, but none can meet it; remove one of the constraints that "
                 "contradict each other");
}

static const grammar_rule *compile_root(compiler *c)
{
    c->buckets = grammar_alloc(&c->scratch, N_BUCKETS, sizeof(pending_rule *));
    demand wanted = {0};
    if (!c->root)
        compile_refuse(c, WEIR_BAD_ARGUMENT, NULL, NULL, "is null; write an object or a boolean");
    compile_require(c, &wanted, NULL, NULL, c->root);
    const grammar_rule *root =
        compile_rule_now(c, &wanted, c->is_tool ? GRAMMAR_OBJECT : COMPILE_ANY_TYPE);
    fill_rules(c);
    if (c->has_reference && c->with_own_id)
        compile_refuse(c, WEIR_UNSUPPORTED, c->with_own_id, "$id",
                       "would change what a $ref means, which is not supported; remove it");
    measure_depths(c);
    if (root->depth == GRAMMAR_IMPOSSIBLE)
        refuse_impossible(c, root);
    compile_check_branches(c);
    return root;
}

/* The compiler is the caller's, since a jump may undo changes to this function's own variables. */
static const grammar_rule *try_root(compiler *c)
{
    if (setjmp(c->stop))
        return NULL;
    return compile_root(c);
}

/* `spent` is NULL unless it is a tool's. */
static weir_status compile(grammar **out, mem_budget *budget, json_object *schema, bool lenient,
                           int64_t *spent, weir_error *why)
{
    grammar *compiled = mem_alloc(budget, 1, sizeof *compiled);
    if (!compiled)
        return status_no_memory(why, "a schema");
    compiler c = {
        .kept = &compiled->arena,
        .root = schema,
        .lenient = lenient,
        .is_tool = spent,
        .status = WEIR_NO_MEMORY, /* an arena jumps without setting it */
        .why = why,
        .effort = MAX_EFFORT,
        .pattern_effort = MAX_PATTERN_EFFORT,
    };
    compiled->arena = c.scratch = c.pattern_scratch =
        (grammar_arena){.budget = budget, .no_memory = &c.stop};
    compiled->root = try_root(&c);
    if (spent)
        *spent += MAX_EFFORT - c.effort + MAX_PATTERN_EFFORT - c.pattern_effort;
    compiled->arena.no_memory = NULL;
    grammar_arena_free(&c.scratch);
    grammar_arena_free(&c.pattern_scratch);
    if (compiled->root) {
        *out = compiled;
        return WEIR_OK;
    }
    grammar_free(compiled);
    return c.status == WEIR_NO_MEMORY ? status_no_memory(why, "a schema") : c.status;
}

weir_status grammar_compile(grammar **out, mem_budget *budget, json_object *schema, weir_error *why)
{
    return compile(out, budget, schema, false, NULL, why);
}

weir_status grammar_compile_tool(grammar **out, mem_budget *budget, json_object *schema,
                                 bool strict, int64_t *spent, weir_error *why)
{
    if (*spent > MAX_TOOLS_EFFORT)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "the tools so far take too long to compile; give fewer, or simpler "
                           "patterns");
    const bool lenient = !strict || !schema;
    const weir_status status = compile(out, budget, schema, lenient, spent, why);
    return status == WEIR_OK || status == WEIR_NO_MEMORY || !lenient
               ? status
               : compile(out, budget, NULL, true, spent, why);
}

void grammar_free(grammar *compiled)
{
    if (compiled)
        grammar_arena_free(&compiled->arena);
    mem_free(compiled);
}

const grammar_rule *grammar_root(const grammar *compiled)
{
    return compiled->root;
}
