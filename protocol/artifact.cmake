find_program(CAPNP_TOOL capnp REQUIRED)
find_library(CAPNP_LIBRARY capnp REQUIRED)
find_library(KJ_LIBRARY kj REQUIRED)
add_library(hlofarm_capnp INTERFACE)
target_link_libraries(hlofarm_capnp INTERFACE ${CAPNP_LIBRARY} ${KJ_LIBRARY})
target_compile_options(hlofarm_capnp INTERFACE "SHELL:-include protocol/capnp_compat.h")

# The .hfx format is a library of its own, so that the runtime links no transport.
find_library(XXHASH_LIBRARY libxxhash.a REQUIRED)
add_custom_command(OUTPUT artifact.capnp.c++ artifact.capnp.h
  COMMAND ${CAPNP_TOOL} compile -oc++:${PROJECT_BINARY_DIR} --src-prefix=${PROJECT_SOURCE_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/artifact.capnp
  DEPENDS artifact.capnp VERBATIM)
add_library(hlofarm_artifact STATIC artifact.cc artifact_check.cc artifact_provenance.cc artifact_reader.cc
            artifact_writer.cc artifact.capnp.c++)
target_link_libraries(hlofarm_artifact PUBLIC hlofarm_base PRIVATE hlofarm_capnp ${XXHASH_LIBRARY})
