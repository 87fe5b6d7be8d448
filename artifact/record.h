// The encoding of what an artifact stores. Unlike base/encoding.h, it outlives the build that wrote it.
//
// A number is LEB128, after a zigzag step if it is signed, and a double is its bits. A string or a sequence is its
// length and its elements. An optional is a flag and its value, and a variant is its index and its value. A struct
// with HF_FIELDS, or a tuple, is the number of its fields and then each field.
//
// A struct can therefore gain fields at its end: in older bytes they keep their defaults. Variants and enums can gain
// cases at their ends. Bytes with fields that this build does not know are refused, since those may change a run.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>

#include "base/encoding.h"
#include "base/status.h"

namespace hlofarm::artifact {

// Appends a value to `bytes`. Equal values give equal bytes.
template <typename T>
void AppendRecord(std::string& bytes, const T& value) {
  if constexpr (std::is_enum_v<T> || std::is_unsigned_v<T>) {
    AppendVarint(bytes, static_cast<uint64_t>(value));
  } else if constexpr (std::is_integral_v<T>) {
    const auto doubled = static_cast<uint64_t>(value) << 1;
    AppendVarint(bytes, value < 0 ? ~doubled : doubled);
  } else if constexpr (std::is_same_v<T, double>) {
    AppendVarint(bytes, std::bit_cast<uint64_t>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    AppendVarint(bytes, value.size());
    bytes.append(value);
  } else if constexpr (requires { value.Fields(); }) {
    AppendRecord(bytes, value.Fields());
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    AppendVarint(bytes, std::tuple_size_v<T>);
    std::apply([&](const auto&... fields) { (AppendRecord(bytes, fields), ...); }, value);
  } else if constexpr (requires { value.has_value(); }) {
    AppendRecord(bytes, value.has_value());
    if (value) AppendRecord(bytes, *value);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    AppendVarint(bytes, value.index());
    std::visit([&](const auto& chosen) { AppendRecord(bytes, chosen); }, value);
  } else {
    AppendVarint(bytes, value.size());
    for (const auto& element : value) AppendRecord(bytes, element);
  }
}

// Reads what AppendRecord wrote, and is safe on any bytes. Time and memory are linear in their length.
class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : rest_(bytes) {}

  // `value` must be newly constructed.
  template <typename T>
  void Get(T& value) {
    if constexpr (std::is_enum_v<T> || std::is_unsigned_v<T>) {
      const uint64_t number = GetNumber();
      value = static_cast<T>(number);
      if (static_cast<uint64_t>(value) != number) Fail("a number is out of range");
    } else if constexpr (std::is_integral_v<T>) {
      const uint64_t zigzag = GetNumber();
      const auto number = static_cast<int64_t>(zigzag % 2 == 0 ? zigzag / 2 : ~(zigzag / 2));
      value = static_cast<T>(number);
      if (value != number) Fail("a number is out of range");
    } else if constexpr (std::is_same_v<T, double>) {
      value = std::bit_cast<double>(GetNumber());
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = GetBytes();
    } else if constexpr (requires { value.Fields(); }) {
      std::apply([this](auto&... fields) { this->GetFields(fields...); }, value.Fields());
    } else if constexpr (requires { value.has_value(); }) {
      bool present = false;
      Get(present);
      if (present) Get(value.emplace());
    } else if constexpr (requires { value.valueless_by_exception(); }) {
      if (!EmplaceAlternative(value, GetNumber())) {
        return Fail("it has a kind of step or kernel that this hlofarm does not know");
      }
      std::visit([this](auto& chosen) { this->Get(chosen); }, value);
    } else {
      // The sequence grows as it is read, so that a false length allocates nothing.
      for (uint64_t left = GetNumber(); left > 0 && error_ == nullptr; --left) Get(value.emplace_back());
    }
  }

  // Fails if a read has failed, or if bytes remain.
  absl::Status Finish() const {
    if (error_ != nullptr) return Invalid(error_);
    return rest_.empty() ? absl::OkStatus() : Invalid("bytes follow its last field");
  }

 private:
  // This bounds the recursion. A nested loop takes two levels, and a migrated artifact must fit too.
  static constexpr int kMaxDepth = 1280;

  // After a failure, these two return zero and an empty string.
  uint64_t GetNumber() {
    const std::optional<uint64_t> number = TakeVarint(rest_);
    if (!number) Fail("a number has no end");
    return number.value_or(0);
  }

  std::string_view GetBytes() {
    const uint64_t length = GetNumber();
    if (length > rest_.size()) Fail("a string has no end");
    const std::string_view bytes = rest_.substr(0, length);
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

  void Fail(const char* error) {
    if (error_ == nullptr) error_ = error;
    rest_ = {};
  }

  template <typename... Fields>
  void GetFields(Fields&... fields) {
    if (++depth_ > kMaxDepth) Fail("it is nested too deeply");
    const uint64_t count = GetNumber();
    if (count > sizeof...(fields)) Fail("it has fields that this hlofarm does not know");
    uint64_t index = 0;
    const auto get_if_stored = [&](auto& field) {
      if (index++ < count) this->Get(field);
    };
    (get_if_stored(fields), ...);
    --depth_;
  }

  std::string_view rest_;
  const char* error_ = nullptr;
  int depth_ = 0;
};

template <typename T>
std::string EncodeRecord(const T& value) {
  std::string bytes;
  AppendRecord(bytes, value);
  return bytes;
}

template <typename T>
absl::StatusOr<T> DecodeRecord(std::string_view bytes) {
  RecordReader reader(bytes);
  T value{};
  reader.Get(value);
  HF_RETURN_IF_ERROR(reader.Finish());
  return value;
}

}  // namespace hlofarm::artifact
