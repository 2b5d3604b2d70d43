/* A format may be added without a device's kernels, so tests walk those that the device takes. */
#pragma once

#include "support/twin.h"

/* The first from `id` on, or FORMAT_COUNT. */
static inline format_id taken_from(const twin *pair, format_id id)
{
    const backend *device = pair->on[TWIN_DEVICE];
    for (; id < FORMAT_COUNT; id++) {
        const backend_matrix shape = twin_shape(id, 32, 256);
        if (device->ops->check_matrix(device, &shape, NULL) == WEIR_OK)
            break;
    }
    return id;
}
