#include "artifact/skeleton.h"

namespace hlofarm::artifact {

absl::Status SpliceConstants(std::span<const int64_t> offsets,
                             const std::function<absl::Status(const ByteSink&)>& read_skeleton,
                             const std::function<absl::Status(size_t i, const ByteSink&)>& read_constant,
                             const ByteSink& write) {
  size_t next = 0;
  int64_t position = 0;  // How much of the skeleton has been written.
  HF_RETURN_IF_ERROR(read_skeleton([&](std::string_view piece) -> absl::Status {
    const int64_t end = position + std::ssize(piece);
    for (; next < offsets.size() && position <= offsets[next] && offsets[next] <= end; ++next) {
      HF_RETURN_IF_ERROR(write(piece.substr(0, offsets[next] - position)));
      piece.remove_prefix(offsets[next] - position);
      position = offsets[next];
      HF_RETURN_IF_ERROR(read_constant(next, write));
    }
    position = end;
    return write(piece);
  }));
  if (next < offsets.size()) return Internal("the farm sent a malformed artifact: a constant has no place in it");
  return absl::OkStatus();
}

}  // namespace hlofarm::artifact
