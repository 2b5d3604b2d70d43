#include "base/maths.h"

static double nearest_integer(double x)
{
    return x + 0x1.8p52 - 0x1.8p52;
}

double maths_power(double x, double exponent)
{
    const double logarithm = exponent * maths_log(x);
    const double n = nearest_integer(logarithm / MATHS_LN2), r = logarithm - n * MATHS_LN2;
    double series = 1;
    for (int term = 15; term >= 1; term--)
        series = 1 + series * r / term;
    return ldexp(series, (int)n);
}

void maths_sincos(double angle, double *sine, double *cosine)
{
    /* pi / 2 in two parts; the first has few enough bits that its product with n is exact. */
    const double n = nearest_integer(angle * 0x1.45f306dc9c883p-1);
    const double r = angle - n * 0x1.921fb54p0 - n * 0x1.10b4611a62633p-30;
    double s = 1, c = 1;
#pragma GCC unroll 7
    for (int term = 14; term >= 2; term -= 2) {
        s = 1 - s * (r * r * (1.0 / (term * (term + 1))));
        c = 1 - c * (r * r * (1.0 / (term * (term - 1))));
    }
    s *= r;
    const double circle[4] = {s, c, -s, -c};
    const uint64_t quadrant = (uint64_t)(int64_t)n;
    *sine = circle[quadrant % 4];
    *cosine = circle[(quadrant + 1) % 4];
}
