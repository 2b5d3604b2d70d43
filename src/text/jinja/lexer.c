#include "text/jinja/lexer.h"

#include <stdlib.h>
#include <utf8proc.h>

jinja_lexer jinja_lexer_start(jinja_run *run, const char *source, size_t length)
{
    /* Every line ending becomes "\n", and the last is dropped. */
    char *copy = jinja_alloc(run, length, 1);
    size_t kept = 0;
    for (size_t at = 0; at < length; at++)
        if (source[at] != '\r' || at + 1 == length || source[at + 1] != '\n')
            copy[kept++] = source[at] == '\r' ? '\n' : source[at];
    kept -= kept && copy[kept - 1] == '\n';
    return (jinja_lexer){.run = run, .source = {.bytes = copy, .length = kept}, .line = 1};
}

static char peek(const jinja_lexer *lexer, size_t ahead)
{
    return lexer->at + ahead < lexer->source.length ? lexer->source.bytes[lexer->at + ahead] : '\0';
}

static bool accept(jinja_lexer *lexer, const char *spelling)
{
    size_t length = 0;
    for (; spelling[length]; length++)
        if (peek(lexer, length) != spelling[length])
            return false;
    lexer->at += length;
    return true;
}

/* Takes the '-' or '+' that may stand inside a tag's delimiter. */
static char accept_sign(jinja_lexer *lexer)
{
    return accept(lexer, "-") ? '-' : accept(lexer, "+") ? '+' : '\0';
}

static void skip_space(jinja_lexer *lexer)
{
    for (size_t next = lexer->at;
         next < lexer->source.length && jinja_is_space(jinja_text_next(lexer->source, &next));)
        lexer->at = next;
}

static int current_line(jinja_lexer *lexer)
{
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->line += lexer->source.bytes[lexer->counted] == '\n';
    return lexer->run->line = lexer->line;
}

/* ---- Outside tags ---- */

/* Takes the end of a tag, and the white space that goes with it. */
static bool accept_closer(jinja_lexer *lexer, const char *closer)
{
    const size_t start = lexer->at;
    const bool is_print = closer[0] == '}';
    const char sign = accept_sign(lexer);
    if ((is_print && sign == '+') || !accept(lexer, closer)) {
        lexer->at = start;
        return false;
    }
    if (sign == '-')
        skip_space(lexer);
    else if (!sign && !is_print)
        accept(lexer, "\n");
    return true;
}

/* The data [start, end), less the white space that the tag at `end` takes. */
static jinja_text data_before_tag(const jinja_lexer *lexer, size_t start, size_t end)
{
    const char *source = lexer->source.bytes;
    const jinja_text data = jinja_text_part(lexer->source, start, end);
    const char sign = end + 2 < lexer->source.length ? source[end + 2] : '\0';
    const jinja_text stripped = jinja_text_strip(lexer->run, data, NULL, JINJA_RIGHT);
    if (sign == '-')
        return stripped;
    if (sign == '+' || source[end + 1] == '{')
        return data;
    for (size_t indent = end + 1; indent-- > start + stripped.length;)
        if (indent == 0 || source[indent - 1] == '\n')
            return jinja_text_part(lexer->source, start, indent);
    return data;
}

static bool at_tag(const jinja_lexer *lexer)
{
    const char second = peek(lexer, 1);
    return peek(lexer, 0) == '{' && (second == '{' || second == '%' || second == '#');
}

/* Takes a block tag that holds one word. */
static bool accept_bare_tag(jinja_lexer *lexer, const char *word)
{
    const size_t start = lexer->at;
    if (accept(lexer, "{%")) {
        accept_sign(lexer);
        skip_space(lexer);
        if (accept(lexer, word)) {
            skip_space(lexer);
            if (accept_closer(lexer, "%}"))
                return true;
        }
    }
    lexer->at = start;
    return false;
}

static jinja_text lex_raw(jinja_lexer *lexer)
{
    /* Unlike other blocks, this one keeps the newline after its opening tag. */
    if (memcmp(lexer->source.bytes + lexer->at - 3, "%}\n", 3) == 0 &&
        lexer->source.bytes[lexer->at - 4] != '-')
        lexer->at--;
    for (const size_t start = lexer->at; lexer->at < lexer->source.length; lexer->at++) {
        const size_t end = lexer->at;
        if (accept_bare_tag(lexer, "endraw"))
            return data_before_tag(lexer, start, end);
    }
    jinja_raise(lexer->run, "'raw' has no 'endraw'");
}

static void skip_comment(jinja_lexer *lexer)
{
    accept_sign(lexer);
    for (; !accept_closer(lexer, "#}"); lexer->at++)
        if (lexer->at == lexer->source.length)
            jinja_raise(lexer->run, "a comment is not closed");
}

static void lex_outside(jinja_lexer *lexer, jinja_token *token)
{
    const size_t start = lexer->at;
    token->kind = TOKEN_DATA;
    if (accept_bare_tag(lexer, "raw")) {
        token->text = lex_raw(lexer);
    } else if (accept(lexer, "{#")) {
        skip_comment(lexer);
    } else if (at_tag(lexer)) {
        const bool is_print = peek(lexer, 1) == '{';
        token->kind = is_print ? TOKEN_PRINT_OPEN : TOKEN_BLOCK_OPEN;
        lexer->closer = is_print ? "}}" : "%}";
        lexer->at += 2;
        accept_sign(lexer);
    } else {
        while (lexer->at < lexer->source.length && !at_tag(lexer))
            lexer->at++;
        token->text = at_tag(lexer) ? data_before_tag(lexer, start, lexer->at)
                                    : jinja_text_part(lexer->source, start, lexer->at);
    }
}

/* ---- Inside tags ---- */

int jinja_digit_value(char byte)
{
    const int lower = byte | 0x20;
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    return lower >= 'a' && lower <= 'z' ? lower - 'a' + 10 : 36;
}

/* Copies digits to the output, without the underscores between them. */
static void copy_digits(jinja_lexer *lexer, int base)
{
    while (jinja_digit_value(peek(lexer, peek(lexer, 0) == '_')) < base) {
        accept(lexer, "_");
        jinja_write_character(lexer->run, lexer->source.bytes[lexer->at++], 0);
    }
}

/* Copies a fraction or an exponent, if a digit follows its first `lead` bytes. */
static bool copy_float_part(jinja_lexer *lexer, size_t lead)
{
    if (jinja_digit_value(peek(lexer, lead)) >= 10)
        return false;
    jinja_write(lexer->run, jinja_text_part(lexer->source, lexer->at, lexer->at + lead));
    lexer->at += lead;
    copy_digits(lexer, 10);
    return true;
}

static jinja_value lex_number(jinja_lexer *lexer)
{
    jinja_run *run = lexer->run;
    const size_t start = run->length;
    const bool is_index = lexer->source.bytes[lexer->at - 1] == '.'; /* as in pairs.0.1 */
    const int letter = peek(lexer, 0) == '0' ? peek(lexer, 1) | 0x20 : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    if (base != 10 && jinja_digit_value(peek(lexer, 2)) < base)
        lexer->at += 2;
    else
        base = 10;
    copy_digits(lexer, base);
    bool is_float = false;
    if (base == 10 && !is_index) {
        is_float = peek(lexer, 0) == '.' && copy_float_part(lexer, 1);
        if ((peek(lexer, 0) | 0x20) == 'e')
            is_float |=
                copy_float_part(lexer, 1 + (peek(lexer, 1) == '-' || peek(lexer, 1) == '+'));
    }
    jinja_write_character(run, 0, 0);
    const char *digits = jinja_take(run, start).bytes;
    if (is_float)
        return jinja_float(strtod(digits, NULL));
    const unsigned long long integer = strtoull(digits, NULL, base);
    if (integer > INT64_MAX)
        jinja_refuse(run, "integers are limited to 64 bits");
    if (base == 10 && digits[0] == '0' && integer)
        jinja_raise(run, "an integer cannot start with 0");
    return jinja_integer((int64_t)integer);
}

static int32_t lex_code(jinja_lexer *lexer, int base, int min_digits, int max_digits)
{
    uint32_t code = 0;
    int n_digits = 0;
    for (; n_digits < max_digits && jinja_digit_value(peek(lexer, 0)) < base; n_digits++)
        code = code * base + jinja_digit_value(lexer->source.bytes[lexer->at++]);
    if (n_digits < min_digits || code > 0x10FFFF)
        jinja_raise(lexer->run, "a string has a malformed escape");
    return (int32_t)code;
}

/* Follows a backslash. An unknown escape stands for itself, as in Python. */
static void lex_escape(jinja_lexer *lexer)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char letter = peek(lexer, 0);
    const char *simple = letter ? strchr(letters, letter) : NULL;
    const int hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    int32_t character = '\\';
    if (accept(lexer, "\n"))
        return;
    if (letter == 'N')
        jinja_refuse(lexer->run, "the escape \\N is not supported");
    lexer->at += simple || hex_digits;
    if (simple)
        character = (uint8_t)meanings[simple - letters];
    else if (hex_digits)
        character = lex_code(lexer, 16, hex_digits, hex_digits);
    else if (jinja_digit_value(letter) < 8)
        character = lex_code(lexer, 8, 1, 3);
    jinja_write_character(lexer->run, character, 0);
}

static jinja_text lex_string(jinja_lexer *lexer)
{
    const size_t start = lexer->run->length;
    const char quote[] = {lexer->source.bytes[lexer->at++], '\0'};
    while (!accept(lexer, quote)) {
        if (lexer->at == lexer->source.length)
            jinja_raise(lexer->run, "a string is not closed");
        if (accept(lexer, "\\"))
            lex_escape(lexer);
        else
            jinja_write_character(lexer->run, jinja_text_next(lexer->source, &lexer->at), 0);
    }
    return jinja_take(lexer->run, start);
}

static bool accept_name_character(jinja_lexer *lexer)
{
    if (lexer->at == lexer->source.length)
        return false;
    size_t next = lexer->at;
    const int32_t character = jinja_text_next(lexer->source, &next);
    const utf8proc_category_t category = utf8proc_category(character);
    if (character != '_' && (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_NL))
        return false;
    lexer->at = next;
    return true;
}

static void lex_symbol(jinja_lexer *lexer)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (accept(lexer, pairs[i]))
            return;
    const size_t start = lexer->at;
    const int32_t symbol = jinja_text_next(lexer->source, &lexer->at);
    if (!symbol || symbol > 0x7F || !strchr("+-*/%~[](){}<>=.:|,", symbol))
        jinja_raise(lexer->run, "unexpected character '%.*s'", (int)(lexer->at - start),
                    lexer->source.bytes + start);
    if (strchr("([{", symbol))
        lexer->open_brackets++;
    else if (strchr(")]}", symbol) && lexer->open_brackets)
        lexer->open_brackets--;
}

static void lex_inside(jinja_lexer *lexer, jinja_token *token)
{
    const size_t start = lexer->at;
    const char first = peek(lexer, 0);
    if (!lexer->open_brackets && accept_closer(lexer, lexer->closer)) {
        token->kind = TOKEN_CLOSE;
        token->text = jinja_text_of(lexer->closer);
        lexer->closer = NULL;
        return;
    }
    if (first == '\'' || first == '"') {
        token->kind = TOKEN_STRING;
        token->text = lex_string(lexer);
        return;
    }
    if (jinja_digit_value(first) < 10) {
        token->kind = TOKEN_NUMBER;
        token->number = lex_number(lexer);
    } else if (accept_name_character(lexer)) {
        token->kind = TOKEN_NAME;
        while (accept_name_character(lexer))
            continue;
    } else {
        token->kind = TOKEN_SYMBOL;
        lex_symbol(lexer);
    }
    token->text = jinja_text_part(lexer->source, start, lexer->at);
}

jinja_token jinja_lexer_next(jinja_lexer *lexer)
{
    if (lexer->closer)
        skip_space(lexer);
    jinja_token token = {.line = current_line(lexer), .text = jinja_text_of("")};
    if (lexer->at == lexer->source.length)
        return token;
    if (lexer->closer)
        lex_inside(lexer, &token);
    else
        lex_outside(lexer, &token);
    return token;
}
