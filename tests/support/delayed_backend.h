/* A back end that is as strict as a device: the host faults if it touches a buffer, and an op runs
 * only when someone waits for it. */
#pragma once

#include "backend/backend.h"

backend *delayed_backend_wrap(backend *cpu);
