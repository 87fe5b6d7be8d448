// The external call that sorts and selects on a CPU.
#pragma once

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// Maps the bits of a key to a code, which is an unsigned number of the same width. Keys are ordered like their codes.
struct KeyCoding {
  uint64_t flip = 0;                  // These bits are inverted in every key.
  uint64_t negative_flip = 0;         // These are inverted too if the key's top bit is set.
  uint64_t nan_above = ~uint64_t{0};  // A key whose other bits exceed this first becomes the greatest positive one.
  uint64_t other_zero = 0;            // A key with these bits first becomes zero.
  HF_FIELDS(KeyCoding, flip, negative_flip, nan_above, other_zero);
};

// Sorts keys [outer, length, inner] stably along the middle dimension, and gives the first `kept` of each row. A
// payload of 32 bits may move with them. If there is a sorted payload but no payload, it receives the place of each
// key.
struct SortRows {
  static constexpr char kHandler[] = "sort.rows";
  artifact::Place keys;
  std::optional<artifact::Place> payload;
  artifact::Place sorted_keys;
  std::optional<artifact::Place> sorted_payload;
  int64_t key_bytes = 4;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  int64_t kept = 1;
  KeyCoding coding;
  // It serves one thread. The others take as much from the heap, as do the buckets of a long row.
  Workspace workspace;
  HF_FIELDS(SortRows, keys, payload, sorted_keys, sorted_payload, key_bytes, outer, length, inner, kept, coding,
            workspace);

  // Returns the size of a workspace that is large enough.
  int64_t WorkspaceBytes() const;
  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

}  // namespace hlofarm::runtime
