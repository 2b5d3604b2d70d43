#include "text/tokenizer/oniguruma.h"

#include <ctype.h>
#include <string.h>

#include "base/size.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/unicode_age.h"

/* Members of character classes. PCRE2's own \s adds U+180E, and its \w leaves out marks. */
#define SPACES                                                                                     \
    "\\t-\\r "                                                                                     \
    "\\x{85}\\x{A0}\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}\\x{3000}"
#define NOT_SPACES                                                                                 \
    "\\x00-\\x08\\x0E-\\x1F!-\\x{84}\\x{86}-\\x{9F}\\x{A1}-\\x{167F}\\x{1681}-\\x{1FFF}"           \
    "\\x{200B}-\\x{2027}\\x{202A}-\\x{202E}\\x{2030}-\\x{205E}\\x{2060}-\\x{2FFF}"                 \
    "\\x{3001}-\\x{10FFFF}"
#define WORD_MEMBERS                                                                               \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}"                    \
    "\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}"
/* Outside a class, Oniguruma also counts Latin-1's superscripts and fractions. */
#define BARE_WORD_MEMBERS WORD_MEMBERS "\\x{B2}\\x{B3}\\x{B9}\\x{BC}-\\x{BE}"
#define WORD "[" BARE_WORD_MEMBERS "]"

static const struct {
    char letter;
    const char *bare, *in_class; /* NULL where it cannot be written */
} escapes[] = {
    {'s', "[" SPACES "]", SPACES},
    {'S', "[^" SPACES "]", NOT_SPACES},
    {'d', "\\p{Nd}", "\\p{Nd}"},
    {'D', "\\P{Nd}", "\\P{Nd}"},
    {'w', WORD, WORD_MEMBERS},
    {'W', "[^" BARE_WORD_MEMBERS "]", NULL},
    {'b', "(?:(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD "))", "\\x08"},
    {'h', "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {'v', "\\x0B", "\\x0B"},
};

static const char *const group_openings[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};

enum { MAX_NESTING = 32, MAX_QUOTED = 16 };
#define MAX_TRANSLATION MIB

/* A callout. One opens each group and follows each repeat, so no choice is tried unseen. */
#define CHECKPOINT "(?C)"

/* Each function takes one construct at `at`, or returns false and leaves `at` on its start. */
typedef struct {
    const char *at, *end;
    strbuf *out;
} translator;

static bool sees(const translator *t, const char *text)
{
    const size_t length = strlen(text);
    return (size_t)(t->end - t->at) >= length && memcmp(t->at, text, length) == 0;
}

static bool copy(translator *t, size_t length)
{
    strbuf_append(t->out, t->at, length);
    t->at += length;
    return true;
}

static bool substitute(translator *t, size_t length, const char *replacement)
{
    strbuf_append_text(t->out, replacement);
    t->at += length;
    return true;
}

static void insert(translator *t, size_t offset, const char *text)
{
    const size_t length = strlen(text), n_moved = t->out->length - offset;
    strbuf_append(t->out, text, length);
    if (t->out->failed)
        return;
    memmove(t->out->bytes + offset + length, t->out->bytes + offset, n_moved);
    memcpy(t->out->bytes + offset, text, length);
}

static bool take_property(translator *t, bool in_class)
{
    const char *close = memchr(t->at, '}', t->end - t->at);
    if (!close || t->at[2] != '{')
        return false;
    const bool has_caret = t->at[3] == '^';
    const bool negated = (t->at[1] == 'P') != has_caret;
    const char *name = t->at + 3 + has_caret;
    const int length = (int)(close - name);
    const bool is_category = length <= 2 && strchr("CLMNPSZ", *name);
    /* Since 10.40, a bare script name also matches characters that the script only borrows. */
    const bool has_prefixes = PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40;
    const bool is_complement = in_class && negated;
    strbuf_printf(t->out, "%s\\%c{%s%.*s}",
                  in_class  ? ""
                  : negated ? "[^"
                            : "[",
                  is_complement ? 'P' : 'p', is_category || !has_prefixes ? "" : "sc:", length,
                  name);
    if (!is_complement)
        unicode_append_recent(t->out, name, length);
    return substitute(t, close + 1 - t->at, in_class ? "" : "]");
}

static bool take_members(translator *t, int depth);
static bool take_alternatives(translator *t, int depth);

/* Replaces a two-character escape with the translation of what it stands for. */
static bool expand(translator *t, const char *meaning, bool in_class)
{
    if (!meaning)
        return false;
    translator inner = {meaning, meaning + strlen(meaning), t->out};
    t->at += 2;
    return in_class ? take_members(&inner, 0) : take_alternatives(&inner, 0);
}

static bool take_escape(translator *t, bool in_class)
{
    const size_t n_left = t->end - t->at;
    if (n_left < 2)
        return false;
    const char letter = t->at[1];
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        if (escapes[i].letter == letter)
            return expand(t, in_class ? escapes[i].in_class : escapes[i].bare, in_class);
    if (letter == 'p' || letter == 'P')
        return take_property(t, in_class);
    if (letter && strchr(in_class ? "tnfr" : "tnfrAzZ", letter))
        return copy(t, 2);
    if (letter == 'u' && n_left >= 6 && strspn(t->at + 2, "0123456789ABCDEFabcdef") >= 4) {
        strbuf_printf(t->out, "\\x{%.4s}", t->at + 2);
        t->at += 6;
        return true;
    }
    if (sees(t, "\\x{")) {
        const char *close = memchr(t->at, '}', n_left);
        return close && copy(t, close + 1 - t->at);
    }
    /* From \x80 on, Oniguruma means one byte of a character. */
    if (letter == 'x')
        return n_left >= 4 && t->at[2] < '8' && isxdigit((uint8_t)t->at[3]) && copy(t, 4);
    const bool is_ascii_alphanumeric = (uint8_t)letter < 0x80 && isalnum((uint8_t)letter);
    return !is_ascii_alphanumeric && copy(t, 1 + unicode_width(letter));
}

/* Takes members up to a "]" or "&&". A class inside a class adds its own. */
static bool take_members(translator *t, int depth)
{
    while (t->at < t->end && !sees(t, "]") && !sees(t, "&&")) {
        bool taken;
        if (sees(t, "\\"))
            taken = take_escape(t, true);
        else if (sees(t, "[:") || sees(t, "[^") || sees(t, "[]") || depth == MAX_NESTING)
            taken = false;
        else if (sees(t, "["))
            taken = substitute(t, 1, "") && take_members(t, depth + 1) && sees(t, "]") &&
                    substitute(t, 1, "");
        else if (sees(t, "-]"))
            taken = substitute(t, 1, "\\-");
        else
            taken = copy(t, 1);
        if (!taken)
            return false;
    }
    return true;
}

static bool take_class(translator *t, int depth)
{
    const size_t start = t->out->length;
    const bool negated = sees(t, "[^");
    copy(t, negated ? 2 : 1);
    if (sees(t, "]"))
        substitute(t, 1, "\\]");
    if (!take_members(t, depth))
        return false;
    if (!sees(t, "&&[") || negated)
        return sees(t, "]") && copy(t, 1);
    /* [a&&[b]] becomes (?:(?=[a])[b]). */
    insert(t, start, "(?:(?=");
    substitute(t, 2, "])");
    return depth < MAX_NESTING && take_class(t, depth + 1) && sees(t, "]") && substitute(t, 1, ")");
}

/* The length of the {n}, {n,}, {,m} or {n,m} at `at`, or 0. */
static size_t interval_length(const translator *t)
{
    if (!sees(t, "{"))
        return 0;
    size_t n_digits = 0, n_commas = 0;
    const char *at = t->at + 1;
    for (; at < t->end && (isdigit((uint8_t)*at) || *at == ','); at++)
        *(*at == ',' ? &n_commas : &n_digits) += 1;
    const bool is_interval = at < t->end && *at == '}' && n_digits && n_commas < 2;
    return is_interval ? at + 1 - t->at : 0;
}

/* In Oniguruma x{1,3}+ repeats x{1,3}, and x{2}? makes x{2} optional. */
static void take_interval(translator *t, size_t length, size_t atom_start)
{
    const bool is_exact = !memchr(t->at, ',', length);
    substitute(t, 1, sees(t, "{,") ? "{0" : "{");
    copy(t, length - 1);
    if (sees(t, "+") || (is_exact && sees(t, "?"))) {
        insert(t, atom_start, "(?:");
        strbuf_append_text(t->out, ")");
    }
}

static bool take_group_opening(translator *t)
{
    for (size_t i = 0; i < COUNT_OF(group_openings); i++)
        if (sees(t, group_openings[i]))
            return copy(t, strlen(group_openings[i])) && substitute(t, 0, CHECKPOINT);
    return !sees(t, "(?") && !sees(t, "(*") && substitute(t, 1, "(?:" CHECKPOINT);
}

static bool sees_repeat(const translator *t)
{
    return sees(t, "*") || sees(t, "+") || sees(t, "?") || interval_length(t);
}

/* Takes all that repeats one atom: its quantifiers, and the signs that make them lazy or greedy. */
static void take_repeats(translator *t, size_t atom_start)
{
    while (sees_repeat(t)) {
        const size_t interval = interval_length(t);
        if (interval)
            take_interval(t, interval, atom_start);
        else
            copy(t, 1);
    }
    strbuf_append_text(t->out, CHECKPOINT);
}

/* Takes alternatives up to a ")" or the end. */
static bool take_alternatives(translator *t, int depth)
{
    size_t atom_start = t->out->length;
    while (t->at < t->end && !sees(t, ")")) {
        if (sees_repeat(t)) {
            take_repeats(t, atom_start);
            continue;
        }
        atom_start = t->out->length;
        bool taken;
        if (t->out->length > MAX_TRANSLATION)
            taken = false;
        else if (sees(t, "\\"))
            taken = take_escape(t, false);
        else if (sees(t, "["))
            taken = take_class(t, 0);
        else if (sees(t, "("))
            taken = depth < MAX_NESTING && take_group_opening(t) &&
                    take_alternatives(t, depth + 1) && sees(t, ")") && copy(t, 1);
        else
            taken = copy(t, unicode_width(*t->at));
        if (!taken)
            return false;
    }
    return true;
}

weir_status oniguruma_translate(const char *pattern, size_t length, strbuf *out, weir_error *why)
{
    translator t = {pattern, pattern + length, out};
    copy(&t, sees(&t, "(?i)") ? 4 : 0);
    if (take_alternatives(&t, 0) && t.at == t.end)
        return out->failed ? status_no_memory(why, "a split pattern") : WEIR_OK;
    if (out->length > MAX_TRANSLATION)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "it is too large once its classes are written out");
    if (t.at == t.end)
        return status_fail(why, WEIR_BAD_FILE, "a bracket is not closed");
    return status_fail(why, WEIR_UNSUPPORTED, "Weir does not implement the syntax at \"%.*s\"",
                       (int)unicode_valid_prefix(t.at, size_min(t.end - t.at, MAX_QUOTED)), t.at);
}
