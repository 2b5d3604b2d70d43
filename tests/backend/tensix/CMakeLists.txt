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
