// The state that is shared while one model is read: its errors, positions, source locations, constants and counts.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/import/scanner.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler::text {

// This exception ends the reading at once, whereas a ReadError from an op only fails that op.
struct LimitReached {
  ReadError error;
};

// The text and the list of targets must outlive it. It is not thread-safe.
class Context {
 public:
  explicit Context(std::string_view text, std::span<const std::string> opaque_targets = {})
      : text_(text), opaque_targets_(opaque_targets), counted_(text.data()), line_start_(text.data()) {}

  // Whether a custom call with this name becomes an opaque call.
  bool IsOpaqueTarget(std::string_view name) const { return std::ranges::count(opaque_targets_, name) > 0; }

  // Takes time in proportion to the distance from the last place asked for.
  Position PositionOf(Place place);

  // Returns the position of the last place asked for, which is in the statement being read.
  Position LastPosition() { return PositionOf(counted_); }

  // Notes an error and lets reading go on.
  void Report(Position position, const absl::Status& error, int32_t source = -1);
  void RefuseType(Place place, std::string_view why);
  // Notes an error that holds only if the module turns out to be meant for several devices.
  void RefuseOnSeveralDevices(Origin origin, std::string_view message) {
    device_errors_.push_back({origin, Unsupported(message)});
  }
  // These record that an annotation spreads the model over `count` devices, or puts a part of it on one device.
  void NoteDeviceCount(int64_t count, Place place, int32_t source);
  void NoteDevice(int64_t number, Place place, int32_t source);
  // Reports the first annotation that asks for several devices, if there is one.
  void RefuseShardings() {
    if (sharded_) errors_.push_back(*sharded_);
  }
  // After a refused type, shapes are placeholders, and errors about them would mislead.
  bool shapes_are_real() const { return shapes_are_real_; }
  bool ok() const { return errors_.empty(); }
  // Returns every error, one to a line, in the order of the text.
  absl::Status Errors();

  // Returns the index of a place in the user's own program, or -1 without a file. `file` has its escapes as written.
  int32_t SourceIndex(std::string_view file, Syntax syntax, int64_t line);
  std::vector<std::string>& sources() { return sources_; }

  // Decodes the text of a constant. Equal texts share one tensor.
  Tensor Literal(std::string_view written, Syntax syntax, const Shape& shape);
  // Returns the blob with this name in the resource section of an MLIR file.
  Tensor Resource(std::string_view name, const Shape& shape);

  void CountInstructions(int64_t instructions, int64_t operands, Place place);

 private:
  struct Error {
    Origin origin;
    absl::Status status;
  };

  void ReadResources(Place from);

  std::string_view text_;
  std::span<const std::string> opaque_targets_;
  Place counted_;
  Place line_start_;
  int line_ = 1;

  std::vector<Error> errors_;
  std::vector<Error> device_errors_;
  absl::flat_hash_map<std::string, int64_t> repeats_;
  int last_refused_line_ = 0;
  std::optional<Error> sharded_;  // Set once the module is known to be meant for several devices.
  std::optional<int64_t> only_device_;
  bool shapes_are_real_ = true;

  absl::flat_hash_map<std::pair<std::string_view, int64_t>, int32_t> source_indices_;
  std::vector<std::string> sources_;
  absl::flat_hash_map<std::string_view, Tensor> literals_;
  std::optional<absl::flat_hash_map<std::string_view, std::string_view>> resources_;
  int64_t instructions_ = 0;
  int64_t operands_ = 0;
};

}  // namespace hlofarm::compiler::text
