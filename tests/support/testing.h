/* What the cmocka programs share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/size.h"
#include "weir.h"

/* A test function. cmocka's state is not used. */
#define TEST(name) static void name(void **unused __attribute__((unused)))

/* Runs those that match the first argument, if there is one, and not the second. */
#define RUN_TESTS(tests, argc, argv)                                                               \
    (testing_begin(argc, argv), cmocka_run_group_tests(tests, NULL, NULL))
void testing_begin(int argc, char **argv);

/* Tests run in their program's folder, so that a copy of it works on another machine. */
#define FIXTURES "fixtures"

#define SKIP(reason) (print_message("skipped: %s\n", reason), skip())

/* As cmocka's assertions, but the analyser can see that a failure does not return. */
#define REQUIRE(condition) ((condition) ? (void)0 : testing_fail(#condition, __FILE__, __LINE__))
#define REQUIRE_OK(call, why)                                                                      \
    ((call) == WEIR_OK ? (void)0 : testing_fail((why).message, __FILE__, __LINE__))
_Noreturn void testing_fail(const char *message, const char *file, int line);

/* Zeroed; fails the test if there is none. Release it with free. */
void *testing_alloc(size_t count, size_t size);

uint32_t random_bits(uint64_t *state);
float random_float(uint64_t *state); /* in [-1, 1) */
