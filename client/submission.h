#pragma once

#include <map>
#include <string>

#include "protocol/session.h"

namespace hlofarm::client {

// A batch on its way to a farm. It holds only one model from a regular file in memory at a time. Not thread-safe.
class Submission {
 public:
  // Fills in the digest of each model, or its error if it cannot be read. `texts` has models by their index in the
  // spec; the others are read from their paths.
  explicit Submission(protocol::BatchSpec spec, std::map<size_t, protocol::Bytes> texts = {});

  const protocol::BatchSpec& spec() const { return spec_; }
  // Implements FarmClient::Submit. If a file has changed since it was read, its new contents are submitted.
  absl::Status Send(protocol::Session& session);

 private:
  // Returns the model's text, and updates its digest or error.
  protocol::Bytes Read(size_t model);
  absl::Status Upload(protocol::Session& session, const protocol::MissingChunks& missing);

  protocol::BatchSpec spec_;
  std::map<size_t, protocol::Bytes> texts_;  // Also keeps the models from pipes, which cannot be read twice.
};

}  // namespace hlofarm::client
