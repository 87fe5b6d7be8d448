#include "options/compile_options.h"

#include <algorithm>

namespace hlofarm::options {

SearchLevel CompileOptions::SearchOf(std::string_view backend) const {
  const auto search = std::ranges::find(searches, backend, &BackendSearch::backend);
  return search == searches.end() ? SearchLevel::kAuto : search->level;
}

void CompileOptions::SetSearch(std::string_view backend, SearchLevel level) {
  BackendSearch search{.backend = std::string(backend), .level = level};
  std::erase_if(searches, [&](const BackendSearch& other) { return other.backend == search.backend; });
  if (level != SearchLevel::kAuto) searches.push_back(std::move(search));
  std::ranges::sort(searches, {}, &BackendSearch::backend);
}

}  // namespace hlofarm::options
