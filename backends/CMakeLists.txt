# LLVM is linked statically: its shared library is large, and slow to load.
find_program(LLVM_CONFIG llvm-config-22 REQUIRED)
function(query_llvm_config variable)
  execute_process(COMMAND ${LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()
query_llvm_config(llvm_headers --includedir)
query_llvm_config(llvm_libraries --link-static --libfiles x86codegen nvptxcodegen linker bitreader scalaropts)

# The program carries the script of Triton's process, so that an installation needs no further file.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS triton/compiler_process.py)
file(READ triton/compiler_process.py triton_script)
file(CONFIGURE OUTPUT triton_script.h @ONLY
     CONTENT "inline constexpr char kTritonScript[] = R\"python(@triton_script@)python\";\n")

if(HLOFARM_HAS_CUDA)
  set(excluded "^cuda_toolkit_absent\\.cc$")
else()
  set(excluded "^cuda_toolkit\\.cc$")
endif()
hlofarm_library(backends EXCLUDE ${excluded}
  PUBLIC hlofarm_compiler hlofarm_artifact
  PRIVATE hlofarm_runtime ${llvm_libraries} z zstd ${CMAKE_DL_LIBS})
target_include_directories(hlofarm_backends SYSTEM PRIVATE ${llvm_headers})

# It also carries the kernels that are written in CUDA C++.
file(GLOB_RECURSE cuda_headers CONFIGURE_DEPENDS *.cuh ${PROJECT_SOURCE_DIR}/runtime/*.cuh)
add_custom_command(OUTPUT cuda_headers.inc
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${cuda_headers}" -DROOT=${PROJECT_SOURCE_DIR}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/cuda_headers.inc -P ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake
  DEPENDS ${cuda_headers} ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake VERBATIM)
target_sources(hlofarm_backends PRIVATE cuda_headers.inc)
if(HLOFARM_HAS_CUDA)
  target_include_directories(hlofarm_backends SYSTEM PRIVATE ${HLOFARM_CUDA_INCLUDE_DIR})
endif()
