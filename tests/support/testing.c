#include "support/testing.h"

#include <libgen.h>
#include <unistd.h>

void testing_begin(int argc, char **argv)
{
    char program[4096] = "";
    REQUIRE(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    REQUIRE(chdir(dirname(program)) == 0);
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    cmocka_set_skip_filter(argc > 2 ? argv[2] : NULL);
}

void testing_fail(const char *message, const char *file, int line)
{
    print_error("%s\n", message);
    _fail(file, line);
    abort();
}

void *testing_alloc(size_t count, size_t size)
{
    void *block = calloc(size_max(count, 1), size);
    REQUIRE(block);
    return block;
}

uint32_t random_bits(uint64_t *state)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(*state >> 32);
}

float random_float(uint64_t *state)
{
    return (float)(random_bits(state) >> 8) * 0x1p-23f - 1;
}
