#include "base/topology.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

struct machine_topology {
    hwloc_topology_t hwloc;
    hwloc_nodeset_t nodes;
    size_t n_cores;
};

/* A core's speed on the kernel's scale, or 0 where it has none. */
static long capacity_of(hwloc_topology_t hwloc, hwloc_obj_t core)
{
    const int kind = hwloc_cpukinds_get_by_cpuset(hwloc, core->cpuset, 0);
    unsigned n_infos;
    struct hwloc_info_s *infos;
    if (kind < 0 || hwloc_cpukinds_get_info(hwloc, (unsigned)kind, NULL, NULL, &n_infos, &infos, 0))
        return 0;
    for (unsigned i = 0; i < n_infos; i++)
        if (strcmp(infos[i].name, "LinuxCapacity") == 0)
            return strtol(infos[i].value, NULL, 10);
    return 0;
}

static bool has_third_cache(hwloc_topology_t hwloc, hwloc_obj_t core)
{
    return hwloc_get_ancestor_obj_by_type(hwloc, HWLOC_OBJ_L3CACHE, core) != NULL;
}

/* The first one, since memory that is listed after it, such as a CXL device's, is further away. */
static hwloc_obj_t nearest_node(hwloc_obj_t place)
{
    while (!place->memory_first_child)
        place = place->parent;
    while (place->type != HWLOC_OBJ_NUMANODE)
        place = place->memory_first_child;
    return place;
}

static hwloc_obj_t next_core(hwloc_topology_t hwloc, hwloc_const_cpuset_t allowed, hwloc_obj_t core)
{
    const int depth = hwloc_get_type_or_below_depth(hwloc, HWLOC_OBJ_CORE);
    return hwloc_get_next_obj_covering_cpuset_by_depth(hwloc, allowed, depth, core);
}

/* Work stealing makes use of Intel's efficient cores. It cannot hide the last task of a core that
 * has under half the speed, as Arm's little ones do, or that is outside the shared cache, as
 * Intel's low-power ones are. */
static void choose_cores(machine_topology *topology, hwloc_const_cpuset_t allowed)
{
    hwloc_topology_t hwloc = topology->hwloc;
    long best_capacity = 0;
    bool any_has_cache = false;
    for (hwloc_obj_t core = NULL; (core = next_core(hwloc, allowed, core));) {
        const long capacity = capacity_of(hwloc, core);
        best_capacity = capacity > best_capacity ? capacity : best_capacity;
        any_has_cache |= has_third_cache(hwloc, core);
    }
    for (hwloc_obj_t core = NULL; (core = next_core(hwloc, allowed, core));) {
        const long capacity = capacity_of(hwloc, core);
        if ((capacity > 0 && capacity < best_capacity / 2) ||
            (any_has_cache && !has_third_cache(hwloc, core)))
            continue;
        topology->n_cores++;
        hwloc_bitmap_set(topology->nodes, nearest_node(core)->os_index);
    }
}

/* On a system without affinity, a thread may run anywhere. */
static bool read_affinity(hwloc_topology_t hwloc, hwloc_cpuset_t allowed)
{
    return hwloc_get_cpubind(hwloc, allowed, HWLOC_CPUBIND_THREAD) == 0 ||
           hwloc_bitmap_copy(allowed, hwloc_topology_get_allowed_cpuset(hwloc)) == 0;
}

static bool read_topology(machine_topology *topology)
{
    if (hwloc_topology_init(&topology->hwloc) != 0) {
        topology->hwloc = NULL;
        return false;
    }
#ifdef WEIR_LINUX
    /* It would run this thread on each core in turn, to learn what Linux has already said. */
    hwloc_topology_set_components(topology->hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
    topology->nodes = hwloc_bitmap_alloc();
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    const bool known = allowed && topology->nodes && hwloc_topology_load(topology->hwloc) == 0 &&
                       read_affinity(topology->hwloc, allowed);
    if (known)
        choose_cores(topology, allowed);
    hwloc_bitmap_free(allowed);
    return known && topology->n_cores > 0;
}

machine_topology *topology_open(void)
{
    machine_topology *topology = mem_alloc(NULL, 1, sizeof *topology);
    if (topology && read_topology(topology))
        return topology;
    topology_close(topology);
    return NULL;
}

void topology_close(machine_topology *topology)
{
    if (!topology)
        return;
    hwloc_bitmap_free(topology->nodes);
    if (topology->hwloc)
        hwloc_topology_destroy(topology->hwloc);
    mem_free(topology);
}

size_t topology_count_cores(const machine_topology *topology)
{
    return topology ? topology->n_cores : 1;
}

size_t topology_count_nodes(const machine_topology *topology)
{
    return topology ? (size_t)hwloc_bitmap_weight(topology->nodes) : 1;
}

/* Any thread may take any tile, and a token's experts are not known beforehand, so no node is the
 * right one for a page. A refusal costs only speed. */
static void interleave(const void *context, void *start, size_t bytes)
{
    const machine_topology *topology = context;
    hwloc_set_area_membind(topology->hwloc, start, bytes, topology->nodes, HWLOC_MEMBIND_INTERLEAVE,
                           HWLOC_MEMBIND_BYNODESET);
}

static bool has_default_policy(const machine_topology *topology)
{
    hwloc_membind_policy_t policy;
    hwloc_nodeset_t nodes = hwloc_bitmap_alloc();
    const bool known =
        nodes && hwloc_get_membind(topology->hwloc, nodes, &policy,
                                   HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) == 0;
    hwloc_bitmap_free(nodes);
    return known && policy == HWLOC_MEMBIND_FIRSTTOUCH;
}

void topology_spread_memory(const machine_topology *topology, mem_budget *budget)
{
    if (topology_count_nodes(topology) > 1 && has_default_policy(topology)) {
        budget->place = interleave;
        budget->place_context = topology;
    }
}
