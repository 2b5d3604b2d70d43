/* Each integer format's block layout, as a function from one stored block to its groups. */
#pragma once

#include "format/format.h"

void unpack_q8_0(const uint8_t *block, format_group *groups);
void unpack_q4_0(const uint8_t *block, format_group *groups);
void unpack_q5_0(const uint8_t *block, format_group *groups);
void unpack_q4_k(const uint8_t *block, format_group *groups);
void unpack_q5_k(const uint8_t *block, format_group *groups);
void unpack_q6_k(const uint8_t *block, format_group *groups);

/* In unpack_codes.c. */
void unpack_q4_1(const uint8_t *block, format_group *groups);
void unpack_q5_1(const uint8_t *block, format_group *groups);
void unpack_q2_k(const uint8_t *block, format_group *groups);
void unpack_q3_k(const uint8_t *block, format_group *groups);
void unpack_mxfp4(const uint8_t *block, format_group *groups);
void unpack_iq4_nl(const uint8_t *block, format_group *groups);
void unpack_iq4_xs(const uint8_t *block, format_group *groups);

/* In unpack_grids.c. */
void unpack_iq3_s(const uint8_t *block, format_group *groups);
void unpack_iq3_xxs(const uint8_t *block, format_group *groups);
void unpack_iq2_s(const uint8_t *block, format_group *groups);
void unpack_iq2_xs(const uint8_t *block, format_group *groups);
void unpack_iq2_xxs(const uint8_t *block, format_group *groups);
void unpack_iq1_s(const uint8_t *block, format_group *groups);
void unpack_iq1_m(const uint8_t *block, format_group *groups);
void unpack_e8(const uint8_t *block, format_group *groups);

/* In unpack_plain.c. */
void unpack_int8(const uint8_t *block, format_group *groups);
void unpack_int4(const uint8_t *block, format_group *groups);
void unpack_int3(const uint8_t *block, format_group *groups);
void unpack_int2(const uint8_t *block, format_group *groups);

static inline void set_group(format_group *group, float scale, int first, int second)
{
    group->multiplier[0] = (int8_t)first;
    group->multiplier[1] = (int8_t)second;
    group->minimum[0] = group->minimum[1] = 0;
    group->scale = scale;
    group->offset = 0;
}

/* Byte i holds column i in its low nibble and column i + 16 in its high one. */
static inline void split_nibbles(const uint8_t *restrict bytes, int8_t *restrict values)
{
    for (int i = 0; i < 16; i++) {
        values[i] = (int8_t)(bytes[i] & 15);
        values[i + 16] = (int8_t)(bytes[i] >> 4);
    }
}
