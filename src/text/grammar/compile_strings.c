/* Lengths, patterns and formats. */
#include <string.h>

#include "text/grammar/compiler.h"

enum { MAX_DISTANCES = 1 << 20 };

typedef struct {
    grammar_text source;
    json_object *schema;
    const char *keyword;
} pattern;

/* The automaton of a list of patterns. Schemas repeat them, formats above all. */
struct known_pattern {
    known_pattern *older;
    const regex_automaton *automaton; /* NULL if it was refused */
    size_t n_patterns;
    pattern patterns[];
};

/* A pattern takes the place of a format beside it: generators write both, and it is the exact one.
 */
static size_t list_patterns(compiler *c, const demand *wanted, bool with_formats, pattern *patterns)
{
    size_t n = 0;
    for (size_t i = 0; i < wanted->n_schemas; i++) {
        json_object *schema = wanted->schemas[i];
        json_object *source = compile_keyword(c, schema, "pattern", json_type_string);
        const char *format = regex_of_format(json_text(schema, "format", ""));
        if (source)
            patterns[n++] =
                (pattern){compile_string(c, schema, "pattern", source), schema, "pattern"};
        else if (format && with_formats)
            patterns[n++] = (pattern){{format, strlen(format)}, schema, "format"};
    }
    if (wanted->name_patterns) {
        json_object *schema = wanted->name_patterns;
        const struct json_object_iterator only = json_object_iter_begin(schema);
        const char *source = json_object_iter_peek_name(&only);
        patterns[n++] = (pattern){compile_text(c, schema, "pattern", source, strlen(source)),
                                  schema, "pattern"};
    }
    return n;
}

static void refuse_size(compiler *c, const pattern *culprit)
{
    compile_refuse(c, WEIR_UNSUPPORTED, culprit->schema, culprit->keyword,
                   "needs too large an automaton; simplify it, or give large counts as maxLength");
}

static const regex_automaton *build(compiler *c, const pattern *patterns, size_t n_patterns)
{
    const regex_node *trees[COMPILE_MAX_SCHEMAS + 1];
    size_t n_trees = 0;
    grammar_arena_free(&c->pattern_scratch);
    for (size_t i = 0; i < n_patterns; i++) {
        const char *problem;
        compile_spend(c, 1000 + 16 * patterns[i].source.length);
        if ((trees[n_trees] = regex_parse(&c->pattern_scratch, patterns[i].source, &problem)))
            n_trees++;
        else
            compile_refuse(c, WEIR_UNSUPPORTED, patterns[i].schema, patterns[i].keyword,
                           "is not supported, since %s; rewrite or remove it", problem);
    }
    if (n_trees == 0)
        return NULL;
    const regex_automaton *automaton =
        regex_determinise(c->kept, &c->pattern_scratch, trees, n_trees, &c->pattern_effort);
    if (!automaton)
        refuse_size(c, patterns);
    return automaton;
}

static const regex_automaton *automaton_of(compiler *c, const pattern *patterns, size_t n_patterns)
{
    known_pattern *known = c->patterns;
    for (; known; known = known->older) {
        bool same = known->n_patterns == n_patterns;
        for (size_t i = 0; same && i < n_patterns; i++)
            same = grammar_text_compare(&known->patterns[i].source, &patterns[i].source) == 0;
        if (same)
            return known->automaton;
        compile_spend(c, 1);
    }
    known = grammar_alloc(&c->scratch, 1, sizeof *known + n_patterns * sizeof *patterns);
    known->older = c->patterns;
    known->automaton = build(c, patterns, n_patterns);
    known->n_patterns = n_patterns;
    memcpy(known->patterns, patterns, n_patterns * sizeof *patterns);
    c->patterns = known;
    return known->automaton;
}

/* NULL if the table is too large. */
static const uint32_t *tabulate_distances(compiler *c, const regex_automaton *automaton,
                                          size_t min_length)
{
    const size_t n_states = automaton->n_states, n_cells = (min_length + 1) * n_states;
    const int64_t steps = n_cells * automaton->n_classes / 16;
    if (min_length == 0)
        return automaton->distances;
    if (n_cells > MAX_DISTANCES || steps > c->pattern_effort)
        return NULL;
    c->pattern_effort -= steps;
    uint32_t *table = grammar_alloc(c->kept, n_cells, sizeof *table);
    memcpy(table, automaton->distances, n_states * sizeof *table);
    for (uint32_t *row = table + n_states; row < table + n_cells; row += n_states)
        for (size_t state = 0; state < n_states; state++)
            row[state] = regex_distance_after(automaton, row - n_states, state);
    return table;
}

bool compile_strings(compiler *c, const demand *wanted, bool with_formats, grammar_strings *strings)
{
    *strings = (grammar_strings){0};
    compile_counts(c, wanted, "minLength", "maxLength", &strings->min_length, &strings->max_length);
    pattern patterns[COMPILE_MAX_SCHEMAS + 1];
    const size_t n_patterns = list_patterns(c, wanted, with_formats, patterns);
    const regex_automaton *automaton = n_patterns ? automaton_of(c, patterns, n_patterns) : NULL;
    if (automaton && (strings->distances = tabulate_distances(c, automaton, strings->min_length)))
        strings->pattern = automaton;
    else if (automaton)
        refuse_size(c, patterns);
    return grammar_strings_exist(strings);
}
