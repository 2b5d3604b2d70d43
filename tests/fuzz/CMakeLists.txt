# fuzz_NAME.c becomes the libFuzzer program fuzz_NAME in the build folder. In other builds the files
# only get compile commands, for clang-tidy.
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
file(GLOB shared CONFIGURE_DEPENDS *.c)
list(FILTER shared EXCLUDE REGEX "/fuzz_[^/]*$")

add_library(fuzz_harness STATIC EXCLUDE_FROM_ALL ${shared})
target_include_directories(fuzz_harness PUBLIC ..)
target_compile_definitions(fuzz_harness PUBLIC FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(fuzz_harness PUBLIC weir_program)
if(NOT WEIR_FUZZ)
  target_sources(fuzz_harness PRIVATE ${targets})
  return()
endif()

add_custom_target(fuzzers)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE fuzz_harness)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
