// Reads any bytes as an .npz file, with the shapes of the fixtures, and as the header of one array.
#include "runtime/npz/npz.h"

namespace hlofarm {
namespace {

void Fuzz(std::string_view file) {
  const std::vector<Shape> signatures[] = {
      {{Type::kF32, {2, 3, 4}}, {Type::kS64, {}}, {Type::kC64, {2}}, {Type::kU8, {0, 3}}},
      {{Type::kBF16, {2}}, {Type::kF8E4M3FN, {2}}, {Type::kF8E5M2, {2}}, {Type::kS4, {2}}, {Type::kPred, {2}}},
      {}};
  for (const std::vector<Shape>& shapes : signatures) {
    const auto tensors = runtime::ReadNpz(file, shapes);
    if (!tensors.ok()) continue;
    const auto written = runtime::WriteNpz(*tensors);
    HF_CHECK(written.ok(), written.status().message());
    const auto again = runtime::ReadNpz(*written, shapes);
    HF_CHECK(again.ok() && *again == *tensors);
  }
  if (const auto header = runtime::ParseNpyHeader(file); header.ok()) HF_CHECK(header->ToString().ends_with(']'));
}

}  // namespace
}  // namespace hlofarm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hlofarm::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
