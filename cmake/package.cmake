# What `cpack` makes: a tarball, and a .deb where there are Debian's tools.
set(CPACK_GENERATOR TGZ)
find_program(WEIR_SHLIBDEPS dpkg-shlibdeps)
if(WEIR_SHLIBDEPS AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND CPACK_GENERATOR DEB)
endif()
string(TOLOWER ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR} CPACK_SYSTEM_NAME)
set(CPACK_PACKAGE_CONTACT "The Weir project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_VENDOR "")
set(CPACK_PACKAGE_DESCRIPTION
"Weir opens safetensors and GGUF files in place, keeps a model's dense part
resident, and streams its routed experts from disk under a memory ceiling.
It serves the OpenAI and Anthropic APIs.

This package has the program, the library and its header.")
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};weir;weir;/")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/finish.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
    GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates) # which libcurl only recommends
set(shlibs ${PROJECT_BINARY_DIR}/packaging/shlibs) # CPack's own would warn of each plug-in
file(WRITE ${shlibs} "libweir ${PROJECT_VERSION_MAJOR} weir (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${shlibs})
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
