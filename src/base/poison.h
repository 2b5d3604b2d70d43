/* Lets AddressSanitizer see the edges of pieces that are carved from one block. */
#pragma once

#ifdef __has_feature /* Clang's way to say so; GCC defines the macro itself */
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__ 1 /* NOLINT(bugprone-reserved-identifier) */
#endif
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif
