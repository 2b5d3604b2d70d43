#include "store/plan.h"

#include "base/size.h"
#include "store/fetcher.h"

enum {
    LEAST_CONTEXT = 512,
    USEFUL_CONTEXT = 4096, /* rather than have less, a model streams its experts */
    LEAST_CHUNK = 16,
    DENSE_CHUNK = 512,
    ROUTED_CHUNK = 2048, /* gives each expert enough rows to repay unpacking it */
    LONG_CHUNK = 32768,  /* each chunk is a sweep of the disk */
    LEAST_READ_BUFFERS = 2,
};

static size_t working(const plan_input *in, size_t context, size_t chunk)
{
    return in->working_bytes(in->model, context, size_min(chunk, context));
}

/* Raises what is ours to choose: the chunk while it adds at most `chunk_bytes`, then the context,
 * both within `room`. */
static void spend(const plan_input *in, store_plan *plan, size_t best_chunk, size_t chunk_bytes,
                  size_t room)
{
    const size_t most_context = in->context ? in->context : in->trained_context;
    const size_t first_chunk = plan->chunk;
    best_chunk = in->device_chunk ? in->device_chunk : best_chunk;
    while (!in->chunk && plan->chunk < size_min(best_chunk, most_context)) {
        const size_t chunk = 2 * plan->chunk;
        const size_t context = size_min(size_max(plan->context, chunk), most_context);
        const size_t bytes = working(in, context, chunk);
        if (bytes > room || bytes - working(in, context, first_chunk) > chunk_bytes)
            break;
        plan->chunk = chunk;
    }
    for (size_t high = most_context; plan->context < high;) {
        const size_t middle = (plan->context + high + 1) / 2;
        if (working(in, middle, plan->chunk) <= room)
            plan->context = middle;
        else
            high = middle - 1;
    }
    plan->chunk = size_min(plan->chunk, plan->context);
}

static weir_status refuse(const plan_input *in, size_t least_ceiling, weir_error *why)
{
    return status_fail(why, WEIR_NO_MEMORY,
                       "a memory budget of %s is too small for this model, whose resident weights "
                       "take %s; it needs --memory %zuM or more%s",
                       size_format(in->ceiling).text, size_format(in->resident_bytes).text,
                       least_ceiling / MIB,
                       in->context > LEAST_CONTEXT ? ", or a shorter context" : "");
}

weir_status plan_make(const plan_input *in, store_plan *out, weir_error *why)
{
    store_plan plan = {
        .context = in->context ? in->context : size_min(LEAST_CONTEXT, in->trained_context),
        .chunk = in->chunk ? in->chunk : LEAST_CHUNK,
    };
    const size_t fixed = in->taken + in->resident_bytes;
    const size_t least_working = working(in, plan.context, plan.chunk);
    const size_t least_stream = in->stream_bytes + LEAST_READ_BUFFERS * in->read_buffer_bytes;
    const size_t needed = fixed + least_working + (in->all_experts_bytes ? least_stream : 0);
    plan.least_ceiling = size_round_up(size_max(needed, in->peak), MIB) + 2 * MIB;
    if (in->ceiling < size_max(needed, in->peak))
        return refuse(in, plan.least_ceiling, why);

    size_t room = in->ceiling - fixed;
    const size_t useful = in->context ? in->context : size_min(USEFUL_CONTEXT, in->trained_context);
    plan.streams =
        in->all_experts_bytes && (in->device_chunk || in->cache_limit < in->all_experts_bytes ||
                                  room < in->all_experts_bytes + working(in, useful, plan.chunk));
    if (!plan.streams) {
        room -= in->all_experts_bytes;
        if (working(in, useful, plan.chunk) <= room)
            plan.context = useful;
        plan.cache_bytes = in->all_experts_bytes;
        spend(in, &plan, in->all_experts_bytes ? ROUTED_CHUNK : DENSE_CHUNK, room, room);
        plan.long_chunk = plan.chunk;
        *out = plan;
        return WEIR_OK;
    }

    /* Of what is spare, a sixteenth may go to reads in flight and an eighth to the chunk. */
    const size_t spare = in->ceiling - needed;
    plan.n_read_buffers =
        size_min(FETCHER_DEPTH, LEAST_READ_BUFFERS + spare / 16 / in->read_buffer_bytes);
    room -= in->stream_bytes + plan.n_read_buffers * in->read_buffer_bytes;
    spend(in, &plan, DENSE_CHUNK, spare / 8, room);
    plan.long_chunk = in->chunk ? plan.chunk : size_min(LONG_CHUNK, plan.context);
    plan.cache_bytes =
        size_min(in->cache_limit, room - in->working_bytes(in->model, 1, plan.chunk));
    plan.reads_disk =
        !in->device_chunk ||
        plan.cache_bytes + in->device_expert_bytes + in->stream_bytes < in->all_experts_bytes;
    *out = plan;
    return WEIR_OK;
}
