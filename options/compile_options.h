// The options of a compilation. option_table.h gives them their names and their text form.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/encoding.h"
#include "options/target.h"
#include "options/tuning.h"

namespace hlofarm::options {

// The size of the largest model that clients, the coordinator and the compiler accept.
inline constexpr int64_t kMaxModelBytes = int64_t{1} << 30;

// How much tuning measures.
enum class Effort : uint8_t { kOff, kFast, kFull };

// kHighest forbids TF32 in f32 dots and convolutions.
enum class MatmulPrecision : uint8_t { kDefault, kHighest };

// The classes of op from which a CPU library's fusion may grow. Lock keys and repro files hold these bits.
enum FusionRoot : uint32_t {
  kRootAtDots = 1 << 0,  // Convolutions count as dots.
  kRootAtReductions = 1 << 1,
  kRootAtElementwise = 1 << 2,
  kRootAnywhere = kRootAtDots | kRootAtReductions | kRootAtElementwise,
};

// How many configs tuning tries of a back end that not every worker has. The client replaces kAuto with kOn if its own
// host has the back end. In a job, kAuto means the same as kOff.
enum class SearchLevel : uint8_t { kAuto, kOn, kOff, kExhaustive };

// The search level of one back end.
struct BackendSearch {
  std::string backend;
  SearchLevel level = SearchLevel::kAuto;
  HF_FIELDS(BackendSearch, backend, level);
};

// Everything beside the model that can change an artifact. Keys hash the whole struct.
struct CompileOptions {
  Target target;
  MatmulPrecision matmul_precision = MatmulPrecision::kDefault;
  std::string prefer;                       // The name of a back end, or empty.
  uint32_t fusion_roots = kRootAnywhere;    // A set of FusionRoot bits.
  std::vector<std::string> external_calls;  // The custom calls that the running program serves, sorted by name.
  Effort effort = Effort::kOff;
  std::vector<BackendSearch> searches;  // Use SearchOf and SetSearch, which keep equal settings equal in keys.
  // With a lock file, every computation that it lacks is tuned, however small its share of the model's time.
  bool has_lock = false;
  bool locked = false;          // Whether a computation without a choice is an error.
  std::vector<Choice> choices;  // The entries of the lock file, sorted by key.
  HF_FIELDS(CompileOptions, target, matmul_precision, prefer, fusion_roots, external_calls, effort, searches, has_lock,
            locked, choices);

  SearchLevel SearchOf(std::string_view backend) const {
    const auto search = std::ranges::find(searches, backend, &BackendSearch::backend);
    return search == searches.end() ? SearchLevel::kAuto : search->level;
  }
  // The back end needs a row in the option table, through which the level reaches the workers.
  void SetSearch(std::string_view backend, SearchLevel level) {
    BackendSearch search{.backend = std::string(backend), .level = level};
    std::erase_if(searches, [&](const BackendSearch& other) { return other.backend == search.backend; });
    if (level != SearchLevel::kAuto) searches.push_back(std::move(search));
    std::ranges::sort(searches, {}, &BackendSearch::backend);
  }
};

// Changes what a compilation checks and reports, but never its result.
struct Diagnostics {
  bool verify_each_pass = false;
  std::string dump_folder;  // Receives the program after each pass, unless empty.
  HF_FIELDS(Diagnostics, verify_each_pass, dump_folder);
};

}  // namespace hlofarm::options
