// The code for a strip is straight-line. Each of its lanes is written on its own, at a position whose algebra shows
// which loads are parts of one vector.
#include "backends/tiled_dot/epilogue.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "backends/cuda_expressions.h"
#include "backends/library_backend.h"
#include "backends/tiled_dot/strip_code.h"
#include "compiler/fusion/fusion.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends::tiled_dot {
namespace {

using enum Opcode;
using compiler::Atom;

// A thread holds all that a strip reads in registers.
constexpr int64_t kMaxInputRegisters = 64;
// More loads than this are mostly of single elements, from an array that is read across its rows.
constexpr int64_t kMaxLoads = 12;
// This bounds the time to compile, whatever the same value's many positions would take.
constexpr size_t kMaxStatements = 2048;
// A load or a store of a strip takes this many instructions, with its address.
constexpr int kAccessInstructions = 6;
constexpr int kInstructionsInLogistic = 3;

// Estimates the instructions for one element.
int InstructionsOf(const Instruction& op) {
  constexpr int kHardwareFunction = 6;
  constexpr int kPolynomial = 16;
  constexpr int kLibraryFunction = 40;
  if (op.opcode == kConstant || (op.opcode == kConvert && !IsNarrowFloat(op.type()))) return 0;
  if (!Has(op.opcode, compiler::kCostly)) return 1;
  switch (op.opcode) {
    case kDivide:
    case kExp:
    case kLogistic: return IsNarrowFloat(op.type()) ? kHardwareFunction : kPolynomial;
    case kTanh: return op.type() == Type::kBF16 ? 1 : kPolynomial;
    case kErf: return kPolynomial;
    case kErfc: return op.type() == Type::kBF16 ? kPolynomial : kLibraryFunction;
    default: return kLibraryFunction;
  }
}

// Returns the member of Pairs that computes the op, or nothing.
std::string_view PairFunctionOf(Opcode opcode) {
  return opcode == kAdd ? "Add" : opcode == kSubtract ? "Subtract" : opcode == kMultiply ? "Multiply" : "";
}

// Marks the exp and the divide of each 1 / (1 + exp(x)) of 16-bit floats, which is how JAX spells a logistic.
std::vector<bool> FindLogistics(const Computation& computation) {
  const std::vector<Value> only_users = compiler::FindOnlyUsers(computation);
  const auto is_one = [&](Value value) { return ConstantUnder(computation, value) == 1.0; };
  // Returns the value's only user, past any rounding, if that has the opcode.
  const auto user_of = [&](Value value, Opcode opcode) {
    Value user = only_users[value];
    while (user >= 0 && compiler::RoundsToOwnType(computation[user])) user = only_users[user];
    return user >= 0 && computation[user].opcode == opcode ? user : compiler::kNoValue;
  };
  std::vector<bool> marks(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode != kExp || !IsHalf(computation[value].type())) continue;
    const Value sum = user_of(value, kAdd);
    if (sum < 0 || std::ranges::none_of(computation[sum].operands, is_one)) continue;
    const Value inverse = user_of(sum, kDivide);
    if (inverse >= 0 && is_one(computation[inverse].operands[0])) marks[value] = marks[inverse] = true;
  }
  return marks;
}

class EpilogueWriter {
 public:
  EpilogueWriter(const Computation& computation, const Matmul& matmul, const std::vector<bool>& is_member)
      : computation_(computation), matmul_(matmul), is_member_(is_member) {}

  std::optional<Epilogue> Write(const Values& outputs) && {
    epilogue_.outputs = outputs;
    epilogue_.tile_widths = TileWidthsOf(matmul_);
    for (size_t slot = 0; slot < outputs.size(); ++slot) Store(outputs[slot], Cat("out", slot));
    if (epilogue_.tile_widths.empty() || inputs_.size() > kMaxLoads ||
        inputs_.registers() + columns_.registers() > kMaxInputRegisters)
      return std::nullopt;
    const Statements::Code code = code_.Finish();
    epilogue_.instructions =
        static_cast<double>(code.instructions + inputs_.size() * kAccessInstructions) / kStripLength;
    epilogue_.input_registers = inputs_.registers();
    epilogue_.definition = DefineStruct(code.text);
    return std::move(epilogue_);
  }

 private:
  // An index's variable has a pointer to its name as its handle.
  Index Variable(const char* name, int64_t size) { return algebra_.Variable(const_cast<char*>(name), {0, size - 1}); }

  // Unsigned arithmetic gives the right result, since whatever is divided is not negative.
  std::string Text(const Index& index) const {
    std::string text = Cat("(Position(", index.constant, ")");
    for (const auto& [number, factor] : index.terms) {
      const Atom& atom = algebra_.atom(number);
      Append(text, " + Position(", factor, ") * ");
      if (atom.kind == Atom::Kind::kValue) {
        text += static_cast<const char*>(atom.handle);
      } else {
        Append(text, "(", Text(atom.operand), atom.kind == Atom::Kind::kQuotient ? " / " : " % ", atom.divisor, ")");
      }
    }
    return text + ")";
  }

  bool DependsOnRow(const Index& index) const {
    return std::ranges::any_of(index.terms, [&](const compiler::Term& term) {
      return (!row_.terms.empty() && term.atom == row_.terms[0].atom) || DependsOnRow(algebra_.atom(term.atom).operand);
    });
  }

  // Returns the value of an index in one strip, if it depends on nothing else.
  std::optional<int64_t> InStrip(const Index& index, int64_t strip) const {
    int64_t sum = index.constant;
    for (const auto& [number, factor] : index.terms) {
      const Atom& atom = algebra_.atom(number);
      if (atom.kind == Atom::Kind::kValue) {
        if (strip_.terms.empty() || number != strip_.terms[0].atom) return std::nullopt;
        sum += factor * strip;
        continue;
      }
      const std::optional<int64_t> operand = InStrip(atom.operand, strip);
      if (!operand) return std::nullopt;
      sum += factor * (atom.kind == Atom::Kind::kQuotient ? *operand / atom.divisor : *operand % atom.divisor);
    }
    return sum;
  }

  // No position is ever out of range, so the algebra's assumptions are not needed.
  Coordinates Unflatten(const Index& position, const Dims& sizes) {
    Coordinates at = algebra_.Unflatten(position, sizes);
    for (Index& coordinate : at) coordinate = algebra_.Unassumed(coordinate);
    return at;
  }

  // The epilogue fails once no width of tile is left.
  std::string Fail() {
    epilogue_.tile_widths.clear();
    return {};
  }

  std::string At(Value value, const Index& position) {
    if (epilogue_.tile_widths.empty() || code_.size() > kMaxStatements) return Fail();
    const Index plain = algebra_.Unassumed(position);
    const std::string key = Encode(value, plain);
    if (const auto known = elements_.find(key); known != elements_.end()) return known->second;
    std::string name = Compute(value, plain);
    return elements_[key] = std::move(name);
  }

  std::string Compute(Value value, const Index& position) {
    const Instruction& op = computation_[value];
    if (std::ranges::count(matmul_.sums, value) > 0) return ReadSum(value, position);
    epilogue_.is_plain &= op.opcode == kReshape || op.opcode == kTranspose;
    if (!is_member_[value]) return ReadInput(value, position);
    const Index half = algebra_.Divide(position, 2).remainder;
    if (IsHalf(op.type()) && op.shape.Count() % 2 == 0 && half.terms.empty()) {
      if (const std::optional<std::string> word = ComputePair(value, position - half))
        return code_.Unpack(op.type(), *word, half.constant);
    }
    const std::string element = Unrounded(op, position);
    return rounds_[value] ? code_.Define(CudaRounded(op.type(), element), 1) : element;
  }

  // Returns a word with the elements at an even position and the next, if that takes fewer instructions.
  std::optional<std::string> ComputePair(Value value, const Index& even) {
    const Instruction& op = computation_[value];
    const auto pack = [&](Value operand) { return Pack(op.type(), operand, even); };
    const auto is_packed = [&](Value operand) {
      const std::string low = At(operand, even);
      return code_.ArePacked(low, At(operand, even + 1));
    };
    if (compiler::RoundsToOwnType(op) || (op.opcode == kConvert && computation_[op.operands[0]].type() == Type::kF32))
      return pack(op.operands[0]);
    if (const std::string_view function = PairFunctionOf(op.opcode);
        !function.empty() && std::ranges::any_of(op.operands, is_packed)) {
      const auto words = compiler::ListOf<std::vector<std::string>>(op.operands, pack);
      return code_.Define(Cat("Pairs<", HalfTypeOf(op.type()), ">::", function, "(", absl::StrJoin(words, ", "), ")"),
                          1);
    }
    if (!rounds_[value]) return std::nullopt;
    const std::string low = Unrounded(op, even);
    return code_.Pack(op.type(), low, Unrounded(op, even + 1));
  }

  std::string Pack(Type type, Value value, const Index& even) {
    const std::string low = At(value, even);
    return code_.Pack(type, low, At(value, even + 1));
  }

  std::string Unrounded(const Instruction& op, const Index& position) {
    if (op.opcode == kReshape) return At(op.operands[0], position);
    if (op.opcode == kIota) {
      const std::string number = Text(Unflatten(position, op.shape.dims)[op.index()]);
      return code_.Define(CudaRounded(op.type(), Cat(CudaValueType(op.type()), number)), 2);
    }
    if (is_in_logistic_[ValueOf(computation_, op)]) {
      const std::string_view function = op.opcode == kExp ? "FlushedExp" : "InverseOfAtLeastOne";
      return code_.Define(Cat(function, "(", At(op.operands.back(), position), ")"), kInstructionsInLogistic);
    }
    if (Has(op.opcode, compiler::kMovesData)) return Move(op, Unflatten(position, op.shape.dims));
    const auto operands =
        compiler::ListOf<std::vector<std::string>>(op.operands, [&](Value operand) { return At(operand, position); });
    return code_.Define(CudaExpression(computation_, op, operands), InstructionsOf(op));
  }

  std::string ValueInStrip(Type type, const std::string& strip, int64_t lane) {
    if (IsHalf(type)) return code_.Unpack(type, Cat(strip, ".words[", lane / 2, "]"), lane % 2);
    return code_.Define(CudaValueOfStored(type, Cat(strip, "[", lane, "]")), ByteWidth(type) == 1 ? 1 : 0);
  }

  std::string At(Value value, const Coordinates& at) {
    return At(value, IndexAlgebra::Flatten(at, computation_.shape(value).dims));
  }

  std::string Move(const Instruction& op, Coordinates at) {
    const Value operand = op.operands[0];
    switch (op.opcode) {
      case kBroadcast:
        return At(operand, compiler::ListOf<Coordinates>(op.dims(), [&](int64_t dim) { return at[dim]; }));
      case kTranspose:
        return At(operand,
                  compiler::ListOf<Coordinates>(InversePermutation(op.dims()), [&](int64_t dim) { return at[dim]; }));
      case kSlice:
        for (size_t dim = 0; dim < at.size(); ++dim)
          at[dim] = at[dim] * op.attr<compiler::SliceAttr>().strides[dim] + op.attr<compiler::SliceAttr>().starts[dim];
        return At(operand, at);
      case kPad:
        for (size_t dim = 0; dim < at.size(); ++dim) at[dim] = at[dim] - op.attr<compiler::PadAttr>().low[dim];
        return IfInside(operand, at, At(op.operands[1], Index(0)));
      default: {
        std::string element;
        for (const Value piece : op.operands) {
          element = IfInside(piece, at, element);
          at[op.index()] = at[op.index()] - computation_.shape(piece).dims[op.index()];
        }
        return element;
      }
    }
  }

  // Reads an element, or gives `otherwise`, unless that is empty, where the coordinates are outside the array. Those
  // wrap around, so each read is safe, and the pieces of a rotation share their loads.
  std::string IfInside(Value value, Coordinates at, const std::string& otherwise) {
    std::vector<std::string> conditions;
    for (size_t dim = 0; dim < at.size(); ++dim) {
      const int64_t size = computation_.shape(value).dims[dim];
      const compiler::Range range = algebra_.RangeOf(at[dim]);
      if (range.high < 0 || range.low >= size) return otherwise;
      if (algebra_.IsWithin(at[dim], size)) continue;
      const auto [period, within] = algebra_.Divide(at[dim], size);
      conditions.push_back(Cat(Text(period), " == 0"));
      at[dim] = within;
    }
    std::string element = At(value, at);
    if (conditions.empty() || otherwise.empty()) return element;
    return code_.Define(Cat(absl::StrJoin(conditions, " && "), " ? ", element, " : ", otherwise), 1);
  }

  std::string ReadSum(Value value, const Index& position) {
    Coordinates at = Unflatten(position, matmul_.is_transposed ? Dims{matmul_.batch, matmul_.n, matmul_.m}
                                                               : Dims{matmul_.batch, matmul_.m, matmul_.n});
    if (matmul_.is_transposed) std::swap(at[1], at[2]);
    const auto [strip, lane] = algebra_.Divide(at[2], kStripLength);
    if (at[0] != matrix_ || at[1] != row_ || !lane.terms.empty()) return Fail();
    return ValueInStrip(matmul_.sum_type, SumsAt(value, strip), lane.constant);
  }

  std::string SumsAt(Value value, const Index& strip) {
    const std::string load = Cat("sums(", std::ranges::find(matmul_.sums, value) - matmul_.sums.begin(), ", ",
                                 Text(strip * kStripLength), ")");
    if (strip != strip_ && !inputs_.Contains(load)) KeepWidthsThatHold(strip);
    return inputs_.Add(load, matmul_.sum_type, /*is_strip=*/true);
  }

  void KeepWidthsThatHold(const Index& other_strip) {
    for (int64_t strip = 0; strip < matmul_.n / kStripLength && !epilogue_.tile_widths.empty(); ++strip) {
      const std::optional<int64_t> other = InStrip(other_strip, strip);
      const auto parts_them = [&](int64_t width) {
        return !other || *other * kStripLength / width != strip * kStripLength / width;
      };
      Dims& widths = epilogue_.tile_widths;
      widths.erase(std::remove_if(widths.begin(), widths.end(), parts_them), widths.end());
    }
  }

  std::string ReadInput(Value value, const Index& position) {
    const Shape& shape = computation_.shape(value);
    std::vector<EpilogueInput>& inputs = epilogue_.inputs;
    auto input = std::ranges::find(inputs, value, &EpilogueInput::value);
    if (input == inputs.end()) {
      input = inputs.insert(input, {.value = value, .is_read_in_step = shape.Count() == matmul_.Count()});
      epilogue_.bytes += std::min(shape.Count(), matmul_.Count()) * ByteWidth(shape.type);
    }
    const auto [strip, lane] = algebra_.Divide(position, kStripLength);
    const Index first = algebra_.Unassumed(strip * kStripLength);
    const bool is_in_strip = lane.terms.empty() && shape.Count() % kStripLength == 0;
    input->is_read_in_step &= is_in_strip && first == first_;
    const std::string address = Cat("in", input - inputs.begin(), " + ", Text(is_in_strip ? first : position));
    Loads& loads = DependsOnRow(position) ? inputs_ : columns_;
    if (!is_in_strip)
      return code_.Define(
          CudaValueOfStored(shape.type, loads.Add(Cat("*(", address, ")"), shape.type, /*is_strip=*/false)), 1);
    const std::string load = Cat("LoadStrip(", address, ")");
    // A smaller array is read many times, and so is in the cache anyway.
    if (shape.Count() >= matmul_.Count() && !loads.Contains(load))
      Append(prefetches_, "PrefetchStrip(", address, ");\n");
    return ValueInStrip(shape.type, loads.Add(load, shape.type, /*is_strip=*/true), lane.constant);
  }

  void Store(Value output, const std::string& pointer) {
    const Shape& shape = computation_.shape(output);
    epilogue_.bytes += shape.Bytes();
    std::vector<std::string> parts;
    for (int64_t lane = 0; lane < kStripLength; lane += IsHalf(shape.type) ? 2 : 1) {
      parts.push_back(IsHalf(shape.type) ? Pack(shape.type, output, first_ + lane)
                                         : CudaStoredOfValue(shape.type, At(output, first_ + lane)));
    }
    const std::string strip =
        IsHalf(shape.type) ? Cat("Strip<u16>{{", absl::StrJoin(parts, ", "), "}}")
                           : Cat("MakeStrip<", CudaStoredType(shape.type), ">({", absl::StrJoin(parts, ", "), "})");
    code_.AddStore(Cat("StoreStripIf(exists, ", strip, ", ", pointer, " + ", Text(first_), ");\n"),
                   kAccessInstructions);
  }

  std::string DefineStruct(std::string_view statements) const {
    int64_t largest = 0;
    for (const Instruction& op : computation_.instructions) largest = std::max(largest, op.shape.Count());
    std::string text = Cat("struct Epilogue {\nusing Position = ", largest <= INT32_MAX ? "u32" : "u64", ";\n");
    for (size_t slot = 0; slot < epilogue_.inputs.size(); ++slot)
      Append(text, "const ", CudaStoredType(computation_[epilogue_.inputs[slot].value].type()), "* in", slot, ";\n");
    for (size_t slot = 0; slot < epilogue_.outputs.size(); ++slot)
      Append(text, CudaStoredType(computation_[epilogue_.outputs[slot]].type()), "* out", slot, ";\n");
    constexpr std::string_view kPlace = "Position matrix, Position row, Position strip";
    return Cat(text, columns_.Define("Columns", "LoadColumns", "Position matrix, Position strip"),
               inputs_.Define("Inputs", "Load", Cat("const auto& sums, ", kPlace)), "__device__ void Prefetch(", kPlace,
               ") const {\n", prefetches_, "}\n__device__ void Finish(const Columns& columns, const Inputs& inputs, ",
               kPlace, ", bool exists) const {\n", statements, "}\n};\n");
  }

  const Computation& computation_;
  const Matmul& matmul_;
  const std::vector<bool>& is_member_;
  const std::vector<bool> rounds_ = compiler::FindValuesToRound(computation_);
  const std::vector<bool> is_in_logistic_ = FindLogistics(computation_);
  IndexAlgebra algebra_;
  const Index matrix_ = Variable("matrix", matmul_.batch);
  const Index row_ = Variable("row", matmul_.m);
  const Index strip_ = Variable("strip", matmul_.n / kStripLength);
  const Index first_ = (matrix_ * matmul_.m + row_) * matmul_.n + strip_ * kStripLength;

  Epilogue epilogue_;
  absl::flat_hash_map<std::string, std::string> elements_;  // By their value and position.
  Loads columns_{"columns"};
  Loads inputs_{"inputs"};
  std::string prefetches_;
  Statements code_;
};

}  // namespace

bool FitsInEpilogue(const Computation& computation, const Instruction& op) {
  const auto has_code = [](const Shape& shape) {
    return !CudaRefuses(shape.type) && (BitWidth(shape.type) >= 8 || shape.type == Type::kPred) && shape.Count() > 0;
  };
  if (!op.is_array() || !has_code(op.shape) || !std::ranges::all_of(computation.ShapesOf(op.operands), has_code))
    return false;
  switch (op.opcode) {
    case kParameter: return false;
    case kPad: return std::ranges::all_of(op.attr<compiler::PadAttr>().interior, [](int64_t gap) { return gap == 0; });
    case kConcatenate:
    case kIota:
    case kSlice:
    case kTranspose: return true;
    default: return !CudaRefuses(computation, op);
  }
}

std::optional<Epilogue> WriteEpilogue(const Computation& computation, const Matmul& matmul,
                                      const std::vector<bool>& is_member, const Values& outputs) {
  return EpilogueWriter(computation, matmul, is_member).Write(outputs);
}

}  // namespace hlofarm::backends::tiled_dot
