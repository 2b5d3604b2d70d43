#include "text/tokenizer/json_scan.h"

#include <string.h>
#include <utf8proc.h>

static bool is_blank(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

bool json_scan_sees(json_scanner *scanner, char first)
{
    while (!scanner->failed && scanner->at < scanner->end && is_blank(*scanner->at))
        scanner->at++;
    return !scanner->failed && scanner->at < scanner->end && *scanner->at == first;
}

static bool accept(json_scanner *scanner, char c)
{
    const bool seen = json_scan_sees(scanner, c);
    scanner->at += seen;
    return seen;
}

static bool expect(json_scanner *scanner, char c)
{
    scanner->failed = !accept(scanner, c);
    return !scanner->failed;
}

bool json_scan_item(json_scanner *scanner, char bracket, size_t index)
{
    const char closing = bracket == '{' ? '}' : ']';
    if (index == 0)
        return expect(scanner, bracket) && !accept(scanner, closing);
    return !accept(scanner, closing) && expect(scanner, ',');
}

/* The UTF-16 unit of the \uXXXX at `at`, or -1. */
static int32_t read_unit(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (const char *digit = at + 2; digit < at + 6; digit++) {
        const int letter = *digit | 0x20;
        if (*digit >= '0' && *digit <= '9')
            unit = unit * 16 + (*digit - '0');
        else if (letter >= 'a' && letter <= 'f')
            unit = unit * 16 + (letter - 'a' + 10);
        else
            return -1;
    }
    return unit;
}

static void take_escape(json_scanner *scanner, strbuf *out)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        scanner->end - scanner->at < 2 ? NULL : memchr(letters, scanner->at[1], sizeof letters - 1);
    if (letter) {
        strbuf_append(out, &meanings[letter - letters], 1);
        scanner->at += 2;
        return;
    }
    int32_t code = read_unit(scanner->at, scanner->end);
    if (code >= 0xD800 && code < 0xDC00) {
        const int32_t low = read_unit(scanner->at + 6, scanner->end);
        if (low >= 0xDC00 && low < 0xE000)
            code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    scanner->failed = code < 0 || !utf8proc_codepoint_valid(code);
    if (scanner->failed)
        return;
    uint8_t bytes[4];
    strbuf_append(out, bytes, utf8proc_encode_char(code, bytes));
    scanner->at += code < 0x10000 ? 6 : 12;
}

void json_scan_string(json_scanner *scanner, strbuf *out)
{
    expect(scanner, '"');
    while (!scanner->failed) {
        const char *start = scanner->at;
        while (scanner->at < scanner->end && *scanner->at != '"' && *scanner->at != '\\')
            scanner->at++;
        strbuf_append(out, start, scanner->at - start);
        if (accept(scanner, '"'))
            return;
        take_escape(scanner, out);
    }
}

void json_scan_key(json_scanner *scanner, strbuf *out)
{
    strbuf_truncate(out, 0);
    json_scan_string(scanner, out);
    expect(scanner, ':');
}

int64_t json_scan_integer(json_scanner *scanner)
{
    const bool negative = accept(scanner, '-');
    const char *start = scanner->at;
    int64_t value = 0;
    for (; !scanner->failed && scanner->at < scanner->end; scanner->at++) {
        if (*scanner->at < '0' || *scanner->at > '9')
            break;
        scanner->failed = value >= INT64_MAX / 10;
        if (!scanner->failed)
            value = value * 10 + (*scanner->at - '0');
    }
    scanner->failed |= scanner->at == start;
    return negative ? -value : value;
}

void json_scan_skip(json_scanner *scanner)
{
    size_t depth = 0;
    bool quoted = false;
    for (const char *at = scanner->at; !scanner->failed && at < scanner->end; at++) {
        if (quoted && *at == '\\' && at + 1 < scanner->end) {
            at++;
        } else if (quoted || *at == '"') {
            quoted ^= *at == '"';
        } else if (depth == 0 && (*at == ',' || *at == '}' || *at == ']')) {
            scanner->at = at;
            return;
        } else {
            depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        }
    }
    scanner->failed = true;
}
