/* Gives a request to the engine, and writes its reply as the events come. */
#pragma once

#include "server/exchange.h"

/* Waits until the status is known, or the client needs a sign of life, and responds. */
enum MHD_Result outflow_respond(exchange *x);

/* Cancels what is left of the work, and waits until the engine has let go of the exchange. */
void outflow_close(exchange *x);
