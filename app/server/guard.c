#include "server/guard.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

#include "server/routes.h"

/* `authority` is a name or an address, and perhaps a port. */
static bool names_this_machine(const char *authority)
{
    const bool bracketed = *authority == '[';
    const char *start = authority + bracketed;
    const size_t length = strcspn(start, bracketed ? "]" : ":");
    const char *port = start + length + (bracketed && start[length]);
    char host[64];
    if (length >= sizeof host ||
        (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")])))
        return false;
    snprintf(host, sizeof host, "%.*s", (int)length, start);
    return strcasecmp(host, "localhost") == 0 || listener_is_loopback(host);
}

/* A page on another site can make a browser post here, or point its own name at 127.0.0.1. */
static bool check_site(exchange *x)
{
    const server *s = x->server;
    const char *host = exchange_header(x, "Host"), *origin = exchange_header(x, "Origin");
    if (s->listener.loopback && host && !names_this_machine(host))
        return exchange_fail(x, API_FORBIDDEN,
                             "the Host '%.100s' is refused on loopback; use localhost, or start "
                             "the server with another --host",
                             host);
    if (!origin || (!s->listener.loopback && s->api_key))
        return true;
    const char *separator = strstr(origin, "://");
    if (separator && (s->listener.loopback ? names_this_machine(separator + 3)
                                           : host && strcasecmp(separator + 3, host) == 0))
        return true;
    return exchange_fail(x, API_FORBIDDEN,
                         "the Origin '%.100s' is refused; pages of other sites may not use this "
                         "server",
                         origin);
}

static bool is_key(const char *given, const char *key)
{
    return given && strlen(given) == strlen(key) && CRYPTO_memcmp(given, key, strlen(key)) == 0;
}

static bool check_key(exchange *x)
{
    static const char scheme[] = "Bearer ";
    const char *key = x->server->api_key, *bearer = exchange_header(x, "Authorization");
    if (!key || (x->route && x->route->keyless))
        return true;
    bearer =
        bearer && strncasecmp(bearer, scheme, strlen(scheme)) == 0 ? bearer + strlen(scheme) : NULL;
    return is_key(bearer, key) || is_key(exchange_header(x, "x-api-key"), key) ||
           exchange_fail(x, API_UNAUTHORIZED,
                         "the API key is missing or wrong; send it as `Authorization: Bearer KEY` "
                         "or `x-api-key: KEY`");
}

bool guard_admits(exchange *x)
{
    return check_site(x) && check_key(x);
}
