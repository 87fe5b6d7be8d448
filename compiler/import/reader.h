#pragma once

#include <string_view>

#include "base/status.h"
#include "compiler/ir/computation.h"

namespace hlofarm {

// A module as read from a user's text.
struct Model : Module {
  // Whether it uses `rng`. The entry then has one more parameter than the text gives it: the u64 seed of a run.
  bool takes_seed = false;

  // The parameters that the user gives.
  std::vector<Shape> ParameterShapes() const;
};

// Shardings over several devices say where values are kept, not what they are. The interpreter may ignore them, while a
// compile would give a program for one device that its user never asked for.
enum class Shardings : uint8_t { kRefuse, kIgnore };

// Reads HLO text or StableHLO text, told apart by content, and verifies it. A constant whose elements are written
// once, as a splat, becomes a broadcast of a scalar. Each line of an error is "LINE:COLUMN: error: ...".
absl::StatusOr<Model> ReadModule(std::string_view text, Shardings shardings = Shardings::kRefuse);

}  // namespace hlofarm
