/* What the kernels' headers share. They are read as C by the host's files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "backend/numerics.h"

/* Launches are compared byte for byte, so the structs between these two may have no padding. */
#ifdef __cplusplus
#define ARGUMENTS_BEGIN extern "C" {
#define ARGUMENTS_END }
#else
#define ARGUMENTS_BEGIN _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wpadded\"")
#define ARGUMENTS_END _Pragma("GCC diagnostic pop")
#endif

ARGUMENTS_BEGIN

/* backend_row, backend_choice and backend_ref, as kernels see them. */
typedef struct {
    uint8_t *const *pages;
    int32_t position, in_batch;
    const uint8_t *state_before;
    uint8_t *state_after;
} card_row;

typedef struct {
    int32_t index;
    float weight;
} card_choice;

typedef struct {
    const uint8_t *buffer;
    size_t offset;
} card_ref;

/* The tables of format/grids.h. */
typedef struct {
    uint64_t iq1[2048], iq2_s[1024], iq2_xs[512], iq2_xxs[256];
    uint32_t iq3_s[512], iq3_xxs[256];
    int8_t iq4[16], fp4[16];
} card_codebooks;

ARGUMENTS_END
