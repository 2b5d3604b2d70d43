/* What Linux says in /proc, in the control groups and in the auxiliary vector. */
#include "base/system.h"

#ifdef WEIR_LINUX
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/file.h"
#include "base/size.h"

/* The number after `key` at the start of a line. The empty key takes the first line. */
static size_t read_number(const char *path, const char *key, size_t fallback)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return fallback;
    size_t value = fallback;
    for (char line[256]; fgets(line, sizeof line, stream);) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *end;
        const long long number = strtoll(line + strlen(key), &end, 10);
        if (end != line + strlen(key) && number >= 0)
            value = (size_t)number;
        break;
    }
    fclose(stream);
    return value;
}

static size_t read_in(const char *folder, const char *name, const char *key, size_t fallback)
{
    return read_number(file_join(folder, name).text, key, fallback);
}

/* The least that `measure` finds in the process's control groups and their ancestors. */
static size_t least_in_groups(const char *controller, size_t (*measure)(const char *folder))
{
    FILE *stream = fopen("/proc/self/cgroup", "re");
    if (!stream)
        return SIZE_MAX;
    size_t least = SIZE_MAX;
    for (char line[1024]; fgets(line, sizeof line, stream);) {
        /* "id:controllers:path", with no controllers under version 2. */
        char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : 0;
        if (!path)
            continue;
        *path++ = '\0';
        path[strcspn(path, "\n")] = '\0';
        if (*controllers && !strstr(controllers, controller))
            continue;
        const file_path root = file_join("/sys/fs/cgroup", controllers);
        for (char *cut = path + strlen(path); cut; cut = strrchr(path, '/')) {
            *cut = '\0';
            least = size_min(least, measure(file_join(root.text, path).text));
        }
    }
    fclose(stream);
    return least;
}

/* The page cache gives way, but not what tmpfs keeps there. */
static size_t memory_room(const char *folder)
{
    const size_t unlimited = (size_t)1 << 60;
    size_t limit = read_in(folder, "memory.limit_in_bytes", "", 0);
    const bool version_1 = limit != 0;
    if (!version_1)
        limit = size_min(read_in(folder, "memory.max", "", SIZE_MAX),
                         read_in(folder, "memory.high", "", SIZE_MAX));
    if (limit >= unlimited)
        return SIZE_MAX;
    const size_t used = read_in(folder, "memory.stat", version_1 ? "total_rss " : "anon ", 0) +
                        read_in(folder, "memory.stat", version_1 ? "total_shmem " : "shmem ", 0);
    return limit - size_min(used, limit);
}

static size_t cpu_quota(const char *folder)
{
    size_t quota = read_in(folder, "cpu.max", "", 0), period;
    if (quota) {
        char key[32];
        snprintf(key, sizeof key, "%zu ", quota);
        period = read_in(folder, "cpu.max", key, 0);
    } else {
        quota = read_in(folder, "cpu.cfs_quota_us", "", 0);
        period = read_in(folder, "cpu.cfs_period_us", "", 0);
    }
    return quota && period ? size_divide_up(quota, period) : SIZE_MAX;
}

size_t system_cpu_quota(void)
{
    return least_in_groups("cpu", cpu_quota);
}

size_t system_available_bytes(void)
{
    return size_min(read_number("/proc/meminfo", "MemAvailable:", 4 * MIB) * KIB,
                    least_in_groups("memory", memory_room));
}

size_t system_resident_bytes(void)
{
    system_trim_heap();
    return read_number("/proc/self/status", "VmRSS:", 0) * KIB;
}

size_t system_peak_resident_bytes(void)
{
    return read_number("/proc/self/status", "VmHWM:", 0) * KIB;
}

/* The loader knows a program only by its argv[0]. */
bool system_own_file(char path[PATH_MAX])
{
    static const char anchor;
    Dl_info own, program;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return dladdr(&anchor, &own) && dladdr((void *)getauxval(AT_PHDR), &program) &&
           realpath(own.dli_fbase == program.dli_fbase ? "/proc/self/exe" : own.dli_fname, path);
}

#ifdef __aarch64__
bool system_has_dot_products(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

#endif
