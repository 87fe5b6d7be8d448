// Checks cuDNN's calls, which needs none of its headers. graph.cc binds them.
#include "runtime/calls/cudnn/cudnn_calls.h"

#include "absl/strings/str_join.h"
#include "artifact/sizes.h"
#include "runtime/calls/envelope.h"

namespace hlofarm::runtime {
namespace {

ConvolutionSizes SizesOf(const CudnnGraph& graph) {
  const Dims& input = (graph.head == GraphHead::kInputGradient ? graph.out : graph.lhs).dims;
  const Dims& filter = (graph.head == GraphHead::kFilterGradient ? graph.out : graph.rhs).dims;
  const Dims spatial = Sequence(std::ssize(graph.strides), 2);
  return {.window = Pick(filter, spatial),
          .strides = graph.strides,
          .dilations = graph.dilations,
          .image = Pick(input, spatial),
          .images = input[0],
          .features = {input[1], filter[0]}};
}

}  // namespace

std::optional<CallInfo> CudnnGraph::Inspect(CallBounds& bounds) const {
  const size_t spatial = strides.size();
  const bool is_matmul = head == GraphHead::kMatmul;
  const auto use = [&](const StridedArray& array) {
    return array.dims.size() == (is_matmul ? 3 : spatial + 2) && artifact::AreSizesOfAtLeast(array.dims, 1) &&
           bounds.Use(array.place, {array.type, array.dims}, array.strides);
  };
  const bool has_sound_window = (is_matmul ? spatial == 0 : spatial == 2 || spatial == 3) &&
                                dilations.size() == spatial && padding.size() == spatial &&
                                artifact::AreSizesOfAtLeast(strides, 1) && artifact::AreSizesOfAtLeast(dilations, 1) &&
                                artifact::AreSizesOfAtLeast(padding, 0);
  const bool is_sound = head <= GraphHead::kMatmul && has_sound_window && use(lhs) && use(rhs) && use(out) &&
                        artifact::IsPossibleSize(artifact::CheckedBytes({out.type, out.dims})) &&
                        CheckEpilogue(epilogue, out.type, bounds) && workspace.Check(bounds);
  if (!is_sound) return std::nullopt;
  CallInfo info{.name = "cuDNN graph", .outside_envelope = "a fusion of cuDNN", .known_fault = KnownCudnnFault(*this)};
  if (!epilogue.empty()) return info;
  info.outside_envelope = is_matmul ? MatmulOutsideEnvelope(Join(lhs.dims, rhs.dims), {}, lhs.type)
                                    : ConvolutionOutsideEnvelope(SizesOf(*this));
  return info;
}

std::optional<std::string> KnownCudnnFault(const CudnnGraph& graph) {
  // Some engines go wrong past this padding, and are offered up to this window. Both are counted in strides.
  constexpr int64_t kMaxCorrectPadding = 16;
  constexpr int64_t kMaxWindow = 32;
  if (graph.head != GraphHead::kInputGradient) return std::nullopt;
  const Dims window = SizesOf(graph).window;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    const int64_t stride = graph.strides[dim];
    if (graph.dilations[dim] == 1 && CeilDiv(graph.padding[dim], stride) > kMaxCorrectPadding &&
        CeilDiv(window[dim], stride) <= kMaxWindow) {
      return Cat("the input's gradient of a convolution with a window of ", absl::StrJoin(window, "x"), ", strides of ",
                 absl::StrJoin(graph.strides, "x"), " and a padding of ", absl::StrJoin(graph.padding, "x"));
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::string> NameOfCudnn(size_t version) {
  // From version 9 on, the minor version has two digits.
  const size_t major_unit = version < 10000 ? 1000 : 10000;
  std::string name = Cat("cuDNN ", version / major_unit, ".", version % major_unit / 100, ".", version % 100);
  if (version / major_unit >= 9) return name;
  return absl::FailedPreconditionError(
      Cat("this host has ", name, "; install cuDNN 9 or later, or compile the model again with --prefer cublaslt"));
}

}  // namespace hlofarm::runtime
