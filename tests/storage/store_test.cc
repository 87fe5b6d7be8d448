#include "storage/store.h"

#include <fstream>

#include "base/file.h"
#include "protocol/messages.h"
#include "storage/batch_journal.h"
#include "storage/maintenance.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

std::string Pattern(size_t size) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

WriteBatch BatchOf(const std::string& blob) {
  return {{{Digest::Of(blob), protocol::SplitIntoChunks(protocol::Bytes(blob))}}};
}

bool ReadsBack(Store& store, const std::string& blob) {
  protocol::Chunks chunks;
  for (int64_t i = 0; i < protocol::ChunkCount(blob.size()); ++i)
    chunks.push_back(Must(store.ReadChunk(Digest::Of(blob), i)));
  return protocol::Join(chunks) == blob;
}

TEST_CASE("blobs of every size, and results, outlive the process") {
  const ScratchFolder folder;
  const std::string blob =
      Pattern(GENERATE(0, 5, protocol::kChunkBytes, protocol::kChunkBytes + 1, 3 * protocol::kChunkBytes));
  const Digest key = Digest::Of("key");
  {
    const auto store = Must(Store::Open(folder.path(), {.durable = true}));
    CHECK_FALSE(Must(store->HasBlob(Digest::Of(blob))));
    CHECK_FALSE(Must(store->FindResult(key)));
    WriteBatch batch = BatchOf(blob);
    batch.results.emplace_back(key, "value");
    Must(store->Write(batch));
    CHECK(store->needs_sync());
    Must(store->Sync());
    Must(store->Write(BatchOf(blob)));
    CHECK_FALSE(store->needs_sync());
  }
  const auto store = Must(Store::Open(folder.path(), {}));
  CHECK(Must(store->FindResult(key)) == "value");
  CHECK(ReadsBack(*store, blob));
  CHECK_THAT(ErrorOf(store->ReadChunk(Digest::Of(blob), protocol::ChunkCount(blob.size()))), Contains("no chunk"));
  CHECK(absl::IsDataLoss(store->ReadChunk(key, 0).status()));
}

TEST_CASE("a damaged blob is caught, dropped, and can be written again") {
  const ScratchFolder folder;
  const std::string blob = Pattern(2 * protocol::kChunkBytes);
  const auto store = Must(Store::Open(folder.path(), {}));
  Must(store->Write(BatchOf(blob)));
  const std::string file = folder / ("blobs/" + Digest::Of(blob).Hex());
  SECTION("a changed byte") { std::fstream(file).seekp(protocol::kChunkBytes + 1).put('x'); }
  SECTION("cut off") { fs::resize_file(file, protocol::kChunkBytes + 10); }
  SECTION("removed") { fs::remove(file); }
  CHECK(absl::IsDataLoss(store->ReadChunk(Digest::Of(blob), 1).status()));
  CHECK_FALSE(Must(store->HasBlob(Digest::Of(blob))));
  Must(store->Write(BatchOf(blob)));
  CHECK(ReadsBack(*store, blob));
}

TEST_CASE("a batch that cannot be written leaves nothing visible") {
  const ScratchFolder folder;
  const auto store = Must(Store::Open(folder.path(), {}));
  Must(WriteFile(folder / "blobs", "a file where the folder should be"));
  WriteBatch batch = BatchOf(Pattern(2 * protocol::kChunkBytes));
  batch.results.emplace_back(Digest{}, "value");
  CHECK_THAT(ErrorOf(store->Write(batch)), Contains("cannot write to the store"));
  CHECK_FALSE(Must(store->FindResult(Digest{})));
}

TEST_CASE("an upload survives a restart, and becomes a blob only if it is complete and matches its digest") {
  const ScratchFolder folder;
  const std::string blob = Pattern(3 * protocol::kChunkBytes + 5);
  const protocol::BlobRef ref = protocol::BlobRef::Of(blob);
  protocol::Chunks chunks = protocol::SplitIntoChunks(protocol::Bytes(blob));
  const bool is_right = GENERATE(true, false);
  if (!is_right) chunks[1] = chunks[0];
  for (const uint32_t index : {0, 1, 1})
    Must(Must(Store::Open(folder.path(), {}))->Receive({ref, index}, chunks[index]));

  const auto store = Must(Store::Open(folder.path(), {}));
  CHECK(store->NextChunk(ref) == 2);
  CHECK(absl::IsDataLoss(store->Receive({ref, 3}, chunks[3])));
  CHECK_THAT(ErrorOf(store->Receive({ref, 2}, chunks[3])), Contains("wrong size"));
  Must(store->Receive({ref, 2}, chunks[2]));
  CHECK_FALSE(Must(store->HasBlob(ref.digest)));
  CHECK(store->Receive({ref, 3}, chunks[3]).ok() == is_right);
  CHECK(store->bytes() == (is_right ? ref.size : 0));
  CHECK(store->NextChunk(ref) == 0);
  if (is_right) CHECK(ReadsBack(*store, blob));
}

TEST_CASE("eviction drops the oldest blobs and their results, and keeps pinned and recently used ones") {
  const ScratchFolder folder;
  const auto store = Must(Store::Open(folder.path(), {}));
  const std::vector<std::string> blobs = {"pinned", "usedup", "oldest", "second", "newest"};
  for (const std::string& blob : blobs) {
    WriteBatch batch = BatchOf(blob);
    batch.results.emplace_back(Digest::Of(blob), protocol::Serialize(protocol::Record(protocol::BlobRef::Of(blob))));
    Must(store->Write(batch));
  }
  const PinnedBlobs pins{{Digest::Of("pinned")}, store->NewTimestamp()};
  Must(store->HasBlob(Digest::Of("usedup")));
  const auto collect = [&](int64_t limit) {
    Must(RunMaintenance(*store, {.task = protocol::MaintainStore::Task::kCollect, .limit_bytes = limit}, pins));
    std::string left;
    for (const std::string& blob : blobs) left += Must(store->FindResult(Digest::Of(blob))) ? blob[0] : '-';
    return left;
  };
  CHECK(collect(24) == "pu-sn");
  CHECK(collect(0) == "pu---");
  CHECK(store->bytes() == 12);
}

TEST_CASE("a store has one owner, and another is refused or waits") {
  const ScratchFolder folder;
  auto owner = Must(Store::Open(folder.path(), {}));
  CHECK_THAT(ErrorOf(Store::Open(folder.path(), {})), Contains("another process"));
  const auto next = Must(Store::Open(folder.path(), {.on_wait = [&] {
                                       Must(owner->Write(BatchOf("last words")));
                                       owner.reset();
                                     }}));
  CHECK(ReadsBack(*next, "last words"));
}

TEST_CASE("a backup removes what an interrupted one has left, and nothing else") {
  const ScratchFolder folder;
  for (const char* name : {"backup.partial-abcdef", "backup.partial-mine"}) Must(Store::Open(folder / name, {}));
  const auto in_progress = Must(Store::Open(folder / "backup.partial-ghijkl", {}));
  Must(CopyStore(*Must(Store::Open(folder / "store", {})), folder / "backup"));
  CHECK_FALSE(fs::exists(folder / "backup.partial-abcdef"));
  CHECK(fs::exists(folder / "backup.partial-mine"));
  CHECK(fs::exists(folder / "backup.partial-ghijkl"));
}

TEST_CASE("a store of another format is refused") {
  const ScratchFolder folder;
  Must(WriteFile(folder / "FORMAT", "hlofarm-store 2\n"));
  CHECK_THAT(ErrorOf(Store::Open(folder.path(), {})), Contains("hlofarm-store 2") && Contains("hlofarm-store 1"));
}

TEST_CASE("a store of format 1 still reads, and takes writes") {
  const ScratchFolder folder;
  fs::copy("tests/fixtures/store-1", folder.path(), fs::copy_options::recursive);
  // The fixture has the index entry of this blob; its file is too large to keep.
  const std::string large = Pattern(protocol::kChunkBytes + 1);
  fs::create_directory(folder / "blobs");
  Must(WriteFile(folder / ("blobs/" + Digest::Of(large).Hex()), large));
  const auto store = Must(Store::Open(folder.path(), {}));
  if (GENERATE(false, true)) Must(store->Write(BatchOf("new")));
  CHECK(Must(store->FindResult(Digest::Of("key"))) == "value");
  CHECK(ReadsBack(*store, Pattern(2000)));
  CHECK(ReadsBack(*store, "in the log"));
  CHECK(ReadsBack(*store, large));
}

TEST_CASE("a store of format 1 keeps its batches, their models and their artifacts through a collection") {
  const ScratchFolder folder;
  fs::copy("tests/fixtures/store-1-batches", folder.path(), fs::copy_options::recursive);
  const auto store = Must(Store::Open(folder.path(), {.durable = true}));
  const protocol::StoreReport verified =
      Must(RunMaintenance(*store, {.task = protocol::MaintainStore::Task::kVerify}, {}));
  CHECK(verified.results > 0);
  CHECK(verified.damaged + verified.dropped_results == 0);
  Must(Evict(*store, /*limit_bytes=*/0, {}));

  std::vector<protocol::BlobRef> blobs;
  int done = 0;
  Must(ForEachBatch(*store, [&](const protocol::BatchRecord& record, const EntryOutcomes& outcomes) {
    for (const protocol::BatchTarget& target : record.spec.targets)
      CHECK_FALSE(target.request.options.target.name.empty());
    for (const protocol::BatchModel& model : record.spec.models) {
      if (model.error.empty()) blobs.push_back(model.blob);
    }
    for (const auto& [entry, outcome] : outcomes) {
      if (outcome.state != protocol::EntryState::kDone) continue;
      ++done;
      std::ranges::copy(protocol::BlobsOf(outcome.compiled.artifact), std::back_inserter(blobs));
    }
  }));
  CHECK(done > 0);
  for (const protocol::BlobRef& blob : blobs)
    CHECK(protocol::BlobRef::Of(Must(store->ReadChunk(blob.digest, 0)).view()) == blob);
}

}  // namespace
}  // namespace hlofarm::storage
