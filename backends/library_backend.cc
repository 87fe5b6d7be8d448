#include "backends/library_backend.h"

#include <algorithm>

#include "backends/llvm/llvm_backend.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/dot_algorithm.h"
#include "runtime/calls/cublaslt/cublaslt_calls.h"

namespace hlofarm::backends {
namespace {

runtime::MatmulCompute ComputeOf(const compiler::DotAttr& dot, Type operands, int sm) {
  const compiler::DotAlgorithm algorithm = IsFloat(operands) && BitWidth(operands) == 8
                                               ? dot.algorithm
                                               : compiler::ImpliedAlgorithm(operands, dot.precision, sm);
  if (compiler::AccumulatesFast(algorithm)) return runtime::MatmulCompute::kF32FastAccumulation;
  if (BlasComputeOf(algorithm) == compiler::BlasCompute::kF64) return runtime::MatmulCompute::kF64;
  return BlasComputeOf(algorithm) == compiler::BlasCompute::kTF32AsF32 ? runtime::MatmulCompute::kTF32
                                                                       : runtime::MatmulCompute::kF32;
}

}  // namespace

absl::StatusOr<BuiltComputation> LibraryCallBackend::Compile(const CompileUnit& unit, const Config& config,
                                                             BuildContext& context) const {
  const options::Target& target = unit.target();
  return BuildCalls(FuseCalls(unit, config), target, [&](const Instruction& call) -> absl::StatusOr<BuiltComputation> {
    if (IsLibraryCall(call)) return BuiltComputation{.compiled = Lower(*call.bodies[0], target, config)};
    return BuildKernel(FlattenElementwise(*call.bodies[0]), target, DefaultKernelOptions(target), context);
  });
}

std::vector<artifact::ExternalCall> LibraryCallBackend::ListExternalCalls(const CompileUnit& unit,
                                                                          const Config& config) const {
  std::vector<artifact::ExternalCall> calls;
  for (const Instruction& call : FuseCalls(unit, config).instructions) {
    if (call.opcode != Opcode::kCall || !IsLibraryCall(call)) continue;
    for (artifact::ComputationStep& step : Lower(*call.bodies[0], unit.target(), config).steps) {
      calls.push_back(std::get<artifact::ExternalCall>(std::move(step)));
    }
  }
  return calls;
}

PlaceOf PlacesOfInterface(const Computation& body) {
  return [&body](Value value) {
    const bool is_operand = body[value].opcode == Opcode::kParameter;
    return artifact::Place{static_cast<int>(is_operand ? body[value].index() : std::ssize(body.parameters)), 0};
  };
}

runtime::MatmulAttributes DescribeMatmul(const Computation& computation, const compiler::ViewedDot& viewed,
                                         const PlaceOf& place_of) {
  const Instruction& dot = computation[viewed.dot];
  const std::optional<compiler::DotLayout> layout = LayoutOf(computation, viewed);
  HF_CHECK(layout.has_value(), "fusion gave a dot views that are not strides");
  const auto matrices = [&](Value value, const compiler::MatrixLayout& matrix) {
    const Type type = computation[value].type();
    artifact::Place place = place_of(value);
    place.offset += matrix.offset * ByteWidth(type);
    return runtime::Matrices{place, type, matrix.row_stride, matrix.column_stride, matrix.batch_strides};
  };
  return {.m = dot.shape.dims[dot.shape.rank() - 2],
          .n = dot.shape.dims.back(),
          .k = computation.shape(dot.operands[0]).dims.back(),
          .batch = layout->batch,
          .lhs = matrices(viewed.lhs, layout->lhs),
          .rhs = matrices(viewed.rhs, layout->rhs),
          .out = matrices(viewed.out, layout->out)};
}

runtime::MatmulAttributes MatmulInBody(const Computation& body) {
  const Value dot = ValueOf(body, *FindContraction(body));
  return DescribeMatmul(body, ViewsInBody(body, dot), PlacesOfInterface(body));
}

runtime::Gemm GemmOf(const Computation& computation, Value dot) {
  return runtime::MakeGemm(DescribeMatmul(computation, compiler::ViewOperands(computation, dot, dot),
                                          [](Value) { return artifact::Place{}; }))
      .value();
}

runtime::BroadcastOperand DescribeBroadcast(const Computation& body, Value operand, const PlaceOf& place_of) {
  if (const std::optional<double> constant = ConstantUnder(body, operand)) return {.constant = *constant};
  const compiler::BroadcastView view = ViewAsBroadcast(body, operand);
  return {place_of(view.source), view.count, view.repeat};
}

std::optional<runtime::LibraryOp> Lookup(std::span<const MappedOp> table, Opcode opcode) {
  const auto row = std::ranges::find(table, opcode, &MappedOp::opcode);
  return row == table.end() ? std::nullopt : std::optional(row->op);
}

std::vector<runtime::EpilogueOp> DescribeEpilogue(const Computation& body, std::span<const MappedOp> table) {
  const auto is_input = [&](Value operand) { return body[ViewAsBroadcast(body, operand).source].operands.empty(); };
  std::vector<runtime::EpilogueOp> epilogue;
  for (const Instruction& op : body.instructions) {
    const std::optional<runtime::LibraryOp> mapped = Lookup(table, op.opcode);
    if (!mapped) continue;
    runtime::EpilogueOp& added = epilogue.emplace_back(*mapped);
    if (!runtime::IsBinary(*mapped)) continue;
    if (const auto other = std::ranges::find_if(op.operands, is_input); other != op.operands.end()) {
      added.operand = DescribeBroadcast(body, *other, PlacesOfInterface(body));
    } else {
      // Both operands are the previous value, so this is x + x or x * x.
      added = *mapped == runtime::LibraryOp::kAdd ? runtime::EpilogueOp{runtime::LibraryOp::kMultiply, {.constant = 2}}
                                                  : runtime::EpilogueOp{runtime::LibraryOp::kSquare};
    }
  }
  return epilogue;
}

artifact::CompiledComputation CallCublasLt(const Computation& body, std::vector<runtime::EpilogueOp> epilogue, int sm,
                                           int64_t workspace_bytes, int rank) {
  runtime::CublasLtMatmul attributes{.matmul = MatmulInBody(body),
                                     .workspace = runtime::Workspace::At(ScratchPlace(body), workspace_bytes)};
  attributes.matmul.epilogue = std::move(epilogue);
  attributes.compute = ComputeOf(FindContraction(body)->attr<compiler::DotAttr>(), attributes.matmul.lhs.type, sm);
  artifact::ExternalCall call = runtime::MakeExternalCall(std::move(attributes));
  call.algorithm_rank = rank;
  return {.steps = {std::move(call)}, .scratch_bytes = workspace_bytes};
}

std::optional<double> ConstantUnder(const Computation& computation, Value value) {
  const Instruction& source = computation[ViewAsBroadcast(computation, value).source];
  if (source.opcode != Opcode::kConstant || source.shape.rank() != 0) return std::nullopt;
  return source.attr<Tensor>().GetDouble(0);
}

}  // namespace hlofarm::backends
