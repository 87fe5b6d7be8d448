#include "compiler/passes/attention/bodies.h"

#include <algorithm>

#include "compiler/ir/attention.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// A term is worth an array of its own if at least this many scores share each element, and it takes more ops than this.
constexpr int64_t kMinSharing = 4;
constexpr int64_t kMaxRepeatedOps = 24;

// Whether reading the term from the program's array is better than computing it for each score.
bool IsWorthStoring(const Region& region, const Roles& roles, Term term) {
  const Terms& terms = region.terms;
  const Axes varies = terms[term].varies;
  if (terms.IsChoice(term)) return false;  // Its predicate takes fewer bytes.
  int64_t ops = 0;
  bool reads_as_much = false;
  for (const Term part : terms.Reachable({term})) {
    ops += terms[part].kind == TermKind::kOp ? 1 : 0;
    reads_as_much |= terms[part].kind == TermKind::kElement && terms[part].varies == varies;
  }
  const bool is_quadratic = varies & AxesOf(roles.query) && varies & AxesOf(roles.key);
  const bool saves_work = ops > 1 && reads_as_much;
  if (is_quadratic && saves_work && terms.type(term) == Type::kPred) return true;
  const bool is_shared = SizeOf(DigitsOf(roles.Scores())) >= kMinSharing * SizeOf(DigitsOf(roles.Covering(varies)));
  return is_shared && (ops > kMaxRepeatedOps || (saves_work && !is_quadratic));
}

// Computes a digit from the parameters that hold the batch, the head, the query and the key.
Value AddPosition(Builder& body, const Values& parameters, const Roles& roles, Digit digit) {
  const auto apply = [&](Opcode opcode, Value x, int64_t y) {
    return body.Binary(opcode, x, body.Scalar(Type::kS32, y));
  };
  Value position = body.Scalar(Type::kS32, 0);
  int parameter = kBatchParameter;
  for (const Coordinate& role : roles.Scores()) {
    const int64_t size = SizeOf(role.digits);
    int64_t stride = size;
    for (const Digit piece : Merged(role.digits)) {
      stride /= piece.size;
      const int64_t low = std::max(piece.stride, digit.stride);
      const int64_t high = std::min(piece.stride * piece.size, digit.stride * digit.size);
      if (low >= high) continue;
      Value part = apply(kDivide, parameters[parameter], stride * (low / piece.stride));
      if (stride * (high / piece.stride) < size) part = apply(kRemainder, part, high / low);
      position = body.Binary(kAdd, position, apply(kMultiply, part, low / digit.stride));
    }
    ++parameter;
  }
  return position;
}

Value AddOp(Builder& body, const Terms& terms, Term term, const std::map<Term, Value>& values) {
  Instruction op = terms[term].op;
  const bool widens = terms[term].reads_product;
  const auto widened = [&](Value x) {
    return widens && IsAttentionType(body.type(x)) ? body.Convert(x, Type::kF32) : x;
  };
  if (op.opcode == kBitcastConvert) {
    return widened(body.BitcastConvert(body.Convert(values.at(op.operands[0]), terms.type(op.operands[0])), op.type()));
  }
  for (Value& operand : op.operands) operand = widened(values.at(operand));
  if (widens && terms.IsRounding(term)) return op.operands[0];
  if (widens && IsAttentionType(op.type())) op.shape.type = Type::kF32;
  return body.Add(std::move(op));
}

}  // namespace

Bodies WriteBodies(const Region& region, const Match& match, const Roles& roles, const std::vector<Values>& results,
                   Value end) {
  const Terms& terms = region.terms;
  Bodies written;
  std::vector<Shape> shapes;
  std::map<Term, size_t> extras;
  const auto choose_extra = [&](Term term) {
    const TermInfo& info = terms[term];
    const bool is_stored = info.view.value != kNoValue && info.view.value < end && !info.reads_product;
    if (info.kind != TermKind::kElement && !(is_stored && IsWorthStoring(region, roles, term))) return false;
    extras[term] = kFirstExtraParameter + shapes.size();
    shapes.push_back(info.op.shape);
    written.extras.push_back(info.view);
    return true;
  };
  Values all;
  for (const Values& roots : results) all = Concat(std::move(all), roots);
  terms.Reachable(all, choose_extra);

  for (const Values& roots : results) {
    Builder body;
    const auto parameters =
        ListOf<Values>(AttentionBodyParameters(shapes), [&](const Shape& shape) { return body.Parameter(shape); });
    std::map<Term, Value> values;
    for (const Term term : terms.Reachable(roots, [&](Term x) { return extras.contains(x); })) {
      Value& value = values[term];
      if (extras.contains(term)) {
        value = parameters[extras[term]];
      } else if (term == region.product()) {
        value = body.Binary(kMultiply, parameters[kProductParameter], body.Scalar(Type::kF32, ProductScale(match)));
      } else if (term == match.d_score) {
        value = parameters[kScoreGradientParameter];
      } else if (terms[term].kind == TermKind::kPosition) {
        value = AddPosition(body, parameters, roles, terms[term].digit);
      } else {
        value = terms.ConstantOf(term) ? body.Add(terms[term].op) : AddOp(body, terms, term, values);
      }
    }
    written.bodies.push_back(MakeBody(Simplify(body.Finish(ListOf<Values>(roots, [&](Term x) { return values[x]; })))));
  }
  return written;
}

}  // namespace hlofarm::compiler::attention
