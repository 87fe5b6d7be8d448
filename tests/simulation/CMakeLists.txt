# This is optimised, unlike the tests that use it, since its speed decides how many seeds they can run.
hlofarm_library(simulation PUBLIC hlofarm_coordinator)

add_executable(simulate ../support/simulate.cc)
target_link_libraries(simulate PRIVATE hlofarm_simulation)
