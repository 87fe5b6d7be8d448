#include "compiler/import/context.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "compiler/import/literal.h"
#include "compiler/ir/limits.h"

namespace hlofarm::compiler::text {
namespace {

// One cause repeated in every layer must not hide the others, nor fill the screen.
constexpr int kMaxRepeats = 20;
constexpr int kMaxErrors = 200;

// Shortens a long path to its end, which says the most. It cuts at a slash, which is never part of an escape or of
// another character.
std::string_view EndOfPath(std::string_view written) {
  constexpr size_t kMaxSourceLength = 2048;
  if (written.size() <= kMaxSourceLength) return written;
  written.remove_prefix(written.size() - kMaxSourceLength);
  const size_t slash = written.find('/');
  return slash == std::string_view::npos ? written : written.substr(slash + 1);
}

}  // namespace

Position Context::PositionOf(Place place) {
  if (place < line_start_) {
    line_ -= static_cast<int>(std::count(place, line_start_, '\n'));
    const size_t newline = std::string_view(PlaceOf(text_), place).rfind('\n');
    counted_ = line_start_ = PlaceOf(text_) + (newline == std::string_view::npos ? 0 : newline + 1);
  }
  while (counted_ < place) {
    const auto* newline = static_cast<Place>(std::memchr(counted_, '\n', place - counted_));
    counted_ = newline == nullptr ? place : newline + 1;
    if (newline == nullptr) break;
    line_start_ = counted_;
    ++line_;
  }
  return {line_, static_cast<int>(place - line_start_) + 1};
}

void Context::Report(Position position, const absl::Status& error, int32_t source) {
  if (errors_.size() < kMaxErrors && ++repeats_[error.message()] <= kMaxRepeats) {
    errors_.push_back({{position, source}, error});
  }
}

void Context::RefuseType(Place place, std::string_view why) {
  shapes_are_real_ = false;
  const Position position = PositionOf(place);
  if (std::exchange(last_refused_line_, position.line) != position.line) Report(position, Unsupported(why));
}

void Context::NoteDeviceCount(int64_t count, Place place, int32_t source) {
  if (count <= 1 || sharded_) return;
  sharded_ = {{PositionOf(place), source},
              Unsupported("the model is sharded over ", count, " devices, which is not supported; ",
                          "export it for one device, with no mesh and no sharded arguments")};
}

void Context::NoteDevice(int64_t number, Place place, int32_t source) {
  if (!only_device_) only_device_ = number;
  if (number == *only_device_ || sharded_) return;
  sharded_ = {{PositionOf(place), source},
              Unsupported("the model is sharded over the devices ", *only_device_, " and ", number,
                          ", which is not supported; export it for one device")};
}

absl::Status Context::Errors() {
  for (const Error& error : std::exchange(device_errors_, {})) {
    if (sharded_) Report(error.origin.position, error.status, error.origin.source);
  }
  if (errors_.empty()) return absl::OkStatus();
  std::ranges::sort(errors_, {}, [](const Error& error) {
    return std::pair(error.origin.position.line, error.origin.position.column);
  });
  std::string lines;
  absl::flat_hash_map<std::string, int64_t> shown;
  for (const auto& [origin, status] : errors_) {
    Append(lines, lines.empty() ? "" : "\n", At(origin.position, status).message());
    if (origin.source >= 0) Append(lines, " (from ", sources_[origin.source], ")");
    const int64_t hidden = repeats_[status.message()] - kMaxRepeats;
    if (++shown[status.message()] == kMaxRepeats && hidden > 0) Append(lines, " (and in ", hidden, " more places)");
  }
  if (errors_.size() >= kMaxErrors) Append(lines, "\nonly the first ", kMaxErrors, " errors are shown");
  return {errors_[0].status.code(), lines};
}

int32_t Context::SourceIndex(std::string_view file, Syntax syntax, int64_t line) {
  if (file.empty()) return -1;
  file = EndOfPath(file);
  const auto [entry, is_new] = source_indices_.try_emplace({file, line}, static_cast<int32_t>(sources_.size()));
  if (is_new) {
    std::string& source = sources_.emplace_back(Cat(Unescaped(file, syntax), ":", line));
    std::ranges::replace_if(source, absl::ascii_iscntrl, '?');
  }
  return entry->second;
}

Tensor Context::Literal(std::string_view written, Syntax syntax, const Shape& shape) {
  constexpr size_t kWorthSharing = 256;
  if (written.size() < kWorthSharing) return ReadLiteral(written, syntax, shape);
  const auto [entry, is_new] = literals_.try_emplace(written);
  if (is_new || entry->second.shape() != shape || shape.Count() == 0) {
    entry->second = ReadLiteral(written, syntax, shape);
  }
  return entry->second;
}

// Reads {-# dialect_resources: { builtin: { name: "0x...", ... } } #-}.
void Context::ReadResources(Place from) {
  resources_.emplace();
  const size_t section = text_.find("{-#", from - PlaceOf(text_));
  if (section == std::string_view::npos) return;
  Scanner in(text_.substr(section + 3), Syntax::kMlir);
  do {
    in.Word();
    in.Expect(':');
    in.List('{', '}', [&] {
      const bool builtin = in.Word() == "builtin";
      in.Expect(':');
      in.List('{', '}', [&] {
        const std::string_view name = in.WordOrString();
        in.Expect(':');
        const std::string_view blob = in.WordOrString();
        if (builtin) resources_->emplace(name, blob);
      });
    });
  } while (in.Accept(','));
}

Tensor Context::Resource(std::string_view name, const Shape& shape) {
  if (!resources_) ReadResources(PlaceOf(name));
  const auto blob = resources_->find(name);
  if (blob == resources_->end()) {
    FailAt(PlaceOf(name), "the elements of this constant were left out: the file has no resource ", Quoted(name),
           "; print the module with its large constants");
  }
  // A blob starts with its alignment.
  constexpr size_t kPrefix = std::string_view("0x04000000").size();
  const std::string_view digits = blob->second.substr(std::min(kPrefix, blob->second.size()));
  if (digits.size() != 2 * shape.Bytes()) {
    FailAt(PlaceOf(name), "the resource has ", digits.size() / 2, " bytes, and ", shape.ToString(), " needs ",
           shape.Bytes());
  }
  const auto entry = literals_.try_emplace(digits).first;
  try {
    // Types narrower than a byte clear their spare bits, so they cannot share the blob's bytes with others.
    if (BitWidth(shape.type) < 8) return ReadHexLiteral(digits, shape);
    if (entry->second.shape().Bytes() != shape.Bytes()) entry->second = ReadHexLiteral(digits, shape);
  } catch (const ReadError& error) {
    throw ReadError{PlaceOf(name), error.status};
  }
  return entry->second.Reinterpret(shape);
}

void Context::CountInstructions(int64_t instructions, int64_t operands, Place place) {
  instructions_ += instructions;
  operands_ += operands;
  if (instructions_ > kMaxInstructions) {
    throw LimitReached{{place, Invalid("the program is past the limit of ", kMaxInstructions, " instructions")}};
  }
  if (operands_ > kMaxOperands) {
    throw LimitReached{{place, Invalid("the program is past the limit of ", kMaxOperands, " operands")}};
  }
}

}  // namespace hlofarm::compiler::text
