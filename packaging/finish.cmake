# CPack runs this on the installed tree, before it packs it.

set(tree ${CPACK_TEMPORARY_INSTALL_DIRECTORY})
if(CPACK_GENERATOR STREQUAL "DEB")
  set(share ${tree}/usr/share)
  execute_process(COMMAND gzip -9n ${share}/man/man1/weir.1 COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions) # where its zsh looks
  return()
endif()

# A tarball has no Depends, so it gets a list of what its own files ask the loader for.
file(GLOB_RECURSE binaries ${tree}/*.so)
execute_process(COMMAND ${CPACK_OBJDUMP_EXECUTABLE} -p ${tree}/bin/weir ${binaries}
                OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "NEEDED +[^\n]+" libraries "${headers}")
list(TRANSFORM libraries REPLACE "NEEDED +" "  ")
list(REMOVE_DUPLICATES libraries)
list(SORT libraries)
list(JOIN libraries "\n" libraries)
string(REGEX MATCHALL "GLIBC_[0-9.]+" versions "${headers}")
list(SORT versions COMPARE NATURAL)
list(POP_BACK versions glibc)
if(glibc)
  string(REPLACE "GLIBC_" "\n\nIts glibc must be at least version " glibc ${glibc}.)
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/README.txt.in ${tree}/README.txt @ONLY)
