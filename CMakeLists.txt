cmake_minimum_required(VERSION 3.19)
project(weir VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "inference engine for language models larger than memory")

option(WEIR_TESTS "Build the tests" OFF)
option(WEIR_WERROR "Treat warnings as errors" OFF)
option(WEIR_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(WEIR_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(WEIR_COVERAGE "Count the lines of C that run, for gcov" OFF)
option(WEIR_FUZZ "Build the libFuzzer targets; needs clang" OFF)
option(WEIR_POSIX_ONLY "Build the fallbacks in place of what only Linux has" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The compiler may not fuse or reorder float operations: every rounding is part of a kernel's
# specification. The other two flags change no value, and let it vectorise selects and roots.
set(float_flags -ffp-contract=off -fno-trapping-math -fno-math-errno)
set(warnings -Wall -Wextra -Wshadow -Wvla $<$<BOOL:${WEIR_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${float_flags};${warnings}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64") # as on x86-64
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fsigned-char>)
endif()
add_compile_definitions(_GNU_SOURCE WEIR_VERSION="${PROJECT_VERSION}")
if(WEIR_SANITIZE)
  add_compile_options(-g -O2 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
elseif(WEIR_SANITIZE_THREADS)
  add_compile_options(-g -O1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(WEIR_COVERAGE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:--coverage;-O1;-fprofile-update=atomic>")
  add_link_options(--coverage -Wl,--exclude-libs,libgcov.a)
elseif(WEIR_FUZZ)
  add_compile_options(-g1 -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
include_directories(include src)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARY_DEPS REQUIRED IMPORTED_TARGET json-c libpcre2-8 libutf8proc libxxhash
                  hwloc>=2.4)
pkg_check_modules(PROGRAM_DEPS REQUIRED IMPORTED_TARGET libcurl libcrypto libedit
                  libmicrohttpd>=0.9.71)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT WEIR_POSIX_ONLY)
  add_compile_definitions(WEIR_LINUX) # which only src/base may test
  pkg_check_modules(URING IMPORTED_TARGET liburing)
endif()

include(cmake/kernels.cmake)
include(cmake/plugin.cmake)
include(cmake/cuda.cmake)
include(cmake/tenstorrent.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/backend/") # kernels and plug-ins are built apart
file(GLOB backend_sources CONFIGURE_DEPENDS src/backend/*.c src/backend/cpu/*.c)
list(APPEND library_sources ${backend_sources})
add_library(weir_objects OBJECT ${library_sources})
target_link_libraries(weir_objects PUBLIC PkgConfig::LIBRARY_DEPS Threads::Threads m
                                          ${CMAKE_DL_LIBS})
if(TARGET PkgConfig::URING)
  target_compile_definitions(weir_objects PRIVATE WEIR_HAS_URING)
  target_link_libraries(weir_objects PUBLIC PkgConfig::URING)
endif()

add_library(weir_static STATIC ${kernel_objects})
add_library(weir_shared SHARED ${kernel_objects})
target_link_libraries(weir_static PUBLIC weir_objects)
target_link_libraries(weir_shared PRIVATE weir_objects)
set_target_properties(weir_static weir_shared PROPERTIES OUTPUT_NAME weir)
set_target_properties(weir_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})

file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS app/*.c)
list(FILTER program_sources EXCLUDE REGEX "/app/cli/main.c$")
add_library(weir_program STATIC ${program_sources})
target_include_directories(weir_program PUBLIC app)
target_link_libraries(weir_program PUBLIC weir_static PkgConfig::PROGRAM_DEPS)
add_executable(weir app/cli/main.c)
target_link_libraries(weir PRIVATE weir_program)

file(GLOB page_files CONFIGURE_DEPENDS app/web/page/*)
add_custom_command(OUTPUT web_files.c DEPENDS ${page_files} cmake/embed_page.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/app/web/page
                           -DOUTPUT=web_files.c -P ${PROJECT_SOURCE_DIR}/cmake/embed_page.cmake)
target_sources(weir_program PRIVATE ${PROJECT_BINARY_DIR}/web_files.c)

add_executable(weir_example examples/ask.c)
set_target_properties(weir_example PROPERTIES OUTPUT_NAME ask)
target_link_libraries(weir_example PRIVATE weir_shared)

include(cmake/install.cmake)
include(cmake/package.cmake)

if(WEIR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(WEIR_TESTS OR WEIR_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

add_executable(bench_kernels EXCLUDE_FROM_ALL bench/kernels.c bench/core_limits.c)
target_link_libraries(bench_kernels PRIVATE weir_static)
add_executable(bench_mixers EXCLUDE_FROM_ALL bench/mixers.c bench/core_limits.c)
target_link_libraries(bench_mixers PRIVATE weir_static)
add_executable(bench_replay EXCLUDE_FROM_ALL bench/replay.c)
target_link_libraries(bench_replay PRIVATE weir_static)
if(WEIR_TESTS) # it reaches inside the store, so a test runs it
  set_target_properties(bench_replay PROPERTIES EXCLUDE_FROM_ALL OFF)
endif()
add_executable(bench_limits EXCLUDE_FROM_ALL bench/limits.c)
target_compile_options(bench_limits PRIVATE -O2) # its loops must stay in registers in any build
target_link_libraries(bench_limits PRIVATE Threads::Threads)
