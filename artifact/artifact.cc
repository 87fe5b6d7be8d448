#include "artifact/artifact.h"

#include <xxhash.h>

#include <algorithm>

#include "artifact/header.h"

namespace hlofarm {
namespace {

struct PlaceCollector {
  std::vector<Place*> places;

  void operator()(LaunchStep& step) {
    for (Place& place : step.arguments) places.push_back(&place);
  }
  void operator()(MatmulStep& step) {
    places = {&step.lhs.place, &step.rhs.place, &step.out.place};
    if (step.workspace_bytes > 0) places.push_back(&step.workspace);
    for (TailOp& op : step.tail) Add(op.operand);
  }
  void operator()(ConvolutionStep& step) {
    places = {&step.input, &step.filter, &step.output};
    for (TailOp& op : step.tail) Add(op.operand);
  }
  void operator()(CopyBytesStep& step) { places = {&step.from, &step.to}; }
  void operator()(MapStep& step) {
    Add(step.lhs);
    Add(step.rhs);
    places.push_back(&step.out);
  }
  void operator()(SumStep& step) { places = {&step.input, &step.out}; }
  void operator()(GraphStep& step) {
    places = {&step.lhs.place, &step.rhs.place, &step.out.place};
    for (TailOp& op : step.tail) Add(op.operand);
    if (step.workspace_bytes > 0) places.push_back(&step.workspace);
  }

  void Add(Spread& operand) {
    if (operand.count > 0) places.push_back(&operand.place);
  }
};

}  // namespace

std::vector<Place*> PlacesOf(RoutineStep& step) {
  PlaceCollector collector;
  std::visit(collector, step);
  return collector.places;
}

bool Routine::UsesCudnn() const {
  return std::ranges::any_of(steps, [](const RoutineStep& step) { return std::holds_alternative<GraphStep>(step); });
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

uint64_t ArtifactChecksum(std::string_view file) {
  file.remove_prefix(offsetof(ArtifactHeader, file_bytes));
  return XXH3_64bits(file.data(), file.size());
}

}  // namespace hlofarm
