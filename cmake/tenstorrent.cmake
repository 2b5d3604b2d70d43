# The Tenstorrent plug-in, libweir-tenstorrent.so, where there is a Metalium SDK.
# tests/backend/tensix builds the same host code and kernels for the CPU.

set(tenstorrent_folder ${PROJECT_SOURCE_DIR}/src/backend/tenstorrent)
file(GLOB tenstorrent_host_sources CONFIGURE_DEPENDS ${tenstorrent_folder}/*.c)

find_path(WEIR_METALIUM include/tt-metalium/host_api.hpp HINTS ENV CONDA_PREFIX PATHS /usr/local /usr
          DOC "Where the Metalium SDK is installed")
if(NOT WEIR_METALIUM OR WEIR_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()
enable_language(CXX)

add_library(metalium_card OBJECT ${tenstorrent_folder}/metalium/card.cpp)
set_target_properties(metalium_card PROPERTIES CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden)
if(EXISTS ${WEIR_METALIUM}/include/tt-metalium/distributed.hpp)
  message(NOTICE "The Tenstorrent plug-in uses Metalium's MeshDevice interface.")
  list(PREPEND CMAKE_PREFIX_PATH ${WEIR_METALIUM}) # a hint would not reach the packages it needs
  find_package(TT-Metalium REQUIRED)
  list(POP_FRONT CMAKE_PREFIX_PATH)
  target_compile_definitions(metalium_card PRIVATE WEIR_MESH_DEVICE)
  target_link_libraries(metalium_card PUBLIC TT::Metalium)
else() # its CMake package needs several that were not packaged with it
  message(NOTICE "The Tenstorrent plug-in uses Metalium's single-device interface.")
  target_include_directories(metalium_card SYSTEM PRIVATE ${WEIR_METALIUM}/include
                                                          ${WEIR_METALIUM}/include/metalium-thirdparty)
  target_compile_definitions(metalium_card PRIVATE FMT_HEADER_ONLY SPDLOG_FMT_EXTERNAL)
  target_link_libraries(metalium_card PUBLIC ${WEIR_METALIUM}/lib/libtt_metal.so)
  target_link_options(metalium_card PUBLIC -Wl,--disable-new-dtags) # its libstdc++ is the newer
endif()

# add_tenstorrent_plugin(NAME [arguments for embed_kernels.cmake...])
function(add_tenstorrent_plugin name)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
  set(strings ${CMAKE_CURRENT_BINARY_DIR}/${name}_kernels.c)
  file(GLOB sources CONFIGURE_DEPENDS ${tenstorrent_folder}/kernels/* ${tenstorrent_folder}/*/*.h)
  add_custom_command(OUTPUT ${strings} VERBATIM
                     DEPENDS ${sources} ${script} ${PROJECT_SOURCE_DIR}/src/backend/numerics.h
                     COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${strings}
                             ${ARGN} -P ${script})
  add_plugin(${name} ${tenstorrent_host_sources} ${strings})
  target_link_libraries(weir-${name} PRIVATE metalium_card)
endfunction()

add_tenstorrent_plugin(tenstorrent)
