/* What the parsers of statements and of expressions share. Both descend recursively. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct {
    jinja_run *run;
    jinja_lexer lexer;
    jinja_token token, ahead;
    int nesting;
    bool in_loop;
    unsigned uses; /* of the macro being parsed */
    /* As in jinja2, an unknown filter or test fails the whole template, unless it is directly under
     * a condition: then it fails only when it is reached. */
    bool conditional;
    const jinja_node *unknown;
} jinja_parser;

void parser_advance(jinja_parser *parser);

/* `spelling` is a name or a symbol. */
bool parser_at(const jinja_parser *parser, const char *spelling);
bool parser_accept(jinja_parser *parser, const char *spelling);
void parser_expect(jinja_parser *parser, const char *spelling);
jinja_value parser_expect_name(jinja_parser *parser);
_Noreturn void parser_unexpected(jinja_parser *parser, const char *wanted);

/* Bounds the recursion. The caller decrements `nesting` afterwards. */
void parser_nest(jinja_parser *parser);

jinja_node *parser_node(jinja_parser *parser, jinja_node_kind kind)
    __attribute__((returns_nonnull));

/* Adds to a chain, and returns its new end. */
static inline jinja_node **parser_append(jinja_node **end, jinja_node *node)
{
    *end = node;
    return &node->next;
}

jinja_node *parse_expression(jinja_parser *parser);
jinja_node *parse_unconditional(jinja_parser *parser); /* stops before an `if` */

/* One item, or a tuple of several that needs no brackets. */
jinja_node *parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *));

/* One filter, after its bar. */
jinja_node *parse_filter(jinja_parser *parser, jinja_node *subject);
