#include "server/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool listener_is_loopback(const char *host)
{
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, host, &v4) == 1)
        return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
    return inet_pton(AF_INET6, host, &v6) == 1 &&
           (IN6_IS_ADDR_LOOPBACK(&v6) ||
            (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET));
}

/* Returns -1 with errno set. */
static int listen_at(const struct addrinfo *address)
{
    const int on = 1;
    const int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 ||
        (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
         bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0))
        return fd;
    const int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

weir_status listener_open(listener *out, const char *host, int port, weir_error *why)
{
    char service[16], numeric[INET6_ADDRSTRLEN + 32] = "";
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found;
    const int problem =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return status_fail(why, WEIR_BAD_ARGUMENT,
                           "--host '%s': %s; give an address of this machine, such as 127.0.0.1",
                           host, gai_strerror(problem));
    out->socket = -1;
    for (const struct addrinfo *at = found; at && out->socket < 0; at = at->ai_next)
        out->socket = listen_at(at);
    const int cause = errno;
    freeaddrinfo(found);
    if (out->socket < 0)
        return status_fail(why, WEIR_IO, "cannot listen on %s, port %d: %s; choose another --%s",
                           host, port, strerror(cause),
                           cause == EADDRINUSE || cause == EACCES ? "port" : "host");

    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    if (getsockname(out->socket, (struct sockaddr *)&bound, &size) == 0)
        getnameinfo((struct sockaddr *)&bound, size, numeric, sizeof numeric, service,
                    sizeof service, NI_NUMERICHOST | NI_NUMERICSERV);
    out->loopback = listener_is_loopback(numeric);
    snprintf(out->url, sizeof out->url, strchr(numeric, ':') ? "http://[%s]:%s" : "http://%s:%s",
             numeric, service);
    return WEIR_OK;
}
