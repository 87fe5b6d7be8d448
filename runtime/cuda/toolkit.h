// Where NVIDIA's libraries are looked for.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace hlofarm::runtime {

inline std::filesystem::path CudaToolkitFolder() {
  const char* home = std::getenv("CUDA_HOME");
  return home != nullptr && *home != '\0' ? home : "/usr/local/cuda";
}

// Returns the names by which to open a library: on the library path, or else in the toolkit.
inline std::vector<std::string> CudaLibraryNames(const std::string& file) {
  return {file, CudaToolkitFolder() / "lib64" / file};
}

}  // namespace hlofarm::runtime
