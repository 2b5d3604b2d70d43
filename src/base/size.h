/* Arithmetic on counts, and sizes as people write them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

static inline size_t size_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t size_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t size_divide_up(size_t n, size_t unit)
{
    return (n + unit - 1) / unit;
}

static inline size_t size_round_up(size_t n, size_t unit)
{
    return size_divide_up(n, unit) * unit;
}

typedef struct {
    char text[24];
} size_text;

/* "1.5 GiB". The result lives to the end of the expression: size_format(n).text. */
size_text size_format(uint64_t bytes);

/* Reads "12G", "1.5GiB", "800m" or plain bytes, in powers of 1024. */
bool size_parse(const char *text, uint64_t *bytes);
