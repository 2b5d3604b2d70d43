/* The matrix instructions: m16n8k32 over bytes and m16n8k16 over floats of 16 bits. Both have 8
 * words along k. */
#include "block.h"

namespace
{

struct operands {
    uint32_t a[16][8]; /* [row][word] */
    uint32_t b[8][8];  /* [column][word] */
};
static_assert(sizeof(operands) <= WARP_TABLE_BYTES);

/* Calls add(i, row of a, column of b) for each of this lane's four outputs. */
template <typename Add> void multiply(const uint32_t *a, const uint32_t *b, call_site site, Add add)
{
    const unsigned row = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    operands &all = *(operands *)warp_table;
    for (unsigned i = 0; i < 4; i++)
        all.a[row + i % 2 * 8][quarter + i / 2 * 4] = a[i];
    for (unsigned i = 0; i < 2; i++)
        all.b[row][quarter + i * 4] = b[i];
    warp_exchange(UINT32_MAX, site);
    for (unsigned i = 0; i < 4; i++)
        add(i, all.a[row + i / 2 * 8], all.b[2 * quarter + i % 2]);
}

} // namespace

void warp_multiply_int8(int32_t c[4], const uint32_t a[4], const uint32_t b[2], call_site site)
{
    multiply(a, b, site, [c](unsigned i, const void *row, const void *column) {
        int32_t sum = 0;
        for (int k = 0; k < 32; k++)
            sum += ((const int8_t *)row)[k] * ((const int8_t *)column)[k];
        c[i] = (int32_t)((uint32_t)c[i] + (uint32_t)sum);
    });
}

void warp_multiply_floats(float c[4], const uint32_t a[4], const uint32_t b[2],
                          float (*widen)(uint16_t), call_site site)
{
    if (grid_architecture() < 80)
        thread_fail("there are no float products before sm_80", site);
    multiply(a, b, site, [c, widen](unsigned i, const void *row, const void *column) {
        double sum = c[i];
        for (int k = 0; k < 16; k++)
            sum += (double)widen(((const uint16_t *)row)[k]) * widen(((const uint16_t *)column)[k]);
        c[i] = (float)sum;
    });
}
