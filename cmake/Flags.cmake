# Compiler and linker settings for every target.
add_compile_options(-O2 -Wall -Wextra -Wthread-safety -Werror -Wno-missing-field-initializers -Wno-sign-compare
                    -ffunction-sections -fdata-sections -ffp-contract=off
                    # The runtime is also a shared library, and one precompiled header serves all.
                    -fPIC
                    # Debian's abseil was built with the name mangling that Clang had up to 17.
                    -fclang-abi-compat=17)
add_link_options(-fuse-ld=lld -Wl,--gc-sections -Wl,--as-needed)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

option(HLOFARM_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(HLOFARM_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(HLOFARM_FUZZ "Build the libFuzzer programs in tests/fuzz" OFF)
if(HLOFARM_SANITIZE)
  add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all
                      -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
if(HLOFARM_SANITIZE_THREADS)
  # Unoptimised code builds in half the time, and keeps every access for the sanitizer to see.
  add_compile_options(-O0 -gline-tables-only -fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
if(HLOFARM_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# With paths made relative, checkouts in different folders share one cache.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
                                  CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
