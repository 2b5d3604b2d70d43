/* The other end of a connected socket. */
#pragma once

#include <stdbool.h>

/* Whether it has closed, or shut its sending half. Does not wait, and reads nothing. Only on Linux
 * is that seen behind bytes that are still unread. */
bool peer_has_closed(int socket);
