// A candidate's results where they lie on the device. They are fetched in blocks, since a check needs few of them.
#pragma once

#include <map>
#include <vector>

#include "base/tensor.h"
#include "compiler/interpreter/element.h"
#include "runtime/device/engine.h"

namespace hlofarm {

// Results, scratch and guard zones are filled with this. It reads as NaN in most float types.
inline constexpr uint8_t kJunk = 0xff;

inline constexpr int64_t kElementsInBlock = 1 << 14;

// How far two right results are usually apart.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

// Valid until the memory is written again.
class Results {
 public:
  Results(Engine& engine, std::vector<Shape> shapes, std::vector<std::byte*> addresses)
      : engine_(&engine), shapes_(std::move(shapes)), addresses_(std::move(addresses)) {}

  const std::vector<Shape>& shapes() const { return shapes_; }
  std::byte* address(int result) const { return addresses_[result]; }

  // The last block may be short.
  absl::StatusOr<Tensor> Block(int result, int64_t block) const;
  absl::StatusOr<interpreter::Element> At(int result, int64_t position);

 private:
  Engine* engine_;
  std::vector<Shape> shapes_;
  std::vector<std::byte*> addresses_;
  std::map<std::pair<int, int64_t>, Tensor> sampled_;
};

}  // namespace hlofarm
