/* What the fuzz targets share. FIXTURES is the path of tests/fixtures. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* libFuzzer calls these; the first is optional. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Makes a broken invariant a finding. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* A scratch folder of this process, which is removed at its exit. */
const char *fuzz_folder(void);

/* Replaces a file in that folder. Returns its path, which holds until the next call. */
const char *fuzz_write(const char *name, const void *data, size_t size);
