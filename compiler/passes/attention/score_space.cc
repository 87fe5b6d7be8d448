#include "compiler/passes/attention/score_space.h"

#include <algorithm>
#include <bit>

namespace hlofarm::compiler::attention {
namespace {

Dims SizesOf(const Digits& digits) {
  return ListOf<Dims>(digits, [](Digit digit) { return digit.size; });
}

Dims SizesOf(const Layout& layout) {
  return ListOf<Dims>(layout, [](const Coordinate& coordinate) { return SizeOf(coordinate.digits); });
}

Dims LongDims(const Dims& sizes) {
  Dims found = Sequence(std::ssize(sizes));
  found.erase(std::remove_if(found.begin(), found.end(), [&](int64_t dim) { return sizes[dim] == 1; }), found.end());
  return found;
}

}  // namespace

Axes AxesOf(Digit digit) {
  return std::bit_floor<uint64_t>(digit.stride * digit.size) - std::bit_floor<uint64_t>(digit.stride);
}

Axes AxesOf(const Digits& digits) {
  Axes axes = 0;
  for (const Digit digit : digits) axes |= AxesOf(digit);
  return axes;
}

int64_t SizeOf(const Digits& digits) { return Product(SizesOf(digits)); }

Digits Merged(const Digits& digits) {
  Digits merged;
  for (const Digit digit : digits) {
    if (!merged.empty() && merged.back().stride == digit.stride * digit.size) {
      merged.back() = {digit.stride, merged.back().size * digit.size};
    } else if (digit.size > 1) {
      merged.push_back(digit);
    }
  }
  return merged;
}

Layout PickCoordinates(const Layout& layout, const Dims& dims) {
  return ListOf<Layout>(dims, [&](int64_t dim) { return layout[dim]; });
}

Digits DigitsOf(const Layout& layout) {
  Digits digits;
  for (const Coordinate& coordinate : layout) digits = Concat(std::move(digits), coordinate.digits);
  return Merged(digits);
}

bool IsWhole(const Layout& layout, const Dims& dims) { return SizesOf(layout) == dims; }

Digit ScoreSpace::Extend(int64_t size) {
  const Digit digit{*splits_.rbegin(), size};
  splits_.insert(digit.stride * size);
  return digit;
}

bool ScoreSpace::SplitAt(int64_t stride) {
  const auto above = splits_.upper_bound(stride);
  if (*above % stride != 0 || stride % *std::prev(above) != 0) return false;
  splits_.insert(stride);
  return true;
}

std::optional<Layout> ScoreSpace::Spread(const Digits& digits, const Dims& dims) {
  if (SizeOf(digits) != Product(dims)) return std::nullopt;
  Digits left = Merged(digits);
  Layout layout(dims.size());
  for (size_t dim = dims.size(); dim-- > 0;) {
    for (int64_t room = dims[dim]; room > 1;) {
      Digit& last = left.back();
      const Digit taken{last.stride, std::min(last.size, room)};
      if (room % taken.size != 0 || last.size % taken.size != 0) return std::nullopt;
      last = {taken.stride * taken.size, last.size / taken.size};
      if (last.size > 1 && !SplitAt(last.stride)) return std::nullopt;
      if (last.size == 1) left.pop_back();
      layout[dim].digits.insert(layout[dim].digits.begin(), taken);
      room /= taken.size;
    }
  }
  return layout;
}

std::optional<Layout> ScoreSpace::Reshape(const Layout& layout, const Dims& from, const Dims& to) {
  const Dims before = LongDims(from);
  const Dims after = LongDims(to);
  if (Pick(from, before) != Pick(to, after)) return Spread(DigitsOf(layout), to);
  // Only dimensions of size 1 come and go, so the layout may be that of a slice.
  Layout renumbered(to.size());
  for (size_t i = 0; i < after.size(); ++i) renumbered[after[i]] = layout[before[i]];
  return renumbered;
}

bool ScoreSpace::Place(Digit digit, const Dims& dims, const Dims& sizes, Layout& layout) {
  const std::optional<Layout> parts = Spread({digit}, Pick(sizes, dims));
  for (size_t i = 0; parts && i < dims.size(); ++i) layout[dims[i]] = (*parts)[i];
  return parts.has_value();
}

Digits ScoreSpace::Atoms(const Digits& digits) const {
  Digits atoms;
  for (const Digit digit : digits) {
    for (auto top = splits_.find(digit.stride * digit.size); *top > digit.stride; --top) {
      atoms.push_back({*std::prev(top), *top / *std::prev(top)});
    }
  }
  return atoms;
}

Value ScoreSpace::Rearrange(Builder& builder, Value array, const Layout& from, const Layout& to) const {
  array = builder.Slice(array, ListOf<Dims>(from, [](const Coordinate& at) { return at.start; }), SizesOf(from));
  const Digits given = Atoms(DigitsOf(from));
  const Digits wanted = Atoms(DigitsOf(to));
  array = builder.Reshape(array, SizesOf(given));
  Dims summed;
  Dims placement;
  for (int64_t dim = 0; dim < std::ssize(given); ++dim) {
    const auto place = std::ranges::find(wanted, given[dim]);
    if (place == wanted.end()) {
      summed.push_back(dim);
    } else {
      placement.push_back(place - wanted.begin());
    }
  }
  if (!summed.empty()) array = builder.Reduce(Opcode::kAdd, array, builder.ZeroFor(array), summed);
  return builder.Reshape(builder.Broadcast(array, SizesOf(wanted), placement), SizesOf(to));
}

}  // namespace hlofarm::compiler::attention
