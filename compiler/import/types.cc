#include "compiler/import/types.h"

#include <algorithm>

#include "compiler/import/context.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler::text {
namespace {

using Kind = WrittenType::Kind;

class TypeReader {
 public:
  TypeReader(Scanner& in, Context& context) : in_(in), context_(context), start_(in.place()) {}

  WrittenType Read(int depth) {
    if (depth > kMaxNesting) FailAt(start_, "tuples nest past the limit of ", kMaxNesting, " levels");
    WrittenType type = in_.syntax() == Syntax::kHlo ? ReadHlo(depth) : ReadMlir(depth);
    if (!IsWithinLimit(type.shape.dims)) {
      FailAt(start_, type.shape.ToString(), " is past the limit of ", kMaxElements, " elements");
    }
    return type;
  }

 private:
  WrittenType ReadTuple(char closer, int depth) {
    WrittenType tuple{Kind::kTuple};
    in_.ListUntil(closer, [&] {
      if (++elements_ > kMaxInstructions)
        FailAt(start_, "this tuple is past the limit of ", kMaxInstructions, " elements");
      tuple.elements.push_back(Read(depth + 1));
    });
    return tuple;
  }

  void ReadSize(Dims& dims) {
    if (dims.size() == kMaxRank) FailAt(start_, "this array is past the limit of ", kMaxRank, " dimensions");
    if (in_.Accept('?') || in_.Accept('*')) {
      RefuseDynamic();
      return dims.push_back(1);
    }
    if (in_.Accept("<=")) RefuseDynamic();
    if (!IsDigit(in_.Peek())) in_.Expected("the size of a dimension");
    dims.push_back(in_.Integer());
  }

  void RefuseDynamic() {
    context_.RefuseType(start_, "dynamic shapes are not supported; export the program with concrete sizes");
  }

  Type RefuseElement(std::string_view name) {
    context_.RefuseType(start_, Cat("the element type ", Quoted(name), " is not supported"));
    return Type::kF32;
  }

  WrittenType ReadHlo(int depth) {
    if (in_.Accept('(')) return ReadTuple(')', depth);
    const std::string_view name = in_.Word("a shape");
    WrittenType type;
    in_.List('[', ']', [&] { ReadSize(type.shape.dims); });
    if (name == "token") return {Kind::kToken};
    const std::optional<Type> element = TypeNamed(name);
    type.shape.type = element ? *element : RefuseElement(name);
    // Any other brace after a shape opens a computation.
    const std::string_view next = in_.Adjacent();
    if (next.size() > 1 && next[0] == '{' && (IsDigit(next[1]) || next[1] == '}' || next[1] == ':')) ReadLayout(type);
    return type;
  }

  void ReadLayout(WrittenType& type) {
    const Place place = in_.place();
    Dims order;
    in_.Expect('{');
    if (IsDigit(in_.Peek())) {
      do order.push_back(in_.Integer());
      while (in_.Accept(','));
    }
    // Tiles and memory spaces say where elements lie, not what they are.
    if (in_.Accept(':') && in_.Peek() != '}') in_.Item();
    in_.Expect('}');
    const bool fits = order.size() == type.shape.rank() && CheckDims("", order, type.shape.rank()).ok();
    if (!fits) FailAt(place, "this layout is not an order of the dimensions of ", type.shape.ToString());
    if (!std::ranges::is_sorted(order, std::greater())) type.minor_to_major = std::move(order);
  }

  WrittenType ReadMlir(int depth) {
    if (in_.Accept("!stablehlo.token") || in_.Accept("!mhlo.token")) return {Kind::kToken};
    WrittenType type;
    if (in_.Accept("tensor")) {
      in_.Expect('<');
      for (char next = in_.Peek(); IsDigit(next) || next == '?' || next == '*'; next = in_.Peek()) {
        ReadSize(type.shape.dims);
        in_.Expect('x');
      }
      type.shape.type = MlirElement(in_.Chunk());
      if (in_.Accept(',')) {
        const std::string_view encoding = in_.Item();
        if (!encoding.starts_with("#stablehlo.bounds") && encoding.find("type_extensions") == std::string_view::npos) {
          context_.RefuseType(start_, Cat("the tensor encoding ", Quoted(encoding), " is not supported"));
        }
      }
      in_.Expect('>');
    } else if (in_.Accept("tuple")) {
      in_.Expect('<');
      return ReadTuple('>', depth);
    } else if (in_.Peek() == '!' || in_.PeekWord() == "index" || in_.PeekWord() == "i64" || in_.PeekWord() == "i32") {
      context_.RefuseType(start_, Cat("the type ", Quoted(in_.Chunk()), " is not supported; values must be tensors"));
    } else {
      in_.Expected("a tensor type");
    }
    return type;
  }

  Type MlirElement(std::string_view name) {
    if (name == "f32") return Type::kF32;
    const std::string_view signless = name.starts_with("si") ? name.substr(1) : name;
    for (const TypeInfo& info : AllTypes()) {
      if (info.mlir_name == signless) return info.type;
    }
    return name == "index" ? Type::kS64 : RefuseElement(name);
  }

  Scanner& in_;
  Context& context_;
  Place start_;
  int64_t elements_ = 0;
};

}  // namespace

std::string WrittenType::ToString() const {
  if (kind != Kind::kTuple) return kind == Kind::kToken ? "a token" : shape.ToString();
  return Cat("a tuple of ", elements.size());
}

std::vector<Shape> ArraysIn(std::span<const WrittenType> types) {
  std::vector<Shape> arrays;
  for (const WrittenType& type : types) {
    if (type.kind == Kind::kArray) arrays.push_back(type.shape);
    for (Shape& array : ArraysIn(type.elements)) arrays.push_back(std::move(array));
  }
  return arrays;
}

std::vector<int64_t> FirstArrays(std::span<const WrittenType> types) {
  std::vector<int64_t> firsts = {0};
  for (const WrittenType& type : types) {
    firsts.push_back(firsts.back() + (type.kind == Kind::kArray ? 1 : FirstArrays(type.elements).back()));
  }
  return firsts;
}

WrittenType ReadType(Scanner& in, Context& context) { return TypeReader(in, context).Read(0); }

}  // namespace hlofarm::compiler::text
