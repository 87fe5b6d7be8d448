find_library(YAML_LIBRARY libyaml-cpp.a REQUIRED)
hlofarm_library(client
  PUBLIC hlofarm_protocol hlofarm_artifact hlofarm_worker
  PRIVATE hlofarm_coordinator ${YAML_LIBRARY})
