// cuDNN's dots, each alone or with the ops that follow it.
#include <algorithm>

#include "backends/cudnn/matcher.h"
#include "backends/cudnn/plans.h"
#include "backends/library_calls.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm {
namespace {

using namespace cudnn;
using enum Verdict::Kind;

StridedArray AsArray(const Matrices& matrices, int64_t rows, int64_t columns) {
  const int64_t span = std::max(rows * matrices.row_stride, columns * matrices.column_stride);
  return {matrices.place, matrices.type, {1, rows, columns}, {span, matrices.row_stride, matrices.column_stride}};
}

class Dots final : public Backend {
 public:
  std::string_view name() const override { return "cudnn"; }

  bool Considers(const Subject& subject) const override {
    return subject.target.device == DeviceKind::kCuda && FindContraction(subject.region) &&
           !HasConvolution(subject.region);
  }

  std::optional<Objection> Refuses(const Subject& subject) const override {
    for (const Instruction& op : subject.region.instructions) {
      if (op.opcode != Opcode::kDot) continue;
      if (std::optional<Objection> objection = RefuseArrays(subject, op)) return objection;
      const Shape& lhs = subject.region.shape(op.operands[0]);
      const auto& attr = op.attr<DotAttr>();
      if (!Supports(Multiplier::kCudnn, attr.algorithm))
        return Objection{kRefusedType, Cat("it has no ", Name(attr.algorithm))};
      if (lhs.type == Type::kF32 && !MayUseTf32(lhs.type, attr.precision, subject.target.sm))
        return Objection{kRefusedType, "its dots of f32 use TF32, which this one forbids"};
      if (op.shape.Count() > op.shape.dims.back() * op.shape.dims.end()[-2])
        return Objection{kRefusedShape, "we give it no dot with a batch"};
      const auto is_aligned = [&](int64_t size) { return size * ByteWidth(lhs.type) % kVectorBytes == 0; };
      if (!std::ranges::all_of(Dims{lhs.dims.end()[-2], lhs.dims.back(), op.shape.dims.back()}, is_aligned))
        return Objection{kRefusedShape, Cat("a side of a matrix is no multiple of ", kVectorBytes, " bytes")};
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const Subject& subject) const override {
    std::vector<Config> configs;
    AddRanks(subject, {}, kUsualWorkspaceMebibytes, 1, 0, configs);
    AddFusions(subject, subject.region, kUsualWorkspaceMebibytes, configs);
    return configs;
  }

  Computation Apply(const Subject& subject, const Config& config) const override {
    return Outline(subject.region, config);
  }

  LibraryCall Lower(const Computation& body, const Target& /*target*/, const Config& config) const override {
    const MatmulStep matmul =
        DescribeMatmul(body, ViewsInBody(body, ValueOf(body, *FindContraction(body))), PlacesOfInterface(body));
    return Finish({.head = GraphHead::kMatmul,
                   .lhs = AsArray(matmul.lhs, matmul.m, matmul.k),
                   .rhs = AsArray(matmul.rhs, matmul.k, matmul.n),
                   .out = AsArray(matmul.out, matmul.m, matmul.n),
                   .may_use_tf32 = true},
                  body, config);
  }
};

}  // namespace

const Backend& CudnnDotBackend() {
  static const Dots backend;
  return backend;
}

}  // namespace hlofarm
