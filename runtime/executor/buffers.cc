#include "runtime/executor/buffers.h"

namespace hlofarm {
namespace {

int64_t AlignmentOf(const Artifact& artifact) {
  return artifact.device == DeviceKind::kCpu ? kCpuBufferAlignment : kGpuBufferAlignment;
}

}  // namespace

std::byte* Buffers::At(const Slice& slice) const {
  switch (slice.space) {
    case Space::kArgument: return arguments[slice.index] + slice.offset;
    case Space::kResult: return results[slice.index] + slice.offset;
    case Space::kConstant: return constants[slice.index] + slice.offset;
    case Space::kScratch: return scratch + slice.offset;
  }
  HF_FATAL("unknown space");
}

absl::StatusOr<std::vector<std::byte*>> UploadConstants(const Artifact& artifact, Engine& engine) {
  std::vector<std::byte*> addresses;
  if (artifact.constants.empty()) return addresses;
  int64_t total = kBytesReadPastEnd;
  for (const std::string& constant : artifact.constants) total += RoundUp(std::ssize(constant), AlignmentOf(artifact));
  HF_ASSIGN_OR_RETURN(std::byte * next, engine.Allocate(total));
  for (const std::string& constant : artifact.constants) {
    HF_RETURN_IF_ERROR(engine.Upload(constant, addresses.emplace_back(next)));
    next += RoundUp(std::ssize(constant), AlignmentOf(artifact));
  }
  return addresses;
}

absl::StatusOr<Buffers> AllocateBuffers(const Artifact& artifact, Engine& engine) {
  const int64_t alignment = AlignmentOf(artifact);
  const int64_t count = std::ssize(artifact.parameters) + std::ssize(artifact.results) + 1;
  HF_ASSIGN_OR_RETURN(std::byte * next, engine.Allocate(artifact.PeakBytes() + count * alignment + kBytesReadPastEnd));
  const auto take = [&](int64_t bytes) { return std::exchange(next, next + RoundUp(bytes, alignment)); };

  Buffers buffers{.scratch = take(artifact.scratch_bytes)};
  for (const Shape& shape : artifact.parameters) buffers.arguments.push_back(take(shape.Bytes()));
  for (size_t i = 0; i < artifact.results.size(); ++i) {
    const int donor = artifact.donors[i];
    buffers.results.push_back(donor < 0 ? take(artifact.results[i].Bytes()) : buffers.arguments[donor]);
  }
  if (artifact.takes_seed) {
    HF_ASSIGN_OR_RETURN(buffers.arguments.emplace_back(), engine.Allocate(sizeof(uint64_t)));
  }
  HF_ASSIGN_OR_RETURN(buffers.constants, UploadConstants(artifact, engine));
  return buffers;
}

}  // namespace hlofarm
