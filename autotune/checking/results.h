#pragma once

#include <map>
#include <optional>
#include <vector>

#include "artifact/artifact.h"
#include "base/tensor.h"
#include "compiler/interpreter/element.h"
#include "runtime/device/device.h"

namespace hlofarm::autotune {

// Results, scratch and redzones are filled with this before a check. It reads as NaN in most float types.
inline constexpr uint8_t kPoisonByte = 0xff;

inline constexpr int64_t kElementsInBlock = 1 << 14;

// How far apart the elements of two correct results usually are.
struct UsualDifference {
  double absolute = 0;
  double relative = 0;
};

// A view of a candidate's results on the device. It downloads them in blocks, since a check needs few of the elements.
// It is valid until that memory is written again, and is not thread-safe.
class DeviceResults {
 public:
  DeviceResults(runtime::Stream& stream, std::vector<Shape> shapes, std::vector<std::byte*> addresses)
      : stream_(&stream), shapes_(std::move(shapes)), addresses_(std::move(addresses)) {}

  const std::vector<Shape>& shapes() const { return shapes_; }
  std::byte* address(int result) const { return addresses_[result]; }

  // Downloads one block of a result. The last block may be short.
  absl::StatusOr<Tensor> Block(int result, int64_t block) const;
  absl::StatusOr<compiler::interpreter::Element> At(int result, int64_t position);

 private:
  runtime::Stream* stream_;
  std::vector<Shape> shapes_;
  std::vector<std::byte*> addresses_;
  std::map<std::pair<int, int64_t>, Tensor> sampled_;
};

// Compares two large results on the GPU, because downloading them would take many times as long as timing them. The
// kernel is written in PTX, so that it shares no code with a back end.
// Returns nothing for a result that is better compared on the host. The kernel's arguments are the two results, a
// UsualDifference as two f32, and one zeroed f32 for each whole block. It sets that to the largest excess in the block,
// which it computes as the checker does.
std::optional<artifact::GpuKernel> ComparisonKernelFor(const Shape& result);

}  // namespace hlofarm::autotune
