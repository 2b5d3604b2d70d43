/* Each integer format's block layout, as a function from one stored block to its groups. */
#pragma once

#include "format/format.h"

void unpack_q8_0(const uint8_t *block, format_group *groups);
void unpack_q4_0(const uint8_t *block, format_group *groups);
void unpack_q5_0(const uint8_t *block, format_group *groups);
void unpack_q4_k(const uint8_t *block, format_group *groups);
void unpack_q5_k(const uint8_t *block, format_group *groups);
void unpack_q6_k(const uint8_t *block, format_group *groups);
