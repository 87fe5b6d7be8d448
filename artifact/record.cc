#include "artifact/record.h"

namespace hlofarm::artifact {
namespace {

// Each byte of LEB128 holds seven bits of the number, and a bit that says whether more bytes follow.
constexpr int kBitsPerByte = 7;
constexpr uint64_t kMoreBytes = 1 << kBitsPerByte;

}  // namespace

void RecordWriter::PutNumber(uint64_t number) {
  for (; number >= kMoreBytes; number >>= kBitsPerByte) bytes_.push_back(static_cast<char>(number | kMoreBytes));
  bytes_.push_back(static_cast<char>(number));
}

uint64_t RecordReader::GetNumber() {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !rest_.empty(); shift += kBitsPerByte) {
    const uint64_t byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    number |= byte % kMoreBytes << shift;
    if (byte < kMoreBytes) return number;
  }
  Fail("a number has no end");
  return 0;
}

std::string_view RecordReader::GetBytes() {
  const uint64_t length = GetNumber();
  if (length > rest_.size()) Fail("a string has no end");
  const std::string_view bytes = rest_.substr(0, length);
  rest_.remove_prefix(bytes.size());
  return bytes;
}

void RecordReader::Fail(const char* error) {
  if (error_ == nullptr) error_ = error;
  rest_ = {};
}

absl::Status RecordReader::Finish() const {
  if (error_ != nullptr) return Invalid(error_);
  return rest_.empty() ? absl::OkStatus() : Invalid("bytes follow its last field");
}

}  // namespace hlofarm::artifact
