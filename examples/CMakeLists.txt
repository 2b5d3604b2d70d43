# Builds the example against an installed Weir.
cmake_minimum_required(VERSION 3.19)
project(ask LANGUAGES C)

find_package(weir 0.1 REQUIRED)
add_executable(ask ask.c)
target_link_libraries(ask PRIVATE weir::weir)
