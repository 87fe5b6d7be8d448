// Writes the large programs. Each is one layer of a model, in the ops that JAX writes for it and for its gradient.
#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/support/large_program.h"
#include "tests/support/ordered_bodies.h"
#include "tests/support/random/program_generator.h"

namespace hlofarm {
namespace {

using enum compiler::Opcode;
using enum Type;

constexpr int64_t kMaxElements = 3'000'000;
constexpr int64_t kMaxMultiplyAdds = 400'000'000;

int64_t Dilated(int64_t size, int64_t dilation) { return (size - 1) * dilation + 1; }

// Returns the window that carries a gradient from the positions of `window` back to the `size` elements that it slid
// over.
compiler::WindowDim Transposed(const compiler::WindowDim& window, int64_t size) {
  const int64_t span = Dilated(window.size, window.window_dilation);
  const int64_t low = span - 1 - window.pad_low;
  return {
      .size = window.size,
      .stride = window.base_dilation,
      .pad_low = low,
      .pad_high = Dilated(size, window.base_dilation) + span - 1 - Dilated(window.Positions(size), window.stride) - low,
      .base_dilation = window.stride,
      .window_dilation = window.window_dilation};
}

// Each public method builds one kind of layer with random sizes, and returns its results.
class Recipes : public compiler::Builder {
 public:
  explicit Recipes(uint64_t seed) : dice_(seed) {}

  compiler::Values Reduction() {
    const auto [sizes, dim] = WithLongAxis(1'000'000);
    compiler::Value x = Input(sizes);
    const compiler::Opcode combiner = dice_.OneOf({kAdd, kAdd, kAdd, kMaximum, kMinimum});
    if (dice_.Chance(0.6)) x = dice_.Chance(0.5) ? Unary(kAbs, x) : Binary(kMultiply, x, x);
    if (dice_.Chance(0.2)) x = WithNans(x, sizes[dim]);
    if (combiner == kAdd && type(x) == kF16) x = Convert(x, kF32);
    const int64_t other = dice_.Between(0, std::ssize(sizes) - 1);
    const bool takes_both = other != dim && sizes[dim] * sizes[other] < 1'000'000 && dice_.Chance(0.5);
    const compiler::Value initial = dice_.Chance(0.3) ? Scalar(type(x), 0.5) : Identity(combiner, x);
    return {Reduce(combiner, x, initial, takes_both ? Dims{dim, other} : Dims{dim})};
  }

  compiler::Values OrderedReduction() {
    const auto [sizes, dim] = WithLongAxis(150'000);
    return InOrder(kReduce, sizes, dim, Pick(sizes, OtherDims(std::ssize(sizes), {dim})), compiler::DimsAttr{{dim}});
  }

  compiler::Values RunningTotal() {
    const auto [sizes, dim] = WithLongAxis(100'000);
    std::vector<compiler::WindowDim> window(sizes.size());
    window[dim].size = sizes[dim];
    (dice_.Chance(0.3) ? window[dim].pad_high : window[dim].pad_low) = sizes[dim] - 1;
    if (dice_.Chance(0.4)) return InOrder(kReduceWindow, sizes, dim, sizes, compiler::WindowAttr{window});
    const compiler::Value x = Input(sizes);
    return {
        Pool(dice_.OneOf({kAdd, kAdd, kMaximum, kMinimum}), dice_.Chance(0.2) ? WithNans(x, sizes[dim]) : x, window)};
  }

  compiler::Values Softmax() {
    const auto [sizes, dim] = WithLongAxis(60'000);
    // At this scale, exp overflows if a logit is rounded for one of its readers and not for another.
    const double huge = type_ == kF16 ? 3e4 : 1.3e10;
    compiler::Value x = Binary(kMultiply, Input(sizes), Scalar(type_, dice_.OneOf({0.125, 1.7, 11.3, huge})));
    if (dice_.Chance(0.7))
      x = Select(Mask(sizes, dim), x, Scalar(type_, dice_.OneOf<double>({-INFINITY, -INFINITY, -1e4})));
    const compiler::Value shifted = Binary(kSubtract, x, Across(kMaximum, x, {dim}));
    const compiler::Value weights = Unary(kExp, shifted);
    const compiler::Value total = Across(kAdd, weights, {dim});
    const compiler::Value y = Binary(kDivide, weights, total);
    const compiler::Value dy = Input(sizes);
    if (dice_.Chance(0.3)) {
      return {y, Binary(kSubtract, shifted, Unary(kLog, total)),
              Binary(kSubtract, dy, Binary(kMultiply, y, Across(kAdd, dy, {dim})))};
    }
    const compiler::Value weighted = Binary(kMultiply, y, dy);
    return {y, Binary(kSubtract, weighted, Binary(kMultiply, y, Across(kAdd, weighted, {dim})))};
  }

  // Builds a layer norm or a batch norm, with the gradients of its input and its gain.
  compiler::Values Normalization() {
    const bool over_batch = dice_.Chance(0.5);
    const Dims sizes =
        over_batch ? Dims{Size(2, 16), Size(30, 2000), Size(3, 96)} : Dims{Size(1, 4), Size(2, 40), Size(64, 8192)};
    const Dims dims = over_batch ? Dims{0, 1} : Dims{2};
    const auto mean = [&](compiler::Value x) {
      return Binary(kDivide, Across(kAdd, x, dims), Scalar(kF32, static_cast<double>(Product(Pick(sizes, dims)))));
    };
    const compiler::Value x = Convert(Input(sizes), kF32);
    const compiler::Value gain = Broadcast(Parameter({kF32, {sizes[2]}}), sizes, {2});
    const compiler::Value dy = Convert(Input(sizes), kF32);
    const compiler::Value centred = Binary(kSubtract, x, mean(x));
    const compiler::Value scale =
        Unary(kRsqrt, Binary(kAdd, mean(Binary(kMultiply, centred, centred)), Scalar(kF32, 1e-5)));
    const compiler::Value normal = Binary(kMultiply, centred, scale);
    const compiler::Value dnormal = Binary(kMultiply, dy, gain);
    const compiler::Value along = Binary(kMultiply, normal, mean(Binary(kMultiply, dnormal, normal)));
    const compiler::Value dx =
        Binary(kMultiply, scale, Binary(kSubtract, Binary(kSubtract, dnormal, mean(dnormal)), along));
    return {Convert(Binary(kMultiply, normal, gain), type_), Convert(dx, type_),
            Reduce(kAdd, Binary(kMultiply, dy, normal), Scalar(kF32, 0), {0, 1})};
  }

  compiler::Values Pooling() {
    const compiler::Opcode combiner = dice_.OneOf({kAdd, kMaximum});
    // Only the interpreter can check the gradient of a maximum, so its arrays are smaller.
    const Dims sizes{Size(1, combiner == kAdd ? 4 : 1), Size(20, 80), Size(20, 80), Size(1, combiner == kAdd ? 64 : 8)};
    std::vector<compiler::WindowDim> window(sizes.size());
    for (const int64_t dim : {1, 2}) {
      const int64_t size = Size(2, 20);
      window[dim] = {.size = size, .stride = dice_.OneOf<int64_t>({CeilDiv(size, 3), CeilDiv(size, 2), size})};
      if (dice_.Chance(0.5)) std::tie(window[dim].pad_low, window[dim].pad_high) = std::pair((size - 1) / 2, size / 2);
    }
    const compiler::Value x = Input(sizes);
    const compiler::Value y = Pool(combiner, dice_.Chance(0.3) ? WithNans(x, 1000) : x, window);
    const compiler::Value dy = Input(dims(y));
    if (combiner == kMaximum) {
      compiler::Builder select;
      const compiler::Value first = select.Parameter({type_, {}});
      const compiler::Body at_least = compiler::MakeBody(
          select.Finish(select.Compare(compiler::Direction::kGe, first, select.Parameter({type_, {}}))));
      return {y, Add(kSelectAndScatter, shape(x), {Coarse(x), dy, Scalar(type_, 0)}, compiler::WindowAttr{window},
                     {at_least, compiler::BinaryBody(kAdd, type_)})};
    }
    compiler::PadAttr padding;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      const compiler::WindowDim back = Transposed(window[dim], sizes[dim]);
      padding.low.push_back(back.pad_low);
      padding.high.push_back(back.pad_high);
      padding.interior.push_back(back.base_dilation - 1);
      window[dim] = {.size = back.size};
    }
    return {y, Pool(kAdd, Pad(dy, Scalar(type_, 0), padding), window)};
  }

  // Builds a convolution or a transposed one, with the gradients of its input and its filter.
  compiler::Values Convolution() {
    const int64_t spatial = dice_.OneOf({1, 2, 2, 2, 3});
    const int64_t rank = spatial + 2;
    const bool transposed = dice_.Chance(0.4);
    const Dims image = dice_.Chance(0.5) ? Sequence(rank) : Join(Join({0}, Sequence(spatial, 2)), {1});
    const Dims filter = image[1] == 1 ? Sequence(rank) : Join(Sequence(spatial, 2), {1, 0});
    compiler::ConvolutionAttr attr{image, filter, image};
    Dims input;
    Dims kernel;
    Dims output;
    do {
      attr.window.clear();
      attr.feature_groups = dice_.OneOf({1, 1, 1, 2, 4, 24});
      input = output = {Size(1, 8)};
      kernel.clear();
      for (int64_t dim = 0; dim < spatial; ++dim) {
        input.push_back(spatial == 1 ? Size(100, 8000) : spatial == 2 ? Size(7, 130) : Size(4, 24));
        const compiler::WindowDim& window =
            attr.window.emplace_back(ConvolutionWindow(spatial == 1 ? 65 : 7, transposed));
        kernel.push_back(window.size);
        output.push_back(window.Positions(input.back()));
      }
      const int64_t max_features = CeilDiv(96, attr.feature_groups);
      kernel.push_back(Size(1, max_features));
      kernel.push_back(Size(1, max_features) * attr.feature_groups);
      input.push_back(kernel[spatial] * attr.feature_groups);
      output.push_back(kernel.back());
    } while (Product(output) == 0 || std::max(Product(input), Product(output)) > kMaxElements ||
             Product(output) * (Product(kernel) / kernel.back()) > kMaxMultiplyAdds);
    const compiler::Value x = Input(Pick(input, InversePermutation(image)));
    const compiler::Value w = Input(Pick(kernel, InversePermutation(filter)));
    const compiler::Value dy = Input(Pick(output, InversePermutation(image)));
    return {Add(kConvolution, shape(dy), {x, w}, attr), InputGradient(attr, x, w, dy), FilterGradient(attr, x, w, dy)};
  }

  // Builds a long dot of two vectors, of a matrix and a vector, or of two matrices, such as a weight's gradient.
  compiler::Values Contraction() {
    const int64_t terms = Size(1000, kMaxElements);
    const int64_t most = std::min<int64_t>(kMaxElements / terms, 128);
    const auto matrix = [&](int64_t dim) {
      const int64_t others = dice_.Chance(0.3) ? 1 : Size(1, most);
      return Input(dim == 0 ? Dims{terms, others} : Dims{others, terms});
    };
    const int64_t left_dim = dice_.Between(0, 1);
    const compiler::Value lhs = matrix(left_dim);
    const bool is_gram = dice_.Chance(0.4);
    const int64_t right_dim = is_gram ? left_dim : dice_.Between(0, 1);
    const compiler::Value rhs = is_gram ? lhs : matrix(right_dim);
    return {Dot(lhs, rhs, {.lhs_contracting = {left_dim}, .rhs_contracting = {right_dim}}, dice_.OneOf({type_, kF32}))};
  }

  // Builds the lookup of an embedding, and its gradient.
  compiler::Values Embedding() {
    const int64_t width = Size(1, 512);
    const compiler::Value table = Input({Size(3, 5000), width});
    const int64_t tokens = Size(16, 4096);
    const compiler::Value indices = Parameter({kS32, {tokens, 1}});
    const compiler::Value dy = Input({tokens, width});
    const compiler::IndexingAttr attr{.window_dims = {1}, .collapsed_dims = {0}, .index_map = {0}};
    return {
        Add(kGather, shape(dy), {table, indices}, attr),
        Add(kScatter, shape(table), {Splat(shape(table), 0), indices, dy}, attr, {compiler::BinaryBody(kAdd, type_)})};
  }

 private:
  // Draws a size that is equally likely in each octave, and is often a power of two.
  int64_t Size(int64_t least, int64_t most) {
    int64_t octave = least;
    for (int64_t doublings = dice_.Between(0, std::bit_width<uint64_t>(most / least) - 1); doublings > 0; --doublings)
      octave *= 2;
    const int64_t size = dice_.Between(octave, std::min(2 * octave, most));
    return dice_.Chance(0.4) ? std::max(least, static_cast<int64_t>(std::bit_floor<uint64_t>(size))) : size;
  }

  // Draws the dimensions of an array, and says which of them is long.
  std::pair<Dims, int64_t> WithLongAxis(int64_t longest) {
    Dims sizes{Size(100, longest)};
    int64_t dim = 0;
    for (int others = dice_.OneOf({0, 1, 1, 1, 2, 2}); others > 0; --others) {
      const bool before = dice_.Chance(0.65);
      sizes.insert(before ? sizes.begin() : sizes.end(), Size(1, kMaxElements / Product(sizes)));
      dim += before ? 1 : 0;
    }
    return {sizes, dim};
  }

  compiler::Value Input(const Dims& sizes) { return Parameter({type_, sizes}); }
  compiler::Value Identity(compiler::Opcode combiner, compiler::Value like) {
    return Scalar(type(like), combiner == kAdd ? 0 : combiner == kMaximum ? -INFINITY : INFINITY);
  }
  // Rounds to a few distinct values, so that many elements are equal.
  compiler::Value Coarse(compiler::Value x) { return Unary(kFloor, Binary(kMultiply, x, Scalar(type(x), 8))); }

  // Returns scrambled bits that depend on the position alone. Unlike the arguments, they do not repeat.
  compiler::Value Noise(const Dims& sizes) {
    compiler::Value bits = Reshape(Iota({kU32, {Product(sizes)}}, 0), sizes);
    bits = Binary(kMultiply, bits, Scalar(kU32, static_cast<uint32_t>(dice_.Bits()) | 1));
    bits = Binary(kXor, bits, Binary(kShiftRightLogical, bits, Scalar(kU32, 15)));
    return Binary(kMultiply, bits, Scalar(kU32, 0x9E3779B1));
  }
  compiler::Value Sometimes(const Dims& sizes, double share) {
    return Compare(compiler::Direction::kLt, Noise(sizes), Scalar(kU32, std::floor(share * UINT32_MAX)));
  }
  // Some lines of this length get no NaN, and some several.
  compiler::Value WithNans(compiler::Value x, int64_t length) {
    return Select(Sometimes(dims(x), 1.5 / static_cast<double>(length)), Scalar(type(x), NAN), x);
  }
  // Returns a causal mask or a random one.
  compiler::Value Mask(const Dims& sizes, int64_t dim) {
    if (dim == 0 || dice_.Chance(0.4)) return Sometimes(sizes, 0.7);
    const compiler::Value last =
        Binary(kAdd, Iota({kS32, sizes}, dim - 1), Scalar(kS32, dice_.Between(0, sizes[dim] / 2)));
    return Compare(compiler::Direction::kLe, Iota({kS32, sizes}, dim), last);
  }

  // Reduces and broadcasts back. JAX sums narrow floats in f32.
  compiler::Value Across(compiler::Opcode combiner, compiler::Value x, const Dims& reduced) {
    const compiler::Value wide = combiner == kAdd ? Convert(x, kF32) : x;
    return Broadcast(Convert(Reduce(combiner, wide, Identity(combiner, wide), reduced), type(x)), dims(x),
                     OtherDims(shape(x).rank(), reduced));
  }

  compiler::Value Pool(compiler::Opcode combiner, compiler::Value x, const std::vector<compiler::WindowDim>& window) {
    Shape result = shape(x);
    for (size_t dim = 0; dim < window.size(); ++dim) result.dims[dim] = window[dim].Positions(result.dims[dim]);
    return Add(kReduceWindow, result, {x, Identity(combiner, x)}, compiler::WindowAttr{window},
               {compiler::BinaryBody(combiner, type(x))});
  }

  // Builds a reduce or a reduce-window along `dim`, with a body that is not commutative.
  compiler::Values InOrder(compiler::Opcode opcode, const Dims& sizes, int64_t dim, const Dims& results,
                           const compiler::Attributes& attributes) {
    const double roll = dice_.Fraction();
    if (roll < 0.3) {
      const compiler::Value offsets = Parameter({kU32, sizes});
      const compiler::Values operands{Binary(kOr, Noise(sizes), Scalar(kU32, 1)), offsets, Scalar(kU32, 3),
                                      Scalar(kU32, 5)};
      return {AddMulti(opcode, {{kU32, results}, {kU32, results}}, operands, attributes, {AffineBody()})[1]};
    }
    compiler::Value x = Input(sizes);
    if (roll < 0.5) {
      x = Select(Sometimes(sizes, dice_.OneOf({0.002, 0.9})), x, Scalar(type_, 0));
      return {Add(opcode, {type_, results}, {x, Scalar(type_, 0)}, attributes, {LastNonZeroBody(type_)})};
    }
    if (dice_.Chance(0.5)) x = Coarse(x);
    if (dice_.Chance(0.6)) x = WithNans(x, sizes[dim]);
    const bool largest = dice_.Chance(0.5);
    const compiler::Values operands{x, Iota({kS32, sizes}, dim), Identity(largest ? kMaximum : kMinimum, x),
                                    Scalar(kS32, 0)};
    return {AddMulti(opcode, {{type_, results}, {kS32, results}}, operands, attributes,
                     {ArgExtremeBody(type_, largest ? compiler::Direction::kGt : compiler::Direction::kLt)})[1]};
  }

  compiler::WindowDim ConvolutionWindow(int64_t largest, bool transposed) {
    compiler::WindowDim window{.size = dice_.Chance(0.4) ? 3 : Size(1, largest),
                               .window_dilation = dice_.OneOf({1, 1, 1, 2, 3})};
    (transposed ? window.base_dilation : window.stride) = dice_.OneOf({1, 2, 2, 3, 4});
    // The padding is "same", "full" or "valid".
    const int64_t reach = Dilated(window.size, window.window_dilation) - 1;
    const int64_t padding = dice_.OneOf<int64_t>({reach, reach, 2 * reach, 0}) + window.base_dilation - 1;
    window.pad_low = transposed ? CeilDiv(padding, 2) : padding / 2;
    window.pad_high = padding - window.pad_low;
    return window;
  }

  // Exchanges the dimension that has the last role with the one that has the role `other`.
  static Dims Exchanged(Dims layout, size_t other) {
    std::swap(layout[other], layout.back());
    return layout;
  }

  compiler::Value InputGradient(const compiler::ConvolutionAttr& forward, compiler::Value x, compiler::Value w,
                                compiler::Value dy) {
    const size_t spatial = forward.window.size();
    compiler::ConvolutionAttr attr = forward;
    attr.kernel_dims = Exchanged(forward.kernel_dims, spatial);
    for (size_t dim = 0; dim < spatial; ++dim)
      attr.window[dim] = Transposed(forward.window[dim], dims(x)[forward.input_dims[1 + dim]]);
    if (forward.feature_groups > 1) {
      // The groups move from the filter's output features to its input features.
      Dims sizes = Pick(dims(w), forward.kernel_dims);
      sizes.back() /= forward.feature_groups;
      Dims split = sizes;
      split.insert(split.end() - 1, forward.feature_groups);
      Dims order = Sequence(std::ssize(split));
      std::swap(order[spatial], order[spatial + 1]);
      sizes[spatial] *= forward.feature_groups;
      w = Reshape(Transpose(Reshape(Transpose(w, forward.kernel_dims), split), order), sizes);
      w = Transpose(w, InversePermutation(forward.kernel_dims));
    }
    return Add(kConvolution, shape(x), {dy, Reverse(w, Pick(forward.kernel_dims, Sequence(spatial)))}, attr);
  }

  compiler::Value FilterGradient(const compiler::ConvolutionAttr& forward, compiler::Value x, compiler::Value w,
                                 compiler::Value dy) {
    const auto spatial = std::ssize(forward.window);
    compiler::ConvolutionAttr attr{
        .input_dims = Exchanged(forward.input_dims, 0),
        .kernel_dims = Pick(forward.output_dims, Join(Sequence(spatial, 1), {0, spatial + 1})),
        .output_dims = Pick(forward.kernel_dims, Join(Join({spatial}, Sequence(spatial)), {spatial + 1})),
        .batch_groups = forward.feature_groups};
    for (int64_t dim = 0; dim < spatial; ++dim) {
      const compiler::WindowDim& window = forward.window[dim];
      const int64_t pixels = dims(x)[forward.input_dims[1 + dim]];
      const int64_t positions = window.Positions(pixels);
      const int64_t covered = Dilated(positions, window.stride) + Dilated(window.size, window.window_dilation) - 1;
      attr.window.push_back({.size = positions,
                             .stride = window.window_dilation,
                             .pad_low = window.pad_low,
                             .pad_high = covered - Dilated(pixels, window.base_dilation) - window.pad_low,
                             .base_dilation = window.base_dilation,
                             .window_dilation = window.stride});
    }
    return Add(kConvolution, shape(w), {x, dy}, attr);
  }

  compiler::Dice dice_;
  Type type_ = dice_.OneOf({kF32, kF32, kF32, kBF16, kBF16, kF16});
};

}  // namespace

LargeComputation MakeLargeComputation(uint64_t seed) {
  // Consecutive seeds go through every recipe.
  static constexpr compiler::Values (Recipes::* kRecipes[])() = {
      &Recipes::Convolution, &Recipes::Reduction,    &Recipes::OrderedReduction, &Recipes::Softmax,
      &Recipes::Convolution, &Recipes::RunningTotal, &Recipes::Normalization,    &Recipes::Pooling,
      &Recipes::Contraction, &Recipes::Embedding};
  Recipes recipes(seed);
  const auto recipe = kRecipes[seed % std::size(kRecipes)];
  return {.computation = recipes.Finish((recipes.*recipe)()), .gives_probabilities = recipe == &Recipes::Softmax};
}

}  // namespace hlofarm
