hlofarm_library(cli EXCLUDE "(main|program_compiler)\\.cc$"
  PUBLIC hlofarm_base
)
target_link_libraries(hlofarm_cli PRIVATE hlofarm_compiler hlofarm_runtime hlofarm_coordinator hlofarm_worker
                      hlofarm_reports absl::time hlofarm_client)

# The farm's tests make a second program of this, with a fake compiler.
add_library(hlofarm_main OBJECT main.cc)
target_compile_definitions(hlofarm_main PRIVATE HLOFARM_VERSION="${PROJECT_VERSION}")
# Abseil is some thirty shared libraries, which take a third of the program's start. Its archives come first and win.
get_target_property(abseil_library absl::base LOCATION)
cmake_path(GET abseil_library PARENT_PATH abseil_folder)
file(GLOB abseil_archives ${abseil_folder}/libabsl_*.a)
target_link_libraries(hlofarm_main PUBLIC ${abseil_archives} hlofarm_cli)

add_executable(hlofarm program_compiler.cc)
target_link_libraries(hlofarm PRIVATE hlofarm_main hlofarm_jobs)
