// Runs dots with cuDNN, each alone or with an epilogue.
#include <algorithm>

#include "backends/cudnn/cudnn_backend.h"
#include "backends/cudnn/graphs.h"
#include "backends/cudnn/matcher.h"
#include "backends/library_calls.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::backends {
namespace {

using namespace cudnn;
using enum options::Refusal::Kind;

runtime::StridedArray AsArray(const runtime::Matrices& matrices, int64_t rows, int64_t columns) {
  const int64_t span = std::max(rows * matrices.row_stride, columns * matrices.column_stride);
  return {matrices.place, matrices.type, {1, rows, columns}, {span, matrices.row_stride, matrices.column_stride}};
}

class Dots final : public LibraryCallBackend {
 public:
  Dots() : LibraryCallBackend({.name = "cudnn", .device = options::DeviceKind::kCuda}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && compiler::FindContraction(unit.computation) && !HasConvolution(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    for (const Instruction& op : unit.computation.instructions) {
      if (op.opcode != Opcode::kDot) continue;
      if (std::optional<options::Refusal> refusal = CheckArrays(unit, op)) return refusal;
      const Shape& lhs = unit.computation.shape(op.operands[0]);
      const auto& attr = op.attr<compiler::DotAttr>();
      if (attr.algorithm != compiler::DotAlgorithm::kUnset)
        return MakeRefusal(kRefusedType, "it has no ", Name(attr.algorithm));
      if (lhs.type == Type::kF32 && !MayUseTf32(lhs.type, attr.precision, unit.target().sm))
        return MakeRefusal(kRefusedType, "its dots of f32 use TF32, which this one forbids");
      if (op.shape.Count() > op.shape.dims.back() * op.shape.dims.end()[-2])
        return MakeRefusal(kRefusedShape, "it is given no dot with a batch");
      const auto is_aligned = [&](int64_t size) { return size * ByteWidth(lhs.type) % kVectorBytes == 0; };
      if (!std::ranges::all_of(Dims{lhs.dims.end()[-2], lhs.dims.back(), op.shape.dims.back()}, is_aligned))
        return MakeRefusal(kRefusedShape, "a side of a matrix is not a multiple of ", kVectorBytes, " bytes");
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    std::vector<Config> configs;
    AddPlanConfigs({}, /*ranks=*/1, /*promising=*/0, configs);
    AddFusionConfigs(unit.computation, configs);
    return configs;
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& config) const override {
    return FuseGraphs(unit.computation, config);
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& /*target*/,
                                      const Config& config) const override {
    const runtime::MatmulAttributes matmul = DescribeMatmul(
        body, compiler::ViewsInBody(body, ValueOf(body, *compiler::FindContraction(body))), PlacesOfInterface(body));
    return CallGraph({.head = runtime::GraphHead::kMatmul,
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

}  // namespace hlofarm::backends
