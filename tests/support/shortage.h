/* Makes the system run short. The linker sends every test program's own requests for memory,
 * mappings, threads, streams and folder listings through here (see tests/CMakeLists.txt). Those
 * that a shared library makes for itself do not pass; PCRE2's do, since it is given a budget. */
#pragma once

#include <stdbool.h>

/* Refuses the nth request from now, counted from 1 over all threads, and if `lasting` every later
 * one too. That includes the test's own, such as testing_alloc. */
void shortage_begin(long nth, bool lasting);

/* Returns how many were refused. None means that the work makes fewer than `nth`. */
long shortage_end(void);

typedef struct {
    long blocks, mapped_bytes, threads, descriptors;
} shortage_holdings;

/* What the process holds. Blocks are counted from the first call on. */
shortage_holdings shortage_count(void);

/* Fails the test unless it holds the same again. */
void shortage_require_no_leak(shortage_holdings before);
