/* Device back ends are shared objects, libweir-NAME.so, so that one program starts on any machine.
 * A plug-in shares the library's private structs, and so works only with the build it came with. */
#pragma once

#include "backend/backend.h"
#include "base/size.h"

typedef struct {
    mem_budget *budget; /* of the host's memory */
    int ordinal;        /* among the machine's devices of this kind */
    size_t
        memory_bytes; /* ceiling on the device, its driver's share included; 0 for what is free */
    bool exact;       /* as in cpu_options */
    bool native;      /* may round as the device's float units do */
} plugin_options;

typedef struct {
    char name[96];       /* the maker's */
    size_t memory_bytes; /* the ceiling that applies */
    size_t own_bytes;    /* that it takes before any buffer, even past the ceiling */
    size_t slack_bytes;  /* that rounding a few allocations up may waste */
    size_t host_bytes;   /* that its driver may yet take, unseen by the budget */
    double memory_rate;  /* bytes a second, by its data sheet */
    bool is_native;      /* it was allowed to round as its float units do, and has such units */

    /* The rest is zero for a device that does all that the CPU does, with the CPU's bits. */
    bool own_rounding; /* so no op may go to either side by the state of a cache */
    bool lacks_latents, lacks_quantised_pages;
    /* A resident matrix that check_matrix refuses is decoded once, at load, and held as BF16. */
    bool widens_resident;
    double link_rate; /* bytes a second that it expects to take from the host */
} plugin_facts;

typedef struct {
    uint64_t fingerprint;
    /* Fails with WEIR_UNSUPPORTED where there is no such device, or no driver. */
    weir_status (*open)(backend **out, plugin_facts *facts, const plugin_options *options,
                        weir_error *why);
} plugin_entry;

/* The one symbol that a plug-in exports, a plugin_entry. */
#define PLUGIN_SYMBOL "weir_plugin"
enum { PLUGIN_REVISION = 5 }; /* raise it when a struct of backend.h or format.h changes */
#define PLUGIN_FINGERPRINT                                                                         \
    ((uint64_t)PLUGIN_REVISION << 48 | (uint64_t)NUMERICS_VERSION << 32 | FORMAT_COUNT << 16 |     \
     sizeof(backend_ops))

/* Loads libweir-NAME.so from `folder`. If that is NULL, it looks beside this code and then in the
 * installation's folder of plug-ins. Fails with WEIR_BAD_ARGUMENT if there is no such file. It
 * stays loaded, since a driver's threads outlive its devices. */
weir_status plugin_open(backend **out, plugin_facts *facts, const char *folder, const char *name,
                        const plugin_options *options, weir_error *why);

/* Loads and reports each plug-in that plugin_open would find, by name within a folder. */
void plugin_list(const char *folder, weir_backend_sink sink, void *context);
