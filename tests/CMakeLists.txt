# test_NAME.c is a cmocka program, and any other C file outside support/ and fuzz/ a driver that a
# Python test runs. Each becomes tests/NAME in the build folder. pytest runs them all; so does ctest
# the former.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC weir_static PkgConfig::CMOCKA)

# These calls go to support/shortage.c, which can refuse them.
set(wrapped posix_memalign calloc free mmap munmap pthread_create pthread_join fopen fdopen opendir
            scandir newlocale)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(test_support INTERFACE ${wrapped} LINKER:--undefined=shortage_begin)

file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fixtures ${CMAKE_CURRENT_BINARY_DIR}/fixtures SYMBOLIC)

if(NOT CMAKE_CROSSCOMPILING) # it would need a C++ cross compiler
  add_subdirectory(backend/emulated_cuda)
  add_subdirectory(backend/tensix)
endif()

# What scripts/test-device.sh runs on a card.
add_custom_target(device_suite)
add_dependencies(device_suite weir)
if(TARGET weir-cuda)
  add_dependencies(device_suite weir-cuda)
endif()

file(GLOB program_sources CONFIGURE_DEPENDS */*.c)
list(FILTER program_sources EXCLUDE REGEX "/(support|fuzz)/[^/]*$")
foreach(source ${program_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  if(source MATCHES "/server/[^/]*$")
    target_link_libraries(${name} PRIVATE weir_program)
  endif()
  if(name MATCHES "^test_")
    add_test(NAME ${name} COMMAND ${name})
  endif()
  if(name MATCHES "^test_card_" AND TARGET weir-emulated)
    add_dependencies(${name} weir-emulated)
    add_dependencies(device_suite ${name})
  endif()
  if(name MATCHES "^test_tt_" AND TARGET weir-tensix)
    add_dependencies(${name} weir-tensix)
    add_dependencies(tenstorrent_suite ${name})
  endif()
endforeach()

# bench/card_NAME.c times ops on a device, and becomes tests/bench_card_NAME.
file(GLOB card_benches CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/card_*.c)
foreach(source ${card_benches})
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE test_support)
  add_dependencies(device_suite bench_${name})
endforeach()

# The AVX-512 and AVX-VNNI kernels once more, through SIMDe, so that any AVX2 machine can test their
# bits.
if(TARGET kernels_avx512)
  set(kernel_objects)
  set(flags ${avx2_flags} -O1 -Wno-psabi -isystem ${CMAKE_CURRENT_SOURCE_DIR}/backend/emulated)
  add_kernels(emulated VECTORS avx512
              SOURCES vector/integer.c vector/float.c vector/attention.c
              FLAGS ${flags})
  add_kernels(emulatedvbmi VECTORS avx512 SOURCES vector/integer.c FLAGS ${flags} -DCPU_HAS_VBMI)
  add_kernels(emulatedbf16 VECTORS avx512 SOURCES vector/float.c FLAGS ${flags} -DCPU_HAS_BF16)
  add_kernels(emulatedvnni VECTORS avxvnni SOURCES vector/integer.c FLAGS ${flags})
  target_sources(test_kernels PRIVATE ${kernel_objects})
  set_target_properties(kernels_emulated kernels_emulatedvbmi kernels_emulatedbf16
                        kernels_emulatedvnni PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
