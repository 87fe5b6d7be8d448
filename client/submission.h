// A client's side of submitting a batch.
#pragma once

#include <map>
#include <string>

#include "protocol/session.h"

namespace hlofarm {

// Holds one model in memory at a time, but for those that cannot be read twice.
class Submission {
 public:
  // Reads the models that `spec` has the paths of. One that cannot be read gets its error.
  explicit Submission(BatchSpec spec);

  const BatchSpec& spec() const { return spec_; }
  // Uploads what the farm lacks, and returns once the batch is durable. A file that has changed since it was read
  // goes in as it is now.
  absl::Status Send(Session& session);

 private:
  // Brings the model's digest or error up to date.
  Bytes Read(size_t model);
  absl::Status Upload(Session& session, const MissingChunks& missing);

  BatchSpec spec_;
  std::map<size_t, Bytes> from_pipes_;
};

}  // namespace hlofarm
