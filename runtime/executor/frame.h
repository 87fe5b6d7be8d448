#pragma once

#include <cstddef>
#include <vector>

#include "artifact/artifact.h"

namespace hlofarm::runtime {

// What the steps of an artifact need to know about the current run, which is mainly where its buffers are.
struct Frame {
  std::vector<std::byte*> arguments;  // The seed comes last, if the artifact takes one.
  std::vector<std::byte*> results;    // A result with a donor has the same address as that argument.
  std::vector<std::byte*> constants;
  std::byte* scratch = nullptr;
  // This grows whenever an address changes, so that steps need not compare their addresses in every run.
  int64_t version = 0;
  bool will_repeat = false;  // See RunOptions.

  std::byte* At(const artifact::Slice& slice) const {
    switch (slice.space) {
      case artifact::Space::kArgument: return arguments[slice.index] + slice.offset;
      case artifact::Space::kResult: return results[slice.index] + slice.offset;
      case artifact::Space::kConstant: return constants[slice.index] + slice.offset;
      case artifact::Space::kScratch: return scratch + slice.offset;
    }
    HF_FATAL("unknown space");
  }

  // Sets one of the addresses above.
  void Set(std::byte*& slot, std::byte* address) {
    if (std::exchange(slot, address) != address) ++version;
  }
};

}  // namespace hlofarm::runtime
