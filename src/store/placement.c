#include "store/placement.h"

#include "base/size.h"

enum {
    USEFUL_CONTEXT = 32768, /* rather than have less, layers stay on the host */
    LEAST_CHUNK = 256,
    BEST_CHUNK = 2048,
};

static size_t bytes_for(const placement_input *in, store_placement at)
{
    return in->bytes(in->model, at.n_host_layers, at.context, size_min(at.chunk, at.context));
}

weir_status placement_make(const placement_input *in, store_placement *out, weir_error *why)
{
    const size_t most_context = in->context ? in->context : in->trained_context;
    const size_t usual = in->context ? in->context : size_min(USEFUL_CONTEXT, most_context);
    store_placement at = {size_min(in->least_host_layers, in->n_layers), usual,
                          in->chunk ? in->chunk : LEAST_CHUNK, usual};
    while (bytes_for(in, at) > in->room && at.n_host_layers < in->n_layers)
        at.n_host_layers++;
    const size_t least = bytes_for(in, at);
    if (least > in->room)
        return status_fail(why, WEIR_NO_MEMORY,
                           "%s of the device's memory is too little for this model; it needs "
                           "--device-memory %zuM or more, or --device cpu",
                           size_format(in->ceiling).text, (least + in->overhead) / MIB + 1);

    /* A quarter of what is spare may go to the chunk. */
    for (store_placement longer = at; !in->chunk && longer.chunk < BEST_CHUNK; at = longer) {
        longer.chunk *= 2;
        if (bytes_for(in, longer) > least + (in->room - least) / 4)
            break;
    }
    for (size_t high = most_context; at.context < high;) {
        const store_placement middle = {at.n_host_layers, (at.context + high + 1) / 2, at.chunk,
                                        usual};
        if (bytes_for(in, middle) <= in->room)
            at = middle;
        else
            high = middle.context - 1;
    }
    *out = at;
    return WEIR_OK;
}
