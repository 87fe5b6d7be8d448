# The Python package. The wheel builds this folder as a part of hlofarm. On its own it builds against an installed
# hlofarm, with any C++20 compiler, and `cmake --install` makes a folder for PYTHONPATH.
cmake_minimum_required(VERSION 3.25)
project(hlofarm_python LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_package(hlofarm REQUIRED)
  find_program(HLOFARM_PROGRAM hlofarm REQUIRED)
else()
  set(HLOFARM_PROGRAM $<TARGET_FILE:hlofarm>)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
function(find_python_folder variable package)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import ${package}; print(${package}.__path__[0])"
                  OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()
find_python_folder(nanobind_ROOT nanobind)
find_python_folder(jaxlib_folder jaxlib)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS native/module.cc)
target_compile_options(_native PRIVATE -O2 -Wall -Wextra)
target_include_directories(_native PRIVATE ..)
target_include_directories(_native SYSTEM PRIVATE ${jaxlib_folder}/include)
target_link_libraries(_native PRIVATE hlofarm::runtime)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)

install(TARGETS _native DESTINATION hlofarm COMPONENT python)
install(FILES $<TARGET_FILE:hlofarm::runtime> DESTINATION hlofarm/lib COMPONENT python)
install(PROGRAMS ${HLOFARM_PROGRAM} DESTINATION hlofarm/bin COMPONENT python)
install(DIRECTORY hlofarm DESTINATION . COMPONENT python PATTERN __pycache__ EXCLUDE)
install(FILES _hlofarm_program.py DESTINATION . COMPONENT python)
