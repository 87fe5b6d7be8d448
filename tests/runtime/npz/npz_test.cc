#include "runtime/npz/npz.h"

#include <numeric>

#include "base/file.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

using Catch::Contains;

const std::vector<Shape> kPlainShapes = {
    {Type::kF32, {2, 3, 4}}, {Type::kS64, {}}, {Type::kC64, {2}}, {Type::kU8, {0, 3}}};

std::string Fixture(const std::string& name) { return Must(ReadFile("tests/fixtures/" + name)); }

TEST_CASE("NumPy's files read the same however they are stored") {
  const auto tensors = Must(ReadNpz(Fixture(GENERATE("plain.npz", "deflated_fortran_big_endian.npz")), kPlainShapes));
  std::vector<double> counting(24);
  std::iota(counting.begin(), counting.end(), 0);
  CHECK(ValuesOf(tensors[0]) == counting);
  CHECK(tensors[1].GetInteger(0) == -7);
  CHECK(tensors[2].GetComplex(1) == std::complex<double>(3, -4));
  CHECK(tensors[3].shape() == kPlainShapes[3]);
}

TEST_CASE("raw bytes are read as the parameter's type") {
  std::vector<Shape> shapes;
  for (const Type type : {Type::kBF16, Type::kF8E4M3FN, Type::kF8E5M2, Type::kS4, Type::kPred})
    shapes.push_back({type, {2}});
  const auto tensors = Must(ReadNpz(Fixture("raw.npz"), shapes));
  for (int i = 0; i < 4; ++i) CHECK(ValuesOf(tensors[i]) == std::vector<double>{-2, 3});
  CHECK(tensors[4].bytes() == std::string_view("\0\1", 2));
  shapes[0].type = Type::kF16;
  CHECK_THAT(ErrorOf(ReadNpz(Fixture("raw.npz"), shapes)),
             Contains("arr_0: it is 'V2'[2], and the model takes f16[2]"));
}

TEST_CASE("every type is written and read back") {
  std::vector<Shape> shapes = {{Type::kF32, {3, 0}}, {Type::kF64, {}}};
  std::vector<Tensor> tensors = {Tensor(shapes[0]), Tensor::Scalar(Type::kF64, 0.1)};
  for (const TypeInfo& info : AllTypes())
    tensors.push_back(TensorOf(shapes.emplace_back(info.type, Dims{1, 2}), {1, 1}));
  CHECK(Must(ReadNpz(Must(WriteNpz(tensors)), shapes)) == tensors);
  CHECK(Must(ReadNpz(Must(WriteNpz({})), {})).empty());
}

TEST_CASE("headers are written as NumPy writes them") {
  for (const Shape& shape : kPlainShapes) CHECK(Fixture("plain.npz").find(WriteNpyHeader(shape)) != std::string::npos);
}

TEST_CASE("a wrong input is named") {
  const std::string plain = Fixture("plain.npz");
  std::vector<Shape> shapes = kPlainShapes;
  shapes[1].type = Type::kS32;
  CHECK_THAT(ErrorOf(ReadNpz(plain, shapes)), Contains("arr_1: it is s64[], and the model takes s32[]"));
  shapes[0].dims = {24};
  CHECK_THAT(ErrorOf(ReadNpz(plain, shapes)), Contains("arr_0: it is f32[2,3,4], and the model takes f32[24]"));
  shapes.pop_back();
  CHECK_THAT(ErrorOf(ReadNpz(plain, shapes)), Contains("takes 3 arguments, and the file has 4"));
  CHECK_THAT(ErrorOf(ReadNpz(Fixture("named.npz"), shapes)), Contains("numpy.savez(file, *arrays)"));
  CHECK_THAT(ErrorOf(ReadNpz(WriteNpyHeader(shapes[0]), shapes)), Contains("one .npy array"));
  CHECK_THAT(ErrorOf(ReadNpz("", shapes)), Contains("not an .npz"));
}

TEST_CASE("a damaged input is refused") {
  std::string plain = Fixture("plain.npz");
  CHECK_THAT(ErrorOf(ReadNpz(plain.substr(0, plain.size() / 2), kPlainShapes)), Contains("cut off or damaged"));
  plain[plain.find(kNpyMagic) + WriteNpyHeader(kPlainShapes[0]).size()] ^= 1;
  CHECK_THAT(ErrorOf(ReadNpz(plain, kPlainShapes)), Contains("arr_0: it is damaged: CRC error"));
}

}  // namespace
}  // namespace hlofarm::runtime
