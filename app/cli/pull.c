#include "cli/commands.h"
#include "cli/output.h"
#include "hub/hub.h"

static void print_json(const char *name, const hub_model *model)
{
    json_object *result = json_object_new_object();
    json_object_object_add(result, "name", json_object_new_string(name));
    json_object_object_add(result, "path", json_object_new_string(model->path.text));
    if (model->commit.hex[0]) {
        json_object_object_add(result, "commit", json_object_new_string(model->commit.hex));
        json_object_object_add(result, "bytes", json_object_new_uint64(model->bytes));
    }
    json_object_object_add(result, "downloaded_bytes",
                           json_object_new_uint64(model->downloaded_bytes));
    output_json(result);
}

static int run(const cli_args *args)
{
    weir_error why;
    hub_model model;
    const weir_status status = hub_pull(args->model, args->revision, &model, &why);
    if (status == WEIR_OK && args->json)
        print_json(args->model, &model);
    else if (status == WEIR_OK)
        puts(model.path.text);
    return output_finish(status, &why);
}

const cli_command command_pull = {
    .name = "pull",
    .operands = OPERANDS_MODEL,
    .groups = GROUP_HUB | GROUP_JSON,
    .summary = "download a model from the Hugging Face hub, or update it",
    .details =
        "Fetches the files that Weir needs into the hub's cache, verifies them, and prints\n"
        "the model's path. Run it again to resume. Reads HF_TOKEN, HF_HOME, HF_HUB_CACHE,\n"
        "HF_ENDPOINT and HF_HUB_OFFLINE.\n"
        "MODEL is owner/name, or owner/name:QUANT for a GGUF model's quant, such as Q4_K_M.\n",
    .run = run,
};
