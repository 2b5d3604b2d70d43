#include "server/intake.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cli/input.h"
#include "server/routes.h"

static bool check_length(exchange *x, unsigned long long length)
{
    const size_t limit = x->server->limits.body_bytes;
    return length <= limit ||
           exchange_fail(x, API_TOO_LARGE,
                         "the body is over the limit of %s; send less, or raise --memory",
                         size_format(limit).text);
}

bool intake_open(exchange *x)
{
    server *s = x->server;
    const char *length = exchange_header(x, "Content-Length");
    const char *encoding = exchange_header(x, "Content-Encoding");
    const char *framing = exchange_header(x, "Transfer-Encoding");
    if (length && !check_length(x, strtoull(length, NULL, 10)))
        return false;
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return exchange_fail(
            x, API_INVALID, "Content-Encoding '%.40s' is not supported; send the body uncompressed",
            encoding);
    /* libmicrohttpd would wait for the end of the connection. */
    if (framing && strcasecmp(framing, "chunked") != 0)
        return exchange_fail(
            x, API_INVALID,
            "Transfer-Encoding '%.40s' is not supported; send the body chunked, or "
            "with a Content-Length",
            framing);
    x->in_flight = atomic_fetch_add(&s->metrics.in_flight, 1) < s->limits.requests;
    if (x->in_flight)
        return true;
    s->metrics.in_flight--;
    return exchange_fail(x, API_QUEUE_FULL, "%u requests are running or waiting; try again later",
                         s->limits.requests);
}

void intake_receive(exchange *x, const char *bytes, size_t length)
{
    x->received += length;
    if (!x->route->dialect) /* a GET's body means nothing */
        return;
    if (check_length(x, x->received) && !x->failed)
        strbuf_append(&x->body, bytes, length);
    if (x->body.failed)
        exchange_fail_no_memory(x);
    if (x->failed)
        strbuf_free(&x->body);
}

static bool check_tree(exchange *x, size_t bytes)
{
    const size_t limit = x->server->limits.tree_bytes;
    return bytes <= limit ||
           exchange_fail(x, API_TOO_LARGE,
                         "the body has so many values that it would take %s once parsed, over the "
                         "limit of %s; send less, or raise --memory",
                         size_format(bytes).text, size_format(limit).text);
}

static weir_status parse_body(const strbuf *text, json_object **out, weir_error *why)
{
    static const char mark[] =
        "\xEF\xBB\xBF"; /* which `curl -d @FILE` sends as an editor saved it */
    if (input_check_message("the body", text, why) != WEIR_OK)
        return status_fail(
            why, WEIR_BAD_ARGUMENT,
            "%s, or in PowerShell give -ContentType 'application/json; charset=utf-8'",
            why->message);
    const bool marked = text->length && strncmp(text->bytes, mark, strlen(mark)) == 0;
    return json_parse(marked ? text->bytes + strlen(mark) : text->bytes,
                      text->length - (marked ? strlen(mark) : 0), "the body", out, why);
}

static weir_status read_request(exchange *x, weir_error *why)
{
    server *s = x->server;
    const api_dialect *dialect = x->route->dialect;
    api_request *request = &x->request;
    json_object *body;
    STATUS_TRY(parse_body(&x->body, &body, why));
    STATUS_TRY(request_init(request, body, &s->pool, &s->defaults, s->think, why));
    request->model = s->name;
    uint64_t *seed = &request->generation.seed;
    if (!s->has_seed && getentropy(seed, sizeof *seed) != 0)
        return status_fail(why, WEIR_IO, "the system gave no random bytes");
    request->state = mem_alloc(&s->pool, 1, dialect->state_size);
    if (!request->state)
        return status_no_memory(why, "the request");
    STATUS_TRY(dialect->read(request, why));
    return request_complete(request, why);
}

bool intake_read(exchange *x)
{
    const size_t tree = limits_tree_bytes(x->body.bytes, x->body.length);
    if (x->failed || !check_tree(x, tree))
        return false;
    /* Once for the body, and once for the chat that the dialect makes of it. */
    if (!limits_charge(&x->server->pool, 2 * tree))
        return exchange_fail_no_memory(x);
    x->tree_bytes = x->chat_bytes = tree;

    weir_error why;
    const weir_status status = read_request(x, &why);
    strbuf_free(&x->body);
    if (status == WEIR_NO_MEMORY)
        return exchange_fail_no_memory(x);
    if (status != WEIR_OK)
        return exchange_fail(x, status == WEIR_IO ? API_INTERNAL : API_INVALID, "%s", why.message);
    return check_tree(x, tree + limits_arguments_bytes(x->request.chat));
}
