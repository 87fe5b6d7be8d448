find_program(CAPNP_TOOL capnp REQUIRED)
find_library(CAPNP_LIBRARY capnp REQUIRED)
find_library(KJ_LIBRARY kj REQUIRED)
add_library(hlofarm_capnp INTERFACE)
target_link_libraries(hlofarm_capnp INTERFACE ${CAPNP_LIBRARY} ${KJ_LIBRARY})
target_compile_options(hlofarm_capnp INTERFACE "SHELL:-include artifact/capnp_compat.h")

# The .hfx format is a library of its own, so that the runtime links no transport.
find_library(XXHASH_LIBRARY libxxhash.a REQUIRED)
add_custom_command(OUTPUT migration/artifact.capnp.c++ migration/artifact.capnp.h
  COMMAND ${CAPNP_TOOL} compile -oc++:${PROJECT_BINARY_DIR} --src-prefix=${PROJECT_SOURCE_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/migration/artifact.capnp
  DEPENDS migration/artifact.capnp VERBATIM)
hlofarm_library(artifact PUBLIC hlofarm_options PRIVATE hlofarm_capnp ${XXHASH_LIBRARY})
target_sources(hlofarm_artifact PRIVATE migration/artifact.capnp.c++)
