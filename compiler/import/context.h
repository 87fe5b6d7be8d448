// What the reading of one model shares: its errors, positions, source locations, constants and running totals.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/import/scanner.h"
#include "compiler/ir/computation.h"

namespace hlofarm::text {

// Ends the reading at once, where a ReadError from an op only spoils that op.
struct LimitReached {
  ReadError error;
};

class Context {
 public:
  explicit Context(std::string_view text) : text_(text), counted_(text.data()), line_start_(text.data()) {}

  // Takes time in proportion to the distance from the last place asked for.
  Position PositionOf(Place place);

  // Of the last place asked for, which is in the statement being read.
  Position LastPosition() { return PositionOf(counted_); }

  // Notes an error and lets reading go on.
  void Report(Position position, const absl::Status& error, int32_t source = -1);
  void RefuseType(Place place, std::string_view why);
  // Notes an error that holds only if the module turns out to be meant for several devices.
  void RefuseOnSeveralDevices(Origin origin, std::string_view message);
  // An annotation at this place spreads the model over so many devices, or puts a part of it on this one.
  void NoteDeviceCount(int64_t count, Place place, int32_t source);
  void NoteDevice(int64_t number, Place place, int32_t source);
  // Reports the first annotation that asks for several devices, if there is one.
  void RefuseShardings();
  // After a refused type, shapes are stand-ins, and errors about them would mislead.
  bool shapes_are_real() const { return shapes_are_real_; }
  bool ok() const { return errors_.empty(); }
  // Every error, a line each, in the order of the text.
  absl::Status Errors();

  // The index of a place in the user's own program, or -1 without a file. `file` has its escapes as written.
  int32_t SourceIndex(std::string_view file, Syntax syntax, int64_t line);
  std::vector<std::string>& sources() { return sources_; }

  // Decodes the text of a constant. Equal texts share one tensor.
  Tensor Literal(std::string_view written, Syntax syntax, const Shape& shape);
  // The blob with this name in the resource section of an MLIR file.
  Tensor Resource(std::string_view name, const Shape& shape);

  void CountInstructions(int64_t instructions, int64_t operands, Place place);

 private:
  struct Error {
    Origin origin;
    absl::Status status;
  };

  void ReadResources(Place from);

  std::string_view text_;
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

}  // namespace hlofarm::text
