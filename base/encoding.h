// A canonical binary encoding, from which cache keys are computed: equal values give equal bytes in every process.
// It is tied to one compiler build, which is part of every key. Formats that outlive a build use Cap'n Proto instead.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "base/digest.h"
#include "base/status.h"

// Lists a struct's members for Encoder, Decoder and ForEachField.
#define HF_FIELDS_WITHOUT_EQUALITY(...)                                   \
  static constexpr std::string_view FieldNames() { return #__VA_ARGS__; } \
  auto Fields() { return std::tie(__VA_ARGS__); }                         \
  auto Fields() const { return std::tie(__VA_ARGS__); }
// Lists the members, and also gives the struct an operator==.
#define HF_FIELDS(Type, ...)              \
  HF_FIELDS_WITHOUT_EQUALITY(__VA_ARGS__) \
  friend bool operator==(const Type&, const Type&) = default

namespace hlofarm {

// Calls `visit(name, member)` for each member that HF_FIELDS lists, in that order.
template <typename T, typename Visit>
void ForEachField(T& value, const Visit& visit) {
  std::string_view names = T::FieldNames();
  const auto next_name = [&names] {
    names.remove_prefix(names.find_first_not_of(", "));
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(name.size());
    return name;
  };
  std::apply([&](auto&... members) { (visit(next_name(), members), ...); }, value.Fields());
}

// Appends a number as LEB128: each byte holds seven bits, and its top bit says whether more bytes follow.
inline void AppendVarint(std::string& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  bytes.push_back(static_cast<char>(number));
}

// Removes a LEB128 number from the front of `bytes`. Returns nothing if the number has no end.
inline std::optional<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

// Gives a variant a new value of the alternative at `index`. Returns false if it has no such alternative.
template <size_t Index = 0, typename Variant>
bool EmplaceAlternative(Variant& value, size_t index) {
  if constexpr (Index < std::variant_size_v<Variant>) {
    if (index != Index) return EmplaceAlternative<Index + 1>(value, index);
    value.template emplace<Index>();
  }
  return Index < std::variant_size_v<Variant>;
}

// Encodes numbers, enums, strings, digests, optionals, variants, sequences, structs with HF_FIELDS,
// and types with a member `void EncodeTo(Encoder&) const`.
class Encoder {
 public:
  template <typename... Values>
  void Put(const Values&... values) {
    (PutOne(values), ...);
  }
  const std::string& bytes() const { return bytes_; }
  std::string Take() { return std::exchange(bytes_, {}); }
  void Clear() { bytes_.clear(); }

 private:
  template <typename T>
  void PutOne(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      AppendVarint(bytes_, static_cast<uint64_t>(value));
    } else if constexpr (std::is_same_v<T, double>) {
      PutOne(std::bit_cast<uint64_t>(value));
    } else if constexpr (std::is_same_v<T, Digest>) {
      bytes_.append(value.Raw());
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      PutOne(std::string_view(value).size());
      bytes_.append(value);
    } else if constexpr (requires { value.EncodeTo(*this); }) {
      value.EncodeTo(*this);
    } else if constexpr (requires { value.Fields(); }) {
      std::apply([this](const auto&... fields) { this->Put(fields...); }, value.Fields());
    } else if constexpr (requires { value.has_value(); }) {
      PutOne(value.has_value());
      if (value) PutOne(*value);
    } else if constexpr (requires { value.valueless_by_exception(); }) {
      PutOne(value.index());
      std::visit([this](const auto& chosen) { this->PutOne(chosen); }, value);
    } else if constexpr (!std::is_empty_v<T>) {
      PutOne(value.size());
      for (const auto& element : value) PutOne(element);
    }
  }

  std::string bytes_;
};

// Reads what Encoder wrote. A type may decode itself with a member `void DecodeFrom(Decoder&)`.
// After a failure, every read gives zero.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <typename... Values>
  void Get(Values&... values) {
    (GetOne(values), ...);
  }
  template <typename T>
  T Read() {
    T value{};
    GetOne(value);
    return value;
  }
  // Reads the length of a sequence. It fails if fewer bytes remain, since each element takes at least one.
  size_t ReadLength() {
    const uint64_t length = ReadNumber();
    if (length > rest_.size()) Fail();
    return failed_ ? 0 : length;
  }

  std::string_view ReadBytes(size_t count) {
    if (count > rest_.size()) Fail();
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  void Fail() {
    failed_ = true;
    rest_ = {};
  }

  bool failed() const { return failed_; }
  bool done() const { return !failed_ && rest_.empty(); }

 private:
  uint64_t ReadNumber() {
    const std::optional<uint64_t> number = TakeVarint(rest_);
    if (!number) Fail();
    return number.value_or(0);
  }

  template <typename T>
  void GetOne(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(ReadNumber());
    } else if constexpr (std::is_same_v<T, double>) {
      value = std::bit_cast<double>(ReadNumber());
    } else if constexpr (std::is_same_v<T, Digest>) {
      value = Digest::FromRaw(ReadBytes(sizeof(Digest))).value_or(Digest{});
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = ReadBytes(ReadLength());
    } else if constexpr (requires { value.DecodeFrom(*this); }) {
      value.DecodeFrom(*this);
    } else if constexpr (requires { value.Fields(); }) {
      std::apply([this](auto&... fields) { this->Get(fields...); }, value.Fields());
    } else if constexpr (requires { value.has_value(); }) {
      if (Read<bool>()) GetOne(value.emplace());
    } else if constexpr (requires { value.valueless_by_exception(); }) {
      if (!EmplaceAlternative(value, ReadNumber())) return Fail();
      std::visit([this](auto& chosen) { this->GetOne(chosen); }, value);
    } else if constexpr (!std::is_empty_v<T>) {
      value.resize(ReadLength());
      for (auto& element : value) GetOne(element);
    }
  }

  std::string_view rest_;
  bool failed_ = false;
};

template <typename... Values>
std::string Encode(const Values&... values) {
  Encoder encoder;
  encoder.Put(values...);
  return encoder.Take();
}

template <typename T>
absl::StatusOr<T> Decode(std::string_view bytes) {
  Decoder decoder(bytes);
  T value = decoder.Read<T>();
  if (!decoder.done()) return absl::DataLossError("a job's input is damaged, or comes from another build");
  return value;
}

}  // namespace hlofarm
