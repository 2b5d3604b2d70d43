/* What the kernels ask of a Tensix core, for the CPU. See metalium/tensix.h for the meanings. */
#pragma once

#include <cstdint>

#include "backend/tenstorrent/kernels/request.h"

#define CORE_LOCAL static thread_local
#define TRISC_MATH
#define LANEWISE static inline

uint32_t core_index();
uint32_t core_count();
uint8_t *workspace();
void start_read(void *to, card_address from, uint32_t bytes);
void start_write(card_address to, const void *from, uint32_t bytes);
void await_reads();
void await_writes();
request &next_request();
void run_request();

/* The cores take turns, the first one last. */
LANEWISE void start_together(uint32_t)
{
}

LANEWISE void finish_together(uint32_t)
{
}

bool serve_command(uint32_t n);
void run_routine(const request &job);

typedef float floats __attribute__((vector_size(4 * LANES), aligned(16)));
typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(16)));
typedef int32_t integers __attribute__((vector_size(4 * LANES), aligned(16)));

words &unit_register(uint32_t vector);

LANEWISE floats as_floats(words bits)
{
    return (floats)bits;
}

LANEWISE words as_words(floats values)
{
    return (words)values;
}

LANEWISE words read_words(uint32_t vector)
{
    return unit_register(vector);
}

LANEWISE floats read_floats(uint32_t vector)
{
    return as_floats(read_words(vector));
}

LANEWISE void write_floats(uint32_t vector, floats values)
{
    unit_register(vector) = as_words(values);
}

LANEWISE words splat_word(uint32_t value)
{
    return words{} + value;
}

LANEWISE floats splat(float value)
{
    return value - floats{};
}

LANEWISE floats whole_number(words small)
{
    return __builtin_convertvector((integers)small, floats);
}

LANEWISE words shift_left(words bits, int places)
{
    return bits << places;
}

LANEWISE words shift_right(words bits, int places)
{
    return bits >> places;
}

LANEWISE floats fused(floats a, floats b, floats c)
{
    for (int i = 0; i < LANES; i++)
        c[i] = (float)((double)a[i] * b[i] + c[i]);
    return c;
}

LANEWISE floats lesser(floats a, floats b)
{
    return a < b ? a : b;
}

LANEWISE floats greater(floats a, floats b)
{
    return a < b ? b : a;
}

LANEWISE floats with_sign(floats magnitude, words top)
{
    return as_floats((as_words(magnitude) & 0x7fffffff) | (top & 0x80000000));
}

LANEWISE floats sum_of_lanes(uint32_t vector)
{
    floats a = read_floats(vector);
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            a[i] += a[half + i];
    return splat(a[0]);
}
