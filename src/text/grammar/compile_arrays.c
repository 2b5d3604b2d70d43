/* Items and their count. */
#include "base/size.h"
#include "text/grammar/compiler.h"

/* Before the draft of 2020, `items` could be the prefix, and `additionalItems` the rest. */
static bool has_old_prefix(json_object *schema)
{
    return json_member_of_type(schema, "items", json_type_array) != NULL;
}

static json_object *prefix_of(compiler *c, json_object *schema)
{
    return compile_keyword(c, schema, has_old_prefix(schema) ? "items" : "prefixItems",
                           json_type_array);
}

static const grammar_rule *rule_of_item(compiler *c, const demand *array, size_t index,
                                        json_object *set)
{
    demand item = {.is_fixed = index < json_count(array->fixed), .set = set};
    if (item.is_fixed)
        item.fixed = json_object_array_get_idx(array->fixed, index);
    for (size_t i = 0; i < array->n_schemas; i++) {
        json_object *schema = array->schemas[i], *prefix = prefix_of(c, schema);
        const char *rest = has_old_prefix(schema) ? "additionalItems" : "items";
        if (index < json_count(prefix))
            compile_require(c, &item, prefix, NULL, json_object_array_get_idx(prefix, index));
        else
            compile_require(c, &item, schema, rest, json_member(schema, rest));
    }
    return compile_rule(c, &item);
}

static void refuse_set(compiler *c, json_object *set)
{
    compile_refuse(c, WEIR_UNSUPPORTED, set, "uniqueItems",
                   "is supported only for an enum of strings; remove it, and drop repeats from the "
                   "reply instead");
}

void compile_set_items(compiler *c, json_object *set, grammar_rule *items)
{
    if (items->n_shapes == 1 && items->shapes[0]->type == GRAMMAR_STRING)
        items->n_distinct = items->shapes[0]->strings.n_choices;
    if (items->n_shapes && !items->n_distinct)
        refuse_set(c, set);
}

bool compile_arrays(compiler *c, const demand *wanted, grammar_arrays *arrays)
{
    static const char *const unsupported[] = {"contains", "unevaluatedItems", NULL};
    compile_refuse_keywords(c, wanted, unsupported);
    *arrays = (grammar_arrays){.n_prefix = json_count(wanted->fixed)};
    compile_counts(c, wanted, "minItems", "maxItems", &arrays->min_items, &arrays->max_items);
    if (wanted->is_fixed) {
        arrays->min_items = size_max(arrays->min_items, arrays->n_prefix);
        arrays->max_items = size_min(arrays->max_items, arrays->n_prefix);
    }
    if (arrays->min_items > arrays->max_items)
        return false;
    json_object *set = NULL;
    for (size_t i = 0; i < wanted->n_schemas; i++) {
        json_object *schema = wanted->schemas[i];
        arrays->n_prefix = size_max(arrays->n_prefix, json_count(prefix_of(c, schema)));
        if (json_object_get_boolean(compile_keyword(c, schema, "uniqueItems", json_type_boolean)) &&
            arrays->max_items > 1)
            set = schema;
    }
    if (set && arrays->n_prefix) {
        refuse_set(c, set);
        set = NULL;
    }
    compile_spend(c, arrays->n_prefix);
    arrays->prefix = grammar_alloc(c->kept, arrays->n_prefix, sizeof *arrays->prefix);
    for (size_t i = 0; i < arrays->n_prefix; i++)
        arrays->prefix[i] = rule_of_item(c, wanted, i, NULL);
    arrays->rest = rule_of_item(c, wanted, arrays->n_prefix, set);
    return true;
}
