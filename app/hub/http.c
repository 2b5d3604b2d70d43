#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/size.h"

enum { MAX_REDIRECTS = 10, MAX_ATTEMPTS = 7, MAX_PAUSE_SECONDS = 300 };
#define FIRST_PAUSE_SECONDS 0.25
#define MAX_PAGE_BYTES (8 * MIB)
/* An attempt that brings this much starts the count again, so a long download survives any number
 * of cuts, and a server that only trickles does not hold it for ever. */
#define USEFUL_BYTES MIB

typedef struct {
    char text[320]; /* scheme://host:port, or empty if the address is not http or https */
} url_origin;

struct http_client {
    const hub_settings *settings;
    CURL *curl;
    url_origin hub;
    struct curl_slist *authorization; /* NULL without a token */
    bool answered;                    /* some server has, so a failure to connect may pass */
};

/* What one response's headers said. */
typedef struct {
    long code;
    uint64_t position;    /* in the file, of the body's next byte */
    double pause_seconds; /* negative if the server named none */
    bool unknown_revision;
    double heard_at;
} http_response;

/* One GET, through all its redirects and attempts. */
typedef struct {
    http_client *client;
    http_sink sink;
    uint64_t offset, bytes;   /* what the sink has, and the most that it takes */
    bool is_part;             /* the file may go on after `bytes` */
    strbuf *page, *next_page; /* NULL for a file */
    url_origin origin;        /* of the latest request */
    http_response response;
    weir_status failure; /* from a callback, and final */
    weir_error *why;
} http_transfer;

static url_origin origin_of(const char *address)
{
    url_origin origin = {""};
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *url = curl_url();
    if (url && !curl_url_set(url, CURLUPART_URL, address, 0) &&
        !curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) &&
        !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
        !curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) && strlen(host) < 256 &&
        (!strcmp(scheme, "http") || !strcmp(scheme, "https")))
        snprintf(origin.text, sizeof origin.text, "%s://%s:%s", scheme, host, port);
    curl_free(port);
    curl_free(host);
    curl_free(scheme);
    curl_url_cleanup(url);
    return origin;
}

static bool is_secure(const url_origin *origin)
{
    return !strncmp(origin->text, "https:", 6);
}

static bool is_at_hub(const http_transfer *transfer)
{
    return !strcasecmp(transfer->origin.text, transfer->client->hub.text);
}

/* ---- One request ---- */

static const char *after_prefix(const char *text, const char *prefix)
{
    const size_t length = strlen(prefix);
    return strncasecmp(text, prefix, length) ? NULL : text + length + strspn(text + length, " ");
}

/* Link: <first>; rel="prev", <second>; rel="next" */
static void read_next_link(const char *links, strbuf *next_page)
{
    const char *relation = strstr(links, "rel=\"next\"");
    const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    if (!start)
        return;
    strbuf_truncate(next_page, 0);
    strbuf_append(next_page, start + 1, strcspn(start + 1, ">"));
}

static void read_header(http_transfer *transfer, const char *line)
{
    http_response *response = &transfer->response;
    const char *value = after_prefix(line, "Content-Range: bytes");
    if (value)
        response->position = strtoull(value, NULL, 10);
    value = after_prefix(line, "Retry-After:");
    if (value && isdigit((unsigned char)*value))
        response->pause_seconds = strtod(value, NULL);
    /* RateLimit: "api";r=0;t=55 gives the requests left, and the seconds until there are more. */
    value = after_prefix(line, "RateLimit:") ? strstr(line, "r=0;t=") : NULL;
    if (value)
        response->pause_seconds = strtod(value + strlen("r=0;t="), NULL);
    if (after_prefix(line, "X-Error-Code: RevisionNotFound"))
        response->unknown_revision = true;
    value = after_prefix(line, "Link:");
    if (value && transfer->next_page)
        read_next_link(value, transfer->next_page);
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    http_transfer *transfer = context;
    char line[8 * KIB];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    curl_easy_getinfo(transfer->client->curl, CURLINFO_RESPONSE_CODE, &transfer->response.code);
    transfer->response.heard_at = clock_seconds();
    read_header(transfer, line);
    return size * count;
}

/* A server that ignores Range starts again from byte 0; what the sink already has is dropped. */
static weir_status deliver(http_transfer *transfer, const char *bytes, size_t length)
{
    const uint64_t start = transfer->response.position;
    if (start > transfer->offset)
        return status_fail(transfer->why, WEIR_IO,
                           "%s sent the wrong part of the file; try again later",
                           transfer->origin.text);
    if (transfer->is_part)
        length = size_min(length, transfer->bytes - start);
    if (start + length > transfer->bytes)
        return status_fail(transfer->why, WEIR_IO,
                           "%s sent more than the %s expected; try again later",
                           transfer->origin.text, size_format(transfer->bytes).text);
    const size_t known = size_min(transfer->offset - start, length);
    transfer->response.position += length;
    transfer->offset += length - known;
    return transfer->sink.write(transfer->sink.context, bytes + known, length - known,
                                transfer->why);
}

static bool is_success(long code)
{
    return code == 200 || code == 206;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    http_transfer *transfer = context;
    if (transfer->is_part && transfer->offset == transfer->bytes)
        return 0; /* hang up on a server that ignores Range */
    /* Other bodies do not count as signs of life, so an endless one times out. */
    if (is_success(transfer->response.code)) {
        transfer->failure = deliver(transfer, bytes, size * count);
        transfer->response.heard_at = clock_seconds();
    }
    return transfer->failure == WEIR_OK ? size * count : 0;
}

/* libcurl calls this at least once a second, and gives up on a result other than 0. */
static int on_tick(void *context, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                   curl_off_t sent)
{
    (void)to_receive, (void)received, (void)to_send, (void)sent;
    const http_transfer *transfer = context;
    return clock_seconds() - transfer->response.heard_at >
           transfer->client->settings->stall_seconds;
}

static CURLcode request(http_transfer *transfer, const char *url)
{
    http_client *client = transfer->client;
    CURL *curl = client->curl;
    /* A page may differ between two requests, so it cannot be resumed. */
    if (transfer->page) {
        transfer->offset = 0;
        strbuf_truncate(transfer->page, 0);
        strbuf_truncate(transfer->next_page, 0);
    }
    char range[48];
    const int length = snprintf(range, sizeof range, "%" PRIu64 "-", transfer->offset);
    if (transfer->is_part)
        snprintf(range + length, sizeof range - (size_t)length, "%" PRIu64, transfer->bytes - 1);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_RANGE, transfer->offset || transfer->is_part ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, is_at_hub(transfer) ? client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    transfer->response = (http_response){.pause_seconds = -1, .heard_at = clock_seconds()};
    const CURLcode result = curl_easy_perform(curl);
    client->answered |= transfer->response.code != 0;
    return result;
}

/* Redirects are followed here, so that one rule decides which request carries the token. */
static CURLcode follow(http_transfer *transfer, const char *url)
{
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        transfer->origin = origin_of(url);
        if (!transfer->origin.text[0] ||
            (is_secure(&transfer->client->hub) && !is_secure(&transfer->origin))) {
            transfer->failure = status_fail(transfer->why, WEIR_IO,
                                            "%s pointed to an address that is not https; check "
                                            "HF_ENDPOINT",
                                            transfer->client->settings->endpoint);
            return CURLE_UNSUPPORTED_PROTOCOL;
        }
        const CURLcode result = request(transfer, url);
        char *target = NULL;
        curl_easy_getinfo(transfer->client->curl, CURLINFO_REDIRECT_URL, &target);
        if (result != CURLE_OK || !target)
            return result;
        url = target; /* valid until the next request starts, by when libcurl has copied it */
    }
    return CURLE_TOO_MANY_REDIRECTS;
}

/* ---- Failures and retries ---- */

weir_status http_no_access(const http_client *client, weir_error *why)
{
    return status_fail(why, WEIR_IO,
                       "access denied: the model is gated or private, or its name is wrong;\n"
                       "check the name, accept its terms at %s, and %s",
                       client->settings->endpoint,
                       client->authorization ? "check that your token (HF_TOKEN) may read it"
                                             : "set HF_TOKEN to an access token");
}

static weir_status explain_refusal(const http_transfer *transfer)
{
    const long code = transfer->response.code;
    if (!is_at_hub(transfer))
        return status_fail(transfer->why, WEIR_IO,
                           "%s, where the hub sent the request, answered HTTP %ld; check that the "
                           "network allows that host",
                           transfer->origin.text, code);
    if (code == 401 || code == 403)
        return http_no_access(transfer->client, transfer->why);
    if (transfer->response.unknown_revision)
        return status_fail(transfer->why, WEIR_BAD_ARGUMENT,
                           "no such revision; give --revision a branch, a tag or a commit");
    if (code == 404)
        return status_fail(transfer->why, WEIR_BAD_ARGUMENT,
                           "not found at %s; check the name and the revision",
                           transfer->client->settings->endpoint);
    return status_fail(transfer->why, WEIR_IO, "%s answered HTTP %ld; check HF_ENDPOINT",
                       transfer->origin.text, code);
}

static bool may_pass(const http_transfer *transfer, CURLcode result)
{
    const long code = transfer->response.code;
    switch (result) {
    case CURLE_OK:
        return code == 408 || code == 429 || code >= 500;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_ABORTED_BY_CALLBACK:
        return transfer->client->answered;
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return true;
    default:
        return false;
    }
}

static void describe_cause(const http_transfer *transfer, CURLcode result, weir_error *cause)
{
    if (result == CURLE_OK)
        status_write(cause, "HTTP %ld", transfer->response.code);
    else if (result == CURLE_ABORTED_BY_CALLBACK)
        status_write(cause, "stalled for %g s", transfer->client->settings->stall_seconds);
    else if (result == CURLE_PARTIAL_FILE)
        status_write(cause, "the connection was cut");
    else
        status_write(cause, "%s", curl_easy_strerror(result));
}

static void pause_before_retry(const http_transfer *transfer, int n_failures, const char *cause)
{
    double seconds = transfer->response.pause_seconds;
    if (!(seconds >= 0))
        seconds = FIRST_PAUSE_SECONDS * (1 << (n_failures - 1));
    if (seconds > MAX_PAUSE_SECONDS)
        seconds = MAX_PAUSE_SECONDS;
    if (transfer->sink.on_retry)
        transfer->sink.on_retry(transfer->sink.context, cause);
    const time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

static weir_status transfer_run(http_transfer *transfer, const char *url)
{
    for (int n_failures = 1;; n_failures++) {
        const uint64_t before = transfer->offset;
        CURLcode result = follow(transfer, url);
        STATUS_TRY(transfer->failure);
        if (!transfer->page && transfer->offset == transfer->bytes)
            return WEIR_OK;
        if (result == CURLE_OK && is_success(transfer->response.code)) {
            if (transfer->page)
                return WEIR_OK;
            result = CURLE_PARTIAL_FILE;
        }

        weir_error cause;
        describe_cause(transfer, result, &cause);
        if (!may_pass(transfer, result))
            return result == CURLE_OK
                       ? explain_refusal(transfer)
                       : status_fail(transfer->why, WEIR_IO,
                                     "cannot reach %s: %s; check the network and HF_ENDPOINT",
                                     transfer->origin.text, cause.message);
        if (!transfer->page && transfer->offset - before >= USEFUL_BYTES)
            n_failures = 1;
        if (n_failures == MAX_ATTEMPTS)
            return status_fail(transfer->why, WEIR_IO,
                               "%s failed %d times (%s); try again later, and the download resumes",
                               transfer->origin.text, MAX_ATTEMPTS, cause.message);
        pause_before_retry(transfer, n_failures, cause.message);
    }
}

/* ---- The client ---- */

weir_status http_get_file(http_client *client, const char *url, uint64_t offset, uint64_t bytes,
                          const http_sink *sink, weir_error *why)
{
    http_transfer transfer = {
        .client = client, .sink = *sink, .offset = offset, .bytes = bytes, .why = why};
    return transfer_run(&transfer, url);
}

weir_status http_get_part(http_client *client, const char *url, uint64_t offset, uint64_t end,
                          const http_sink *sink, weir_error *why)
{
    http_transfer transfer = {.client = client,
                              .sink = *sink,
                              .offset = offset,
                              .bytes = end,
                              .is_part = true,
                              .why = why};
    return transfer_run(&transfer, url);
}

static weir_status append_to_page(void *context, const void *bytes, size_t length, weir_error *why)
{
    strbuf *page = context;
    strbuf_append(page, bytes, length);
    return page->failed ? status_no_memory(why, "the hub's answer") : WEIR_OK;
}

static void announce_retry(void *context, const char *cause)
{
    (void)context;
    fprintf(stderr, "asking the hub: %s; retrying\n", cause);
}

weir_status http_get_page(http_client *client, const char *url, strbuf *body, strbuf *next_page,
                          weir_error *why)
{
    http_transfer transfer = {
        .client = client,
        .sink = {.write = append_to_page, .on_retry = announce_retry, .context = body},
        .bytes = MAX_PAGE_BYTES,
        .page = body,
        .next_page = next_page,
        .why = why,
    };
    STATUS_TRY(transfer_run(&transfer, url));
    return next_page->failed ? status_no_memory(why, "the hub's answer") : WEIR_OK;
}

void http_append_endpoint(const http_client *client, strbuf *url)
{
    strbuf_append_text(url, client->settings->endpoint);
}

void http_append_escaped(strbuf *url, const char *text, const char *kept)
{
    for (; *text; text++) {
        const unsigned char byte = (unsigned char)*text;
        if (isalnum(byte) || strchr("-._~", byte) || strchr(kept, byte))
            strbuf_append(url, text, 1);
        else
            strbuf_printf(url, "%%%02X", byte);
    }
}

static weir_status read_authorization(http_client *client, weir_error *why)
{
    static const char prefix[] = "Authorization: Bearer ";
    strbuf header = {0};
    strbuf_append_text(&header, prefix);
    weir_status status = settings_read_token(&header, why);
    if (status == WEIR_OK && header.length > strlen(prefix)) {
        client->authorization = curl_slist_append(NULL, header.bytes);
        if (!client->authorization)
            status = status_no_memory(why, "the token");
    }
    strbuf_free(&header);
    return status;
}

static weir_status configure(http_client *client, weir_error *why)
{
    const hub_settings *settings = client->settings;
    CURL *curl = client->curl = curl_easy_init();
    if (!curl)
        return status_no_memory(why, "a connection to the hub");
    client->hub = origin_of(settings->endpoint);
    if (!client->hub.text[0])
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "HF_ENDPOINT is '%s'; set it to an http:// or https:// address",
                           settings->endpoint);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "weir/" WEIR_VERSION);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (settings->certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->certificates);
    return read_authorization(client, why);
}

weir_status http_open(http_client **out, const hub_settings *settings, weir_error *why)
{
    http_client *client = mem_alloc(NULL, 1, sizeof *client);
    if (!client || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        mem_free(client);
        return status_no_memory(why, "a connection to the hub");
    }
    client->settings = settings;
    const weir_status status = configure(client, why);
    if (status == WEIR_OK)
        *out = client;
    else
        http_close(client);
    return status;
}

void http_close(http_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    curl_global_cleanup();
    mem_free(client);
}
