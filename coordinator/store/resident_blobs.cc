#include "coordinator/store/resident_blobs.h"

namespace hlofarm::coordinator {

ResidentBlob ResidentBlobs::Hold(const protocol::BlobRef& blob, protocol::Chunks chunks) {
  if (ResidentBlob resident = Find(blob.digest)) return resident;
  ResidentBlob resident(new protocol::Chunks(std::move(chunks)), [this, blob](const protocol::Chunks* released) {
    blobs_.erase(blob.digest);
    bytes_ -= blob.size;
    delete released;
  });
  blobs_[blob.digest] = resident;
  bytes_ += blob.size;
  return resident;
}

absl::Status Upload::Add(const protocol::ChunkRef& ref, protocol::Bytes chunk, bool check_digest,
                         ResidentBlobs& blobs) {
  if (complete_.contains(ref.blob.digest)) return absl::OkStatus();
  if (ref.blob != partial_ref_) {
    partial_ref_ = ref.blob;
    partial_.clear();
  }
  if (ref.index < partial_.size()) return absl::OkStatus();
  if (ref.index > partial_.size()) return absl::DataLossError("the coordinator lost the start of an upload");
  if (chunk.size() != protocol::ChunkSize(ref.blob.size, ref.index)) return Invalid("a chunk has the wrong size");
  partial_.push_back(std::move(chunk));
  if (std::ssize(partial_) < protocol::ChunkCount(ref.blob.size)) return absl::OkStatus();

  protocol::Chunks chunks = std::exchange(partial_, {});
  if (check_digest) {
    std::vector<std::string_view> pieces;
    for (const protocol::Bytes& piece : chunks) pieces.push_back(piece.view());
    if (Digest::OfPieces(pieces) != ref.blob.digest) return absl::DataLossError("an upload does not match its digest");
  }
  complete_[ref.blob.digest] = blobs.Hold(ref.blob, std::move(chunks));
  return absl::OkStatus();
}

}  // namespace hlofarm::coordinator
