#include "support/twin_tenstorrent.h"

#include <math.h>

static twin *shared;

const char *tenstorrent_name(void)
{
    const char *name = getenv("WEIR_TEST_TENSTORRENT");
    return name ? name : "tensix";
}

twin *tenstorrent_twin(void)
{
    const backend_limits limits = {.rows = 40,
                                   .columns = 5120,
                                   .ffn_width = 1280,
                                   .heads = 8,
                                   .group = 4,
                                   .head_dim = 256,
                                   .context = 2048,
                                   .deltanet = {2, 6, 256, 256, 5, false},
                                   .n_experts = 1100,
                                   .n_chosen = 3,
                                   .expert_width = 1280};
    if (!shared)
        shared = twin_open(&(twin_options){limits, .exact = true, .device = tenstorrent_name()});
    return shared;
}

int tenstorrent_finish(int n_failed)
{
    if (shared)
        twin_close(shared);
    return n_failed;
}

void tenstorrent_compare(twin_buffer buffer, double bound, const char *what, const char *file,
                         int line)
{
    const float *cpu = twin_read(shared, buffer, TWIN_CPU);
    const float *device = twin_read(shared, buffer, TWIN_DEVICE);
    double errors = 0, sizes = 0;
    for (size_t i = 0; i < buffer.bytes / sizeof *cpu; i++) {
        errors += pow((double)device[i] - cpu[i], 2);
        sizes += pow(cpu[i], 2);
    }
    const double error = sqrt(errors / sizes);
    print_message("%s: relative RMS error %.2g\n", what, error);
    if (!(error < bound))
        testing_fail("the error is past its bound", file, line);
}
