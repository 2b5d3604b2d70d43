#include "format/rotation.h"

#include <math.h>

#include "base/size.h"
#include "format/scalar.h"

enum { LONGEST_SEGMENT = 32768, SIGN_SEED = 417 };

/* The signs are the top bytes of xorshift64*, lowest bit first. */
static void flip_signs(float *values, size_t n)
{
    uint64_t state = SIGN_SEED + n;
    for (size_t at = 0; at < n; at += 8) {
        state ^= state >> 12;
        state ^= state << 25;
        state ^= state >> 27;
        const uint32_t signs = (uint32_t)(state * UINT64_C(2685821657736338717) >> 56);
        for (size_t i = 0; i < 8; i++)
            values[at + i] = float_from_bits(float_bits(values[at + i]) ^ signs >> i << 31);
    }
}

static inline void butterflies(float *values, size_t n, size_t distance)
{
    for (size_t at = 0; at < n; at += 2 * distance) {
        float *restrict low = values + at, *restrict high = low + distance;
        for (size_t i = 0; i < distance; i++) {
            const float a = low[i], b = high[i];
            low[i] = a + b;
            high[i] = a - b;
        }
    }
}

/* Its own inverse, as flip_signs is. */
static void mix_segment(float *values, size_t n)
{
    butterflies(values, n, 1); /* as constants, the short distances vectorise too */
    butterflies(values, n, 2);
    for (size_t distance = 4; distance < n; distance *= 2)
        butterflies(values, n, distance);
    const float scale = 1 / sqrtf((float)n);
    for (size_t i = 0; i < n; i++)
        values[i] *= scale;
}

/* A segment is as long as the lowest set bit of what remains. */
void rotation_hadamard(float *values, size_t n)
{
    for (size_t length; n > 0; values += length, n -= length) {
        length = size_min(n & -n, LONGEST_SEGMENT);
        flip_signs(values, length);
        mix_segment(values, length);
    }
}

void rotation_hadamard_back(float *values, size_t n)
{
    for (size_t length; n > 0; values += length, n -= length) {
        length = size_min(n & -n, LONGEST_SEGMENT);
        mix_segment(values, length);
        flip_signs(values, length);
    }
}
