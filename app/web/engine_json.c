/* docs/page.md lists the keys. Counts are totals, so that any number of pages can take rates. */
#include <math.h>

#include "base/clock.h"
#include "base/mem.h"
#include "web/web.h"

static void add_count(json_object *object, const char *key, uint64_t value)
{
    json_object_object_add(object, key, json_object_new_uint64(value));
}

static void add_seconds(json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, json_object_new_double(value));
}

static void add_text(json_object *object, const char *key, const char *value)
{
    json_object_object_add(object, key, json_object_new_string(value));
}

static void add_model(json_object *out, const weir_model *model, weir_map_shape shape)
{
    weir_model_info info = WEIR_MODEL_INFO_INIT;
    weir_model_describe(model, &info);
    add_text(out, "family", info.family);
    add_text(out, "device", info.device);
    add_count(out, "threads", (uint64_t)info.threads);
    add_count(out, "context", (uint64_t)info.context);
    add_count(out, "layers", (uint64_t)shape.layers - info.uses_mtp_head);
    add_count(out, "device_layers", (uint64_t)info.device_layers);
    add_count(out, "experts", (uint64_t)shape.experts);
    add_count(out, "memory_bytes", info.memory_bytes);
    add_count(out, "resident_bytes", info.resident_bytes - info.device_resident_bytes);
    add_count(out, "routed_bytes", info.routed_bytes);
    add_count(out, "expert_memory_bytes", info.expert_memory_bytes);
    add_count(out, "device_bytes", info.device_resident_bytes + info.device_expert_bytes);
    add_count(out, "expert_lookups", info.expert_lookups);
    add_count(out, "expert_hits", info.expert_hits);
    add_count(out, "disk_bytes", info.disk_bytes);
}

static void add_batch(json_object *out, const weir_batch *batch)
{
    weir_batch_info info = WEIR_BATCH_INFO_INIT;
    weir_batch_describe(batch, &info);
    add_count(out, "running", (uint64_t)info.running);
    add_count(out, "waiting", (uint64_t)info.waiting);
    add_count(out, "unread_tokens", info.unread_tokens);
    add_count(out, "read_tokens", info.read_tokens);
    add_count(out, "written_tokens", info.written_tokens);
    add_seconds(out, "read_seconds", info.read_seconds);
    add_seconds(out, "write_seconds", info.write_seconds);
}

static char spell_place(weir_expert_state state)
{
    static const char letters[] = {[WEIR_EXPERT_ABSENT] = '.',
                                   [WEIR_EXPERT_ON_DISK] = 'd',
                                   [WEIR_EXPERT_BEING_READ] = 'r',
                                   [WEIR_EXPERT_IN_MEMORY] = 'm',
                                   [WEIR_EXPERT_ON_DEVICE] = 'g'};
    return letters[state.place];
}

/* By its root, since one of hundreds of experts seldom has a large share. */
static char spell_use(weir_expert_state state)
{
    return (char)('0' + lroundf(9 * sqrtf(fminf(state.use, 1))));
}

static char spell_reads(weir_expert_state state)
{
    return "0123456789abcdef"[state.reads % 16];
}

/* A string for each layer, with a character for each expert. `row` has room for one. */
static json_object *spell_map(const weir_expert_state *states, weir_map_shape shape,
                              char (*spell)(weir_expert_state), char *row)
{
    json_object *rows = json_object_new_array();
    for (int32_t layer = 0; rows && layer < shape.layers; layer++) {
        for (int32_t expert = 0; expert < shape.experts; expert++)
            row[expert] = spell(*states++);
        json_object_array_add(rows, json_object_new_string_len(row, shape.experts));
    }
    return rows;
}

json_object *web_describe_engine(const char *name, const weir_model *model, const weir_batch *batch)
{
    const weir_map_shape shape = weir_model_map(model, NULL, 0);
    const size_t count = (size_t)shape.layers * (size_t)shape.experts;
    weir_expert_state *states = mem_alloc(NULL, count, sizeof *states);
    char *row = mem_alloc(NULL, (size_t)shape.experts, 1);
    json_object *out = states && row ? json_object_new_object() : NULL;
    if (out) {
        weir_model_map(model, states, count);
        add_text(out, "model", name);
        add_seconds(out, "clock", clock_seconds());
        add_model(out, model, shape);
        add_batch(out, batch);
        json_object_object_add(out, "places", spell_map(states, shape, spell_place, row));
        json_object_object_add(out, "uses", spell_map(states, shape, spell_use, row));
        json_object_object_add(out, "reads", spell_map(states, shape, spell_reads, row));
    }
    mem_free(row);
    mem_free(states);
    return out;
}
