#pragma once

#include <map>
#include <string>

#include "protocol/session.h"

namespace hlofarm {

// A batch on its way to a farm. It holds only one model from a regular file in memory at a time. Not thread-safe.
class Submission {
 public:
  // Fills in the digest of each model, or its error if it cannot be read. `texts` has models by their index in the
  // spec; the others are read from their paths.
  explicit Submission(BatchSpec spec, std::map<size_t, Bytes> texts = {});

  const BatchSpec& spec() const { return spec_; }
  // Implements FarmClient::Submit. If a file has changed since it was read, its new contents are submitted.
  absl::Status Send(Session& session);

 private:
  // Returns the model's text, and updates its digest or error.
  Bytes Read(size_t model);
  absl::Status Upload(Session& session, const MissingChunks& missing);

  BatchSpec spec_;
  std::map<size_t, Bytes> texts_;  // Also keeps the models from pipes, which cannot be read twice.
};

}  // namespace hlofarm
