#pragma once

#include <catch2/catch.hpp>
#include <string>
#include <utility>

#include "base/status.h"

namespace hlofarm {

// Ends the test case with the error's text unless there is a value.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) FAIL(result.status().ToString());
  return *std::move(result);
}
inline void Must(const absl::Status& status) {
  if (!status.ok()) FAIL(status.ToString());
}

// Returns the message of an error that the test expects.
inline std::string ErrorOf(const absl::Status& status) {
  REQUIRE_FALSE(status.ok());
  return std::string(status.message());
}
template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return ErrorOf(result.status());
}

}  // namespace hlofarm
