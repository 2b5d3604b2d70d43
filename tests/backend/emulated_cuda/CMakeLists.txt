# libweir-emulated.so: the CUDA plug-in's own sources, over a driver that runs kernels on the CPU.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

include(CheckCSourceRuns)
check_c_source_runs([[int main(void) { return !__builtin_cpu_supports("avx2"); }]] HOST_HAS_AVX2)
add_compile_options(-fno-strict-aliasing -g1 "$<$<BOOL:${HOST_HAS_AVX2}>:${avx2_flags}>")

# These touch no memory of a kernel's that was not checked already, and take most of the time.
add_library(emulated_threads OBJECT block.cpp fibre.cpp matrix.cpp)
target_compile_options(emulated_threads PRIVATE -O3 -fno-sanitize=all)
target_compile_definitions(emulated_threads PRIVATE $<$<BOOL:${WEIR_SANITIZE}>:EMULATION_HAS_ASAN>)

# A card faults on a misaligned access, so every build checks for one.
set(kernel_flags -O1 -Wno-unknown-pragmas -fsanitize=alignment -fno-sanitize-recover=all)
add_link_options(-fsanitize=alignment)

add_library(emulated_kernels OBJECT ${cuda_kernel_sources})
set_source_files_properties(${cuda_kernel_sources} PROPERTIES LANGUAGE CXX)
target_include_directories(emulated_kernels PRIVATE .)
target_compile_options(emulated_kernels PRIVATE -xc++ ${kernel_flags})

add_plugin(emulated ${cuda_host_sources} driver.cpp)
target_link_libraries(weir-emulated PRIVATE emulated_threads emulated_kernels)

add_executable(sample_kernels sample_kernels.cpp)
set_target_properties(sample_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_options(sample_kernels PRIVATE ${kernel_flags})
target_link_libraries(sample_kernels PRIVATE emulated_threads)
