#include "text/jinja/parser.h"

#include <stdio.h>

void parser_advance(jinja_parser *parser)
{
    parser->token = parser->ahead;
    parser->ahead = jinja_lexer_next(&parser->lexer);
    parser->run->line = parser->token.line;
}

bool parser_at(const jinja_parser *parser, const char *spelling)
{
    return (parser->token.kind == TOKEN_NAME || parser->token.kind == TOKEN_SYMBOL) &&
           jinja_text_is(parser->token.text, spelling);
}

bool parser_accept(jinja_parser *parser, const char *spelling)
{
    if (!parser_at(parser, spelling))
        return false;
    parser_advance(parser);
    return true;
}

void parser_unexpected(jinja_parser *parser, const char *wanted)
{
    if (parser->token.kind == TOKEN_END)
        jinja_raise(parser->run, "expected %s, but the template ends", wanted);
    jinja_raise(parser->run, "expected %s, not '%.*s'", wanted, JINJA_SHOWN(parser->token.text));
}

void parser_expect(jinja_parser *parser, const char *spelling)
{
    if (parser_accept(parser, spelling))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", spelling);
    parser_unexpected(parser, quoted);
}

jinja_value parser_expect_name(jinja_parser *parser)
{
    if (parser->token.kind != TOKEN_NAME)
        parser_unexpected(parser, "a name");
    const jinja_value name = jinja_string(parser->run, parser->token.text);
    parser_advance(parser);
    return name;
}

void parser_nest(jinja_parser *parser)
{
    if (++parser->nesting > JINJA_MAX_NESTING)
        jinja_refuse(parser->run, "the template nests deeper than the limit of %d",
                     JINJA_MAX_NESTING);
}

jinja_node *parser_node(jinja_parser *parser, jinja_node_kind kind)
{
    jinja_node *node = jinja_alloc(parser->run, 1, sizeof *node);
    node->kind = kind;
    node->line = parser->token.line;
    return node;
}
