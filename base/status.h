// Bad input and operating faults return a Status. Only a broken invariant of our own aborts.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/strings.h"

#define HF_RETURN_IF_ERROR(...)                                                    \
  do {                                                                             \
    if (absl::Status hf_status = (__VA_ARGS__); !hf_status.ok()) return hf_status; \
  } while (false)

#define HF_PASTE_EXPANDED(a, b) a##b
#define HF_PASTE(a, b) HF_PASTE_EXPANDED(a, b)
#define HF_ASSIGN_OR_RETURN(target, ...)                                                               \
  auto HF_PASTE(hf_result_, __LINE__) = (__VA_ARGS__);                                                 \
  if (!HF_PASTE(hf_result_, __LINE__).ok()) return std::move(HF_PASTE(hf_result_, __LINE__)).status(); \
  target = *std::move(HF_PASTE(hf_result_, __LINE__))

#define HF_FATAL(...) ::hlofarm::Fatal(__FILE__, __LINE__, ::hlofarm::Cat(__VA_ARGS__))
#define HF_CHECK(condition, ...)                                              \
  do {                                                                        \
    if (!(condition)) [[unlikely]]                                            \
      HF_FATAL("check failed: " #condition __VA_OPT__(, ": ", ) __VA_ARGS__); \
  } while (false)

namespace hlofarm {

[[noreturn]] void Fatal(const char* file, int line, std::string_view message);

// Returns an error for which the input is at fault.
template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(Cat(pieces...));
}

// Returns an error for valid input that hlofarm does not handle.
template <typename... Pieces>
absl::Status Unsupported(const Pieces&... pieces) {
  return absl::UnimplementedError(Cat(pieces...));
}

// Returns an error for which hlofarm, or a library that it called, is at fault.
template <typename... Pieces>
absl::Status Internal(const Pieces&... pieces) {
  return absl::InternalError(Cat(pieces...));
}

// A position in a text file. Both numbers count from 1, and line 0 means that it is unknown.
struct Position {
  int line = 0;
  int column = 0;
};

// Gives the error the message "LINE:COLUMN: error: MESSAGE", unless it already has a position.
absl::Status At(Position position, const absl::Status& error);

// Formats each line of the message as "FILE:LINE:COLUMN: error: ..." or "FILE: error: ...", with no final newline.
std::string FormatError(std::string_view file, std::string_view message);

}  // namespace hlofarm
