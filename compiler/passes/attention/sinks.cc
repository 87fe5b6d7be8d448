#include "compiler/passes/attention/sinks.h"

#include <cmath>

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

std::optional<Sink> AsSink(Terms& terms, Polynomials& polynomials, const Polynomial& exponential) {
  const auto& [monomial, coefficient] = *exponential.begin();
  if (coefficient <= 0 || monomial.size() > 1 || !polynomials.IsPlain(monomial)) return std::nullopt;
  Sink sink{.offset = std::log(coefficient), .exponential = exponential};
  if (monomial.empty()) return sink;
  const auto [atom, power] = *monomial.begin();
  if (power != 1 || !terms.Is(atom, kExp)) return std::nullopt;
  sink.array = terms[terms.Unrounded(terms.operands(atom)[0])].view;
  return sink.array->value == kNoValue ? std::nullopt : std::optional(sink);
}

}  // namespace

std::optional<Sink> FindSink(Region& region, Term row_sum) {
  Polynomials polynomials(region.terms, *region.key());
  for (const auto& [value, layout] : region.members()) {
    const bool adds = region.graph[value].opcode == kAdd || region.graph.IsSum(value);
    if (!adds || AxesOf(layout) != region.row_axes()) continue;
    const std::optional<Term> term = region.Read({value, layout});
    if (!term || polynomials.Of(*term).size() != 2) continue;
    const Polynomial& total = polynomials.Of(*term);
    for (const auto& part : total) {
      if (!part.first.contains(row_sum) || !polynomials.IsInvertible({part})) continue;
      const Polynomial rest = polynomials.Over(Plus(total, {part}, -1), polynomials.Over({part}, Atom(row_sum)));
      if (std::optional<Sink> sink = AsSink(region.terms, polynomials, rest)) return sink;
    }
  }
  return std::nullopt;
}

Values AddSinks(Builder& builder, const Values& results, Value sinks) {
  const auto plus = [&](Value a, Value b) { return builder.Binary(kAdd, a, b); };
  const auto minus = [&](Value a, Value b) { return builder.Binary(kSubtract, a, b); };
  const Value lead = plus(minus(results[1], sinks), results[2]);
  const Value share = builder.Broadcast(builder.Unary(kLogistic, lead), builder.dims(results[0]), {0, 2, 1});
  const Value keys_lead = builder.Compare(Direction::kGt, lead, builder.ZeroFor(lead));
  const Value larger = builder.Select(keys_lead, results[1], sinks);
  const Value growth = builder.Unary(kLog1p, builder.Unary(kExp, builder.Unary(kNegate, builder.Unary(kAbs, lead))));
  const Value rest = plus(growth, builder.Select(keys_lead, results[2], builder.ZeroFor(lead)));
  const Value log_sum_exp = plus(larger, rest);
  return {builder.Binary(kMultiply, results[0], share), log_sum_exp, plus(minus(larger, log_sum_exp), rest)};
}

Value AddSinkGradients(Builder& builder, const Values& results, Value sinks, Value d_out) {
  const Value products =
      builder.Binary(kMultiply, builder.Convert(results[0], Type::kF32), builder.Convert(d_out, Type::kF32));
  const Value sums = builder.Transpose(builder.Reduce(kAdd, products, builder.ZeroFor(products), {3}), {0, 2, 1});
  const Value exponents = builder.Binary(kSubtract, builder.Binary(kSubtract, sinks, results[1]), results[2]);
  return builder.Unary(kNegate, builder.Binary(kMultiply, builder.Unary(kExp, exponents), sums));
}

}  // namespace hlofarm::compiler::attention
