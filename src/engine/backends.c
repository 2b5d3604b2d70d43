/* What this build can run on. */
#include "backend/cpu/kernels.h"
#include "backend/plugin.h"

void weir_backend_list(const char *plugin_folder, weir_backend_sink sink, void *context)
{
    for (cpu_tier tier = 0; tier < CPU_TIER_COUNT; tier++) {
        const weir_backend entry = {.name = cpu_tier_name(tier),
                                    .unusable =
                                        cpu_tier_present(tier) ? NULL : "this CPU lacks it"};
        if (cpu_tier_applies(tier))
            sink(context, &entry);
    }
    plugin_list(plugin_folder, sink, context);
}
