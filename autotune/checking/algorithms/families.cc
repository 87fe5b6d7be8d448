#include "autotune/checking/algorithms/families.h"

#include <algorithm>
#include <numeric>

namespace hlofarm::autotune::algorithms {
namespace {

namespace interpreter = compiler::interpreter;

constexpr int64_t kElementsInSampledLines = 1 << 18;
constexpr int64_t kMinLines = 3;
constexpr int64_t kMaxLines = 64;

}  // namespace

std::vector<int64_t> SampleNumbers(int64_t count, int64_t wanted) {
  std::vector<int64_t> numbers(std::min(count, wanted));
  std::iota(numbers.begin(), numbers.end(), 0);
  if (count <= wanted) return numbers;
  Random random(count);
  std::generate(numbers.begin() + 1, numbers.end(), [&] { return random.Below(count); });
  numbers.back() = count - 1;
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  return numbers;
}

std::vector<Line> SampleLines(const Shape& shape, int64_t dim) {
  const int64_t length = shape.dims[dim];
  const int64_t stride = Strides(shape.dims)[dim];
  // Reading a line downloads the elements between its own, too.
  const int64_t wanted = std::clamp(kElementsInSampledLines / (length * stride), kMinLines, kMaxLines);
  std::vector<Line> lines;
  for (const int64_t number : SampleNumbers(shape.Count() / length, wanted))
    lines.push_back({number / stride * stride * length + number % stride, length, stride});
  return lines;
}

Tensor Arrays::Operand(int operand, const Line& line) const {
  const Tensor& period = inputs_.period(operand);
  const int64_t count = period.shape().Count();
  const int width = ByteWidth(period.type());
  const int64_t step = line.stride % count;
  Tensor elements(Shape{period.type(), {line.length}});
  for (int64_t i = 0, place = line.first % count; i < line.length; ++i) {
    interpreter::CopyElement(elements.data() + i * width, period.data() + place * width, width);
    place += place + step < count ? step : step - count;
  }
  return elements;
}

Tensor Arrays::Result(int result, const Line& line) {
  Tensor elements(Shape{results_.shapes()[result].type, {line.length}});
  const int width = ByteWidth(elements.type());
  for (int64_t i = 0, place = line.first; i < line.length && status_.ok();) {
    const int64_t number = place / kElementsInBlock;
    const absl::StatusOr<Tensor> block = results_.Block(result, number);
    status_ = block.status();
    for (; block.ok() && i < line.length && place / kElementsInBlock == number; ++i, place += line.stride)
      interpreter::CopyElement(elements.data() + i * width, block->data() + place % kElementsInBlock * width, width);
  }
  return elements;
}

}  // namespace hlofarm::autotune::algorithms
