#pragma once

#include "autotune/candidates.h"

namespace hlofarm::jobs {

// Returns every back end, in order of preference. Those after one that takes everything are never a default for what
// it considers, unless the user prefers them.
autotune::BackendList AllBackends();

// Lists the versions of the libraries that shape what the back ends write.
std::string LibraryVersions();

}  // namespace hlofarm::jobs
