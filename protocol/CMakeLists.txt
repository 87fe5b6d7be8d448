add_custom_command(OUTPUT farm.capnp.c++ farm.capnp.h
  COMMAND ${CAPNP_TOOL} compile -oc++:${PROJECT_BINARY_DIR} --src-prefix=${PROJECT_SOURCE_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/farm.capnp
  DEPENDS farm.capnp VERBATIM)
hlofarm_library(protocol
  PUBLIC hlofarm_options
  PRIVATE hlofarm_capnp zmq)
target_sources(hlofarm_protocol PRIVATE farm.capnp.c++)
