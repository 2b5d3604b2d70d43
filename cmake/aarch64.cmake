# A toolchain file for Linux on AArch64. It takes libraries from the folder `sysroot` in the build
# folder, which scripts/make-sysroot.sh fills.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

set(WEIR_SYSROOT ${CMAKE_BINARY_DIR}/sysroot CACHE PATH "The AArch64 headers and libraries")
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES WEIR_SYSROOT)
set(CMAKE_SYSROOT ${WEIR_SYSROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${WEIR_SYSROOT})

set(ENV{PKG_CONFIG_PATH})
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${WEIR_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${WEIR_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig)
