// Specializes the kernel of scan.cuh, for which it writes a running total's body in CUDA C++.
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "backends/cuda_source.h"
#include "backends/scan/scan_backend.h"
#include "backends/scan/scan_layout.cuh"
#include "compiler/ir/builder.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;
using kernels::ScanLayout;

constexpr std::string_view kHeader = "backends/scan/scan.cuh";
constexpr int64_t kFewElements = 16;
constexpr int64_t kManyElements = 32;

// Returns the C++ type that holds an element in registers, or nothing if there is none.
std::optional<std::string> ValueType(Type type) {
  if (type == Type::kPred) return "bool";
  if (IsFloat(type) && BitWidth(type) >= 16) return type == Type::kF64 ? "double" : "float";
  if (!IsInteger(type) || BitWidth(type) < 8) return std::nullopt;
  constexpr std::string_view kNames[] = {"char", "short", "int", "long long"};
  return Cat(IsSigned(type) ? "signed " : "unsigned ", kNames[std::countr_zero<unsigned>(ByteWidth(type))]);
}

// Returns the op's expression, with $0 to $2 for its operands, or nothing if it has none.
std::optional<std::string> Formula(const Instruction& op) {
  const bool is_float = IsFloat(op.type());
  // Integers wrap only if they are unsigned.
  const std::string_view widened = is_float ? "" : "(u64)";
  switch (op.opcode) {
    case kParameter: return op.index() == 0 ? "left" : "right";
    case kConstant:
      if (!is_float) return Cat(op.attr<Tensor>().GetBits(0), "ull");
      return Cat("WithBits<double>(", std::bit_cast<uint64_t>(op.attr<Tensor>().GetDouble(0)), "ull)");
    case kAdd: return Cat(widened, "$0 + $1");
    case kSubtract: return Cat(widened, "$0 - $1");
    case kMultiply: return Cat(widened, "$0 * $1");
    case kNegate: return Cat("-", widened, "$0");
    case kAnd: return "$0 & $1";
    case kOr: return "$0 | $1";
    case kXor: return "$0 ^ $1";
    case kMaximum: return "Maximum($0, $1)";
    case kMinimum: return "Minimum($0, $1)";
    case kSelect: return "$0 ? $1 : $2";
    case kAbs: return is_float ? std::optional("fabs($0)") : std::nullopt;
    case kExp: return "exp($0)";
    case kLog1p: return "log1p($0)";
    case kCompare: {
      using compiler::Direction;
      static constexpr std::pair<Direction, std::string_view> kOperators[] = {
          {Direction::kEq, "=="}, {Direction::kNe, "!="}, {Direction::kLt, "<"},
          {Direction::kLe, "<="}, {Direction::kGt, ">"},  {Direction::kGe, ">="}};
      const auto& attr = op.attr<compiler::CompareAttr>();
      if (attr.total_order) return std::nullopt;
      return Cat("$0 ", std::ranges::find(kOperators, attr.direction, [](auto row) { return row.first; })->second,
                 " $1");
    }
    default: return std::nullopt;
  }
}

std::string DefinitionOfOp(const ScanProblem& problem) {
  const Computation& body = problem.body;
  const bool is_narrow = IsNarrowFloat(problem.type);
  const std::string_view format = problem.type == Type::kF16 ? "F16" : "BF16";
  const bool counts_from_zero = IsFloat(problem.type) && CombinerOf(body) == kAdd;
  std::string text = Cat("struct Op {\nusing Value = ", *ValueType(problem.type),
                         ";\nusing Stored = ", is_narrow ? "u16" : "Value", ";\n");
  Append(text, "__device__ static Value Load(Stored x) { return ", is_narrow ? Cat("From", format) : "", "(x)",
         counts_from_zero ? " + Value(0)" : "", "; }\n");
  Append(text, "__device__ static Stored Store(Value x) { return ", is_narrow ? Cat("To", format) : "", "(x); }\n");
  Append(text, "__device__ static Value Combine(Value left, Value right) {\n");
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    const auto operand = [&](size_t slot) { return slot < op.operands.size() ? Cat("v", op.operands[slot]) : ""; };
    Append(text, "const auto v", value, " = (", *ValueType(op.type()), ")(",
           absl::Substitute(*Formula(op), operand(0), operand(1), operand(2)), ");\n");
  }
  return Cat(text, "return v", body.results[0], ";\n}\n};");
}

ScanLayout LayoutOf(const ScanProblem& problem, int64_t elements) {
  return ScanLayout::Choose(problem.outer, problem.length, problem.inner, problem.backward, ByteWidth(problem.type),
                            static_cast<int>(elements));
}

}  // namespace

std::optional<options::Refusal> GpuScanRefuses(const ScanProblem& problem) {
  using enum options::Refusal::Kind;
  for (const Instruction& op : problem.body.instructions) {
    if (!ValueType(op.type())) return MakeRefusal(kRefusedType, "its body has the type ", Name(op.type()));
    if (!Formula(op)) return MakeRefusal(kRefusedOp, "its body has the op ", Name(op.opcode));
  }
  return std::nullopt;
}

std::vector<int64_t> ListGpuScanElements(const ScanProblem& problem) {
  if (LayoutOf(problem, kFewElements).Tiles() == 1) return {kFewElements};
  // Larger tiles wait less often, but wide elements take many registers, and a long body much code.
  if (CombinerOf(problem.body) && ByteWidth(problem.type) <= sizeof(float)) return {kManyElements, kFewElements};
  return {kFewElements, kManyElements};
}

absl::StatusOr<BuiltComputation> BuildGpuScan(const ScanProblem& problem, int64_t elements,
                                              const options::Target& target, BuildContext& context) {
  const ScanLayout layout = LayoutOf(problem, elements);
  if (layout.Blocks() > INT32_MAX) return Unsupported("a running total is too large for one GPU kernel");
  const auto add = [&](CudaLaunch launch, BuiltComputation& built) {
    launch.header = kHeader;
    launch.threads = ScanLayout::kThreads;
    return AddCudaLaunch(ScanBackend().name(), launch, target, context, built);
  };
  const int64_t words = layout.StatusWords(ByteWidth(problem.type));
  BuiltComputation built{.compiled = {.scratch_bytes = words * static_cast<int64_t>(sizeof(uint64_t))}};
  // A kernel that has no statuses gets any buffer in their place.
  const artifact::Place statuses{words > 0 ? 2 : 1};
  if (words > 0) {
    HF_RETURN_IF_ERROR(add({.function = Cat("ClearStatuses<", words, ">"),
                            .arguments = {statuses},
                            .blocks = CeilDiv(words, ScanLayout::kThreads)},
                           built));
  }
  const Dims fields{layout.outer,   layout.length, layout.inner, layout.backward,
                    layout.columns, layout.team,   layout.run,   layout.rounds};
  HF_RETURN_IF_ERROR(add({.definitions = DefinitionOfOp(problem),
                          .function = Cat("Scanner<Op, ScanLayout{", absl::StrJoin(fields, ", "), "}>::Run"),
                          .arguments = {{0}, {1}, statuses},
                          .blocks = layout.Blocks()},
                         built));
  return built;
}

}  // namespace hlofarm::backends
