#include "runtime/npz/npy_header.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace hlofarm::runtime {
namespace {

// A type that NumPy lacks is raw bytes of its width.
bool IsRaw(Type type) { return BitWidth(type) == 4 || (IsNarrowFloat(type) && type != Type::kF16); }

std::string TypeCode(Type type) {
  const auto code = [&](const char* letter) { return Cat(IsRaw(type) ? "V" : letter, ByteWidth(type)); };
  switch (Info(type).kind) {
    case TypeKind::kPred: return code("b");
    case TypeKind::kSigned: return code("i");
    case TypeKind::kUnsigned: return code("u");
    case TypeKind::kFloat: return code("f");
    case TypeKind::kComplex: return code("c");
  }
  HF_FATAL("unknown kind of type");
}

// Returns the text from the key's value on, or nothing if the key is missing.
absl::string_view ValueOf(absl::string_view dictionary, const char* key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  return colon == absl::string_view::npos ? "" : absl::StripLeadingAsciiWhitespace(dictionary.substr(colon + 1));
}

std::optional<absl::string_view> Enclosed(absl::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (end == absl::string_view::npos || text.front() != open) return std::nullopt;
  return text.substr(1, end - 1);
}

}  // namespace

bool NpyHeader::Holds(Type type) const {
  // ml_dtypes saves one of its types as a float instead of raw bytes.
  return type_code == TypeCode(type) || (type == Type::kF8E5M2 && type_code == "f1");
}

std::string NpyHeader::ToString() const {
  const auto types = AllTypes();
  const auto known =
      std::ranges::find_if(types, [&](const TypeInfo& info) { return !IsRaw(info.type) && Holds(info.type); });
  const std::string name = known != types.end() ? std::string(known->name) : Cat("'", absl::CEscape(type_code), "'");
  return Cat(name, "[", absl::StrJoin(dims, ","), "]");
}

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view dictionary) {
  const absl::string_view type = ValueOf(ToAbsl(dictionary), "descr");
  if (absl::StartsWith(type, "[")) return Invalid("it is an array of records; save plain arrays");
  auto code = Enclosed(type, '\'', '\'');
  if (!code) code = Enclosed(type, '"', '"');
  const auto sizes = Enclosed(ValueOf(ToAbsl(dictionary), "shape"), '(', ')');
  const absl::string_view order = ValueOf(ToAbsl(dictionary), "fortran_order");
  NpyHeader header{.fortran_order = absl::StartsWith(order, "True")};
  if (!code || !sizes || !(header.fortran_order || absl::StartsWith(order, "False"))) {
    return Invalid("its header lacks a type, an order or a shape");
  }
  header.big_endian = absl::StartsWith(*code, ">");
  header.type_code = std::string(code->substr(code->find_first_of("<>|=") == 0 ? 1 : 0));
  for (const absl::string_view size : absl::StrSplit(*sizes, ',', absl::SkipWhitespace())) {
    // Python 2 wrote "3L".
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &header.dims.emplace_back())) {
      return Invalid("its header has a size that is not a number");
    }
  }
  return header;
}

std::string WriteNpyHeader(const Shape& shape) {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kPrefixBytes = kNpyMagic.size() + 4;
  std::string dictionary = Cat("{'descr': '", IsRaw(shape.type) || ByteWidth(shape.type) == 1 ? "|" : "<",
                               TypeCode(shape.type), "', 'fortran_order': False, 'shape': (",
                               absl::StrJoin(shape.dims, ", "), shape.rank() == 1 ? "," : "", "), }");
  dictionary.resize(RoundUp(kPrefixBytes + std::ssize(dictionary) + 1, kAlignment) - kPrefixBytes, ' ');
  dictionary.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(dictionary.size()),
                                          static_cast<char>(dictionary.size() >> 8)};
  return Cat(kNpyMagic, version_and_length, dictionary);
}

}  // namespace hlofarm::runtime
