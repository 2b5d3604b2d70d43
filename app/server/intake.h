/* From the bytes of a POST to a request that is ready for the engine. False means that
 * the exchange has failed. */
#pragma once

#include "server/exchange.h"

/* Decides, from the headers, whether there is room for it. */
bool intake_open(exchange *x);

/* After a failure this only counts the bytes. */
void intake_receive(exchange *x, const char *bytes, size_t length);

bool intake_read(exchange *x);
