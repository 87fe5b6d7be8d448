#include "compiler/import/literal.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

namespace hlofarm::compiler::text {
namespace {

uint64_t Ones(int count) { return count == 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

class ElementReader {
 public:
  ElementReader(Scanner& in, Tensor& tensor)
      : in_(in),
        dims_(tensor.shape().dims),
        part_(RealType(tensor.type())),
        complex_(IsComplex(tensor.type())),
        floating_(IsFloat(part_)),
        width_(ByteWidth(part_)),
        next_(tensor.data()) {}

  void Read(size_t dim = 0) {
    if (dim == dims_.size()) return complex_ ? ReadComplex() : ReadPart();
    const bool hlo = in_.syntax() == Syntax::kHlo;
    const Place open = in_.place();
    int64_t count = 0;
    in_.List(hlo ? '{' : '[', hlo ? '}' : ']', [&] {
      if (++count > dims_[dim]) FailAt(open, "this list should have ", dims_[dim], " elements, and has more");
      Read(dim + 1);
    });
    if (count < dims_[dim]) FailAt(open, "this list should have ", dims_[dim], " elements, not ", count);
  }

 private:
  void ReadComplex() {
    in_.Expect('(');
    ReadPart();
    in_.Expect(',');
    ReadPart();
    in_.Expect(')');
  }

  void ReadPart() {
    const uint64_t bits = floating_ ? ReadFloat() : ReadInteger();
    std::memcpy(next_, &bits, width_);
    next_ += width_;
  }

  [[noreturn]] void OutOfRange(Place place) { FailAt(place, "this number is outside the range of ", Name(part_)); }

  uint64_t ReadDigits(int base, uint64_t largest) {
    const std::string_view rest = in_.Rest();
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(PlaceOf(rest), PlaceOf(rest) + rest.size(), value, base);
    if (error == std::errc::invalid_argument) in_.Expected(Cat("a number of type ", Name(part_)));
    if (error != std::errc() || value > largest) OutOfRange(PlaceOf(rest));
    in_.MoveTo(end);
    return value;
  }

  uint64_t ReadInteger() {
    if (part_ == Type::kPred && in_.AcceptWord("true")) return 1;
    if (part_ == Type::kPred && in_.AcceptWord("false")) return 0;
    const uint64_t all = Ones(BitWidth(part_));
    if (in_.Accept('-')) return -ReadDigits(10, IsSigned(part_) ? all / 2 + 1 : 0) & all;
    if (in_.Accept("0x")) return ReadDigits(16, all);
    // MLIR's integers have no sign of their own, so 255 is an i8.
    return ReadDigits(10, IsSigned(part_) && in_.syntax() == Syntax::kHlo ? all / 2 : all);
  }

  uint64_t ReadFloat() {
    const std::string_view rest = in_.Rest();
    if (rest.starts_with("0x") && in_.Accept("0x")) return ReadDigits(16, Ones(BitWidth(part_)));
    if (rest.starts_with("nan") || rest.starts_with("-nan")) return ReadNan();
    const double value = in_.Real();
    if (part_ == Type::kF32 && std::abs(value) < 1e38) return std::bit_cast<uint32_t>(static_cast<float>(value));
    // This type has no zero, and MLIR reads one as its least value.
    if (part_ == Type::kF8E8M0FNU && value == 0) return 0;
    const uint64_t bits = EncodeFloat(part_, value);
    if (std::isfinite(value) && !std::isfinite(DecodeFloat(part_, bits))) OutOfRange(PlaceOf(rest));
    return bits;
  }

  uint64_t ReadNan() {
    const Place place = in_.place();
    const uint64_t bits = EncodeFloat(part_, std::copysign(NAN, in_.Accept('-') ? -1 : 1));
    in_.Expect("nan");
    if (!in_.Accept("(0x")) return bits;
    const uint64_t mantissa = Ones(Info(part_).mantissa_bits);
    const uint64_t payload = ReadDigits(16, mantissa);
    // Only IEEE's types tell NaNs apart by their mantissa.
    if (payload == 0 || Info(part_).specials != Specials::kIeee) OutOfRange(place);
    in_.Expect(')');
    return (bits & ~mantissa) | payload;
  }

  Scanner& in_;
  const Dims& dims_;
  const Type part_;
  const bool complex_;
  const bool floating_;
  const int width_;
  std::byte* next_;
};

// This has no branches or tables, so that it vectorises.
void DecodeHex(std::string_view digits, std::byte* __restrict bytes) {
  uint8_t invalid = 0;
  const auto nibble = [&](uint8_t c) {
    invalid |= static_cast<uint8_t>(c - '0') > 9 && static_cast<uint8_t>((c | 0x20) - 'a') > 5;
    return static_cast<uint8_t>((c & 15) + (c >> 6) * 9);
  };
  for (size_t i = 0; i < digits.size() / 2; ++i) {
    bytes[i] = static_cast<std::byte>(nibble(digits[2 * i]) << 4 | nibble(digits[2 * i + 1]));
  }
  if (invalid != 0) FailAt(&digits[digits.find_first_not_of("0123456789abcdefABCDEF")], "expected a hex digit");
}

}  // namespace

Tensor ReadHexLiteral(std::string_view digits, const Shape& shape) {
  const int64_t size = std::ssize(digits) / 2;
  const bool is_pred = shape.type == Type::kPred;
  const bool packed = is_pred && size != shape.Bytes() && size == CeilDiv(shape.Count(), 8);
  if (digits.size() % 2 != 0 || (size != shape.Bytes() && size != ByteWidth(shape.type) && !packed)) {
    FailAt(PlaceOf(digits), shape.ToString(), " needs ", 2 * shape.Bytes(), " hex digits, not ", digits.size());
  }
  if (packed) {
    Tensor bits(Shape{Type::kU8, {size}});
    DecodeHex(digits, bits.data());
    Tensor tensor(shape);
    for (int64_t i = 0, count = shape.Count(); i < count; ++i) tensor.SetBits(i, bits.GetBits(i / 8) >> (i % 8));
    return tensor;
  }
  Tensor tensor(size == shape.Bytes() ? shape : Shape{shape.type, {}});
  DecodeHex(digits, tensor.data());
  if (BitWidth(shape.type) < 8) {
    for (int64_t i = 0; i < size; ++i) tensor.SetBits(i, tensor.GetBits(i));
  }
  return tensor;
}

Tensor ReadLiteral(std::string_view text, Syntax syntax, const Shape& shape) {
  Scanner in(text, syntax);
  const bool mlir = syntax == Syntax::kMlir;
  if (mlir && in.Peek() == '"') {
    const std::string_view hex = in.String();
    in.ExpectEnd();
    if (!hex.starts_with("0x")) FailAt(PlaceOf(hex), "expected hex digits after '0x'");
    return ReadHexLiteral(hex.substr(2), shape);
  }
  if (Scanner ahead = in; ahead.Accept('{') && ahead.Accept("...")) {
    FailAt(in.place(), "the elements of this constant were left out; print the module with its large constants ",
           "(XLA_FLAGS=--xla_dump_large_constants, or as_text() of a lowered JAX function)");
  }
  if (shape.Count() == 0 && (in.AtEnd() || in.Rest() == "{}")) return Tensor(shape);
  const bool splat = mlir && in.Peek() != '[';
  // This is checked before allocating, since a short text can claim any shape.
  if (!splat && shape.Count() > std::ssize(text)) FailAt(in.place(), "too few elements for ", shape.ToString());
  Tensor tensor(splat ? Shape{shape.type, {}} : shape);
  ElementReader(in, tensor).Read();
  in.ExpectEnd();
  return tensor;
}

}  // namespace hlofarm::compiler::text
