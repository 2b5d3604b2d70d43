/* Who may ask. */
#pragma once

#include "server/exchange.h"

/* Checks Host, Origin and, where the route needs it, the key. False if the exchange has failed. */
bool guard_admits(exchange *x);
