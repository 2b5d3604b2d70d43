#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/size.h"
#include "hub/response.h"

enum { MAX_REDIRECTS = 10, MAX_ATTEMPTS = 7, MAX_PAUSE_SECONDS = 300 };
#define FIRST_PAUSE_SECONDS 0.25
#define MAX_PAGE_BYTES (8 * MIB)
/* An attempt that brings this much starts the count again, so a long download survives any number
 * of cuts, and a server that only trickles does not hold it for ever. */
#define USEFUL_BYTES MIB
/* The hub's storage refuses to send a very large file in one response, and may do so from 50 GB. */
#define MAX_RANGE_BYTES GIB

typedef struct {
    char text[320]; /* scheme://host:port, or empty if the address is not http or https */
} url_origin;

struct http_client {
    const hub_settings *settings;
    CURL *curl;
    url_origin hub;
    struct curl_slist *authorization; /* NULL without a token */
    bool answered;                    /* some server has, so a failure to connect may pass */
    char error[CURL_ERROR_SIZE];
};

typedef struct {
    long code;
    response_headers headers;
    bool has_begun;    /* its body */
    uint64_t position; /* in the file, of the body's next byte */
    double heard_at;
} http_response;

/* One GET, through all its redirects and attempts. */
typedef struct {
    http_client *client;
    http_sink sink;
    uint64_t offset, end;     /* what the sink has, and the most that it takes */
    uint64_t file_bytes;      /* as listed; the file may go on after `end` */
    bool refuses_ranges;      /* so the file is asked for whole */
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

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    http_transfer *transfer = context;
    curl_easy_getinfo(transfer->client->curl, CURLINFO_RESPONSE_CODE, &transfer->response.code);
    transfer->response.heard_at = clock_seconds();
    char *line = mem_copy_text(NULL, bytes, size * count);
    if (!line) {
        transfer->failure = status_no_memory(transfer->why, "the hub's answer");
        return 0;
    }
    response_read_header(&transfer->response.headers, line, transfer->next_page);
    mem_free(line);
    return size * count;
}

/* A network's sign-in page comes with status 200 too. It is told from the file before a byte of it
 * spoils a partial download, or passes for a header, which has no hash. */
static weir_status check_is_the_file(const http_transfer *transfer)
{
    curl_off_t length = -1;
    const char *type = NULL;
    curl_easy_getinfo(transfer->client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    curl_easy_getinfo(transfer->client->curl, CURLINFO_CONTENT_TYPE, &type);
    const response_headers *headers = &transfer->response.headers;
    const bool is_whole = headers->first_byte == RESPONSE_UNSTATED;
    const uint64_t bytes = is_whole && length >= 0 ? (uint64_t)length : headers->file_bytes;
    if (bytes == transfer->file_bytes)
        return WEIR_OK;
    if (type && !strncasecmp(type, "text/html", strlen("text/html")))
        return status_fail(transfer->why, WEIR_IO,
                           "%s sent a web page in place of the file; check whether the network "
                           "wants you to sign in",
                           transfer->origin.text);
    if (bytes == RESPONSE_UNSTATED)
        return WEIR_OK;
    return status_fail(transfer->why, WEIR_IO,
                       "%s has %" PRIu64 " bytes for it, but the hub lists %" PRIu64
                       "; check HF_ENDPOINT and any proxy",
                       transfer->origin.text, bytes, transfer->file_bytes);
}

static weir_status begin_body(http_transfer *transfer)
{
    http_response *response = &transfer->response;
    const bool is_range =
        response->code == 206 || response->headers.first_byte != RESPONSE_UNSTATED;
    response->has_begun = true;
    response->position = is_range ? response->headers.first_byte : 0;
    if (response->position > transfer->offset)
        return status_fail(transfer->why, WEIR_IO,
                           "%s sent the wrong part of the file; try again later",
                           transfer->origin.text);
    return transfer->page ? WEIR_OK : check_is_the_file(transfer);
}

static bool wants_only_a_part(const http_transfer *transfer)
{
    return !transfer->page && transfer->end < transfer->file_bytes;
}

/* A server that ignores Range starts again from byte 0; what the sink already has is dropped. */
static weir_status deliver(http_transfer *transfer, const char *bytes, size_t length)
{
    if (!transfer->response.has_begun)
        STATUS_TRY(begin_body(transfer));
    const uint64_t start = transfer->response.position;
    if (wants_only_a_part(transfer))
        length = size_min(length, transfer->end - start);
    if (start + length > transfer->end)
        return status_fail(transfer->why, WEIR_IO,
                           "%s sent more than the %s expected; try again later",
                           transfer->origin.text, size_format(transfer->end).text);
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
    if (wants_only_a_part(transfer) && transfer->offset == transfer->end)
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
    const uint64_t end = size_min(transfer->end, transfer->offset + MAX_RANGE_BYTES);
    const bool stops_early = !transfer->page && end < transfer->file_bytes;
    char range[48];
    const int length = snprintf(range, sizeof range, "%" PRIu64 "-", transfer->offset);
    if (stops_early)
        snprintf(range + length, sizeof range - (size_t)length, "%" PRIu64, end - 1);
    const bool is_ranged = (transfer->offset || stops_early) && !transfer->refuses_ranges;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_RANGE, is_ranged ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, is_at_hub(transfer) ? client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    transfer->response =
        (http_response){.headers = RESPONSE_HEADERS_INIT, .heard_at = clock_seconds()};
    const CURLcode result = curl_easy_perform(curl);
    client->answered |= transfer->response.code != 0;
    /* Older versions of libcurl take a connection that ends among the headers for an empty body. */
    return result == CURLE_OK && !transfer->response.headers.are_whole ? CURLE_PARTIAL_FILE
                                                                       : result;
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

weir_status http_no_access(const http_client *client, const char *reason, weir_error *why)
{
    return status_fail(
        why, WEIR_IO, "access denied: %s;\ncheck the name, accept its terms at %s, and %s",
        reason ? reason : "the model is gated or private, or its name is wrong",
        client->settings->endpoint,
        client->authorization ? "check that your token (HF_TOKEN, or the one that `hf auth login` "
                                "saved) is current and may read it"
                              : "set HF_TOKEN to an access token");
}

static weir_status explain_refusal(const http_transfer *transfer, const char *cause)
{
    const long code = transfer->response.code;
    const response_headers *headers = &transfer->response.headers;
    if (!is_at_hub(transfer))
        return status_fail(transfer->why, WEIR_IO,
                           "%s, where the hub sent the request, answered %s; check that the "
                           "network allows that host",
                           transfer->origin.text, cause);
    /* Without a token, the hub's words for a mistyped name are "Invalid username or password". */
    const bool reason_helps =
        headers->reason[0] && (code == 403 || transfer->client->authorization);
    if (code == 401 || code == 403)
        return http_no_access(transfer->client, reason_helps ? cause : NULL, transfer->why);
    if (headers->unknown_revision)
        return status_fail(transfer->why, WEIR_BAD_ARGUMENT,
                           "no such revision; give --revision a branch, a tag or a commit");
    if (code == 404)
        return status_fail(transfer->why, WEIR_BAD_ARGUMENT,
                           "not found at %s; check the name and the revision",
                           transfer->client->settings->endpoint);
    return status_fail(transfer->why, WEIR_IO, "%s answered %s; check HF_ENDPOINT",
                       transfer->origin.text, cause);
}

static weir_status explain_failure(const http_transfer *transfer, CURLcode result,
                                   const char *cause)
{
    if (result == CURLE_OK)
        return explain_refusal(transfer, cause);
    const bool is_distrust =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    return status_fail(transfer->why, WEIR_IO, "cannot reach %s: %s; %s", transfer->origin.text,
                       cause,
                       is_distrust ? "set SSL_CERT_FILE to the certificates that your network uses"
                                   : "check the network, HF_ENDPOINT and https_proxy");
}

static bool status_may_pass(long code)
{
    return code == 408 || code == 429 || code >= 500;
}

static bool may_pass(const http_transfer *transfer, CURLcode result)
{
    long proxy_code = 0; /* libcurl may report a proxy's refusal as a failure to receive */
    curl_easy_getinfo(transfer->client->curl, CURLINFO_HTTP_CONNECTCODE, &proxy_code);
    if (proxy_code >= 300)
        return status_may_pass(proxy_code) && transfer->client->answered;
    switch (result) {
    case CURLE_OK:
        return status_may_pass(transfer->response.code);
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
    const http_client *client = transfer->client;
    const char *reason = transfer->response.headers.reason;
    if (result == CURLE_OK)
        status_write(cause, "HTTP %ld%s%s", transfer->response.code, *reason ? ", " : "", reason);
    else if (result == CURLE_ABORTED_BY_CALLBACK)
        status_write(cause, "stalled for %g s", client->settings->stall_seconds);
    else if (result == CURLE_PARTIAL_FILE)
        status_write(cause, "the connection was cut");
    else if (result == CURLE_TOO_MANY_REDIRECTS)
        status_write(cause, "more than %d redirects", MAX_REDIRECTS);
    else
        status_write(cause, "%s", client->error[0] ? client->error : curl_easy_strerror(result));
}

static void pause_before_retry(const http_transfer *transfer, int n_failures, const char *cause)
{
    double seconds = transfer->response.headers.pause_seconds;
    if (seconds < 0)
        seconds = FIRST_PAUSE_SECONDS * (1 << (n_failures - 1));
    if (seconds > MAX_PAUSE_SECONDS)
        seconds = MAX_PAUSE_SECONDS;
    weir_error notice;
    status_write(&notice, "%s; retrying in %g s", cause, seconds);
    if (transfer->sink.on_retry)
        transfer->sink.on_retry(transfer->sink.context, notice.message);
    const time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

static weir_status transfer_run(http_transfer *transfer, const char *url)
{
    for (int n_failures = 0;;) {
        const uint64_t before = transfer->offset;
        CURLcode result = follow(transfer, url);
        STATUS_TRY(transfer->failure);
        const long code = transfer->response.code;
        const bool ended_well = result == CURLE_OK && is_success(code);
        if (transfer->page ? ended_well : transfer->offset == transfer->end)
            return WEIR_OK;
        if (!transfer->page && transfer->offset - before >= USEFUL_BYTES)
            n_failures = 0;
        if (ended_well && code == 206 && transfer->offset > before)
            continue; /* to the next range */
        if (code == 416 && !transfer->refuses_ranges) {
            transfer->refuses_ranges = true;
            continue;
        }

        result = ended_well ? CURLE_PARTIAL_FILE : result;
        weir_error cause;
        describe_cause(transfer, result, &cause);
        if (!may_pass(transfer, result))
            return explain_failure(transfer, result, cause.message);
        if (++n_failures == MAX_ATTEMPTS)
            return status_fail(transfer->why, WEIR_IO,
                               "%s failed %d times (%s); try again later, and the download resumes",
                               transfer->origin.text, MAX_ATTEMPTS, cause.message);
        pause_before_retry(transfer, n_failures, cause.message);
    }
}

/* ---- The client ---- */

weir_status http_get_file(http_client *client, const char *url, http_extent extent,
                          const http_sink *sink, weir_error *why)
{
    http_transfer transfer = {.client = client,
                              .sink = *sink,
                              .offset = extent.offset,
                              .end = extent.end,
                              .file_bytes = extent.file_bytes,
                              .why = why};
    return transfer_run(&transfer, url);
}

static weir_status append_to_page(void *context, const void *bytes, size_t length, weir_error *why)
{
    strbuf *page = context;
    strbuf_append(page, bytes, length);
    return page->failed ? status_no_memory(why, "the hub's answer") : WEIR_OK;
}

static void announce_retry(void *context, const char *notice)
{
    (void)context;
    fprintf(stderr, "asking the hub: %s\n", notice);
}

/* A link may be relative to the page that gave it. One that is no address stays as it is, and fails
 * when it is followed. */
static void make_absolute(const http_client *client, strbuf *link)
{
    char *page = NULL, *absolute = NULL;
    curl_easy_getinfo(client->curl, CURLINFO_EFFECTIVE_URL, &page);
    CURLU *url = curl_url();
    if (url && !curl_url_set(url, CURLUPART_URL, page, 0) &&
        !curl_url_set(url, CURLUPART_URL, link->bytes, 0) &&
        !curl_url_get(url, CURLUPART_URL, &absolute, 0)) {
        strbuf_truncate(link, 0);
        strbuf_append_text(link, absolute);
    }
    curl_free(absolute);
    curl_url_cleanup(url);
}

weir_status http_get_page(http_client *client, const char *url, strbuf *body, strbuf *next_page,
                          weir_error *why)
{
    http_transfer transfer = {
        .client = client,
        .sink = {.write = append_to_page, .on_retry = announce_retry, .context = body},
        .end = MAX_PAGE_BYTES,
        .page = body,
        .next_page = next_page,
        .why = why,
    };
    STATUS_TRY(transfer_run(&transfer, url));
    if (next_page->length)
        make_absolute(client, next_page);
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
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->error);
    /* Sizes and ranges are the file's own only if it is not compressed on the way. */
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    if (settings->certificates) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->certificates);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, settings->certificates);
    }
    if (settings->certificate_folder) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings->certificate_folder);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, settings->certificate_folder);
    }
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
