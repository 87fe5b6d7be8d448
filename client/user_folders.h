#pragma once

#include <cstdlib>
#include <filesystem>

namespace hlofarm::client {

// Returns the folder `name` in hlofarm's part of the user's cache, or an empty path if the user has no home.
inline std::filesystem::path UserCacheFolder(const char* name) {
  const auto path_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value == nullptr ? "" : value);
  };
  std::filesystem::path cache = path_in("XDG_CACHE_HOME");
  if (!cache.is_absolute()) cache = path_in("HOME") / ".cache";
  return cache.is_absolute() ? cache / "hlofarm" / name : "";
}

}  // namespace hlofarm::client
