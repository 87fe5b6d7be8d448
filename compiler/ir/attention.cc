#include "compiler/ir/attention.h"

#include <algorithm>

namespace hlofarm::compiler {
namespace {

std::optional<double> ConstantAt(const Computation& body, Value value) {
  if (body[value].opcode != Opcode::kConstant) return std::nullopt;
  const Tensor& constant = body[value].attr<Tensor>();
  return IsFloat(constant.type()) ? DecodeFloat(constant.type(), constant.GetBits(0))
                                  : static_cast<double>(constant.GetInteger(0));
}

}  // namespace

int64_t CountPairsInBand(const AttentionAttr& attr, const AttentionSizes& sizes) {
  int64_t pairs = 0;
  for (int64_t query = 0; query < sizes.queries; ++query) {
    const int64_t first = std::max<int64_t>(query + attr.min_offset, 0);
    pairs += std::max<int64_t>(std::min(query + attr.max_offset + 1, sizes.keys) - first, 0);
  }
  return pairs;
}

std::vector<Shape> AttentionBodyParameters(std::span<const Shape> extras) {
  std::vector<Shape> parameters(kBatchParameter, Shape{Type::kF32, {}});
  parameters.resize(kFirstExtraParameter, Shape{Type::kS32, {}});
  for (const Shape& extra : extras) parameters.push_back({extra.type, {}});
  return parameters;
}

bool ReadsParameter(const Computation& body, int number) {
  std::vector<bool> depends(body.size());
  const auto is_dependent = [&](Value value) -> bool { return depends[value]; };
  for (Value value = 0; value < body.size(); ++value) {
    depends[value] = value == body.parameters[number] || std::ranges::any_of(body[value].operands, is_dependent);
  }
  return std::ranges::any_of(body.results, is_dependent);
}

std::optional<double> ConstantResult(const Computation& body) { return ConstantAt(body, body.results[0]); }

std::optional<double> FactorOfParameter(const Computation& body, int number) {
  double factor = 1;
  for (Value value = body.results[0]; value != body.parameters[number];) {
    const Instruction& op = body[value];
    const bool multiplies = op.opcode == Opcode::kMultiply;
    if (!multiplies && op.opcode != Opcode::kDivide) return std::nullopt;
    const int side = multiplies && ConstantAt(body, op.operands[0]) ? 0 : 1;
    const std::optional<double> constant = ConstantAt(body, op.operands[side]);
    if (!constant) return std::nullopt;
    factor = multiplies ? factor * *constant : factor / *constant;
    value = op.operands[1 - side];
  }
  return factor;
}

}  // namespace hlofarm::compiler
