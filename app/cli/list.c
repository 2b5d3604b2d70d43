#include "base/size.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "hub/inventory.h"

static void add_if_runnable(void *context, const inventory_model *model)
{
    if (weir_model_probe(model->path, NULL, NULL) != WEIR_OK)
        return;
    json_object *entry = json_object_new_object();
    json_object_object_add(entry, "name", json_object_new_string(model->name));
    json_object_object_add(entry, "path", json_object_new_string(model->path));
    json_object_object_add(entry, "bytes", json_object_new_uint64(model->bytes));
    if (model->revision)
        json_object_object_add(entry, "revision", json_object_new_string(model->revision));
    json_object_array_add(context, entry);
}

/* The size comes first, so that the rest of a line can follow `weir run`. */
static void print_lines(const json_object *models, const char *cache)
{
    if (!json_count(models))
        fprintf(stderr,
                "No model that Weir can run is in %s. To download one:\n"
                "  weir pull HuggingFaceTB/SmolLM2-360M-Instruct\n",
                cache);
    for (size_t i = 0; i < json_count(models); i++) {
        const json_object *entry = json_object_array_get_idx(models, i);
        const char *revision = json_text(entry, "revision", "");
        printf("%10s  %s%s%s\n", size_format((uint64_t)json_integer(entry, "bytes", 0)).text,
               json_text(entry, "name", ""), *revision ? " --revision " : "", revision);
    }
}

static int run(const cli_args *args)
{
    weir_error why;
    hub_settings settings;
    json_object *result = json_object_new_object(), *models = json_object_new_array();
    json_object_object_add(result, "models", models);
    weir_status status = settings_read(&settings, &why);
    if (status == WEIR_OK)
        status = inventory_scan(&settings, add_if_runnable, models, &why);
    if (status == WEIR_OK && args->json)
        output_json(json_object_get(result));
    else if (status == WEIR_OK)
        print_lines(models, settings.cache.text);
    json_object_put(result);
    return output_finish(status, &why);
}

const cli_command command_list = {
    .name = "list",
    .operands = OPERANDS_NONE,
    .groups = GROUP_JSON,
    .summary = "show the downloaded models that Weir can run",
    .details = "Prints the size and name of each complete model in the Hugging Face cache,\n"
               "whichever program downloaded it. Uses no network.\n",
    .run = run,
};
