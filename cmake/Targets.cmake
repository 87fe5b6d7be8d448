# hlofarm_library(NAME [PUBLIC libs...] [PRIVATE libs...] [EXCLUDE regex])
# makes the static library hlofarm_NAME from the sources in and below the current folder.
function(hlofarm_library name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${ARG_EXCLUDE})
  endif()
  add_library(hlofarm_${name} STATIC ${sources})
  target_link_libraries(hlofarm_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# hlofarm_test(FOLDER libs... [FILTER spec]) makes the Catch2 program FOLDER_test from the sources in tests/FOLDER.
function(hlofarm_test folder)
  cmake_parse_arguments(ARG "" "FILTER" "" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  # Catch2's macros are slow to optimise, and tests spend their time in the libraries.
  target_compile_options(${folder}_test PRIVATE -O0)
  target_link_libraries(${folder}_test PRIVATE hlofarm_test_main ${ARG_UNPARSED_ARGUMENTS})
  add_test(NAME ${folder} COMMAND ${folder}_test ${ARG_FILTER} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # A program that lacks its hardware exits with this status.
  set_tests_properties(${folder} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
