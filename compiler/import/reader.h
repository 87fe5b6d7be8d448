#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// A module as read from a user's text.
struct Model : Module {
  // Whether it uses `rng`. The entry then has one more parameter than the text gives it: the u64 seed of a run.
  bool takes_seed = false;

  // Returns the shapes of the parameters that the user supplies, which leaves out the seed.
  std::vector<Shape> ParameterShapes() const;
};

// Says what to do with shardings over several devices. They say where values are kept and not what they are, so the
// interpreter may ignore them. A compile refuses them, since it would give a program for one device.
enum class Shardings : uint8_t { kRefuse, kIgnore };

// What the reader accepts beyond the ops that it always does.
struct ImportOptions {
  Shardings shardings = Shardings::kRefuse;
  std::vector<std::string> opaque_targets;  // A custom call with one of these names becomes an opaque call.
};

// Reads HLO text or StableHLO text, told apart by content, and verifies it. A constant whose elements are written
// once, as a splat, becomes a broadcast of a scalar. Each line of an error is "LINE:COLUMN: error: ...".
absl::StatusOr<Model> ReadModule(std::string_view text, const ImportOptions& options = {});

}  // namespace hlofarm::compiler
