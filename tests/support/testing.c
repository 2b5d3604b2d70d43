#include "support/testing.h"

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
