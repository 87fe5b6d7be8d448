# Keys name the compiler's build by a digest of the sources that can change what it writes. The runtime is among them,
# because its handlers define the attributes of calls, and because tuning checks and times candidates on it.
set(compiler_folders base options artifact compiler runtime backends autotune jobs)
list(TRANSFORM compiler_folders REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/\\1/*")
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ${compiler_folders})
add_custom_command(OUTPUT build_id.h
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${compiler_sources}" -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/build_id.h -P ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake
  DEPENDS ${compiler_sources} ${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake VERBATIM)

hlofarm_library(jobs PUBLIC hlofarm_autotune)
target_sources(hlofarm_jobs PRIVATE build_id.h)
