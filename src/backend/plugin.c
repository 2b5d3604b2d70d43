#include "backend/plugin.h"

#include <dirent.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/system.h"

#define FILE_PREFIX "libweir-"
#define FILE_SUFFIX ".so"

typedef struct {
    char folders[2][PATH_MAX];
    size_t count;
} search_path;

/* An installation may be moved, so its plug-ins are found from this code's own file. Only a program
 * in a folder named as an installation's looks above itself, where a stranger might write. */
static search_path folders_to_search(const char *given)
{
    search_path search = {.count = 1};
    char *own = search.folders[0];
    if (given) {
        snprintf(own, PATH_MAX, "%s", given);
        return search;
    }
    if (!system_own_file(own))
        return (search_path){0};
    *strrchr(own, '/') = '\0';
    const bool is_program = strcmp(file_base_name(own), WEIR_PROGRAM_FOLDER) == 0;
    const file_path installed = file_join(own, is_program ? WEIR_PLUGINS_FROM_PROGRAM : "weir");
    if (file_is_folder(installed.text) && realpath(installed.text, search.folders[1]))
        search.count++;
    return search;
}

/* The first folder that has the file, or else search->count. */
static size_t find(const search_path *search, const char *file)
{
    size_t index = 0;
    while (index < search->count && !file_exists(file_join(search->folders[index], file).text))
        index++;
    return index;
}

static weir_status load(const char *path, const plugin_entry **out, weir_error *why)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return status_fail(why, WEIR_BAD_FILE, "%s", dlerror());
    *out = dlsym(library, PLUGIN_SYMBOL);
    if (*out && (*out)->fingerprint == PLUGIN_FINGERPRINT)
        return WEIR_OK;
    dlclose(library);
    return status_fail(why, WEIR_BAD_FILE, "%s belongs to another version of Weir", path);
}

weir_status plugin_open(backend **out, plugin_facts *facts, const char *folder, const char *name,
                        const plugin_options *options, weir_error *why)
{
    const search_path search = folders_to_search(folder);
    if (search.count == 0)
        return status_fail(why, WEIR_UNSUPPORTED,
                           "the folder of plug-ins is unknown, since the program's own file is");
    char file[256];
    snprintf(file, sizeof file, FILE_PREFIX "%s" FILE_SUFFIX, name);
    const size_t index = find(&search, file);
    if (index == search.count)
        return status_fail(why, WEIR_BAD_ARGUMENT, "there is no plug-in %s/%s",
                           search.folders[index - 1], file);
    const plugin_entry *entry;
    STATUS_TRY(load(file_join(search.folders[index], file).text, &entry, why));
    return entry->open(out, facts, options, why);
}

static int is_plugin(const struct dirent *entry)
{
    return strncmp(entry->d_name, FILE_PREFIX, strlen(FILE_PREFIX)) == 0 &&
           file_has_suffix(entry->d_name, FILE_SUFFIX);
}

static void report(const char *folder, const char *file, weir_backend_sink sink, void *context)
{
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(strlen(file) - strlen(FILE_PREFIX FILE_SUFFIX)),
             file + strlen(FILE_PREFIX));
    const file_path path = file_join(folder, file);
    const plugin_entry *entry;
    weir_error why;
    const bool loads = load(path.text, &entry, &why) == WEIR_OK;
    sink(context, &(weir_backend){name, path.text, loads ? NULL : why.message});
}

void plugin_list(const char *folder, weir_backend_sink sink, void *context)
{
    const search_path search = folders_to_search(folder);
    for (size_t index = 0; index < search.count; index++) {
        struct dirent **files = NULL;
        const int n_files = scandir(search.folders[index], &files, is_plugin, alphasort);
        for (int i = 0; i < n_files; i++) {
            if (find(&search, files[i]->d_name) == index)
                report(search.folders[index], files[i]->d_name, sink, context);
            free(files[i]);
        }
        free(files);
    }
}
