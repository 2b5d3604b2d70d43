# The CPU kernels are compiled once for each set of CPU flags. src/backend/cpu/tiers.c picks among
# the builds at run time, so the program starts on any CPU of its architecture.

set(cpu_folder ${PROJECT_SOURCE_DIR}/src/backend/cpu)
set(portable_kernels portable/products.c portable/rowwise.c)
set(vector_kernels portable/rowwise.c vector/integer.c vector/float.c
                   vector/attention.c)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
# GCC's first scheduling pass, which is off on x86, hoists loads until a register tile spills.
set(neon_flags -march=armv8.2-a+dotprod $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)

# add_kernels(BUILD [VECTORS folder of vector.h] SOURCES ... FLAGS ...) appends to kernel_objects.
function(add_kernels build)
  cmake_parse_arguments(arg "" VECTORS "SOURCES;FLAGS" ${ARGN})
  list(TRANSFORM arg_SOURCES PREPEND ${cpu_folder}/)
  add_library(kernels_${build} OBJECT ${arg_SOURCES})
  target_compile_options(kernels_${build} PRIVATE -DCPU_BUILD=${build} ${arg_FLAGS})
  if(WEIR_SANITIZE AND arg_VECTORS)
    # With a check on each pointer and sum, the unrolled kernels take tens of minutes to compile.
    # Every load and store is still bounds-checked.
    target_compile_options(kernels_${build} PRIVATE -g1 -fno-sanitize-address-use-after-scope
      -fno-sanitize=pointer-overflow,alignment,null,object-size,signed-integer-overflow
      $<$<C_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  elseif(WEIR_SANITIZE_THREADS AND arg_VECTORS) # --cpu-tier portable checks the same accesses
    target_compile_options(kernels_${build} PRIVATE -g0 -fno-sanitize=thread)
  elseif(WEIR_COVERAGE) # atomic counts are too slow for their loops
    target_compile_options(kernels_${build} PRIVATE -fprofile-update=single)
  elseif(WEIR_FUZZ AND arg_VECTORS) # the fuzz targets take the portable tier
    target_compile_options(kernels_${build} PRIVATE -g0 -O0 -fno-sanitize=all)
  elseif(WEIR_FUZZ) # their accesses are checked, but their loops would only mislead the search
    target_compile_options(kernels_${build} PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
  target_include_directories(kernels_${build} PRIVATE ${cpu_folder}/${arg_VECTORS})
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:kernels_${build}> PARENT_SCOPE)
endfunction()

add_kernels(baseline SOURCES ${portable_kernels})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(fma SOURCES ${portable_kernels} FLAGS -mfma)
  add_kernels(avx2 VECTORS avx2 SOURCES ${vector_kernels} FLAGS ${avx2_flags})
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-mavxvnni WEIR_HAS_AVXVNNI) # from GCC 11 and Clang 12
  if(WEIR_HAS_AVXVNNI)
    add_kernels(avxvnni VECTORS avxvnni SOURCES vector/integer.c FLAGS ${avx2_flags} -mavxvnni)
    set_source_files_properties(${cpu_folder}/tiers.c ${PROJECT_SOURCE_DIR}/bench/core_limits.c
                                PROPERTIES COMPILE_DEFINITIONS WEIR_HAS_AVXVNNI)
  endif()
  add_kernels(avx512 VECTORS avx512 SOURCES ${vector_kernels} FLAGS ${avx512_flags})
  add_kernels(avx512vbmi VECTORS avx512 SOURCES vector/integer.c
              FLAGS ${avx512_flags} -mavx512vbmi -DCPU_HAS_VBMI)
  add_kernels(avx512bf16 VECTORS avx512 SOURCES vector/float.c
              FLAGS ${avx512_flags} -mavx512bf16 -DCPU_HAS_BF16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(neon VECTORS neon SOURCES ${vector_kernels} FLAGS ${neon_flags})
endif()
