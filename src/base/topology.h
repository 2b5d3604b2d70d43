/* The cores that the process may use, and the memory beside them. */
#pragma once

#include "base/mem.h"

typedef struct machine_topology machine_topology;

/* As the calling thread's affinity allows. NULL if it cannot be read, which the functions below
 * take as one core and one node. */
machine_topology *topology_open(void);
void topology_close(machine_topology *topology);

/* Physical cores, but for those so slow that the others would wait for them. At least 1. */
size_t topology_count_cores(const machine_topology *topology);

/* The NUMA nodes nearest to those cores. */
size_t topology_count_nodes(const machine_topology *topology);

/* Where there are several, has the budget interleave its large blocks over them, unless the process
 * was given a memory policy. The topology must then stay open while the budget allocates. */
void topology_spread_memory(const machine_topology *topology, mem_budget *budget);
