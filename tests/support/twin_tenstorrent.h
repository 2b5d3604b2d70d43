/* One twin for a whole program: the CPU at the f32 precision, and the Tenstorrent plug-in that
 * WEIR_TEST_TENSTORRENT names, or else the stand-in. Tests whose names start with `slow_` are too
 * much for wolfpine. */
#pragma once

#include "support/twin.h"

const char *tenstorrent_name(void);
twin *tenstorrent_twin(void);

/* Closes the twin, and returns its argument. */
int tenstorrent_finish(int n_failed);

/* The device's floats have a relative RMS error under the bound, which is printed. */
#define REQUIRE_CLOSE(buffer, bound) tenstorrent_compare(buffer, bound, #buffer, __FILE__, __LINE__)
void tenstorrent_compare(twin_buffer buffer, double bound, const char *what, const char *file,
                         int line);

/* Every op meets this, since none rounds to less than f32. */
#define CLOSE 1e-5
