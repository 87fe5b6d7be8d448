hlofarm_library(options PUBLIC hlofarm_base)
