#include "autotune/checking/results.h"

#include <algorithm>

namespace hlofarm::autotune {

absl::StatusOr<Tensor> DeviceResults::Block(int result, int64_t block) const {
  const Shape& shape = shapes_[result];
  const int64_t first = block * kElementsInBlock;
  Tensor elements(Shape{shape.type, {std::min(kElementsInBlock, shape.Count() - first)}});
  HF_RETURN_IF_ERROR(
      stream_->Download(addresses_[result] + first * ByteWidth(shape.type), elements.data(), elements.shape().Bytes()));
  return elements;
}

absl::StatusOr<compiler::interpreter::Element> DeviceResults::At(int result, int64_t position) {
  const std::pair key(result, position / kElementsInBlock);
  if (!sampled_.contains(key)) {
    HF_ASSIGN_OR_RETURN(Tensor block, Block(result, key.second));
    sampled_.emplace(key, std::move(block));
  }
  return compiler::interpreter::Load(sampled_.at(key), position % kElementsInBlock);
}

}  // namespace hlofarm::autotune
