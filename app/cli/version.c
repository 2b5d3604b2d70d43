#include "cli/help.h"
#include "cli/output.h"

static void add_backend(void *result, const weir_backend *backend)
{
    json_object *entry = json_object_new_object();
    json_object_object_add(entry, "name", json_object_new_string(backend->name));
    if (backend->plugin)
        json_object_object_add(entry, "path", json_object_new_string(backend->plugin));
    json_object_object_add(entry, "unusable",
                           backend->unusable ? json_object_new_string(backend->unusable) : NULL);
    json_object_array_add(json_member(result, backend->plugin ? "plugins" : "cpu_tiers"), entry);
}

static void print_backends(const char *title, const json_object *backends)
{
    printf("%s:%s\n", title, json_count(backends) ? "" : " none");
    for (size_t i = 0; i < json_count(backends); i++) {
        const json_object *entry = json_object_array_get_idx(backends, i);
        const char *unusable = json_text(entry, "unusable", NULL);
        printf("  %-13s%s%s\n", json_text(entry, "name", ""), unusable ? "unusable: " : "",
               unusable ? unusable : json_text(entry, "path", "usable"));
    }
}

void version_print(bool as_json)
{
    json_object *result = json_object_new_object();
    json_object_object_add(result, "version", json_object_new_string(weir_version()));
    json_object_object_add(result, "cpu_tiers", json_object_new_array());
    json_object_object_add(result, "plugins", json_object_new_array());
    weir_backend_list(NULL, add_backend, result);
    if (as_json) {
        output_json(result);
        return;
    }
    printf("weir %s\n", weir_version());
    print_backends("CPU tiers", json_member(result, "cpu_tiers"));
    print_backends("Plug-ins", json_member(result, "plugins"));
    json_object_put(result);
}
