#include "compiler/buffers/arena.h"

#include <catch2/catch.hpp>
#include <random>
#include <vector>

namespace hlofarm {
namespace {

TEST_CASE("bytes are used again once their tenant has left") {
  std::vector<Tenant> tenants{{100, 0, 1}, {100, 1, 2}, {100, 2, 3}, {200, 4, 4}};
  CHECK(PackArena(tenants, 64) == 256);
  CHECK(tenants[2].offset == tenants[0].offset);
}

TEST_CASE("tenants that overlap in time never overlap in space") {
  std::mt19937 random(GENERATE(1, 2, 3));
  std::vector<Tenant> tenants(300);
  for (Tenant& tenant : tenants) {
    tenant.bytes = 1 + static_cast<int64_t>(random() % 5000);
    tenant.first = static_cast<int>(random() % 100);
    tenant.last = tenant.first + static_cast<int>(random() % 20);
  }
  const int64_t size = PackArena(tenants, 64);
  int faults = 0;
  for (const Tenant& a : tenants) {
    faults += a.offset % 64 != 0 || a.offset + a.bytes > size;
    for (const Tenant& b : tenants) {
      faults += &a != &b && a.first <= b.last && b.first <= a.last && a.offset < b.offset + b.bytes &&
                b.offset < a.offset + a.bytes;
    }
  }
  CHECK(faults == 0);
}

}  // namespace
}  // namespace hlofarm
