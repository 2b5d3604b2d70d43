#include "hub/response.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

static const char blanks[] = " \t";

/* What follows a word and any blanks around it, or NULL. `text` may be NULL. */
static const char *after(const char *text, const char *word)
{
    if (!text)
        return NULL;
    text += strspn(text, blanks);
    if (strncasecmp(text, word, strlen(word)) != 0)
        return NULL;
    text += strlen(word);
    return text + strspn(text, blanks);
}

static uint64_t number_at(const char *text)
{
    if (!text || !isdigit((unsigned char)*text))
        return RESPONSE_UNSTATED;
    const uint64_t number = strtoull(text, NULL, 10);
    return number < INT64_MAX ? number : INT64_MAX;
}

/* The value of the first `; name=value` that starts before `end`, or NULL. */
static const char *parameter(const char *text, const char *end, const char *name)
{
    for (; text < end; text++) {
        const char *value = *text == ';' ? after(after(text + 1, name), "=") : NULL;
        if (value)
            return value;
    }
    return NULL;
}

/* <first>; rel="prev", <second>; rel="next" */
static void read_links(const char *links, strbuf *next_page)
{
    for (const char *open = strchr(links, '<'), *close; open && (close = strchr(open, '>'));
         open = strchr(close, '<')) {
        const char *relation = parameter(close, close + strcspn(close, "<"), "rel");
        if (relation && after(relation + strspn(relation, "\"'"), "next")) {
            strbuf_truncate(next_page, 0);
            strbuf_append(next_page, open + 1, (size_t)(close - open - 1));
        }
    }
}

/* "api";r=0;t=55 gives the requests left, and the seconds until there are more. */
static void read_rate_limit(response_headers *headers, const char *value)
{
    const char *end = value + strcspn(value, ",");
    const uint64_t seconds = number_at(parameter(value, end, "t"));
    if (number_at(parameter(value, end, "r")) == 0 && seconds != RESPONSE_UNSTATED)
        headers->pause_seconds = (double)seconds;
}

/* Seconds, or a date. */
static void read_retry_after(response_headers *headers, const char *value)
{
    const uint64_t seconds = number_at(value);
    const time_t date = curl_getdate(value, NULL), now = time(NULL);
    if (seconds != RESPONSE_UNSTATED)
        headers->pause_seconds = (double)seconds;
    else if (date >= 0)
        headers->pause_seconds = date > now ? difftime(date, now) : 0;
}

static void read_reason(response_headers *headers, const char *value)
{
    size_t length = 0;
    for (; *value && length + 1 < sizeof headers->reason; value++)
        if (*value >= ' ' && *value <= '~')
            headers->reason[length++] = *value;
    headers->reason[length] = '\0';
}

void response_read_header(response_headers *headers, const char *line, strbuf *next_page)
{
    const char *range = after(after(line, "Content-Range:"), "bytes");
    const char *retry = after(line, "Retry-After:"), *limit = after(line, "RateLimit:");
    const char *reason = after(line, "X-Error-Message:"), *links = after(line, "Link:");
    if (range) {
        headers->first_byte = number_at(range);
        headers->file_bytes = number_at(after(strchr(range, '/'), "/"));
    }
    if (retry)
        read_retry_after(headers, retry);
    if (limit)
        read_rate_limit(headers, limit);
    if (reason)
        read_reason(headers, reason);
    if (links && next_page)
        read_links(links, next_page);
    /* A proxy's answer may come before the server's, and trailers after it. */
    if (after(line, "HTTP/"))
        headers->are_whole = false;
    headers->are_whole |= !line[strspn(line, "\r\n")];
    headers->unknown_revision |= after(after(line, "X-Error-Code:"), "RevisionNotFound") != NULL;
}
