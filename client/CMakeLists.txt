find_library(YAML_LIBRARY libyaml-cpp.a REQUIRED)
hlofarm_library(client
  PUBLIC hlofarm_protocol hlofarm_artifact
  PRIVATE hlofarm_coordinator hlofarm_worker absl::time ${YAML_LIBRARY})
