/* Properties, their names and their count. */
#include <string.h>

#include "text/grammar/compiler.h"

enum { MAX_NAMES = 4096 };

typedef struct {
    grammar_text *texts;
    size_t count;
} name_list;

static void add_name(compiler *c, name_list *names, json_object *schema, grammar_text name)
{
    if (strlen(name.bytes) < name.length)
        compile_fail(c, WEIR_UNSUPPORTED, schema, NULL,
                     "has a NUL in a property's name; rename it");
    names->texts = grammar_extend(&c->scratch, names->texts, names->count, sizeof name);
    names->texts[names->count++] = name;
}

static void add_keys(compiler *c, name_list *names, json_object *object)
{
    if (!object)
        return;
    struct json_object_iter at;
    json_object_object_foreachC(object, at)
    {
        add_name(c, names, object, compile_text(c, object, NULL, at.key, strlen(at.key)));
    }
}

static void add_required(compiler *c, name_list *names, json_object *schema)
{
    json_object *required = compile_keyword(c, schema, "required", json_type_array);
    for (size_t i = 0; i < json_count(required); i++) {
        json_object *name = json_object_array_get_idx(required, i);
        if (json_object_is_type(name, json_type_string))
            add_name(c, names, schema, compile_string(c, schema, "required", name));
        else
            compile_refuse(c, WEIR_BAD_ARGUMENT, schema, "required", "must list strings");
    }
    /* A tagged union is read by its tag, even where each branch gives the tag a default. */
    json_object *tag =
        json_member_of_type(json_member(schema, "discriminator"), "propertyName", json_type_string);
    if (tag && json_member(schema, "oneOf"))
        add_name(c, names, schema, compile_string(c, schema, "discriminator", tag));
}

/* ---- Constraints on names ---- */

typedef struct {
    json_object *schema; /* that has one */
    const char *keyword;
    json_object *patterned; /* the schema with patternProperties, or NULL */
    const grammar_rule *rule;
} name_rule;

static bool has_patterns(compiler *c, json_object *schema)
{
    json_object *patterns = compile_keyword(c, schema, "patternProperties", json_type_object);
    return patterns && !compile_allows_all(patterns);
}

/* With patternProperties, every name must match its one pattern. That is narrower than the schema
 * may be, so a tool's names are left free instead. */
static name_rule read_name_rule(compiler *c, const demand *wanted)
{
    name_rule result = {0};
    demand name = {0};
    for (size_t i = 0; i < wanted->n_schemas; i++) {
        json_object *schema = wanted->schemas[i];
        if (compile_require(c, &name, schema, "propertyNames",
                            json_member(schema, "propertyNames")))
            result = (name_rule){schema, "propertyNames", result.patterned, NULL};
        if (c->lenient || !has_patterns(c, schema))
            continue;
        name.name_patterns = json_member(schema, "patternProperties");
        if (result.patterned || json_object_object_length(name.name_patterns) > 1)
            compile_fail(c, WEIR_UNSUPPORTED, schema, "patternProperties",
                         "is supported with only one pattern for an object; merge them");
        result = (name_rule){schema, "patternProperties", schema, NULL};
    }
    if (!result.schema)
        return result;
    result.rule = compile_rule_now(c, &name, GRAMMAR_STRING);
    if (result.rule->n_shapes > 1) {
        compile_refuse(c, WEIR_UNSUPPORTED, result.schema, result.keyword,
                       "is not supported with alternatives; use one enum or one pattern");
        result.rule = NULL;
    }
    return result;
}

static const grammar_strings *strings_of(const name_rule *names)
{
    return names->rule && names->rule->n_shapes ? &names->rule->shapes[0]->strings : NULL;
}

static bool allows_name(const name_rule *names, grammar_text name)
{
    return !names->rule || (strings_of(names) && grammar_strings_have(strings_of(names), name));
}

/* ---- Values ---- */

/* A NULL name stands for any that is not declared. */
static const grammar_rule *rule_of_property(compiler *c, const demand *object, const char *name)
{
    demand value = {.is_fixed = object->is_fixed};
    if (object->is_fixed && !(name && json_object_object_get_ex(object->fixed, name, &value.fixed)))
        return &compile_no_value;
    for (size_t i = 0; i < object->n_schemas; i++) {
        json_object *schema = object->schemas[i], *declared;
        if (name && json_object_object_get_ex(json_member(schema, "properties"), name, &declared)) {
            compile_require(c, &value, schema, "properties", declared);
        } else if (!has_patterns(c, schema)) {
            compile_require(c, &value, schema, "additionalProperties",
                            json_member(schema, "additionalProperties"));
        } else if (!c->lenient) {
            const struct json_object_iterator only =
                json_object_iter_begin(json_member(schema, "patternProperties"));
            compile_require(c, &value, schema, "patternProperties",
                            json_object_iter_peek_value(&only));
        }
    }
    return compile_rule(c, &value);
}

static void read_others(compiler *c, const demand *wanted, const name_rule *names,
                        grammar_objects *objects)
{
    const grammar_strings *strings = strings_of(names);
    const bool is_closed = names->rule && (!strings || strings->n_choices);
    objects->others = is_closed ? &compile_no_value : rule_of_property(c, wanted, NULL);
    if (is_closed || !strings ||
        (!strings->pattern && strings->min_length == 0 && strings->max_length == GRAMMAR_UNBOUNDED))
        return;
    if (objects->names.n_choices == 0)
        objects->other_names = strings;
    else
        compile_refuse(c, WEIR_UNSUPPORTED, names->schema, names->keyword,
                       "is not supported beside properties or required; remove one of them");
}

static void declare_names(compiler *c, const demand *wanted, const name_rule *allowed,
                          grammar_objects *objects)
{
    name_list names = {0}, required = {0};
    add_keys(c, &required, wanted->fixed);
    for (size_t i = 0; i < wanted->n_schemas; i++) {
        add_keys(c, &names, compile_keyword(c, wanted->schemas[i], "properties", json_type_object));
        add_required(c, &required, wanted->schemas[i]);
    }
    for (size_t i = 0; i < required.count; i++)
        add_name(c, &names, NULL, required.texts[i]);
    if (allowed->patterned && names.count)
        compile_fail(c, WEIR_UNSUPPORTED, allowed->patterned, "patternProperties",
                     "is not supported beside properties or required; remove one of them");
    for (size_t i = 0; strings_of(allowed) && i < strings_of(allowed)->n_choices; i++)
        add_name(c, &names, allowed->schema, strings_of(allowed)->choices[i]);
    compile_choices(c, names.texts, names.count, &objects->names);
    if (objects->names.n_choices > MAX_NAMES)
        compile_fail(c, WEIR_UNSUPPORTED, wanted->n_schemas ? wanted->schemas[0] : wanted->fixed,
                     NULL, "has more than %d properties; nest some", MAX_NAMES);

    objects->properties =
        grammar_alloc(c->kept, objects->names.n_choices, sizeof(grammar_property));
    for (size_t i = 0; i < required.count; i++) {
        grammar_property *property =
            &objects->properties[grammar_strings_find(&objects->names, required.texts[i])];
        objects->n_required += !property->required;
        property->required = true;
    }
}

/* Undeclared names are not remembered, so a count of them could be met by repeating one. */
static void refuse_min_properties(compiler *c, const demand *wanted, uint32_t min)
{
    for (size_t i = 0; i < wanted->n_schemas; i++)
        if (json_number(wanted->schemas[i], "minProperties", 0) >= min)
            compile_refuse(c, WEIR_UNSUPPORTED, wanted->schemas[i], "minProperties",
                           "is supported only up to 1; list the names under required");
}

bool compile_objects(compiler *c, const demand *wanted, grammar_objects *objects)
{
    static const char *const unsupported[] = {"dependentRequired", "dependentSchemas",
                                              "dependencies", "unevaluatedProperties", NULL};
    compile_refuse_keywords(c, wanted, unsupported);
    *objects = (grammar_objects){0};
    const name_rule names = read_name_rule(c, wanted);
    declare_names(c, wanted, &names, objects);
    for (size_t i = 0; i < objects->names.n_choices; i++) {
        const grammar_text name = objects->names.choices[i];
        objects->properties[i].value =
            allows_name(&names, name) ? rule_of_property(c, wanted, name.bytes) : &compile_no_value;
    }
    read_others(c, wanted, &names, objects);

    uint32_t min;
    compile_counts(c, wanted, "minProperties", "maxProperties", &min, &objects->max_properties);
    if (min > 1 && min > objects->n_required)
        refuse_min_properties(c, wanted, min);
    objects->not_empty = min > 0;
    return objects->max_properties >= min && objects->max_properties >= objects->n_required;
}
