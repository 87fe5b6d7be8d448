#include "worker/blob_cache.h"

#include "base/file.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm::worker {
namespace {

struct SmallCache {
  static constexpr int64_t kBlobBytes = 256 << 10;

  protocol::BlobRef Insert(char filling, int64_t size = kBlobBytes) {
    const protocol::Bytes bytes(std::string(size, filling));
    cache.Insert(protocol::BlobRef::Of(bytes.view()), {bytes});
    return protocol::BlobRef::Of(bytes.view());
  }

  ScratchFolder folder;
  monitoring::Metrics metrics;
  BlobCache cache{folder.path(), 4 * kBlobBytes, metrics};
};

TEST_CASE_METHOD(SmallCache, "the cache keeps a large blob, but neither a small one nor a damaged one") {
  CHECK_FALSE(cache.Find(Insert('s', 10)).has_value());
  const protocol::BlobRef blob = Insert('a');
  CHECK(protocol::BlobRef::Of(cache.Find(blob).value_or(protocol::Bytes()).view()) == blob);
  Must(WriteFile(folder / blob.digest.Hex(), std::string(kBlobBytes, 'b')));
  CHECK_FALSE(cache.Find(blob).has_value());
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE_METHOD(SmallCache, "the cache stays within its limit, and leaves other files alone") {
  Must(WriteFile(folder / "notes", "mine"));
  for (char filling = 'a'; filling <= 'j'; ++filling) Insert(filling);
  const auto blobs = std::distance(std::filesystem::directory_iterator(folder.path()), {}) - 1;
  CHECK(blobs > 0);
  CHECK(blobs <= 4);
  CHECK(Must(ReadFile(folder / "notes")) == "mine");
}

}  // namespace
}  // namespace hlofarm::worker
