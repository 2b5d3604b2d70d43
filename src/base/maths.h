/* Elementary functions whose bits depend on no C library. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/inline.h"

#define MATHS_LN2 0x1.62e42fefa39efp-1

/* e^x to about one unit in the last place: exactly 1 at 0, and 0 below -87; it stops growing at
 * 88. A NaN stays one. Has no branches, so loops over it vectorise. */
SHARED_INLINE float maths_exp(float x)
{
    const float capped = x > 88 ? 88 : x;
    const float shifted = fmaf(capped, 0x1.715476p0f, 0x1.8p23f); /* low bits: x / ln 2, rounded */
    const float n = shifted - 0x1.8p23f;
    const float r = fmaf(n, -0x1.7f7d1cp-20f, fmaf(n, -0x1.62e4p-1f, capped));
    float series = fmaf(r, 1.0f / 5040, 1.0f / 720);
    series = fmaf(series, r, 1.0f / 120);
    series = fmaf(series, r, 1.0f / 24);
    series = fmaf(series, r, 1.0f / 6);
    series = fmaf(series, r, 0.5f);
    series = fmaf(series, r, 1);
    series = fmaf(series, r, 1);
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    float power_of_two;
    memcpy(&power_of_two, &bits, sizeof bits);
    return x < -87 ? 0 : series * power_of_two;
}

/* For tables, to about 1e-15. The logarithm and the power need a positive, normal `x`. */
SHARED_INLINE double maths_log(double x)
{
    int exponent;
    const double mantissa = frexp(x, &exponent); /* exact, as ldexp is */
    const double z = (2 * mantissa - 1) / (2 * mantissa + 1);
    double series = 0; /* of atanh(z) / z */
    for (int term = 37; term >= 1; term -= 2)
        series = series * z * z + 1.0 / term;
    return 2 * z * series + (exponent - 1) * MATHS_LN2;
}

double maths_power(double x, double exponent); /* the result must be a normal double */
void maths_sincos(double angle, double *sine, double *cosine); /* to 1e-9 while |angle| < 2^25 */
