# add_plugin(NAME sources...) makes the target weir-NAME, which is libweir-NAME.so.
function(add_plugin name)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/plugin.map)
  set(borrowed mem.c size.c status.c)
  list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/src/base/)
  add_library(weir-${name} MODULE ${borrowed} ${ARGN})
  set_target_properties(weir-${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                                LINK_DEPENDS ${exports})
  target_link_options(weir-${name} PRIVATE -Wl,--version-script=${exports} -Wl,--as-needed)
  target_link_libraries(weir-${name} PRIVATE Threads::Threads m)
endfunction()
