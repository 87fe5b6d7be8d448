#include "storage/files/blob_files.h"

#include <fcntl.h>

#include "absl/strings/escaping.h"
#include "base/descriptor.h"
#include "base/digest.h"
#include "storage/database/tables.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::hours kUploadLifetime{24};

absl::Status WriteFault(const fs::path& partial_file) {
  absl::Status status = IoFault("write to the store");
  unlink(partial_file.c_str());
  return status;
}

Descriptor Create(const fs::path& path, int flags) {
  std::error_code error;
  fs::create_directory(path.parent_path(), error);
  return Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666));
}

absl::StatusOr<protocol::Bytes> ReadChunk(const Descriptor& file, const protocol::BlobRef& blob, int64_t index) {
  if (!file.valid()) return errno == ENOENT ? absl::DataLossError("no file") : IoFault("read from the store");
  const auto [chunk, data] = protocol::Bytes::Allocate(protocol::ChunkSize(blob.size, index));
  const ssize_t count = pread(file.number(), data, chunk.size(), index * protocol::kChunkBytes);
  if (count < 0) return IoFault("read from the store");
  return chunk.Slice(0, count);
}

absl::StatusOr<Digest> ReadWhole(const Descriptor& file, const protocol::BlobRef& blob, const ChunkVisitor& visit) {
  Digester digester;
  for (int64_t index = 0; index < protocol::ChunkCount(blob.size); ++index) {
    HF_ASSIGN_OR_RETURN(const protocol::Bytes chunk, ReadChunk(file, blob, index));
    digester.Add(chunk.view());
    visit(chunk);
  }
  return digester.Finish();
}

}  // namespace

bool SyncFolder(const fs::path& folder) {
  const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return opened.valid() && fsync(opened.number()) == 0;
}

bool BlobFiles::SyncIfDurable(int file) const {
  return !durable_ || (fdatasync(file) == 0 && SyncFolder(blobs_) && SyncFolder(blobs_.parent_path()));
}

absl::Status BlobFiles::Write(const Digest& digest, const protocol::Chunks& chunks) {
  const fs::path path = blobs_ / digest.Hex();
  const Descriptor file = Create(path, O_TRUNC);
  bool written = file.valid();
  for (const protocol::Bytes& chunk : chunks) written = written && file.WriteAll(chunk.view());
  return written && SyncIfDurable(file.number()) ? absl::OkStatus() : WriteFault(path);
}

absl::StatusOr<protocol::Bytes> BlobFiles::Read(const protocol::BlobRef& blob, int64_t index) const {
  return ReadChunk(Descriptor(open((blobs_ / blob.digest.Hex()).c_str(), O_RDONLY | O_CLOEXEC)), blob, index);
}

void BlobFiles::Remove(const Digest& digest) { unlink((blobs_ / digest.Hex()).c_str()); }

std::vector<Digest> BlobFiles::List() const {
  std::vector<Digest> digests;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(blobs_, error)) {
    const auto digest = Digest::FromRaw(absl::HexStringToBytes(file.path().filename().native()));
    if (digest) digests.push_back(*digest);
  }
  return digests;
}

bool BlobFiles::Check(const Digest& digest, const ChunkVisitor& visit) const {
  const Descriptor file(open((blobs_ / digest.Hex()).c_str(), O_RDONLY | O_CLOEXEC));
  const protocol::BlobRef blob{digest, lseek(file.number(), 0, SEEK_END)};
  return blob.size > protocol::kChunkBytes && ReadWhole(file, blob, visit).value_or(Digest{}) == digest;
}

void BlobFiles::Sweep(const std::function<bool(const std::string&)>& is_kept) {
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(blobs_, error)) {
    if (!is_kept(file.path().filename())) fs::remove(file, error);
  }
  SweepUploads();
}

void BlobFiles::SweepUploads() {
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(incoming_, error)) {
    if (file.last_write_time(error) < fs::file_time_type::clock::now() - kUploadLifetime) fs::remove(file, error);
  }
}

fs::path BlobFiles::UploadFile(const protocol::BlobRef& blob) const {
  return incoming_ / Cat(blob.digest.Hex(), "-", blob.size);
}

// The last chunk is always sent, since it is what finishes the upload.
uint32_t BlobFiles::NextChunk(const protocol::BlobRef& blob) const {
  if (blob.size <= protocol::kChunkBytes) return 0;
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(UploadFile(blob), error));
  return error ? 0 : std::min(size / protocol::kChunkBytes, protocol::ChunkCount(blob.size) - 1);
}

absl::Status BlobFiles::Append(const protocol::ChunkRef& ref, const protocol::Bytes& chunk) {
  const uint32_t next = NextChunk(ref.blob);
  if (ref.index < next) return absl::OkStatus();
  if (ref.index > next) return absl::DataLossError("the coordinator lost the start of an upload");
  if (next == 0) SweepUploads();
  const fs::path path = UploadFile(ref.blob);
  const Descriptor file = Create(path, 0);
  const bool written =
      file.valid() && lseek(file.number(), next * protocol::kChunkBytes, SEEK_SET) >= 0 && file.WriteAll(chunk.view());
  return written ? absl::OkStatus() : WriteFault(path);
}

absl::Status BlobFiles::Finish(const protocol::BlobRef& blob, const ChunkVisitor& visit) {
  const fs::path path = UploadFile(blob);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  HF_ASSIGN_OR_RETURN(const Digest digest, ReadWhole(file, blob, visit));
  if (digest != blob.digest) {
    unlink(path.c_str());
    return absl::DataLossError("an upload does not match its digest");
  }
  std::error_code error;
  fs::create_directory(blobs_, error);
  const fs::path finished = blobs_ / blob.digest.Hex();
  if (rename(path.c_str(), finished.c_str()) != 0) return WriteFault(path);
  return SyncIfDurable(file.number()) ? absl::OkStatus() : WriteFault(finished);
}

}  // namespace hlofarm::storage
