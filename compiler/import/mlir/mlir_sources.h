// Finds the place in the user's program that an MLIR location gives for an op.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "compiler/import/context.h"

namespace hlofarm::compiler::text {

class MlirSources {
 public:
  explicit MlirSources(std::string_view text) : text_(text) {}

  // Reads "loc(...)" at the cursor, if it is there. Returns the index of the source that it names, or -1.
  int32_t Read(Scanner& in, Context& context);

 private:
  void FindAliases();
  int32_t Resolve(std::string_view location, int depth, Context& context);

  struct Alias {
    std::string_view location;
    std::optional<int32_t> source;
  };

  std::string_view text_;
  bool searched_ = false;
  absl::flat_hash_map<std::string_view, Alias> aliases_;
};

}  // namespace hlofarm::compiler::text
