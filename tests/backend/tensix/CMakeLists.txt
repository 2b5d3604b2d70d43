# libweir-tensix.so: the Tenstorrent plug-in's own host code and kernels, over plain C++ in place of
# Metalium. It tests their logic with no SDK, and says nothing about a card.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

add_plugin(tensix ${tenstorrent_host_sources} card.cpp ${tenstorrent_folder}/kernels/controller.cpp
           ${tenstorrent_folder}/kernels/unit.cpp)
target_include_directories(weir-tensix PRIVATE .)
target_compile_options(weir-tensix PRIVATE -O2 -Wno-psabi)

# What `make test-tenstorrent` runs.
add_custom_target(tenstorrent_suite)
add_dependencies(tenstorrent_suite weir weir-tensix)
if(TARGET weir-tenstorrent)
  # For the tests that must fail: inputs and partial sums pass through the matrix unit's registers.
  add_tenstorrent_plugin(tf32 "-DFROM=TF32_SLOTS = 0" "-DTO=TF32_SLOTS = 3")
  add_dependencies(tenstorrent_suite weir-tenstorrent weir-tf32)
endif()
