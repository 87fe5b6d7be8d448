#include "runtime/calls/envelope.h"

#include <algorithm>
#include <vector>

#include "artifact/sizes.h"
#include "base/strings.h"

namespace hlofarm::runtime {
namespace {

struct Limit {
  std::string_view what;
  Dims sizes;
  int64_t max_size;
};

std::optional<std::string> FirstExcess(const std::vector<Limit>& limits) {
  for (const auto& [what, sizes, max_size] : limits) {
    if (!sizes.empty() && std::ranges::max(sizes) > max_size) return Cat(what, " of ", std::ranges::max(sizes));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> MatmulOutsideEnvelope(const Dims& sides, const Dims& batch, Type operands) {
  if (IsFloat(operands) ? BitWidth(operands) == 8 : operands != Type::kS8) return Cat("a dot of ", Name(operands));
  return FirstExcess({{"a side", sides, kEnvelope.matrix_side}, {"a batch", {Product(batch)}, kEnvelope.matrices}});
}

std::optional<std::string> ConvolutionOutsideEnvelope(const ConvolutionSizes& sizes) {
  // Some engines of cuDNN get the gradient of such a convolution wrong.
  if (sizes.window.size() > 2 && std::ranges::max(sizes.dilations) > 1) return "a dilation in three dimensions";
  Dims spans;
  for (size_t dim = 0; dim < sizes.window.size(); ++dim) {
    spans.push_back(artifact::SaturatingProduct(std::max<int64_t>(sizes.window[dim] - 1, 0), sizes.dilations[dim]) + 1);
  }
  return FirstExcess({{"a window", spans, kEnvelope.window_span},
                      {"a stride", sizes.strides, kEnvelope.stride},
                      {"an image's side", sizes.image, kEnvelope.image_side},
                      {"a batch", {sizes.images}, kEnvelope.images},
                      {"a feature count", sizes.features, kEnvelope.features}});
}

std::optional<std::string> AttentionOutsideEnvelope(int64_t batches, int64_t heads, const Dims& lengths) {
  return FirstExcess({{"a batch", {batches}, kEnvelope.sequences},
                      {"a head count", {heads}, kEnvelope.heads},
                      {"a length", lengths, kEnvelope.sequence_length}});
}

}  // namespace hlofarm::runtime
