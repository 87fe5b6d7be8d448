#include "storage/files/batch_copies.h"

#include <fcntl.h>

#include "base/file.h"
#include "protocol/batch.h"
#include "storage/database/rocks_files.h"
#include "storage/database/tables.h"
#include "storage/files/blob_files.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kStaged[] = ".staged";

absl::Status WriteFault() { return IoFault("write to the store"); }

}  // namespace

std::vector<std::string> BatchCopies::Ids() const {
  std::vector<std::string> ids;
  for (const fs::path& file : ListFiles(folder_, "")) {
    if (file.filename().native().size() == protocol::kBatchIdLength) ids.push_back(file.filename());
  }
  return ids;
}

// A file is the checksum of the record, and then the record.
std::optional<std::string> BatchCopies::Read(const std::string& id) const {
  const std::string file = ReadFile(folder_ / id).value_or("");
  std::string record = file.substr(std::min(sizeof(uint64_t), file.size()));
  return Word(file, 0) == Checksum(record) ? std::optional(std::move(record)) : std::nullopt;
}

absl::Status BatchCopies::Stage(const std::string& id, std::string_view record) {
  std::error_code error;
  if (fs::create_directory(folder_, error) && !SyncFolder(folder_.parent_path())) return WriteFault();
  const Descriptor file(open((folder_ / (id + kStaged)).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  const bool written =
      file.valid() && file.WriteAll(Words({Checksum(record)}, record).view()) && fdatasync(file.number()) == 0;
  return written ? absl::OkStatus() : WriteFault();
}

absl::Status BatchCopies::Publish(const std::string& id) {
  const bool published = rename((folder_ / (id + kStaged)).c_str(), (folder_ / id).c_str()) == 0;
  return published && SyncFolder(folder_) ? absl::OkStatus() : WriteFault();
}

absl::Status BatchCopies::Remove(const std::string& id) {
  if (unlink((folder_ / id).c_str()) != 0) return errno == ENOENT ? absl::OkStatus() : WriteFault();
  return SyncFolder(folder_) ? absl::OkStatus() : WriteFault();
}

void BatchCopies::RemoveStaged() {
  for (const fs::path& file : ListFiles(folder_, kStaged)) unlink(file.c_str());
}

}  // namespace hlofarm::storage
