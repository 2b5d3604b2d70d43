#include "backend/plugin.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* The folder of the shared library, or of the program that this code is linked into. */
static bool find_own_folder(char folder[PATH_MAX])
{
    static const char anchor;
    Dl_info own, program;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (!dladdr(&anchor, &own) || !dladdr((void *)getauxval(AT_PHDR), &program) ||
        !realpath(own.dli_fbase == program.dli_fbase ? "/proc/self/exe" : own.dli_fname, folder))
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
