#include "base/peer.h"

#include <poll.h>
#include <sys/socket.h>

bool peer_has_closed(int socket)
{
#ifdef WEIR_LINUX
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0;
#else
    char byte;
    return poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, 0) > 0 &&
           recv(socket, &byte, 1, MSG_PEEK) <= 0;
#endif
}
