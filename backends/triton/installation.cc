// Finds Triton by looking at files, since starting Python would cost more than a warm compile does.
#include "backends/triton/installation.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/file.h"

namespace hlofarm::backends {
namespace {

namespace fs = std::filesystem;

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<std::string> FoldersIn(const char* variable) {
  return absl::StrSplit(Environment(variable), ':', absl::SkipEmpty());
}

bool HoldsTriton(const std::string& packages_pattern) {
  glob_t found{};
  glob(Cat(packages_pattern, "/triton/__init__.py").c_str(), GLOB_BRACE, nullptr, &found);
  const bool holds = std::any_of(found.gl_pathv, found.gl_pathv + found.gl_pathc, [](const char* path) {
    return ReadFile(path).value_or("").find(Cat("__version__ = '", kTritonVersion, "'")) != std::string::npos;
  });
  globfree(&found);
  return holds;
}

bool HasTriton(const fs::path& python) {
  if (access(python.c_str(), X_OK) != 0) return false;
  const auto holds = [](const fs::path& prefix) {
    return HoldsTriton(Cat(prefix.string(), "/{lib,lib64,local/lib}/python3*/{site,dist}-packages"));
  };
  const fs::path prefix = python.parent_path().parent_path();
  if (holds(prefix) || std::ranges::any_of(FoldersIn("PYTHONPATH"), HoldsTriton)) return true;
  std::error_code error;
  const bool is_virtual = fs::exists(prefix / "pyvenv.cfg", error);
  return !is_virtual && (holds(fs::canonical(python, error).parent_path().parent_path()) ||
                         holds(fs::path(Environment("HOME")) / ".local"));
}

// Returns the folder in which scripts/install-triton installs it for one user.
fs::path UsersFolder() {
  const fs::path data = Environment("XDG_DATA_HOME");
  return (data.is_absolute() ? data : fs::path(Environment("HOME")) / ".local/share") / "hlofarm/triton";
}

}  // namespace

absl::StatusOr<std::string> FindTriton() {
  if (std::string named = Environment("HLOFARM_TRITON_PYTHON"); !named.empty()) {
    if (access(named.c_str(), X_OK) == 0) return named;
    return Unsupported("there is no Triton: HLOFARM_TRITON_PYTHON names no program");
  }
  std::vector<fs::path> pythons = {UsersFolder() / "bin/python3", "/opt/triton/bin/python3"};
  for (const std::string& folder : FoldersIn("PATH")) pythons.push_back(fs::path(folder) / "python3");
  const auto python = std::ranges::find_if(pythons, HasTriton);
  if (python != pythons.end()) return python->string();
  return Unsupported("Triton ", kTritonVersion,
                     " is not installed; run hlofarm-install-triton, or name a Python that has it in "
                     "HLOFARM_TRITON_PYTHON");
}

}  // namespace hlofarm::backends
