# What `cmake --install` copies. Nothing installed holds the prefix, so the tree may be moved.
# libweir.a stays behind, since its private names, such as json_parse, would meet a program's own.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME weir)

set(plugin_folder ${CMAKE_INSTALL_LIBDIR}/weir)
file(RELATIVE_PATH plugins_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/weir)
get_filename_component(program_folder ${CMAKE_INSTALL_FULL_BINDIR} NAME)
set_source_files_properties(src/backend/plugin.c PROPERTIES COMPILE_DEFINITIONS
  "WEIR_PROGRAM_FOLDER=\"${program_folder}\";WEIR_PLUGINS_FROM_PROGRAM=\"${plugins_from_program}\"")

install(TARGETS weir)
if(TARGET weir-cuda)
  install(TARGETS weir-cuda DESTINATION ${plugin_folder})
endif()
if(TARGET weir-tenstorrent) # it is tied to this machine's SDK, so the packages leave it out
  set_target_properties(weir-tenstorrent PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS weir-tenstorrent DESTINATION ${plugin_folder} COMPONENT tenstorrent)
endif()

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weir)
set_target_properties(weir_shared PROPERTIES EXPORT_NAME weir)
install(TARGETS weir_shared EXPORT weir INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/weir.h TYPE INCLUDE)
install(EXPORT weir NAMESPACE weir:: FILE weirConfig.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(packaging/weirConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/packaging/weirConfigVersion.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/weir.pc.in packaging/weir.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/packaging/weir.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES README.md CONTRIBUTING.md LICENSE packaging/copyright TYPE DOC)
install(DIRECTORY docs examples include TYPE DOC) # the pages link to the header

# The program prints these itself, so a cross build has them only with an emulator.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  return()
endif()
function(install_generated kind folder name)
  set(output ${PROJECT_BINARY_DIR}/packaging/weir.${kind})
  add_custom_command(OUTPUT ${output} COMMAND weir --generate ${kind} > ${output}
                     DEPENDS weir VERBATIM)
  install(FILES ${output} DESTINATION ${folder} RENAME ${name})
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()
install_generated(man ${CMAKE_INSTALL_MANDIR}/man1 weir.1)
install_generated(bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions weir)
install_generated(zsh ${CMAKE_INSTALL_DATADIR}/zsh/site-functions _weir)
install_generated(fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d weir.fish)
add_custom_target(weir_manuals ALL DEPENDS ${generated})
