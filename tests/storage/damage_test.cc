// Whatever happens to a store's files, it either still has all that it acknowledged, or says that it has not.
#include <fstream>
#include <random>
#include <set>

#include "absl/strings/str_format.h"
#include "base/file.h"
#include "protocol/messages.h"
#include "storage/batch_journal.h"
#include "storage/database/rocks_files.h"
#include "storage/maintenance.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

constexpr int kBatches = 12;

std::string IdOf(int number) { return absl::StrFormat("%016x", 0x9e3779b97f4a7c15 * (number + 1)); }

// The sizes make a row of a table, a value in a blob file, and a record that spans several blocks of the log.
std::string ModelOf(int number) {
  constexpr size_t kSizes[] = {700, 3000, 900, 70000};
  return Cat(number, std::string(kSizes[number % 4], static_cast<char>('A' + number)));
}

void WriteModel(Store& store, int number) {
  const std::string model = ModelOf(number);
  Must(store.Write(
      {.blobs = {{Digest::Of(model), {protocol::Bytes(model)}}},
       .results = {{Digest::Of(IdOf(number)), protocol::Serialize(protocol::Record(protocol::BlobRef::Of(model)))}}}));
}

void Submit(Store& store, int number) {
  WriteModel(store, number);
  protocol::BatchRecord record{
      {.id = IdOf(number), .name = std::string(number % 3 == 0 ? 200 : 1, 'n'), .targets = {{"cpu"}}}};
  record.spec.models.assign(number % 3 == 0 ? 20 : 1, {"m.hlo", "m", protocol::BlobRef::Of(ModelOf(number))});
  for (size_t i = 0; i < record.spec.models.size(); ++i) record.spec.models[i].stem = Cat("m", i);
  WriteBatch write;
  JournalBatch(write, record);
  Must(store.Write(write));
  Must(store.Sync());
}

// Each opening moves the log into a table, so this leaves two tables, their blob files and a log.
void Populate(const fs::path& folder, bool with_batches) {
  for (int first = 0; first < kBatches; first += 4) {
    const auto store = Must(Store::Open(folder, {.durable = with_batches}));
    for (int number = first; number < first + 4; ++number) {
      if (with_batches) {
        Submit(*store, number);
      } else {
        WriteModel(*store, number);
      }
    }
  }
  fs::remove(folder / "RESERVE");
}

// Makes the store look like an early one of format 1, which has only the database.
void RemoveCopiesAndSyncMark(const fs::path& folder) {
  fs::remove_all(folder / "batches");
  fs::remove(folder / "db/SYNCED");
}

std::set<std::string> BatchesIn(const Store& store) {
  std::set<std::string> ids;
  Must(ForEachBatch(store,
                    [&](const protocol::BatchRecord& record, const EntryOutcomes&) { ids.insert(record.spec.id); }));
  return ids;
}

bool HasModel(const Store& store, int number) {
  const auto chunk = store.PeekChunk(Digest::Of(ModelOf(number)), 0);
  return chunk.ok() && chunk->view() == ModelOf(number);
}

bool IsComplete(const Store& store) {
  for (int number = 0; number < kBatches; ++number) {
    if (!HasModel(store, number) || !Must(store.FindResult(Digest::Of(IdOf(number))))) return false;
  }
  return BatchesIn(store).size() == kBatches;
}

absl::StatusOr<protocol::StoreReport> Verify(const fs::path& folder) {
  HF_ASSIGN_OR_RETURN(const auto store, Store::Open(folder, {}));
  return RunMaintenance(*store, {.task = protocol::MaintainStore::Task::kVerify}, {});
}

fs::path LogOf(const fs::path& folder) { return ListFiles(folder / "db", ".log").back(); }

void Edit(const fs::path& file, const std::function<void(std::string&)>& edit) {
  std::string bytes = Must(ReadFile(file));
  edit(bytes);
  Must(WriteFile(file, bytes));
}

// Damages one file of the database as the seed says, and returns a description of the damage.
std::string Damage(const fs::path& folder, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<fs::path> files;
  for (const char* extension : {".log", ".log", ".sst", ".blob", ""}) {
    for (const fs::path& file : ListFiles(folder / "db", extension)) {
      const std::string name = file.filename();
      if (file.has_extension() || name == "CURRENT" || name.starts_with("MANIFEST")) files.push_back(file);
    }
  }
  const fs::path file = files[random() % files.size()];
  const size_t size = fs::file_size(file);
  // Headers and footers are a small part of a file, but most kinds of failure come from them.
  const size_t near = random() % std::min<size_t>(size, 64);
  const size_t offset = std::array{near, size - 1 - near, random() % size, random() % size}[random() % 4];
  const size_t length = std::min<size_t>(1 + random() % 600, size - offset);
  const size_t kind = random() % 10;
  Edit(file, [&](std::string& bytes) {
    if (kind < 6) bytes[offset] = static_cast<char>(bytes[offset] ^ (1 << random() % 8));
    if (kind == 6) bytes.replace(offset, length, length, '\0');
    if (kind == 7) std::generate_n(bytes.data() + offset, length, [&] { return static_cast<char>(random()); });
    if (kind == 8) bytes.resize(offset);
  });
  if (kind == 9) fs::remove(file);
  return Cat("seed ", seed, ": damage of kind ", kind, " to ", file.filename().string(), " at ", offset, " of ", size);
}

uint32_t Seeds() {
  const char* seeds = std::getenv("HLOFARM_TEST_DAMAGE_SEEDS");
  return seeds == nullptr ? 150 : std::stoi(seeds);
}

class FolderCopy : public ScratchFolder {
 public:
  explicit FolderCopy(const ScratchFolder& original) { fs::copy(original.path(), path(), fs::copy_options::recursive); }
};

TEST_CASE("seeded damage is harmless or reported, and a repair keeps every batch and names those without models",
          "[fault-19]") {
  const ScratchFolder original;
  Populate(original.path(), /*with_batches=*/true);
  int repairs = 0;
  for (uint32_t seed = 0; seed < Seeds(); ++seed) {
    const FolderCopy folder(original);
    INFO(Damage(folder.path(), seed));
    bool was_notified = false;
    if (const auto store = Store::Open(folder.path(), {.on_notice = [&](const std::string&) { was_notified = true; }});
        store.ok()) {
      const auto report = RunMaintenance(**store, {.task = protocol::MaintainStore::Task::kVerify}, {});
      if (report.ok()) REQUIRE(BatchesIn(**store).size() == kBatches);
      if (report.ok() && report->damaged == 0 && !was_notified) REQUIRE(IsComplete(**store));
    } else {
      REQUIRE_THAT(ErrorOf(store), Contains("damaged") && Contains("store repair"));
    }
    const RepairReport report = Must(Store::Repair(folder.path(), {}));
    repairs += report.damage.empty() ? 0 : 1;
    CHECK(report.lost.empty());
    CHECK(Must(Verify(folder.path())).damaged == 0);
    const auto store = Must(Store::Open(folder.path(), {}));
    REQUIRE(BatchesIn(*store).size() == kBatches);
    for (int number = 0; number < kBatches; ++number) {
      CHECK(HasModel(*store, number) == (std::ranges::count(report.without_models, IdOf(number)) == 0));
    }
    // One file holds the models of four batches.
    CHECK(report.without_models.size() <= 4);
  }
  CHECK(repairs > Seeds() / 2);
}

TEST_CASE("a cache takes writes after any seeded damage, and never gives wrong bytes", "[fault-19]") {
  const ScratchFolder original;
  Populate(original.path(), /*with_batches=*/false);
  int rebuilds = 0;
  for (uint32_t seed = 0; seed < Seeds(); ++seed) {
    const FolderCopy folder(original);
    INFO(Damage(folder.path(), seed));
    const auto count = [&](const std::string& notice) { rebuilds += notice.find("cache") != std::string::npos; };
    const auto store = Must(Store::Open(folder.path(), {.is_cache = true, .on_notice = count}));
    for (int number = 0; number < kBatches; ++number) {
      const auto chunk = store->ReadChunk(Digest::Of(ModelOf(number)), 0);
      REQUIRE((chunk.ok() ? chunk->view() == ModelOf(number) : absl::IsDataLoss(chunk.status())));
      WriteModel(*store, number);
      REQUIRE(HasModel(*store, number));
    }
  }
  CHECK(rebuilds > Seeds() / 2);
}

TEST_CASE("a flipped bit in any byte of a log or a manifest is damage", "[fault-19]") {
  const ScratchFolder folder;
  {
    const auto store = Must(Store::Open(folder.path(), {.durable = true}));
    for (const char* value : {"first", "middle", "last"}) Must(store->Write({.results = {{Digest::Of(value), value}}}));
  }
  if (GENERATE(false, true)) RemoveCopiesAndSyncMark(folder.path());
  const std::string manifest = Must(ReadFile(folder / "db/CURRENT"));
  const fs::path file =
      GENERATE(false, true) ? LogOf(folder.path()) : fs::path(folder / ("db/" + manifest.substr(0, 15)));
  for (size_t offset = 0; offset < fs::file_size(file); ++offset) {
    INFO(file << " at " << offset);
    const auto flip = [&](std::string& bytes) { bytes[offset] = static_cast<char>(bytes[offset] ^ (1 << offset % 8)); };
    Edit(file, flip);
    REQUIRE(absl::IsDataLoss(Store::Open(folder.path(), {.durable = true}).status()));
    Edit(file, flip);
  }
  CHECK(Must(Must(Store::Open(folder.path(), {}))->FindResult(Digest::Of("last"))) == "last");
}

TEST_CASE("a write that a crash has torn is not damage", "[fault-10]") {
  const ScratchFolder original;
  Populate(original.path(), /*with_batches=*/true);
  const ScratchFolder crashed;
  size_t synced = 0;
  {
    const auto store = Must(Store::Open(original.path(), {.durable = true}));
    Submit(*store, kBatches - 1);
    synced = fs::file_size(LogOf(original.path()));
    WriteModel(*store, kBatches + 3);
    fs::remove(original / "RESERVE");
    fs::copy(original.path(), crashed.path(), fs::copy_options::recursive);
  }
  const bool has_sync_mark = GENERATE(true, false);
  if (!has_sync_mark) RemoveCopiesAndSyncMark(crashed.path());
  const size_t size = fs::file_size(LogOf(crashed.path()));
  for (const size_t end : {synced, synced + 3, synced + 7, synced + 50, 32768UL, 32770UL, 40000UL, size - 1}) {
    // Some file systems keep the size of a file, but not its last bytes.
    for (const std::string& filler : {std::string(), std::string(1, '\0'), std::string("?")}) {
      if (!has_sync_mark && !filler.empty() && (end != synced || filler == "?")) continue;
      INFO("torn at " << end << " and filled with '" << filler << "'");
      const FolderCopy folder(crashed);
      Edit(LogOf(folder.path()), [&](std::string& log) {
        log.resize(end);
        if (!filler.empty()) log.resize(size, filler[0]);
      });
      CHECK(Must(Verify(folder.path())).damaged == 0);
      const auto refuse = [](const std::string& notice) { FAIL(notice); };
      Submit(*Must(Store::Open(folder.path(), {.durable = true, .on_notice = refuse})), 0);
      CHECK(IsComplete(*Must(Store::Open(folder.path(), {.durable = true, .on_notice = refuse}))));
    }
  }
}

TEST_CASE("a log that is cut short by more than its last sync is damage", "[fault-10]") {
  const ScratchFolder original;
  const ScratchFolder crashed;
  std::vector<size_t> ends;
  {
    const auto store = Must(Store::Open(original.path(), {.durable = true}));
    for (const char* name : {"first", "second", "third"}) {
      Must(store->Write({.results = {{Digest::Of(name), name}}}));
      Must(store->Sync());
      ends.push_back(fs::file_size(LogOf(original.path())));
    }
    fs::copy(original.path(), crashed.path(), fs::copy_options::recursive);
  }
  const auto opens_when_cut_at = [&](size_t end) {
    const FolderCopy folder(crashed);
    Edit(LogOf(folder.path()), [&](std::string& log) { log.resize(end); });
    return Store::Open(folder.path(), {.durable = true}).ok();
  };
  CHECK(opens_when_cut_at(ends[2] - 5));
  CHECK_FALSE(opens_when_cut_at(ends[1] - 5));
}

TEST_CASE("a repair loses nothing with the manifest, and brings back nothing that was deleted") {
  const ScratchFolder folder;
  Populate(folder.path(), /*with_batches=*/true);
  {
    const auto store = Must(Store::Open(folder.path(), {.durable = true}));
    Submit(*store, kBatches);
    WriteBatch removal;
    JournalRemoval(removal, {.id = IdOf(kBatches)});
    Must(store->Write(removal));
  }
  fs::remove(folder / ("db/" + Must(ReadFile(folder / "db/CURRENT")).substr(0, 15)));
  CHECK_THAT(Must(Store::Repair(folder.path(), {})).damage, Contains("MANIFEST"));
  CHECK(IsComplete(*Must(Store::Open(folder.path(), {.durable = true}))));
}

TEST_CASE("a batch whose record is damaged comes back from its copy, or is named as lost") {
  const ScratchFolder folder;
  Populate(folder.path(), /*with_batches=*/true);
  const std::string id = IdOf(kBatches - 2);
  Edit(LogOf(folder.path()), [&](std::string& log) { log[log.find("j" + id) + 40] ^= 1; });
  const int copies = GENERATE(0, 1, 2);
  if (copies == 1) Edit(folder / ("batches/" + id), [](std::string& copy) { copy.back() ^= 1; });
  if (copies == 2) RemoveCopiesAndSyncMark(folder.path());

  const std::string log = Must(ReadFile(LogOf(folder.path())));
  CHECK_THAT(ErrorOf(Store::Open(folder.path(), {.is_cache = true})), Contains("batches") && Contains("store repair"));
  CHECK(bool{Must(ReadFile(LogOf(folder.path()))) == log});

  const RepairReport report = Must(Store::Repair(folder.path(), {}));
  CHECK((copies == 0 ? report.restored : report.lost) == std::vector{id});
  CHECK(report.without_models.empty());
  CHECK(report.may_have_lost_more == (copies == 2));
  CHECK(BatchesIn(*Must(Store::Open(folder.path(), {.durable = true}))).size() == kBatches - (copies == 0 ? 0 : 1));
}

TEST_CASE("a store that has lost its whole database names its batches, and a repair finds the large blobs") {
  const ScratchFolder folder;
  Populate(folder.path(), /*with_batches=*/true);
  const std::string large(protocol::kChunkBytes + 9, 'x');
  Must(Must(Store::Open(folder.path(), {}))
           ->Write({.blobs = {{Digest::Of(large), protocol::SplitIntoChunks(protocol::Bytes(large))}}}));
  fs::remove_all(folder / "db");
  CHECK_THAT(ErrorOf(Store::Open(folder.path(), {.durable = true})), Contains(IdOf(0)) && Contains(IdOf(kBatches - 1)));
  CHECK(Must(Store::Repair(folder.path(), {})).without_models.size() == kBatches);
  CHECK(Must(Must(Store::Open(folder.path(), {}))->PeekChunk(Digest::Of(large), 1)).size() == 9);
}

TEST_CASE("a running store that finds its log damaged says so, and saves what it has in memory") {
  const ScratchFolder folder;
  Populate(folder.path(), /*with_batches=*/true);
  {
    const auto store = Must(Store::Open(folder.path(), {.durable = true}));
    for (const int number : {kBatches, kBatches + 1}) Submit(*store, number);
    std::fstream(LogOf(folder.path())).seekp(100).put('!');
    CHECK_THAT(ErrorOf(RunMaintenance(*store, {.task = protocol::MaintainStore::Task::kVerify}, {})),
               Contains("nothing is lost"));
  }
  CHECK(Must(Verify(folder.path())).batches == kBatches + 2);
}

}  // namespace
}  // namespace hlofarm::storage
