/* colibri's integer formats: codes in column order, lowest bits first, with a plane of scales. */
#include <string.h>

#include "format/unpack.h"

void unpack_int8(const uint8_t *block, format_group *groups)
{
    set_group(groups, 1, 1, 1);
    memcpy(groups->values, block, FORMAT_GROUP);
}

void unpack_int4(const uint8_t *block, format_group *groups)
{
    set_group(groups, 1, 1, 1);
    for (int i = 0; i < FORMAT_GROUP; i++)
        groups->values[i] = (int8_t)((block[i / 2] >> 4 * (i % 2) & 15) - 8);
}

static int two_bits(const uint8_t *codes, int column)
{
    return codes[column / 4] >> 2 * (column % 4) & 3;
}

/* 16 bytes hold the low two bits of 64 codes, and 8 bytes their third. */
void unpack_int3(const uint8_t *block, format_group *groups)
{
    set_group(&groups[0], 1, 1, 1);
    set_group(&groups[1], 1, 1, 1);
    for (int i = 0; i < 2 * FORMAT_GROUP; i++)
        groups[i / FORMAT_GROUP].values[i % FORMAT_GROUP] =
            (int8_t)(two_bits(block, i) + 4 * (block[16 + i / 8] >> i % 8 & 1) - 4);
}

void unpack_int2(const uint8_t *block, format_group *groups)
{
    set_group(groups, 1, 1, 1);
    for (int i = 0; i < FORMAT_GROUP; i++)
        groups->values[i] = (int8_t)(two_bits(block, i) - 2);
}
