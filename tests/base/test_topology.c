/* hwloc's own variables put a made-up machine in place of this one. */
#include <linux/mempolicy.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/topology.h"
#include "engine/model.h"
#include "support/testing.h"

#define TWO_SMALL_NODES "pack:2 [numa] core:1 pu:1"

static void assert_counts(const char *variable, const char *value, size_t n_cores, size_t n_nodes)
{
    setenv(variable, value, true);
    machine_topology *topology = topology_open();
    unsetenv(variable);
    REQUIRE(topology);
    assert_int_equal(topology_count_cores(topology), n_cores);
    assert_int_equal(topology_count_nodes(topology), n_nodes);
    topology_close(topology);
}

TEST(cores_and_their_nearest_nodes_are_counted)
{
    assert_counts("HWLOC_SYNTHETIC", "pack:1 l3:1 core:8 pu:2", 8, 1);
    assert_counts("HWLOC_SYNTHETIC", "pack:2 [numa] l3:1 core:32 pu:2", 64, 2);
    assert_counts("HWLOC_SYNTHETIC", "pack:2 group:4 [numa] l3:2 core:4 pu:2", 64, 8);
    /* Far memory, in each package or for the whole machine. */
    assert_counts("HWLOC_SYNTHETIC", "pack:2 [numa] [numa] core:4 pu:1", 8, 2);
    assert_counts("HWLOC_SYNTHETIC", "[numa] pack:2 [numa] core:4 pu:1", 8, 2);
    assert_counts("HWLOC_SYNTHETIC", "pu:6", 6, 1);
}

static void assert_cores_in_xml(const char *xml, size_t n_cores)
{
    char path[] = "topology-XXXXXX";
    const int file = mkstemp(path);
    REQUIRE(file >= 0 && write(file, xml, strlen(xml)) == (ssize_t)strlen(xml));
    close(file);
    assert_counts("HWLOC_XMLFILE", path, n_cores, 1);
    unlink(path);
}

#define SETS(cpus)                                                                                 \
    " cpuset=\"" cpus "\" complete_cpuset=\"" cpus "\" nodeset=\"0x1\" complete_nodeset=\"0x1\""
#define CORE(index, cpus)                                                                          \
    "<object type=\"Core\"" SETS(cpus) "><object type=\"PU\" os_index=\"" index                    \
                                       "\"" SETS(cpus) "/></object>"
#define MACHINE(cores, kinds)                                                                      \
    "<?xml version=\"1.0\"?>\n<topology version=\"2.0\"><object type=\"Machine\"" SETS(            \
        "0x7") ">"                                                                                 \
               "<object type=\"NUMANode\" os_index=\"0\"" SETS("0x7") "/>" cores "</object>" kinds \
                                                                      "</topology>"
#define KIND(cpus, capacity)                                                                       \
    "<cpukind cpuset=\"" cpus "\"><info name=\"LinuxCapacity\" value=\"" capacity "\"/></cpukind>"
#define L3(cpus, cores)                                                                            \
    "<object type=\"L3Cache\" depth=\"3\" cache_type=\"0\"" SETS(cpus) ">" cores "</object>"
#define TWO_CORES CORE("0", "0x1") CORE("1", "0x2")
#define THIRD_CORE CORE("2", "0x4")

TEST(only_very_slow_cores_are_left_out)
{
    assert_cores_in_xml(MACHINE(TWO_CORES THIRD_CORE, KIND("0x3", "1024") KIND("0x4", "640")), 3);
    assert_cores_in_xml(MACHINE(TWO_CORES THIRD_CORE, KIND("0x3", "1024") KIND("0x4", "400")), 2);
    assert_cores_in_xml(MACHINE(L3("0x7", TWO_CORES THIRD_CORE), ""), 3);
    assert_cores_in_xml(MACHINE(L3("0x3", TWO_CORES) THIRD_CORE, ""), 2);
}

/* With this, hwloc makes real system calls for the made-up machine. Linux ignores absent nodes. */
static void pose_as(const char *machine)
{
    setenv("HWLOC_SYNTHETIC", machine, true);
    setenv("HWLOC_THISSYSTEM", "1", true);
}

static void stop_posing(void)
{
    unsetenv("HWLOC_SYNTHETIC");
    unsetenv("HWLOC_THISSYSTEM");
}

static cpu_set_t require_two_cpus(void)
{
    cpu_set_t cpus;
    REQUIRE(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
    if (!CPU_ISSET(0, &cpus) || !CPU_ISSET(1, &cpus))
        SKIP("CPUs 0 and 1 are not both allowed");
    return cpus;
}

TEST(affinity_leaves_out_cores_and_their_nodes)
{
    const cpu_set_t before = require_two_cpus();
    cpu_set_t one = {0};
    CPU_SET(1, &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    pose_as(TWO_SMALL_NODES);
    machine_topology *topology = topology_open();
    stop_posing();
    REQUIRE(sched_setaffinity(0, sizeof before, &before) == 0);
    REQUIRE(topology && topology_count_cores(topology) == 1 && topology_count_nodes(topology) == 1);
    topology_close(topology);
}

/* The kernel's policy for a large block, and for a run of slots, from an open model's budget. */
static void assert_policy_of_a_model(const char *machine, int expected)
{
    pose_as(machine);
    weir_model *model;
    weir_error why;
    weir_options options = WEIR_OPTIONS_INIT;
    options.device = "cpu";
    REQUIRE_OK(weir_model_open(FIXTURES "/models/llama", &options, &model, &why), why);
    stop_posing();
    void *blocks[3] = {mem_alloc(&model->budget, 4, MIB)};
    REQUIRE(blocks[0] && mem_alloc_spare_run(&model->budget, MIB, 2, blocks + 1));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        int policy;
        REQUIRE(syscall(SYS_get_mempolicy, &policy, NULL, 0, blocks[i], MPOL_F_ADDR) == 0);
        assert_int_equal(policy, expected);
        mem_free(blocks[i]);
    }
    weir_model_close(model);
}

TEST(large_blocks_are_interleaved_over_several_nodes)
{
#ifdef __SANITIZE_ADDRESS__
    SKIP("under the sanitizer no block is mapped");
#endif
    require_two_cpus();
    int policy;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0) != 0 || policy != MPOL_DEFAULT)
        SKIP("memory policies are not allowed, or one is set");
    assert_policy_of_a_model("pack:2 core:1 pu:1", MPOL_DEFAULT);
    assert_policy_of_a_model(TWO_SMALL_NODES, MPOL_INTERLEAVE);

    const unsigned long first_node = 1;
    REQUIRE(syscall(SYS_set_mempolicy, MPOL_BIND, &first_node, 2) == 0);
    assert_policy_of_a_model(TWO_SMALL_NODES, MPOL_DEFAULT); /* which defers to the process's */
    REQUIRE(syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0) == 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cores_and_their_nearest_nodes_are_counted),
        cmocka_unit_test(only_very_slow_cores_are_left_out),
        cmocka_unit_test(affinity_leaves_out_cores_and_their_nodes),
        cmocka_unit_test(large_blocks_are_interleaved_over_several_nodes),
    };
    return RUN_TESTS(tests, argc, argv);
}
