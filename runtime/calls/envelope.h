// The envelope is the set of shapes on which tests/support/sweep.cc has checked a library's first suggestion on real
// hardware. Outside it, a library runs only what tuning has checked. Widen a limit only after a sweep has passed with
// it.
#pragma once

#include <optional>
#include <string>

#include "base/shape.h"

namespace hlofarm::runtime {

// The largest sizes that the sweeps draw. A window's limits hold for each spatial dimension.
struct SweptSizes {
  int64_t matrix_side = 1 << 24;
  int64_t matrices = 1 << 22;
  // This counts the gaps of a dilation too. A fault of cuDNN begins at a padding of 17. Padding is narrower than the
  // window, so this limit keeps clear of it.
  int64_t window_span = 16;
  int64_t stride = 16;
  int64_t image_side = 1 << 20;
  int64_t images = 1 << 15;  // With 65,536 images, a kernel of cuDNN fails to start.
  int64_t features = 1 << 14;
  int64_t sequences = 1 << 12;
  int64_t heads = 1 << 8;
  int64_t sequence_length = 1 << 15;
};
inline constexpr SweptSizes kEnvelope;

// The sizes of a convolution that the envelope limits. The first four have an entry for each spatial dimension.
struct ConvolutionSizes {
  Dims window;
  Dims strides;
  Dims dilations;
  Dims image;
  int64_t images = 0;
  Dims features;  // The counts of input and output features.
};

// Each describes what lies outside the envelope, such as "a window of 66", or returns nothing.
std::optional<std::string> MatmulOutsideEnvelope(const Dims& sides, const Dims& batch, Type operands);
std::optional<std::string> ConvolutionOutsideEnvelope(const ConvolutionSizes& sizes);
std::optional<std::string> AttentionOutsideEnvelope(int64_t batches, int64_t heads, const Dims& lengths);

}  // namespace hlofarm::runtime
