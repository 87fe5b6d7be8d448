#include "compiler/import/statement.h"

#include "absl/container/flat_hash_map.h"
#include "compiler/import/lowering/lowering.h"

namespace hlofarm::compiler::text {
namespace {

struct Meaning {
  enum class Form : uint8_t { kTable, kDerived, kTuple, kGetTupleElement };

  Form form = Form::kTable;
  Opcode opcode = Opcode::kParameter;
  Lowering lower = nullptr;
};

// HLO's names have no dot and MLIR's have one, so both fit one table.
absl::flat_hash_map<std::string, Meaning> MakeVocabulary() {
  using enum Meaning::Form;
  absl::flat_hash_map<std::string, Meaning> meanings;
  const auto add = [&](std::string_view hlo_name, std::string_view mlir_name, Meaning meaning) {
    if (!hlo_name.empty()) meanings.emplace(std::string(hlo_name), meaning);
    if (!mlir_name.empty()) meanings.emplace(std::string(mlir_name), meaning);
    if (mlir_name.starts_with("stablehlo.") || mlir_name.starts_with("chlo.")) {
      meanings.emplace(Cat("mhlo", mlir_name.substr(mlir_name.find('.'))), meaning);
    }
  };
  add("tuple", "stablehlo.tuple", {kTuple});
  add("get-tuple-element", "stablehlo.get_tuple_element", {kGetTupleElement});
  for (const OpInfo& info : AllOps()) add(info.hlo_name, info.mlir_name, {kTable, info.opcode});
  for (const std::span<const DerivedOp> ops : {DerivedOps(), DeviceOps()}) {
    for (const DerivedOp& op : ops) add(op.hlo_name, op.mlir_name, {.form = kDerived, .lower = op.lower});
  }
  return meanings;
}

const Meaning* MeaningOf(std::string_view name) {
  static const auto vocabulary = MakeVocabulary();
  const auto found = vocabulary.find(ToAbsl(name));
  return found == vocabulary.end() ? nullptr : &found->second;
}

Term TupleElement(Statement& statement) {
  const Dims index = statement.attributes.Get({"index", ""}).Integers();
  if (statement.operands.size() != 1 || !statement.operands[0].elements) Fail(statement.name, " takes one tuple");
  const std::vector<Term>& elements = *statement.operands[0].elements;
  if (index.size() != 1 || index[0] < 0 || index[0] >= std::ssize(elements)) {
    Fail("a tuple of ", elements.size(), " has no such element");
  }
  return elements[index[0]];
}

std::vector<Term> LowerOrThrow(Statement& statement, Normalizer& out) {
  const Meaning* meaning = MeaningOf(statement.name);
  if (meaning == nullptr) Refuse("unknown op ", Quoted(statement.name));
  if (meaning->form == Meaning::Form::kTuple) return {Term::Tuple(statement.operands)};
  if (meaning->form == Meaning::Form::kGetTupleElement) return {TupleElement(statement)};

  Op op{statement, statement.attributes, out, {}, ArraysIn(statement.types)};
  for (const Term& operand : statement.operands) {
    if (operand.array == kNoValue && meaning->form == Meaning::Form::kTable && !Has(meaning->opcode, kControlFlow) &&
        meaning->opcode != Opcode::kOptimizationBarrier && meaning->opcode != Opcode::kOpaqueCall) {
      Fail(statement.name, " takes arrays, not tuples or tokens");
    }
    AppendArrays(operand, op.operands);
    out.context().CountInstructions(0, operand.elements ? std::ssize(op.operands) : 1, nullptr);
  }
  const Values values = meaning->lower != nullptr ? meaning->lower(op) : LowerTableOp(op, meaning->opcode);
  std::vector<Term> results;
  size_t next = 0;
  const auto take_value = [&](const Shape&) {
    if (next == values.size()) Fail("this op gives fewer results than its type has");
    return values[next++];
  };
  for (const WrittenType& type : statement.types) results.push_back(Term::OfType(type, take_value));
  if (next != values.size()) Fail("this op gives more results than its type has");
  return results;
}

}  // namespace

std::vector<Body> Op::Bodies() const {
  std::vector<Body> bodies;
  for (const Region& region : statement.regions) {
    if (!region.captures.empty()) Refuse("the body of ", statement.name, " uses an outer value that is not a constant");
    bodies.push_back(region.body);
  }
  return bodies;
}

bool IsKnownOp(std::string_view name) { return MeaningOf(name) != nullptr; }

std::vector<Term> Lower(Statement& statement, Normalizer& out) {
  Context& context = out.context();
  out.SetOrigin(statement.origin);
  try {
    std::vector<Term> results = LowerOrThrow(statement, out);
    statement.attributes.CheckAllUnderstood(statement.name);
    if (results.size() != statement.types.size()) Fail(statement.name, " gives ", results.size(), " results");
    for (size_t i = 0; i < results.size(); ++i) {
      if (out.Matches(results[i], statement.types[i])) continue;
      Fail(statement.name, " gives ", out.Describe(results[i]), " here, and its type says ",
           statement.types[i].ToString());
    }
    return results;
  } catch (const ReadError& error) {
    if (context.shapes_are_real() || absl::IsUnimplemented(error.status)) {
      context.Report(error.place != nullptr ? context.PositionOf(error.place) : statement.origin.position, error.status,
                     statement.origin.source);
    }
  }
  std::vector<Term> placeholders;
  for (const WrittenType& type : statement.types) placeholders.push_back(out.Placeholder(type));
  return placeholders;
}

}  // namespace hlofarm::compiler::text
