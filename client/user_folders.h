#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace hlofarm {

// Empty if it is not set.
inline std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The folder `name` in our part of the user's cache. Empty if the user has no home.
inline std::filesystem::path CacheFolder(const char* name) {
  std::filesystem::path cache = Variable("XDG_CACHE_HOME");
  if (!cache.is_absolute()) cache = std::filesystem::path(Variable("HOME")) / ".cache";
  return cache.is_absolute() ? cache / "hlofarm" / name : "";
}

}  // namespace hlofarm
