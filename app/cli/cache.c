#include <time.h>

#include "base/size.h"
#include "cli/commands.h"
#include "cli/output.h"

static void add_entry(void *context, const weir_cache_entry *entry)
{
    json_object *out = json_object_new_object();
    json_object_object_add(out, "model", json_object_new_string(entry->model));
    json_object_object_add(out, "folder", json_object_new_string(entry->folder));
    json_object_object_add(out, "bytes", json_object_new_uint64(entry->bytes));
    json_object_object_add(out, "files", json_object_new_uint64(entry->files));
    json_object_object_add(out, "longest_tokens", json_object_new_uint64(entry->longest_tokens));
    json_object_object_add(out, "last_used", json_object_new_uint64(entry->last_used));
    json_object_array_add(context, out);
}

static void print_lines(const json_object *models, const cli_args *args)
{
    uint64_t total = 0;
    for (size_t i = 0; i < json_count(models); i++) {
        const json_object *entry = json_object_array_get_idx(models, i);
        const uint64_t bytes = (uint64_t)json_integer(entry, "bytes", 0);
        const time_t used = (time_t)json_integer(entry, "last_used", 0);
        char date[32] = "";
        struct tm local;
        if (localtime_r(&used, &local))
            strftime(date, sizeof date, "%Y-%m-%d %H:%M", &local);
        printf("%10s  up to %7lld tokens  %s  %s\n", size_format(bytes).text,
               (long long)json_integer(entry, "longest_tokens", 0), date,
               json_text(entry, "model", ""));
        total += bytes;
    }
    fflush(stdout);
    if (json_count(models) == 0)
        fprintf(stderr, "No prompt's state is in %s.\n", args->load.cache_folder);
    else
        fprintf(stderr, args->clear ? "Removed %s from %s.\n" : "%s in %s; --clear removes it.\n",
                size_format(total).text, args->load.cache_folder);
}

static int run(const cli_args *args)
{
    weir_error why;
    json_object *result = json_object_new_object(), *models = json_object_new_array();
    json_object_object_add(result, "models", models);
    weir_status status = weir_cache_list(args->load.cache_folder, add_entry, models, &why);
    if (status == WEIR_OK && args->clear)
        status = weir_cache_clear(args->load.cache_folder, &why);
    if (status == WEIR_OK && args->json)
        output_json(json_object_get(result));
    else if (status == WEIR_OK)
        print_lines(models, args);
    json_object_put(result);
    return output_finish(status, &why);
}

const cli_command command_cache = {
    .name = "cache",
    .operands = OPERANDS_NONE,
    .groups = GROUP_CACHE | GROUP_JSON,
    .summary = "show or clear the state of prompts that is kept on disk",
    .details = "Prints, for each model, the size of the state that is kept of its prompts, the\n"
               "longest of them, and when one was last used. Clearing it changes no reply.\n",
    .run = run,
};
