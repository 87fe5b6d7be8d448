#include "artifact/artifact.h"

#include <algorithm>

namespace hlofarm::artifact {

std::vector<Place*> PlacesOf(ComputationStep& step) {
  if (auto* copy = std::get_if<CopyBytesStep>(&step)) return {&copy->from, &copy->to};
  auto* launch = std::get_if<LaunchStep>(&step);
  std::vector<Place*> places;
  for (Place& place : launch != nullptr ? launch->arguments : std::get<ExternalCall>(step).buffers) {
    places.push_back(&place);
  }
  return places;
}

int64_t Artifact::PeakBytes() const {
  int64_t bytes = scratch_bytes;
  for (const Shape& shape : parameters) bytes += shape.Bytes();
  for (size_t i = 0; i < results.size(); ++i) {
    if (donors[i] < 0) bytes += results[i].Bytes();
  }
  return bytes;
}

bool Artifact::Donates() const {
  return std::ranges::any_of(donors, [](int donor) { return donor >= 0; });
}

}  // namespace hlofarm::artifact
