# The CUDA plug-in, libweir-cuda.so, where there is nvcc. tests/backend/emulated_cuda builds the
# same sources for the CPU.

option(WEIR_CUDA "Build the CUDA plug-in if nvcc is found" ON)
set(WEIR_CUDA_ARCHITECTURES "" CACHE STRING
    "As CUDA_ARCHITECTURES, such as 86 or 75-virtual; empty for all from sm_75 to sm_120")

set(cuda_folder ${PROJECT_SOURCE_DIR}/src/backend/cuda)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${cuda_folder}/*.c)
file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS ${cuda_folder}/kernels/*.cu)
foreach(borrowed base/mem.c base/size.c base/status.c format/grids.c)
  list(APPEND cuda_host_sources ${PROJECT_SOURCE_DIR}/src/${borrowed})
endforeach()

# add_plugin(NAME sources...) makes the target weir-NAME.
function(add_plugin name)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/plugin.map)
  add_library(weir-${name} MODULE ${cuda_host_sources} ${ARGN})
  set_target_properties(weir-${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                                LINK_DEPENDS ${exports})
  target_link_options(weir-${name} PRIVATE -Wl,--version-script=${exports} -Wl,--as-needed)
  target_link_libraries(weir-${name} PRIVATE Threads::Threads m)
endfunction()

# Code for one architecture runs on the later ones of its generation. Cards of any other generation
# compile the newest PTX.
function(default_architectures out)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE supported)
  foreach(architecture 75 80 90 100 120)
    if(supported MATCHES "sm_${architecture}\n")
      list(APPEND chosen ${architecture}-real)
      set(newest ${architecture})
    endif()
  endforeach()
  set(${out} ${chosen} ${newest}-virtual PARENT_SCOPE)
endfunction()

if(NOT WEIR_CUDA OR WEIR_SANITIZE)
  return()
endif()
find_program(WEIR_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
if(NOT WEIR_NVCC)
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${WEIR_NVCC})
endif()
set(CMAKE_CUDA_ARCHITECTURES ${WEIR_CUDA_ARCHITECTURES})
if(NOT CMAKE_CUDA_ARCHITECTURES)
  default_architectures(CMAKE_CUDA_ARCHITECTURES)
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

file(GLOB nvidia_sources CONFIGURE_DEPENDS ${cuda_folder}/nvidia/*.c)
add_plugin(cuda ${nvidia_sources} ${cuda_kernel_sources})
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
