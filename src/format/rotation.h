/* Rotations that a format's rows were stored under. */
#pragma once

#include <stddef.h>

/* colibri's: fixed sign flips and a Walsh-Hadamard transform, over each power-of-two segment. Each
 * value is a fixed tree of sums, so every back end can give these bits. n is a multiple of 8. */
void rotation_hadamard(float *values, size_t n);
void rotation_hadamard_back(float *values, size_t n); /* its inverse, which is its transpose */
