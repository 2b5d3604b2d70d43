/* The listening socket. It opens before the model loads, so that a port in use fails at once. */
#pragma once

#include "base/status.h"

typedef struct {
    int socket;
    bool loopback;
    char url[128];
} listener;

/* Port 0 takes any that is free. */
weir_status listener_open(listener *out, const char *host, int port, weir_error *why);

/* Whether `host` is an address in 127.0.0.0/8, or ::1. */
bool listener_is_loopback(const char *host);
