#include "backend/plugin.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"

static bool find_own_folder(char folder[PATH_MAX])
{
    if (!system_own_file(folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

weir_status plugin_open(backend **out, plugin_facts *facts, const char *folder, const char *name,
                        const plugin_options *options, weir_error *why)
{
    char own[PATH_MAX], path[PATH_MAX];
    if (!folder && !find_own_folder(own))
        return status_fail(why, WEIR_UNSUPPORTED, "the folder of plug-ins cannot be found: %s",
                           strerror(errno));
    if (snprintf(path, sizeof path, "%s/libweir-%s.so", folder ? folder : own, name) >=
            (int)sizeof path ||
        access(path, F_OK) != 0)
        return status_fail(why, WEIR_BAD_ARGUMENT, "there is no plug-in %s", path);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return status_fail(why, WEIR_BAD_FILE, "%s", dlerror());
    const plugin_entry *entry = dlsym(library, PLUGIN_SYMBOL);
    if (!entry || entry->fingerprint != PLUGIN_FINGERPRINT) {
        dlclose(library);
        return status_fail(why, WEIR_BAD_FILE, "%s belongs to another version of Weir", path);
    }
    return entry->open(out, facts, options, why);
}
