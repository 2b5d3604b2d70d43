#include <string.h>
#include <utf8proc.h>

#include "base/size.h"
#include "text/grammar/regex.h"

enum { MAX_SOURCE_BYTES = 4096, MAX_GROUP_DEPTH = 64, MAX_COUNT = 1000000 };
enum { NO_CODE = -1 };

typedef struct {
    grammar_arena *arena;
    const char *at, *end; /* *end is 0 */
    int depth;
    const char *problem;
} parser;

static const grammar_codes digits[] = {{'0', '9'}};
static const grammar_codes word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const grammar_codes line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const grammar_codes spaces[] = {
    {'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
    {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};

/* Skips the rest, so that every loop ends. */
static void give_up(parser *p, const char *problem)
{
    p->problem = p->problem ? p->problem : problem;
    p->at = p->end;
}

static bool take(parser *p, const char *text)
{
    const size_t length = strlen(text);
    if (strncmp(p->at, text, length) != 0)
        return false;
    p->at += length;
    return true;
}

static int32_t take_code(parser *p)
{
    int32_t code = 0;
    if (p->at == p->end)
        give_up(p, "it ends too soon");
    else
        p->at += utf8proc_iterate((const uint8_t *)p->at, p->end - p->at, &code);
    return code;
}

/* Reads up to `most` digits, and returns NO_CODE for fewer than `least`. */
static int32_t take_number(parser *p, int base, int least, int most)
{
    int32_t value = 0;
    int n = 0;
    for (; n < most; n++, p->at++) {
        const int letter = *p->at | 0x20;
        const int digit = *p->at >= '0' && *p->at <= '9'   ? *p->at - '0'
                          : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10
                                                           : base;
        if (digit >= base)
            break;
        value = value > MAX_COUNT ? value : value * base + digit;
    }
    return n < least ? NO_CODE : value;
}

static regex_node *make(parser *p, regex_kind kind, const regex_node *left, const regex_node *right)
{
    regex_node *node = grammar_alloc(p->arena, 1, sizeof *node);
    *node = (regex_node){.kind = kind, .left = left, .right = right};
    return node;
}

static void add_range(parser *p, regex_node *set, uint32_t first, uint32_t last)
{
    set->ranges = grammar_extend(p->arena, set->ranges, set->n_ranges, sizeof *set->ranges);
    set->ranges[set->n_ranges++] = (grammar_codes){first, last};
}

/* `ranges` ascend, with gaps before, between and after them. */
static int32_t add_class(parser *p, regex_node *set, const grammar_codes *ranges, size_t n,
                         bool complement)
{
    for (size_t i = 0; i < n; i++)
        if (complement)
            add_range(p, set, i ? ranges[i - 1].last + 1 : 0, ranges[i].first - 1);
        else
            add_range(p, set, ranges[i].first, ranges[i].last);
    if (complement)
        add_range(p, set, ranges[n - 1].last + 1, GRAMMAR_LAST_CODE);
    return NO_CODE;
}

static int32_t parse_numbered_code(parser *p, int n_digits)
{
    const bool braced = take(p, "{");
    const int32_t code = take_number(p, 16, braced ? 1 : n_digits, braced ? 6 : n_digits);
    if (code == NO_CODE || code > GRAMMAR_LAST_CODE || (braced && !take(p, "}")))
        give_up(p, "it has a malformed \\x or \\u");
    if (code >= GRAMMAR_FIRST_SURROGATE && code <= GRAMMAR_LAST_SURROGATE)
        give_up(p, "it names a surrogate; write \\u{...}");
    return code;
}

/* Returns one code point, or NO_CODE after adding a class such as \d to the set. */
static int32_t parse_member(parser *p, regex_node *set)
{
    static const char letters[] = "tnvfr";
    if (!take(p, "\\"))
        return take_code(p);
    const int32_t code = take_code(p), letter = code | 0x20;
    if (letter == 'd')
        return add_class(p, set, digits, COUNT_OF(digits), code != letter);
    if (letter == 'w')
        return add_class(p, set, word, COUNT_OF(word), code != letter);
    if (letter == 's')
        return add_class(p, set, spaces, COUNT_OF(spaces), code != letter);
    if (code == 'x' || code == 'u')
        return parse_numbered_code(p, code == 'x' ? 2 : 4);
    for (int i = 0; letters[i]; i++)
        if (code == letters[i])
            return '\t' + i;
    if (code == '0' && (*p->at < '0' || *p->at > '9'))
        return 0;
    if ((letter >= 'a' && letter <= 'z') || (code >= '0' && code <= '9'))
        give_up(p, "it has a back-reference, \\b, \\p or another escape that is not known");
    return code;
}

static const regex_node *parse_set(parser *p)
{
    regex_node *set = make(p, REGEX_SET, NULL, NULL);
    set->negated = take(p, "^");
    while (!p->problem && !take(p, "]")) {
        if (take(p, "[:"))
            give_up(p, "it has a POSIX class");
        const int32_t first = parse_member(p, set);
        if (first == NO_CODE)
            continue;
        const bool is_range = p->at[0] == '-' && p->at[1] != ']' && take(p, "-");
        const int32_t last = is_range ? parse_member(p, set) : first;
        if (last < first)
            give_up(p, "it has a range that does not ascend");
        add_range(p, set, first, last);
    }
    return set;
}

static const regex_node *parse_alternatives(parser *p);

static const regex_node *parse_group(parser *p)
{
    const regex_kind look = take(p, "?=")   ? REGEX_AHEAD
                            : take(p, "?!") ? REGEX_NOT_AHEAD
                                            : REGEX_EMPTY;
    if (look == REGEX_EMPTY) {
        if (take(p, "?<=") || take(p, "?<!"))
            give_up(p, "it looks behind");
        if (take(p, "?<") || take(p, "?P<"))
            while (!p->problem && !take(p, ">"))
                take_code(p);
        else if (!take(p, "?:") && take(p, "?"))
            give_up(p, "it has flags, or a kind of group that is not known");
    }
    if (++p->depth > MAX_GROUP_DEPTH)
        give_up(p, "its groups nest deeper than 64");
    const regex_node *inside = parse_alternatives(p);
    p->depth--;
    if (!take(p, ")"))
        give_up(p, "it leaves a group open");
    return look == REGEX_EMPTY ? inside : make(p, look, inside, NULL);
}

static const regex_node *parse_atom(parser *p)
{
    if (take(p, "("))
        return parse_group(p);
    if (take(p, "["))
        return parse_set(p);
    if (take(p, "^") || take(p, "\\A"))
        return make(p, REGEX_START, NULL, NULL);
    if (take(p, "$") || take(p, "\\Z") || take(p, "\\z"))
        return make(p, REGEX_END, NULL, NULL);
    if (take(p, "*") || take(p, "+") || take(p, "?"))
        give_up(p, "it repeats nothing");
    regex_node *set = make(p, REGEX_SET, NULL, NULL);
    const int32_t code = take(p, ".") ? add_class(p, set, line_ends, COUNT_OF(line_ends), true)
                                      : parse_member(p, set);
    if (code != NO_CODE)
        add_range(p, set, code, code);
    return set;
}

/* A brace that does not open a count is an ordinary character. */
static bool parse_counts(parser *p, uint32_t *min, uint32_t *max)
{
    const char *start = p->at;
    if (take(p, "*") || take(p, "+") || take(p, "?")) {
        *min = *start == '+';
        *max = *start == '?' ? 1 : GRAMMAR_UNBOUNDED;
        return true;
    }
    if (!take(p, "{"))
        return false;
    const int32_t least = take_number(p, 10, 1, MAX_SOURCE_BYTES);
    const int32_t most = take(p, ",") ? take_number(p, 10, 1, MAX_SOURCE_BYTES) : least;
    if (least == NO_CODE || !take(p, "}")) {
        p->at = start;
        return false;
    }
    *min = least;
    *max = most == NO_CODE ? GRAMMAR_UNBOUNDED : (uint32_t)most;
    if (*max < *min)
        give_up(p, "it has a count that does not ascend");
    return true;
}

static const regex_node *parse_sequence(parser *p)
{
    if (p->at == p->end || *p->at == '|' || *p->at == ')')
        return make(p, REGEX_EMPTY, NULL, NULL);
    const regex_node *first = parse_atom(p);
    uint32_t min, max;
    if (parse_counts(p, &min, &max)) {
        regex_node *repeat = make(p, REGEX_REPEAT, first, NULL);
        repeat->min = min;
        repeat->max = max;
        first = repeat;
        take(p, "?"); /* laziness changes which match is found, not whether there is one */
    }
    const regex_node *rest = parse_sequence(p);
    return rest->kind == REGEX_EMPTY ? first : make(p, REGEX_SEQUENCE, first, rest);
}

static const regex_node *parse_alternatives(parser *p)
{
    const regex_node *node = parse_sequence(p);
    while (take(p, "|"))
        node = make(p, REGEX_EITHER, node, parse_sequence(p));
    return node;
}

const regex_node *regex_parse(grammar_arena *arena, grammar_text source, const char **problem)
{
    parser p = {.arena = arena, .at = source.bytes, .end = source.bytes + source.length};
    if (source.length > MAX_SOURCE_BYTES)
        give_up(&p, "it is longer than 4096 bytes");
    const regex_node *root = parse_alternatives(&p);
    if (p.at != p.end)
        give_up(&p, "it closes a group that is not open");
    *problem = p.problem;
    return p.problem ? NULL : root;
}
