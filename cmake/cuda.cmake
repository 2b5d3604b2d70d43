# The CUDA plug-in, libweir-cuda.so, where there is nvcc. tests/backend/emulated_cuda builds the
# same sources for the CPU.

option(WEIR_CUDA "Build the CUDA plug-in if nvcc is found" ON)
set(WEIR_CUDA_ARCHITECTURES all CACHE STRING
    "all (sm_75 to sm_120), native (this machine's cards), or a list such as 86-real;75-virtual")

set(cuda_folder ${PROJECT_SOURCE_DIR}/src/backend/cuda)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${cuda_folder}/*.c)
file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS ${cuda_folder}/kernels/*.cu)
list(APPEND cuda_host_sources ${PROJECT_SOURCE_DIR}/src/format/grids.c)

# Code for one architecture runs on the later ones of its generation. A card that is newer than
# nvcc compiles the newest PTX. Gives nothing for "native" on a machine without a usable card.
function(choose_architectures out wanted)
  execute_process(COMMAND ${WEIR_NVCC} --list-gpu-code OUTPUT_VARIABLE supported ERROR_QUIET)
  set(chosen)
  foreach(architecture 75 80 90 100 120)
    if(supported MATCHES "sm_${architecture}\n")
      list(APPEND chosen ${architecture}-real)
      set(ptx ${architecture}-virtual)
    endif()
  endforeach()
  list(APPEND chosen ${ptx})
  if(wanted STREQUAL "native")
    set(chosen)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE cards RESULT_VARIABLE failed ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
    string(REPLACE "." "" cards "${cards}")
    foreach(card ${cards})
      if(failed OR card LESS 75)
        continue()
      elseif(supported MATCHES "sm_${card}\n")
        list(APPEND chosen ${card}-real)
      else()
        list(APPEND chosen ${ptx})
      endif()
    endforeach()
    list(REMOVE_DUPLICATES chosen)
  elseif(wanted AND NOT wanted STREQUAL "all")
    set(chosen ${wanted})
  endif()
  set(${out} "${chosen}" PARENT_SCOPE)
endfunction()

if(NOT WEIR_CUDA OR WEIR_SANITIZE OR WEIR_FUZZ)
  return()
endif()
find_program(WEIR_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
if(NOT WEIR_NVCC)
  return()
endif()
choose_architectures(CMAKE_CUDA_ARCHITECTURES "${WEIR_CUDA_ARCHITECTURES}")
if(NOT CMAKE_CUDA_ARCHITECTURES)
  return()
endif()

# A toolkit that is too old, or that refuses the host's compiler, costs only the plug-in.
include(CheckLanguage)
execute_process(COMMAND ${WEIR_NVCC} --version OUTPUT_VARIABLE nvcc_version)
if(nvcc_version MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
  set(ENV{CUDACXX} ${WEIR_NVCC})
  check_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)
  message(WARNING "Building without the CUDA plug-in: ${WEIR_NVCC} is older than CUDA 12, or "
                  "cannot compile with this machine's g++.")
  return()
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

file(GLOB nvidia_sources CONFIGURE_DEPENDS ${cuda_folder}/nvidia/*.c)
add_plugin(cuda ${cuda_host_sources} ${nvidia_sources} ${cuda_kernel_sources})
set_target_properties(weir-cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
                                           CUDA_RUNTIME_LIBRARY None LINKER_LANGUAGE C)
target_include_directories(weir-cuda PRIVATE ${cuda_folder}/nvidia)
target_link_libraries(weir-cuda PRIVATE CUDA::cudart_static)

# As on the CPU, nothing is fused unless the source says so, and denormals are flushed.
set(nvcc_flags --fmad=false --ftz=true --prec-div=true --prec-sqrt=true -Xfatbin=-compress-all
               -Xptxas=--warn-on-spills
               -Xcompiler=-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics)
if(WEIR_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings -Xptxas=--warning-as-error -Xcompiler=-Werror)
endif()
target_compile_options(weir-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
