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
      auto rest = static_cast<uint64_t>(value);  // It is written as LEB128, seven bits to a byte.
      for (; rest >= 0x80; rest >>= 7) bytes_.push_back(static_cast<char>(rest | 0x80));
      bytes_.push_back(static_cast<char>(rest));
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
  size_t ReadLength();
  std::string_view ReadBytes(size_t count);
  void Fail();
  bool failed() const { return failed_; }
  bool done() const { return !failed_ && rest_.empty(); }

 private:
  uint64_t ReadNumber();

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
      GetAlternative<0>(ReadNumber(), value);
    } else if constexpr (!std::is_empty_v<T>) {
      value.resize(ReadLength());
      for (auto& element : value) GetOne(element);
    }
  }

  template <size_t Index, typename Variant>
  void GetAlternative(size_t index, Variant& value) {
    if constexpr (Index == std::variant_size_v<Variant>) {
      Fail();
    } else if (index == Index) {
      GetOne(value.template emplace<Index>());
    } else {
      GetAlternative<Index + 1>(index, value);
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
