/* The codebooks of the IQ formats and MXFP4. A grid's entry holds one byte for each of 8 or 4
 * columns, the first column lowest. The values are ggml's (MIT, copyright the ggml authors). */
#pragma once

#include <stdint.h>

/* What a nibble stands for. MXFP4's are twice each e2m1 value. */
extern const int8_t levels_iq4[16];
extern const int8_t levels_fp4[16];

/* Magnitudes, none of them zero. */
extern const uint32_t grid_iq3_s[512];
extern const uint32_t grid_iq3_xxs[256];
extern const uint64_t grid_iq2_s[1024];
extern const uint64_t grid_iq2_xs[512];
extern const uint64_t grid_iq2_xxs[256];

/* 0, 1 and 2 stand for -1, 0 and 1. */
extern const uint64_t grid_iq1[2048];
