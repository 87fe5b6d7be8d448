#include "runtime/calls/onednn/onednn_calls.h"

#include "artifact/sizes.h"
#include "runtime/calls/envelope.h"
#include "runtime/calls/onednn/onednn.h"
#include "runtime/calls/onednn/sgemm.h"
#include "runtime/calls/underflow.h"

namespace hlofarm::runtime {
namespace {

// Returns the bits of a bf16 matrix as f32, in the same layout.
std::vector<uint32_t> Widened(const GemmOperand& matrix, int64_t rows, int64_t columns) {
  if (matrix.transposed) std::swap(rows, columns);
  const auto* narrow = reinterpret_cast<const uint16_t*>(matrix.data);
  std::vector<uint32_t> wide((rows - 1) * matrix.leading + columns);
  for (size_t i = 0; i < wide.size(); ++i) wide[i] = uint32_t{narrow[i]} << 16;
  return wide;
}

// Multiplies f32 copies of bf16 matrices, since the bf16 primitive flushes denormals.
absl::Status MultiplyWidened(Gemm gemm, const std::vector<EpilogueOp>& epilogue, const CallSite& site,
                             OneDnnLibrary& library) {
  std::vector<uint32_t> lhs = Widened(gemm.lhs, gemm.m, gemm.k);
  std::vector<uint32_t> rhs = Widened(gemm.rhs, gemm.k, gemm.n);
  gemm.lhs.data = reinterpret_cast<std::byte*>(lhs.data());
  gemm.rhs.data = reinterpret_cast<std::byte*>(rhs.data());
  gemm.lhs.type = gemm.rhs.type = Type::kF32;
  HF_ASSIGN_OR_RETURN(const Action multiply, library.BindMatmul(gemm, epilogue, site));
  return multiply();
}

}  // namespace

std::optional<CallInfo> OneDnnSgemm::Inspect(CallBounds& bounds) const {
  return matmul.IsPlainF32() ? matmul.Inspect(bounds) : std::nullopt;
}

absl::StatusOr<Action> OneDnnSgemm::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (matmul.HasEmptyOutput()) return InOrder({});
  HF_ASSIGN_OR_RETURN(Gemm gemm, MakeGemm(matmul, &site));
  return BindSgemm(std::move(gemm), site.context);
}

std::optional<CallInfo> OneDnnMatmul::Inspect(CallBounds& bounds) const { return matmul.Inspect(bounds); }

absl::StatusOr<Action> OneDnnMatmul::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (matmul.HasEmptyOutput()) return InOrder({});
  HF_ASSIGN_OR_RETURN(const Gemm gemm, MakeGemm(matmul, &site));
  HF_ASSIGN_OR_RETURN(OneDnnLibrary* const library, site.context.Get<OneDnnLibrary>());
  HF_ASSIGN_OR_RETURN(Action primitive, library->BindMatmul(gemm, matmul.epilogue, site));
  if (gemm.lhs.type == Type::kF32) return primitive;
  return [gemm, library, primitive = std::move(primitive), epilogue = matmul.epilogue, &context = site.context,
          buffers = std::vector(site.buffers.begin(), site.buffers.end())] {
    if (!MayUnderflow(gemm)) return primitive();
    return MultiplyWidened(gemm, epilogue, {.context = context, .buffers = buffers}, *library);
  };
}

std::optional<CallInfo> OneDnnConvolution::Inspect(CallBounds& bounds) const {
  const int64_t spatial = std::ssize(strides);
  const auto per_dimension = [&](const Dims& values, int64_t least) {
    return std::ssize(values) == spatial && artifact::AreSizesOfAtLeast(values, least);
  };
  const auto use = [&](const artifact::Place& place, const Dims& dims) {
    return std::ssize(dims) == spatial + 2 && bounds.Use(place, Shape{Type::kF32, dims});
  };
  const bool is_sound = spatial >= 1 && spatial <= 3 && per_dimension(strides, 1) && per_dimension(dilations, 1) &&
                        per_dimension(pad_low, 0) && per_dimension(pad_high, 0) && use(input, input_dims) &&
                        use(filter, filter_dims) && use(output, output_dims) && groups >= 1 &&
                        filter_dims.back() % groups == 0 && CheckEpilogue(epilogue, Type::kF32, bounds);
  if (!is_sound) return std::nullopt;
  const ConvolutionSizes sizes{.window = Pick(filter_dims, Sequence(spatial)),
                               .strides = strides,
                               .dilations = dilations,
                               .image = Pick(input_dims, Sequence(spatial, 1)),
                               .images = input_dims.front(),
                               .features = {input_dims.back(), output_dims.back()}};
  return CallInfo{.name = "convolution", .outside_envelope = ConvolutionOutsideEnvelope(sizes)};
}

absl::StatusOr<Action> OneDnnConvolution::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (Contains(output_dims, 0)) return InOrder({});
  HF_ASSIGN_OR_RETURN(OneDnnLibrary* const library, site.context.Get<OneDnnLibrary>());
  return library->BindConvolution(*this, site);
}

}  // namespace hlofarm::runtime
