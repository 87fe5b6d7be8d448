#include "backends/gemv/element_writer.h"

#include <algorithm>
#include <array>

#include "backends/cuda_expressions.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

constexpr int64_t kMaxLoadBytes = 16;
constexpr int64_t kWordBytes = 4;
constexpr int kMinSmForE4M3 = 89;
// The name of a loaded element starts with this letter. With a suffix, it names the element's byte among the words.
constexpr char kLoadedPrefix = 'e';
constexpr char kByteSuffix[] = "_at";

std::string FirstBitOf(const KnownInteger& known) {
  return Cat(known.field->element, kByteSuffix, " * 8 + ", known.field->first);
}

// Returns the template arguments that say how to read the field.
std::string KindOf(const KnownInteger& known) {
  return Cat("<", known.field->bits, ", ", known.field->is_signed ? "true" : "false", ", ", known.addend(), ">");
}

bool WidensExactly(const Computation& body, const Instruction& op) {
  if (op.opcode != kConvert || !IsFloat(op.type()) || op.type() == Type::kF64) return false;
  const Type source = body[op.operands[0]].type();
  return IsFloat(source) && HoldsEveryValueOf(op.type(), source);
}

}  // namespace

bool ElementWriter::Supports(const Computation& body, const Instruction& op) {
  if (!op.is_array() || CudaRefuses(op.type())) return false;
  if (op.opcode == kConcatenate)
    return std::ranges::all_of(op.operands,
                               [&](Value piece) { return body.shape(piece) == body.shape(op.operands[0]); });
  if (op.opcode == kDynamicSlice) {
    return op.shape.rank() > 0 && std::ranges::max(body.shape(op.operands[0]).dims) <= INT32_MAX &&
           std::ranges::all_of(std::span(op.operands).subspan(1), [&](Value start) {
             return IsSigned(body[start].type()) && BitWidth(body[start].type()) >= 8;
           });
  }
  if (op.opcode == kIota) return BitWidth(op.type()) >= 8 && op.shape.dims[op.index()] <= INT32_MAX;
  return compiler::MayBeView(op) || !CudaRefuses(body, op);
}

ElementWriter::ElementWriter(const Computation& body, int sm)
    : body_(body), sm_(sm), rounds_(compiler::FindValuesToRound(body)) {
  if (std::ranges::any_of(body.instructions, [](const Instruction& op) { return op.shape.Count() > INT32_MAX; }))
    index_type_ = "u64";
}

Index ElementWriter::Variable(std::string expression, int64_t last) {
  return algebra_.Variable(const_cast<std::string*>(&*variables_.insert(std::move(expression)).first), {0, last});
}

std::string ElementWriter::Spell(const Index& index) const {
  const Index plain = algebra_.Unassumed(index);
  std::string text = Cat(index_type_, "(", plain.constant, ")");
  for (const auto& [number, factor] : plain.terms) {
    const compiler::Atom& atom = algebra_.atom(number);
    Append(text, " + ", index_type_, "(", factor, ") * (");
    if (atom.kind == compiler::Atom::Kind::kValue) {
      Append(text, *static_cast<const std::string*>(atom.handle), ")");
    } else {
      Append(text, Spell(atom.operand), atom.kind == compiler::Atom::Kind::kQuotient ? " / " : " % ", atom.divisor,
             ")");
    }
  }
  return Cat("(", text, ")");
}

std::string ElementWriter::Let(std::string_view type, std::string_view expression) {
  std::string name = Cat("v", names_++);
  Append(statements_, "const ", type, " ", name, " = ", expression, ";\n");
  return name;
}

Index ElementWriter::Plain(Value value, const Index& position) const {
  return body_.shape(value).Count() == 1 ? Index{0} : algebra_.Unassumed(position);
}

// The pieces have one size, so the position is valid in all of them. It also says which piece has the element.
Index ElementWriter::InPiece(const Instruction& concatenate, const Index& position, Index& piece) {
  const Dims& sizes = body_.shape(concatenate.operands[0]).dims;
  Coordinates at = algebra_.Unflatten(position, concatenate.shape.dims);
  Index& along = at[concatenate.index()];
  const IndexAlgebra::Division division = algebra_.Divide(algebra_.Unassumed(along), sizes[concatenate.index()]);
  piece = division.quotient;
  along = division.remainder;
  return IndexAlgebra::Flatten(at, sizes);
}

Index ElementWriter::StartOf(Value start, int64_t last) {
  const Instruction& op = body_[start];
  if (op.opcode == kConstant) return std::clamp<int64_t>(op.attr<Tensor>().GetInteger(0), 0, last);
  return Variable(Cat("gemv::LoadStart<", CudaStoredType(op.type()), ">(arrays[", op.index(), "], ", last, ")"), last);
}

// Returns the element that this one is a copy of, if that is known now.
std::optional<ElementWriter::Location> ElementWriter::Beneath(Value value, const Index& position) {
  const Instruction& view = body_[value];
  if (view.opcode == kConcatenate) {
    Index piece;
    const Index within = InPiece(view, position, piece);
    return piece.terms.empty() ? std::optional(Location{view.operands[piece.constant], within}) : std::nullopt;
  }
  if (!compiler::MayBeView(view) && view.opcode != kDynamicSlice) return std::nullopt;
  const Value source = view.operands[0];
  if (view.opcode == kReshape || view.opcode == kPad) return Location{source, position};
  const Coordinates outer = algebra_.Unflatten(position, view.shape.dims);
  Coordinates inner(body_.shape(source).rank());
  for (size_t dim = 0; dim < inner.size(); ++dim) {
    if (view.opcode == kBroadcast) {
      inner[dim] = outer[view.dims()[dim]];
    } else if (view.opcode == kTranspose) {
      inner[view.dims()[dim]] = outer[dim];
    } else if (view.opcode == kDynamicSlice) {
      inner[dim] = outer[dim] + StartOf(view.operands[1 + dim], body_.shape(source).dims[dim] - view.shape.dims[dim]);
    } else {
      const auto& [starts, strides] = view.attr<compiler::SliceAttr>();
      inner[dim] = outer[dim] * strides[dim] + starts[dim];
    }
  }
  return Location{source, IndexAlgebra::Flatten(inner, body_.shape(source).dims)};
}

std::optional<KnownInteger> ElementWriter::Known(Value value, const Index& position) {
  const Index plain = Plain(value, position);
  const auto [entry, is_new] = known_.try_emplace(Encode(value, plain));
  std::optional<KnownInteger>& known = entry->second;
  if (!is_new) return known;
  const Instruction& op = body_[value];
  if (const std::optional<Location> source = Beneath(value, plain))
    return known = Known(source->value, source->position);
  if (op.opcode == kParameter) return known = KnownLoad(Element(value, plain), op.type());
  if (op.opcode == kConstant) return known = KnownConstant(op.attr<Tensor>().GetDouble(0), op.type());
  if (op.opcode == kIota) {
    const Index count = algebra_.Unflatten(plain, op.shape.dims)[op.index()];
    if (count.terms.empty()) return known = KnownConstant(static_cast<double>(count.constant), op.type());
  }
  std::vector<std::optional<KnownInteger>> operands;
  // A convert from a float to an integer saturates, so it keeps no field of bits.
  const bool saturates = op.opcode == kConvert && IsFloat(body_[op.operands[0]].type()) && !IsFloat(op.type());
  if ((Has(op.opcode, compiler::kElementwise) && !saturates) ||
      (op.opcode == kBitcastConvert && IsInteger(body_[op.operands[0]].type()))) {
    for (const Value operand : op.operands) operands.push_back(Known(operand, plain));
  }
  return known = KnownResult(op, operands);
}

std::string ElementWriter::Element(Value value, const Index& position) {
  const Index plain = Plain(value, position);
  std::string& name = written_[Encode(value, plain)];
  if (!name.empty()) return name;
  name = Compute(value, plain);
  const Type type = body_[value].type();
  if (rounds_[value] && name[0] != kLoadedPrefix) name = Let(CudaValueType(type), CudaRounded(type, name));
  return name;
}

std::string ElementWriter::Compute(Value value, const Index& position) {
  const Instruction& op = body_[value];
  const std::string type = CudaValueType(op.type());
  if (const auto found = defined_.find(value); found != defined_.end()) return Let(type, found->second);
  if (op.opcode == kParameter) return Loaded(value, position);
  if (const std::optional<Location> source = Beneath(value, position)) return Element(source->value, source->position);
  if (op.opcode == kConcatenate) return Concatenated(op, position);
  if (op.opcode == kIota) {
    const Index count = algebra_.Unflatten(position, op.shape.dims)[op.index()];
    return Let(type, CudaRounded(op.type(), Cat(type, Spell(count))));
  }
  const std::optional<KnownInteger> known = IsFloat(op.type()) ? Known(value, position) : std::nullopt;
  if (known && known->is_small_field())
    return Let(type, Cat("gemv::FieldAt", KindOf(*known), "(words, ", FirstBitOf(*known), ")"));
  const auto operands = compiler::ListOf<std::vector<std::string>>(
      op.operands, [&](Value operand) { return Element(operand, position); });
  if (known && op.opcode == kConvert && IsInteger(body_[op.operands[0]].type()))
    return Let(type, Cat("gemv::FromSmallInteger(", operands[0], ")"));
  return Let(type, WidensExactly(body_, op) ? operands[0] : CudaExpression(body_, op, operands));
}

std::string ElementWriter::Concatenated(const Instruction& op, const Index& position) {
  Index piece;
  const Index within = InPiece(op, position, piece);
  std::string choice;
  for (size_t number = 0; number + 1 < op.operands.size(); ++number)
    Append(choice, Spell(piece), " == ", number, " ? ", Element(op.operands[number], within), " : ");
  choice += Element(op.operands.back(), within);
  return Let(CudaValueType(op.type()), choice);
}

std::string ElementWriter::Loaded(Value parameter, const Index& position) {
  const Index start = position - position.constant;
  auto run =
      std::ranges::find_if(runs_, [&](const Run& old) { return old.parameter == parameter && old.start == start; });
  if (run == runs_.end()) run = runs_.insert(run, {parameter, start});
  return run->names[position.constant] = Cat(std::string(1, kLoadedPrefix), names_++);
}

std::string ElementWriter::Pair(Value value, const Index& low, const Index& high, Type type) {
  const Index first = Plain(value, low);
  const Index second = Plain(value, high);
  std::string& name = written_[Encode(value, first, second)];
  if (name.empty()) name = Let("u32", ComputePair(value, first, second, type));
  return name;
}

std::string ElementWriter::ComputePair(Value value, const Index& low, const Index& high, Type type) {
  const std::string pairs = type == Type::kF16 ? "gemv::F16Pairs::" : "gemv::BF16Pairs::";
  const std::array known{Known(value, low), Known(value, high)};
  const auto is_field = [](const std::optional<KnownInteger>& element) { return element && element->is_small_field(); };
  if (std::ranges::all_of(known, is_field) && KindOf(*known[0]) == KindOf(*known[1]))
    return Cat(pairs, "FieldsAt", KindOf(*known[0]), "(words, ", FirstBitOf(*known[0]), ", ", FirstBitOf(*known[1]),
               ")");
  const std::array sources{Beneath(value, low), Beneath(value, high)};
  if (sources[0] && sources[1] && sources[0]->value == sources[1]->value)
    return Pair(sources[0]->value, sources[0]->position, sources[1]->position, type);
  const Instruction& op = body_[value];
  if (op.type() == type && (op.opcode == kAdd || op.opcode == kSubtract || op.opcode == kMultiply)) {
    const std::string left = Pair(op.operands[0], low, high, type);
    return Cat(pairs,
               op.opcode == kAdd        ? "Add("
               : op.opcode == kSubtract ? "Subtract("
                                        : "Multiply(",
               left, ", ", Pair(op.operands[1], low, high, type), ")");
  }
  const std::string first = Element(value, low);
  const std::string second = Element(value, high);
  if (op.type() == type && first[0] == kLoadedPrefix && second[0] == kLoadedPrefix)
    return Cat("gemv::PairAt(words, ", first, kByteSuffix, ", ", second, kByteSuffix, ")");
  return Cat(pairs, "Of(", first, ", ", second, ")");
}

int64_t ElementWriter::SpanOfLargestArray() const {
  const auto largest =
      std::ranges::max_element(runs_, {}, [&](const Run& run) { return body_.shape(run.parameter).Bytes(); });
  if (largest == runs_.end()) return 0;
  return (largest->names.rbegin()->first - largest->names.begin()->first + 1) *
         ByteWidth(body_[largest->parameter].type());
}

// A load must be aligned and lie within its array, and more than half of what it gets should be wanted.
int64_t ElementWriter::ElementsInLoad(const Run& run) const {
  const Shape& shape = body_.shape(run.parameter);
  int64_t elements = IndexAlgebra::Alignment(run.start + shape.Count(), kMaxLoadBytes / ByteWidth(shape.type));
  for (; elements > 1; elements /= 2) {
    std::set<int64_t> loads;
    for (const auto& [offset, name] : run.names) loads.insert(offset & -elements);
    if (2 * std::ssize(run.names) > std::ssize(loads) * elements) break;
  }
  return elements;
}

std::string ElementWriter::ValueAt(Type type, std::string_view byte) const {
  if (type == Type::kF8E5M2) return Cat("gemv::E5M2At(words, ", byte, ")");
  if (type == Type::kF8E4M3FN && sm_ >= kMinSmForE4M3) return Cat("gemv::E4M3At(words, ", byte, ")");
  return CudaValueOfStored(type, Cat("gemv::ElementAt<", CudaStoredType(type), ">(words, ", byte, ")"));
}

ElementWriter::Code ElementWriter::Finish(int64_t streamed_count) const {
  Code code;
  for (const Run& run : runs_) {
    const Instruction& parameter = body_[run.parameter];
    const int64_t width = ByteWidth(parameter.type());
    const int64_t elements = ElementsInLoad(run);
    const bool is_streamed = parameter.shape.Count() >= streamed_count;
    std::map<int64_t, int> first_words;
    for (const auto& [offset, name] : run.names) {
      const int64_t first = offset & -elements;
      if (first_words.try_emplace(first, code.words).second) {
        // A constant outside the index becomes a part of the instruction, but only then may the rest be negative.
        const int64_t inside = algebra_.RangeOf(run.start).low < 0 ? first : 0;
        const std::string address = Cat("arrays[", parameter.index(), "] + u64{", Spell(run.start + inside), "} * ",
                                        width, " + ", (first - inside) * width);
        Append(code.loads, is_streamed ? "gemv::Stream<" : "gemv::Load<", elements * width, ">(", address, ", words + ",
               code.words, ");\n");
        const auto words = static_cast<int>(CeilDiv(elements * width, kWordBytes));
        code.words += words;
        code.streamed_words += is_streamed ? words : 0;
      }
      const std::string byte = Cat(name, kByteSuffix);
      Append(code.values, "constexpr int ", byte, " = ", first_words[first] * kWordBytes + (offset - first) * width,
             ";\nconst ", CudaValueType(parameter.type()), " ", name, " = ", ValueAt(parameter.type(), byte), ";\n");
    }
  }
  code.values += statements_;
  return code;
}

}  // namespace hlofarm::backends
