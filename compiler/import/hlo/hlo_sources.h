// Finds the place in the user's program that HLO's metadata gives for an instruction.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "compiler/import/context.h"

namespace hlofarm::compiler::text {

class HloSources {
 public:
  // Reads the stack-frame tables at the cursor, if there are any.
  void ReadTables(Scanner& in);
  // Returns the index of the source that the text of a metadata attribute names, or -1.
  int32_t IndexFor(std::string_view metadata, Context& context);

 private:
  struct Location {
    int64_t file = 0;
    int64_t line = 0;
  };

  absl::flat_hash_map<int64_t, std::string_view> files_;
  absl::flat_hash_map<int64_t, Location> locations_;
  absl::flat_hash_map<int64_t, int64_t> frame_locations_;
};

}  // namespace hlofarm::compiler::text
