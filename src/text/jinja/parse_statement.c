/* Data and tags. Each tag's parser starts after its name and stops before its last "%}". */
#include "text/jinja/parser.h"

static jinja_node *parse_statements(jinja_parser *parser, const char *enders);

static void expect_close(jinja_parser *parser)
{
    if (parser->token.kind != TOKEN_CLOSE)
        parser_unexpected(parser, "the end of the tag");
    parser_advance(parser);
}

/* Closes the opening tag, and stops at the name of a tag among `enders`. */
static jinja_node *parse_body(jinja_parser *parser, const char *enders, bool conditional)
{
    parser_accept(parser, ":");
    expect_close(parser);
    parser_nest(parser);
    const bool outer = parser->conditional;
    parser->conditional = conditional;
    jinja_node *body = parse_statements(parser, enders);
    parser->conditional = outer;
    parser->nesting--;
    return body;
}

/* A body that runs apart from any loop around it, with its end tag. */
static jinja_node *parse_detached_body(jinja_parser *parser, const char *ender)
{
    const bool in_loop = parser->in_loop;
    parser->in_loop = false;
    jinja_node *body = parse_body(parser, ender, false);
    parser->in_loop = in_loop;
    parser_expect(parser, ender);
    return body;
}

static jinja_node *parse_target(jinja_parser *parser)
{
    if (parser_accept(parser, "(")) {
        parser_nest(parser);
        jinja_node *tuple = parse_tuple(parser, parse_target);
        parser->nesting--;
        parser_expect(parser, ")");
        return tuple;
    }
    if (jinja_text_among(parser->token.text, "true True false False none None"))
        parser_unexpected(parser, "a name to assign to");
    jinja_node *name = parser_node(parser, NODE_NAME);
    name->value = parser_expect_name(parser);
    return name;
}

static jinja_node *parse_set_target(jinja_parser *parser)
{
    jinja_node *target = parse_target(parser);
    if (target->kind != NODE_NAME || !parser_accept(parser, "."))
        return target;
    jinja_node *attribute = parser_node(parser, NODE_ATTRIBUTE);
    attribute->subject = target;
    attribute->value = parser_expect_name(parser);
    return attribute;
}

static jinja_node *parse_if(jinja_parser *parser)
{
    jinja_node *first = NULL, **branch = &first;
    do {
        const jinja_node *unknown_before = parser->unknown;
        jinja_node *node = *branch = parser_node(parser, NODE_IF);
        node->condition = parse_tuple(parser, parse_unconditional);
        parser->unknown = unknown_before;
        node->body = parse_body(parser, "elif else endif", true);
        branch = &node->otherwise;
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        *branch = parse_body(parser, "endif", true);
    parser_expect(parser, "endif");
    return first;
}

static jinja_node *parse_for(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_FOR);
    node->subject = parse_tuple(parser, parse_target);
    parser_expect(parser, "in");
    node->operand = parse_tuple(parser, parse_unconditional);
    if (parser_accept(parser, "if"))
        node->condition = parse_expression(parser);
    node->recursive = parser_accept(parser, "recursive");
    const bool in_loop = parser->in_loop;
    parser->in_loop = true;
    node->body = parse_body(parser, "else endfor", false);
    parser->in_loop = in_loop && !node->recursive;
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser, "endfor", false);
    parser->in_loop = in_loop;
    parser_expect(parser, "endfor");
    return node;
}

/* Any further filters, then the body whose text goes through them all. */
static jinja_node *parse_capture(jinja_parser *parser, bool starts_with_filter, const char *ender)
{
    jinja_node *capture = parser_node(parser, NODE_CAPTURE);
    jinja_node *filtered = starts_with_filter ? parse_filter(parser, capture) : capture;
    while (parser_accept(parser, "|"))
        filtered = parse_filter(parser, filtered);
    capture->body = parse_detached_body(parser, ender);
    return filtered;
}

static jinja_node *parse_set(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_SET);
    node->subject = parse_tuple(parser, parse_set_target);
    node->operand = parser_accept(parser, "=") ? parse_tuple(parser, parse_expression)
                                               : parse_capture(parser, false, "endset");
    return node;
}

static jinja_node *parse_filter_block(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_PRINT);
    node->operand = parse_capture(parser, true, "endfilter");
    return node;
}

/* Marks the assistant's text for training. Here it is only a scope. */
static jinja_node *parse_generation(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_WITH);
    node->body = parse_detached_body(parser, "endgeneration");
    return node;
}

static jinja_node *parse_with(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_WITH);
    for (jinja_node **end = &node->items; parser->token.kind != TOKEN_CLOSE;) {
        if (node->items)
            parser_expect(parser, ",");
        jinja_node *assignment = parser_node(parser, NODE_SET);
        assignment->subject = parse_tuple(parser, parse_target);
        parser_expect(parser, "=");
        assignment->operand = parse_expression(parser);
        end = parser_append(end, assignment);
    }
    node->body = parse_body(parser, "endwith", false);
    parser_expect(parser, "endwith");
    return node;
}

/* Follows the opening bracket. */
static jinja_node *parse_parameters(jinja_parser *parser)
{
    jinja_node *first = NULL;
    bool has_default = false;
    for (jinja_node **end = &first; !parser_accept(parser, ")");) {
        if (first)
            parser_expect(parser, ",");
        jinja_node *parameter = parser_node(parser, NODE_KEYWORD);
        parameter->value = parser_expect_name(parser);
        if (parser_accept(parser, "="))
            parameter->operand = parse_expression(parser);
        else if (has_default)
            parser_unexpected(parser, "a default value");
        has_default = parameter->operand;
        end = parser_append(end, parameter);
    }
    return first;
}

static void parse_macro_body(jinja_parser *parser, jinja_node *macro, const char *ender)
{
    const unsigned outer_uses = parser->uses;
    parser->uses = 0;
    macro->body = parse_detached_body(parser, ender);
    macro->uses = parser->uses;
    parser->uses |= outer_uses;
}

static jinja_node *parse_macro(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_MACRO);
    node->value = parser_expect_name(parser);
    parser_expect(parser, "(");
    node->items = parse_parameters(parser);
    parse_macro_body(parser, node, "endmacro");
    return node;
}

static jinja_node *parse_call_block(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_CALL_BLOCK);
    jinja_node *caller = node->subject = parser_node(parser, NODE_MACRO);
    caller->value = jinja_string(parser->run, jinja_text_of("caller"));
    if (parser_accept(parser, "("))
        caller->items = parse_parameters(parser);
    node->operand = parse_expression(parser);
    if (node->operand->kind != NODE_CALL)
        jinja_raise(parser->run, "'call' needs a call");
    parse_macro_body(parser, caller, "endcall");
    return node;
}

static jinja_node *parse_print(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_PRINT);
    node->operand = parse_tuple(parser, parse_expression);
    return node;
}

static jinja_node *parse_tag(jinja_parser *parser)
{
    static const struct {
        const char *name;
        jinja_node *(*parse)(jinja_parser *);
    } tags[] = {
        {"if", parse_if},           {"for", parse_for},
        {"set", parse_set},         {"macro", parse_macro},
        {"call", parse_call_block}, {"filter", parse_filter_block},
        {"with", parse_with},       {"generation", parse_generation},
    };
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (parser_accept(parser, tags[i].name))
            return tags[i].parse(parser);
    const jinja_text name = *parser_expect_name(parser).text;
    if (!jinja_text_among(name, "break continue"))
        jinja_refuse(parser->run, "the tag '%.*s' is unknown or out of place", JINJA_SHOWN(name));
    if (!parser->in_loop)
        jinja_raise(parser->run, "'%.*s' is not directly in a loop", JINJA_SHOWN(name));
    return parser_node(parser, jinja_text_is(name, "break") ? NODE_BREAK : NODE_CONTINUE);
}

static jinja_node *data_node(jinja_parser *parser, jinja_text data)
{
    jinja_node *node = parser_node(parser, NODE_PRINT);
    node->operand = parser_node(parser, NODE_CONSTANT);
    node->operand->value = jinja_string(parser->run, data);
    return node;
}

static jinja_node *parse_statements(jinja_parser *parser, const char *enders)
{
    jinja_node *first = NULL, **end = &first;
    while (parser->token.kind != TOKEN_END) {
        const jinja_token_kind kind = parser->token.kind;
        if (kind == TOKEN_DATA && parser->token.text.length)
            end = parser_append(end, data_node(parser, parser->token.text));
        parser_advance(parser);
        if (kind == TOKEN_DATA)
            continue;
        if (kind == TOKEN_BLOCK_OPEN && jinja_text_among(parser->token.text, enders))
            break;
        end =
            parser_append(end, kind == TOKEN_BLOCK_OPEN ? parse_tag(parser) : parse_print(parser));
        expect_close(parser);
    }
    return first;
}

const jinja_node *jinja_parse(jinja_run *run, const char *source, size_t length)
{
    jinja_parser parser = {.run = run, .lexer = jinja_lexer_start(run, source, length)};
    parser.ahead = jinja_lexer_next(&parser.lexer);
    parser_advance(&parser);
    const jinja_node *body = parse_statements(&parser, "");
    if (parser.unknown) {
        run->line = parser.unknown->line;
        jinja_raise_unknown(run, parser.unknown->kind == NODE_FILTER ? "filter" : "test",
                            *parser.unknown->value.text);
    }
    return body;
}
