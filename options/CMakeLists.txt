hlofarm_library(options PUBLIC hlofarm_base PRIVATE absl::time)
