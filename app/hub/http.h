/* GET requests that follow redirects, resume and retry, and keep the token to the hub's host. */
#pragma once

#include "hub/settings.h"

typedef struct http_client http_client;

/* `settings` must outlive the client. http_close also takes NULL. */
weir_status http_open(http_client **out, const hub_settings *settings, weir_error *why);
void http_close(http_client *client);

/* Appends the hub's own address, which has no trailing slash. */
void http_append_endpoint(const http_client *client, strbuf *url);

/* Appends percent-encoded text, leaving alone the characters in `kept`. */
void http_append_escaped(strbuf *url, const char *text, const char *kept);

/* Fetches a small document into `body`, and the address of its next page, if it has one, into
 * `next_page`. Both are emptied first. */
weir_status http_get_page(http_client *client, const char *url, strbuf *body, strbuf *next_page,
                          weir_error *why);

typedef struct {
    /* Receives each byte once and in order, however many connections that takes. */
    weir_status (*write)(void *context, const void *bytes, size_t length, weir_error *why);
    /* Announces a pause before another attempt. May be NULL. */
    void (*on_retry)(void *context, const char *notice);
    void *context;
} http_sink;

typedef struct {
    uint64_t offset, end, file_bytes; /* offset < end <= file_bytes */
} http_extent;

/* Fetches part or all of a file, and refuses an answer that is for a file of another size. */
weir_status http_get_file(http_client *client, const char *url, http_extent extent,
                          const http_sink *sink, weir_error *why);

/* Says that access was denied, and what to do. A NULL `reason` gives the likely ones. */
weir_status http_no_access(const http_client *client, const char *reason, weir_error *why);
