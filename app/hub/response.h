/* What the headers of one HTTP response say. */
#pragma once

#include <stdint.h>

#include "base/strbuf.h"

#define RESPONSE_UNSTATED UINT64_MAX

typedef struct {
    uint64_t first_byte, file_bytes; /* from Content-Range, or RESPONSE_UNSTATED */
    double pause_seconds;            /* before another request; negative if none was named */
    bool unknown_revision;
    bool are_whole;   /* the blank line after them has come */
    char reason[200]; /* the hub's own words for a refusal, safe to print; may be empty */
} response_headers;

#define RESPONSE_HEADERS_INIT                                                                      \
    {                                                                                              \
        .first_byte = RESPONSE_UNSTATED, .file_bytes = RESPONSE_UNSTATED, .pause_seconds = -1      \
    }

/* Takes one line, with or without its end. A link to the next page replaces the content of
 * `next_page`, if that is not NULL. */
void response_read_header(response_headers *headers, const char *line, strbuf *next_page);
