hlofarm_library(cli EXCLUDE "(main|program_compiler)\\.cc$"
  PUBLIC hlofarm_reports
  PRIVATE hlofarm_compiler hlofarm_coordinator)

# The farm's tests link this main function with a fake compiler.
add_library(hlofarm_main OBJECT main.cc)
target_compile_definitions(hlofarm_main PRIVATE HLOFARM_VERSION="${PROJECT_VERSION}")
# Loading Abseil's thirty shared libraries would take a third of the start-up time, so its archives are linked first.
get_target_property(abseil_library absl::base LOCATION)
cmake_path(GET abseil_library PARENT_PATH abseil_folder)
file(GLOB abseil_archives ${abseil_folder}/libabsl_*.a)
target_link_libraries(hlofarm_main PUBLIC ${abseil_archives} hlofarm_cli)

add_executable(hlofarm program_compiler.cc)
target_link_libraries(hlofarm PRIVATE hlofarm_main hlofarm_jobs)
