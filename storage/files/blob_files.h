#pragma once

#include <filesystem>
#include <functional>

#include "protocol/bytes.h"
#include "protocol/jobs.h"

namespace hlofarm::storage {

using ChunkVisitor = std::function<void(const protocol::Bytes&)>;

// Keeps each blob of more than one chunk in a file of its own, and likewise the uploads that will become such blobs.
// A file counts only once the store's index names it. The const members are thread-safe.
class BlobFiles {
 public:
  BlobFiles(const std::filesystem::path& store, bool durable)
      : blobs_(store / "blobs"), incoming_(store / "incoming"), durable_(durable) {}

  absl::Status Write(const Digest& digest, const protocol::Chunks& chunks);
  // Reads a chunk without checking it. The chunk is short if the file is truncated.
  absl::StatusOr<protocol::Bytes> Read(const protocol::BlobRef& blob, int64_t index) const;
  void Remove(const Digest& digest);
  std::vector<Digest> List() const;
  // Visits each chunk of a file, and returns whether the file matches its digest.
  bool Check(const Digest& digest, const ChunkVisitor& visit) const;
  // Removes the files whose name `is_kept` rejects, and the uploads that were abandoned.
  void Sweep(const std::function<bool(const std::string&)>& is_kept);

  // Returns the chunk at which an upload resumes.
  uint32_t NextChunk(const protocol::BlobRef& blob) const;
  // Adds a chunk to an upload. It ignores a repeated chunk, and fails with DataLoss after a gap.
  absl::Status Append(const protocol::ChunkRef& ref, const protocol::Bytes& chunk);
  // Visits each chunk of a complete upload, and makes it a blob if it matches its digest.
  absl::Status Finish(const protocol::BlobRef& blob, const ChunkVisitor& visit);

 private:
  std::filesystem::path UploadFile(const protocol::BlobRef& blob) const;
  void SweepUploads();
  bool SyncIfDurable(int file) const;

  std::filesystem::path blobs_;
  std::filesystem::path incoming_;
  bool durable_;
};

// Makes the folder's entries survive a crash of the host. Returns false, with errno set, on failure.
bool SyncFolder(const std::filesystem::path& folder);

}  // namespace hlofarm::storage
