/* Expressions, from the tightest binding to the loosest. */
#include "text/jinja/parser.h"

static jinja_node *node_over(jinja_parser *parser, jinja_node_kind kind, jinja_node *subject)
{
    jinja_node *node = parser_node(parser, kind);
    node->subject = subject;
    return node;
}

static jinja_node *constant(jinja_parser *parser, jinja_value value)
{
    jinja_node *node = parser_node(parser, NODE_CONSTANT);
    node->value = value;
    return node;
}

static bool ahead_is(const jinja_parser *parser, jinja_token_kind kind, const char *spelling)
{
    return parser->ahead.kind == kind && jinja_text_is(parser->ahead.text, spelling);
}

/* Moves to the next item of a bracketed list, or past its end. */
static bool has_item(jinja_parser *parser, bool is_first, const char *closer)
{
    if (!is_first && !parser_accept(parser, ",")) {
        parser_expect(parser, closer);
        return false;
    }
    return !parser_accept(parser, closer);
}

static jinja_node *parse_display(jinja_parser *parser, jinja_node_kind kind, const char *closer)
{
    jinja_node *node = parser_node(parser, kind);
    for (jinja_node **end = &node->items; has_item(parser, end == &node->items, closer);) {
        end = parser_append(end, parse_expression(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            end = parser_append(end, parse_expression(parser));
        }
    }
    return node;
}

static jinja_node *parse_name(jinja_parser *parser)
{
    jinja_node *node = parser_node(parser, NODE_NAME);
    node->value = parser_expect_name(parser);
    const jinja_text name = *node->value.text;
    if (jinja_text_among(name, "true True false False"))
        return constant(parser, jinja_boolean(jinja_text_among(name, "true True")));
    if (jinja_text_among(name, "none None"))
        return constant(parser, jinja_none());
    parser->uses |= (jinja_text_is(name, "varargs") ? USES_VARARGS : 0) |
                    (jinja_text_is(name, "kwargs") ? USES_KWARGS : 0) |
                    (jinja_text_is(name, "caller") ? USES_CALLER : 0);
    return node;
}

static jinja_node *parse_primary(jinja_parser *parser)
{
    if (parser->token.kind == TOKEN_NAME)
        return parse_name(parser);
    if (parser->token.kind == TOKEN_NUMBER) {
        jinja_node *node = constant(parser, parser->token.number);
        parser_advance(parser);
        return node;
    }
    if (parser->token.kind == TOKEN_STRING) {
        const size_t start = parser->run->length;
        for (; parser->token.kind == TOKEN_STRING; parser_advance(parser))
            jinja_write(parser->run, parser->token.text);
        return constant(parser, jinja_string_taken(parser->run, start));
    }
    if (parser_accept(parser, "["))
        return parse_display(parser, NODE_LIST, "]");
    if (parser_accept(parser, "{"))
        return parse_display(parser, NODE_DICT, "}");
    if (!parser_accept(parser, "("))
        parser_unexpected(parser, "an expression");
    jinja_node *node = parser_at(parser, ")") ? parser_node(parser, NODE_TUPLE)
                                              : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return node;
}

/* Follows the opening bracket. */
static jinja_node *parse_arguments(jinja_parser *parser)
{
    jinja_node *first = NULL;
    bool named = false;
    for (jinja_node **end = &first; has_item(parser, end == &first, ")");) {
        jinja_node *wrapper = NULL;
        if (parser_accept(parser, "*")) {
            wrapper = parser_node(parser, NODE_SPREAD);
        } else if (parser_accept(parser, "**")) {
            wrapper = parser_node(parser, NODE_SPREAD_DICT);
            named = true;
        } else if (parser->token.kind == TOKEN_NAME && ahead_is(parser, TOKEN_SYMBOL, "=")) {
            wrapper = parser_node(parser, NODE_KEYWORD);
            wrapper->value = parser_expect_name(parser);
            parser_advance(parser);
            named = true;
        } else if (named) {
            parser_unexpected(parser, "a named argument after a named one");
        }
        jinja_node *argument = parse_expression(parser);
        if (wrapper)
            wrapper->operand = argument;
        end = parser_append(end, wrapper ? wrapper : argument);
    }
    return first;
}

static jinja_node *parse_call(jinja_parser *parser, jinja_node *subject)
{
    jinja_node *node = node_over(parser, NODE_CALL, subject);
    node->items = parse_arguments(parser);
    return node;
}

static jinja_node *parse_bound(jinja_parser *parser)
{
    return parser_at(parser, ":") || parser_at(parser, "]") ? constant(parser, jinja_none())
                                                            : parse_expression(parser);
}

static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *subject)
{
    jinja_node *node = node_over(parser, NODE_ITEM, subject);
    jinja_node *first = parser_at(parser, ":") ? parse_bound(parser) : parse_expression(parser);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next =
            parser_accept(parser, ":") ? parse_bound(parser) : constant(parser, jinja_none());
    } else {
        node->operand = first;
    }
    parser_expect(parser, "]");
    return node;
}

static jinja_node *parse_attribute(jinja_parser *parser, jinja_node *subject)
{
    const bool is_index = parser->token.kind == TOKEN_NUMBER;
    jinja_node *node = node_over(parser, is_index ? NODE_ITEM : NODE_ATTRIBUTE, subject);
    if (is_index)
        node->operand = parse_primary(parser);
    else
        node->value = parser_expect_name(parser);
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node)
{
    for (;;) {
        if (parser_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

static jinja_node *parse_builtin(jinja_parser *parser, jinja_node_kind kind, jinja_node *subject)
{
    jinja_node *node = node_over(parser, kind, subject);
    node->value = parser_expect_name(parser);
    node->builtin = kind == NODE_FILTER ? jinja_find_filter(*node->value.text)
                                        : jinja_find_test(*node->value.text);
    if (!node->builtin && !parser->conditional && !parser->unknown)
        parser->unknown = node;
    return node;
}

jinja_node *parse_filter(jinja_parser *parser, jinja_node *subject)
{
    jinja_node *node = parse_builtin(parser, NODE_FILTER, subject);
    if (parser_accept(parser, "("))
        node->items = parse_arguments(parser);
    return node;
}

static jinja_node *negation(jinja_parser *parser, jinja_node *operand)
{
    jinja_node *node = parser_node(parser, NODE_NOT);
    node->operand = operand;
    return node;
}

/* A test may take one argument without brackets: `n is divisibleby 3`. */
static bool at_bare_argument(const jinja_parser *parser)
{
    if (parser->token.kind == TOKEN_NAME)
        return !jinja_text_among(parser->token.text, "else or and");
    return parser->token.kind == TOKEN_STRING || parser->token.kind == TOKEN_NUMBER ||
           parser_at(parser, "[") || parser_at(parser, "{");
}

static jinja_node *parse_test(jinja_parser *parser, jinja_node *subject)
{
    const bool negated = parser_accept(parser, "not");
    jinja_node *node = parse_builtin(parser, NODE_TEST, subject);
    if (parser_accept(parser, "("))
        node->items = parse_arguments(parser);
    else if (parser_at(parser, "is"))
        jinja_raise(parser->run, "tests cannot be chained with 'is'");
    else if (at_bare_argument(parser))
        node->items = parse_postfix(parser, parse_primary(parser));
    return negated ? negation(parser, node) : node;
}

static jinja_node *parse_signed(jinja_parser *parser)
{
    if (!parser_at(parser, "-") && !parser_at(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));
    jinja_node *node = parser_node(parser, NODE_SIGN);
    node->operation = parser_at(parser, "-") ? JINJA_SUBTRACT : JINJA_ADD;
    parser_advance(parser);
    parser_nest(parser);
    node->operand = parse_signed(parser);
    parser->nesting--;
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser)
{
    for (jinja_node *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

typedef struct {
    jinja_operator first, last;
} operator_range;

static bool accept_operator(jinja_parser *parser, operator_range range, jinja_operator *out)
{
    for (*out = range.first; *out <= range.last; ++*out)
        if (parser_accept(parser, jinja_operator_spelling(*out)))
            return true;
    return false;
}

/* All of these associate to the left, powers included. */
static jinja_node *parse_arithmetic(jinja_parser *parser, size_t level)
{
    static const operator_range levels[] = {{JINJA_ADD, JINJA_SUBTRACT},
                                            {JINJA_CONCAT, JINJA_CONCAT},
                                            {JINJA_MULTIPLY, JINJA_MODULO},
                                            {JINJA_POWER, JINJA_POWER}};
    if (level == COUNT_OF(levels))
        return parse_filtered(parser);
    jinja_node *node = parse_arithmetic(parser, level + 1);
    for (jinja_operator operation; accept_operator(parser, levels[level], &operation);) {
        node = node_over(parser, NODE_BINARY, node);
        node->operation = operation;
        node->operand = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static bool accept_comparison(jinja_parser *parser, jinja_operator *out)
{
    if (!parser_at(parser, "not") || !ahead_is(parser, TOKEN_NAME, "in"))
        return accept_operator(parser, (operator_range){JINJA_EQUAL, JINJA_IN}, out);
    parser_advance(parser);
    parser_advance(parser);
    *out = JINJA_NOT_IN;
    return true;
}

static jinja_node *parse_comparison(jinja_parser *parser)
{
    jinja_node *subject = parse_arithmetic(parser, 0), *links = NULL, **end = &links;
    for (jinja_operator operation; accept_comparison(parser, &operation);) {
        jinja_node *link = parser_node(parser, NODE_BINARY);
        link->operation = operation;
        link->operand = parse_arithmetic(parser, 0);
        end = parser_append(end, link);
    }
    if (!links)
        return subject;
    jinja_node *node = node_over(parser, NODE_COMPARE, subject);
    node->items = links;
    return node;
}

static jinja_node *parse_not(jinja_parser *parser)
{
    if (!parser_accept(parser, "not"))
        return parse_comparison(parser);
    parser_nest(parser);
    jinja_node *node = negation(parser, parse_not(parser));
    parser->nesting--;
    return node;
}

static jinja_node *parse_and(jinja_parser *parser)
{
    jinja_node *node = parse_not(parser);
    while (parser_accept(parser, "and")) {
        node = node_over(parser, NODE_AND, node);
        node->operand = parse_not(parser);
    }
    return node;
}

jinja_node *parse_unconditional(jinja_parser *parser)
{
    jinja_node *node = parse_and(parser);
    while (parser_accept(parser, "or")) {
        node = node_over(parser, NODE_OR, node);
        node->operand = parse_and(parser);
    }
    return node;
}

jinja_node *parse_expression(jinja_parser *parser)
{
    const jinja_node *unknown_before = parser->unknown;
    parser_nest(parser);
    jinja_node *node = parse_unconditional(parser);
    while (parser_accept(parser, "if")) {
        node = node_over(parser, NODE_CHOICE, node);
        node->condition = parse_unconditional(parser);
        if (parser_accept(parser, "else"))
            node->otherwise = parse_expression(parser);
        parser->unknown = unknown_before;
    }
    parser->nesting--;
    return node;
}

jinja_node *parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *))
{
    jinja_node *first = parse_item(parser);
    if (!parser_at(parser, ","))
        return first;
    jinja_node *tuple = parser_node(parser, NODE_TUPLE);
    jinja_node **end = parser_append(&tuple->items, first);
    while (parser_accept(parser, ",") && parser->token.kind != TOKEN_CLOSE &&
           !parser_at(parser, ")"))
        end = parser_append(end, parse_item(parser));
    return tuple;
}
