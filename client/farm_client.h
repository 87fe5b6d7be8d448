// Compiles, submits and fetches on a farm. Like the rest of this folder, it prints nothing.
//
//   HF_ASSIGN_OR_RETURN(const auto farm, MakeEmbeddedFarm({.program = program, .store = store}, options, compiler));
//   HF_ASSIGN_OR_RETURN(const auto client, FarmClient::Open(*farm, cancel));
//   std::string artifact;
//   HF_RETURN_IF_ERROR(client->Compile({.options = options}, Bytes(model), MemorySink(artifact)).status());
#pragma once

#include <map>
#include <string>

#include "client/artifact_sink.h"
#include "client/farm_connection.h"

namespace hlofarm::client {

// A batch on its way to a farm. It holds only one model from a regular file in memory at a time. Not thread-safe.
class Submission {
 public:
  // Fills in the digest of each model, or its error if it cannot be read. `texts` has models by their index in the
  // spec; the others are read from their paths.
  explicit Submission(protocol::BatchSpec spec, std::map<size_t, protocol::Bytes> texts = {});

  const protocol::BatchSpec& spec() const { return spec_; }

 private:
  friend class FarmClient;

  // Returns the model's text, and updates its digest or error.
  protocol::Bytes Read(size_t model);
  absl::Status Upload(protocol::Session& session, const protocol::MissingChunks& missing);

  protocol::BatchSpec spec_;
  std::map<size_t, protocol::Bytes> texts_;  // Also keeps the models from pipes, which cannot be read twice.
};

// Returns whether an error is about the farm, such as a refused key or a full queue, and not about the request.
inline bool IsFarmFault(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsPermissionDenied(error) || absl::IsResourceExhausted(error) ||
         absl::IsFailedPrecondition(error);
}

// Makes one blocking call at a time, and reports progress on the calling thread. Not thread-safe: each thread opens
// its own client on the shared FarmConnection.
class FarmClient {
 public:
  using ProgressHandler = protocol::Session::ProgressHandler;

  // Once another thread raises `cancel`, calls fail with Cancelled. The farm and the alarm must outlive the client.
  static absl::StatusOr<std::unique_ptr<FarmClient>> Open(FarmConnection& farm, const Alarm& cancel);
  explicit FarmClient(protocol::Session session) : session_(std::move(session)) {}
  ~FarmClient() { session_.SayGoodbye(); }

  // Compiles the model's text, whose digest it puts into the request. It uploads the model only if the farm needs it.
  absl::StatusOr<protocol::Compiled> Compile(protocol::CompileRequest request, const protocol::Bytes& model,
                                             const ArtifactSink& sink, const ProgressHandler& on_progress = {});

  // Uploads the models that the farm lacks, and returns once the batch is durable. If a file has changed since it
  // was read, its new contents are submitted.
  absl::Status Submit(Submission& submission);
  // Returns the status of a batch with all its entries.
  absl::StatusOr<protocol::BatchStatus> GetStatus(const std::string& batch_id);
  // Returns that status once every entry has finished. Progress counts entries.
  absl::StatusOr<protocol::BatchStatus> Wait(const std::string& batch_id, const ProgressHandler& on_progress = {});
  // Downloads the artifact of a finished entry. Progress is reported only if the farm must build it again.
  absl::StatusOr<protocol::Compiled> Fetch(const std::string& batch_id, uint32_t entry, const ArtifactSink& sink,
                                           const ProgressHandler& on_progress = {});

  // Sends a request that has a single answer, such as ChangeBatch or ListWorkers.
  template <typename Answer>
  absl::StatusOr<Answer> Call(const protocol::Request& request) {
    return session_.CallFor<Answer>(request);
  }
  // Changes how long the farm may be silent before a call fails with Unavailable.
  void set_timeout(std::chrono::seconds timeout) { session_.set_patience(timeout); }

 private:
  absl::StatusOr<protocol::Compiled> Download(const std::function<absl::StatusOr<protocol::Compiled>()>& request,
                                              const ArtifactSink& sink);

  protocol::Session session_;
};

}  // namespace hlofarm::client
