#include "runtime/npz/npz.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace hlofarm::runtime {
namespace {

using Source = std::unique_ptr<zip_source_t, decltype([](zip_source_t* source) { zip_source_free(source); })>;
using Archive = std::unique_ptr<zip_t, decltype([](zip_t* archive) { zip_discard(archive); })>;
using Member = std::unique_ptr<zip_file_t, decltype([](zip_file_t* file) { zip_fclose(file); })>;

constexpr std::string_view kHowToSave = "save the arguments in order with numpy.savez(file, *arrays)";

// A type that NumPy lacks is raw bytes of its width.
bool IsRaw(Type type) { return BitWidth(type) == 4 || (IsNarrowFloat(type) && type != Type::kF16); }

std::string TypeCode(Type type) {
  const auto code = [&](const char* letter) { return Cat(IsRaw(type) ? "V" : letter, ByteWidth(type)); };
  switch (Info(type).kind) {
    case TypeKind::kPred: return code("b");
    case TypeKind::kSigned: return code("i");
    case TypeKind::kUnsigned: return code("u");
    case TypeKind::kFloat: return code("f");
    case TypeKind::kComplex: return code("c");
  }
  HF_FATAL("unknown kind of type");
}

// Returns the text from the key's value on, or nothing if the key is missing.
absl::string_view ValueOf(absl::string_view dictionary, const char* key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  return colon == absl::string_view::npos ? "" : absl::StripLeadingAsciiWhitespace(dictionary.substr(colon + 1));
}

std::optional<absl::string_view> Enclosed(absl::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (end == absl::string_view::npos || text.front() != open) return std::nullopt;
  return text.substr(1, end - 1);
}

std::string MemberName(size_t index) { return Cat("arr_", index, ".npy"); }

Source InMemory(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), /*freep=*/0, nullptr));
  if (source == nullptr) throw std::bad_alloc();
  return source;
}

absl::StatusOr<Archive> Open(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup cleanup = [&] { zip_error_fini(&error); };
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  if (archive == nullptr) return Invalid(zip_error_strerror(&error));
  zip_source_keep(source.get());  // The archive has taken one reference.
  return archive;
}

absl::Status ReadExactly(const Member& member, void* to, int64_t bytes) {
  const zip_int64_t count = bytes == 0 ? 0 : zip_fread(member.get(), to, bytes);
  if (count < 0) return Invalid("it is damaged: ", zip_file_strerror(member.get()));
  return count == bytes ? absl::OkStatus() : Invalid("it is cut off");
}

absl::StatusOr<NpyHeader> ReadHeader(const Member& member) {
  constexpr uint32_t kMaxHeaderBytes = 65535;
  std::string start(kNpyMagic.size() + 2, '\0');
  HF_RETURN_IF_ERROR(ReadExactly(member, start.data(), std::ssize(start)));
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (!start.starts_with(kNpyMagic) || version < 1 || version > 3)
    return Invalid("it is not a NumPy array of version 1 to 3");
  uint32_t length = 0;
  HF_RETURN_IF_ERROR(ReadExactly(member, &length, version == 1 ? 2 : 4));
  if (length > kMaxHeaderBytes) return Invalid("its header is longer than the limit of ", kMaxHeaderBytes, " bytes");
  std::string dictionary(length, '\0');
  HF_RETURN_IF_ERROR(ReadExactly(member, dictionary.data(), length));
  return ParseNpyHeader(dictionary);
}

Tensor FromFortranOrder(const Tensor& stored) {
  const Dims& dims = stored.shape().dims;
  const Dims strides = Strides(dims);
  const int width = ByteWidth(stored.type());
  Tensor tensor(stored.shape());
  Dims index(dims.size(), 0);
  int64_t offset = 0;
  for (int64_t i = 0, count = stored.shape().Count(); i < count; ++i) {
    std::memcpy(tensor.data() + offset * width, stored.data() + i * width, width);
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      offset += strides[dim];
      if (++index[dim] < dims[dim]) break;
      offset -= std::exchange(index[dim], 0) * strides[dim];
    }
  }
  return tensor;
}

absl::StatusOr<Tensor> ReadArray(const Member& member, const Shape& expected) {
  HF_ASSIGN_OR_RETURN(const NpyHeader header, ReadHeader(member));
  if (!header.Holds(expected.type) || header.dims != expected.dims) {
    return Invalid("it is ", header.ToString(), ", and the model takes ", expected.ToString());
  }
  Tensor tensor(expected);
  const std::span bytes(tensor.data(), expected.Bytes());
  HF_RETURN_IF_ERROR(ReadExactly(member, bytes.data(), std::ssize(bytes)));
  // libzip verifies the checksum only on reaching the end.
  char extra = 0;
  const zip_int64_t extra_bytes = zip_fread(member.get(), &extra, 1);
  if (extra_bytes < 0) return Invalid("it is damaged: ", zip_file_strerror(member.get()));
  if (extra_bytes > 0) return Invalid("it has more bytes than its shape holds");

  if (header.big_endian) {
    const int width = ByteWidth(RealType(expected.type));
    for (size_t i = 0; i < bytes.size(); i += width) std::ranges::reverse(bytes.subspan(i, width));
  }
  if (expected.type == Type::kPred) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(byte != std::byte{0});
  }
  return header.fortran_order ? FromFortranOrder(tensor) : tensor;
}

// `header` and the tensor are read only when the archive is closed.
bool AddArray(const Archive& archive, size_t index, std::string& header, const Tensor& tensor) {
  const zip_buffer_fragment_t parts[] = {
      {reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
      {reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(tensor.data())), tensor.bytes().size()}};
  zip_source_t* source = zip_source_buffer_fragment(archive.get(), parts, std::size(parts), /*freep=*/0);
  if (source == nullptr || zip_file_add(archive.get(), MemberName(index).c_str(), source, 0) < 0) {
    zip_source_free(source);
    return false;
  }
  // This is the earliest date of the zip format, whose times are local.
  std::tm first_date{.tm_mday = 1, .tm_year = 80, .tm_isdst = -1};
  return zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_mtime(archive.get(), index, std::mktime(&first_date), 0) == 0;
}

}  // namespace

bool NpyHeader::Holds(Type type) const {
  // ml_dtypes saves one of its types as a float instead of raw bytes.
  return type_code == TypeCode(type) || (type == Type::kF8E5M2 && type_code == "f1");
}

std::string NpyHeader::ToString() const {
  const auto types = AllTypes();
  const auto known =
      std::ranges::find_if(types, [&](const TypeInfo& info) { return !IsRaw(info.type) && Holds(info.type); });
  const std::string name = known != types.end() ? std::string(known->name) : Cat("'", absl::CEscape(type_code), "'");
  return Cat(name, "[", absl::StrJoin(dims, ","), "]");
}

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view dictionary) {
  const absl::string_view type = ValueOf(ToAbsl(dictionary), "descr");
  if (absl::StartsWith(type, "[")) return Invalid("it is an array of records; save plain arrays");
  const char quote = absl::StartsWith(type, "\"") ? '"' : '\'';
  const auto code = Enclosed(type, quote, quote);
  const auto sizes = Enclosed(ValueOf(ToAbsl(dictionary), "shape"), '(', ')');
  const absl::string_view order = ValueOf(ToAbsl(dictionary), "fortran_order");
  NpyHeader header{.fortran_order = absl::StartsWith(order, "True")};
  if (!code || !sizes || !(header.fortran_order || absl::StartsWith(order, "False"))) {
    return Invalid("its header lacks a type, an order or a shape");
  }
  header.big_endian = absl::StartsWith(*code, ">");
  header.type_code = std::string(code->substr(code->find_first_of("<>|=") == 0 ? 1 : 0));
  for (const absl::string_view size : absl::StrSplit(*sizes, ',', absl::SkipWhitespace())) {
    // Python 2 wrote "3L".
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &header.dims.emplace_back())) {
      return Invalid("its header has a size that is not a number");
    }
  }
  return header;
}

std::string WriteNpyHeader(const Shape& shape) {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kPrefixBytes = kNpyMagic.size() + 4;
  std::string dictionary = Cat("{'descr': '", IsRaw(shape.type) || ByteWidth(shape.type) == 1 ? "|" : "<",
                               TypeCode(shape.type), "', 'fortran_order': False, 'shape': (",
                               absl::StrJoin(shape.dims, ", "), shape.rank() == 1 ? "," : "", "), }");
  dictionary.resize(RoundUp(kPrefixBytes + std::ssize(dictionary) + 1, kAlignment) - kPrefixBytes, ' ');
  dictionary.back() = '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(dictionary.size()),
                                          static_cast<char>(dictionary.size() >> 8)};
  return Cat(kNpyMagic, version_and_length, dictionary);
}

absl::StatusOr<std::vector<Tensor>> ReadNpz(std::string_view file, std::span<const Shape> expected) {
  if (file.starts_with(kNpyMagic)) return Invalid("this is one .npy array, not an .npz file; ", kHowToSave);
  if (!file.starts_with("PK")) return Invalid("this is not an .npz file; ", kHowToSave);
  const absl::StatusOr<Archive> archive = Open(InMemory(file), ZIP_RDONLY);
  if (!archive.ok()) return Invalid("the .npz file is cut off or damaged: ", archive.status().message());

  size_t count = 0;
  while (zip_name_locate(archive->get(), MemberName(count).c_str(), 0) >= 0) ++count;
  if (count != expected.size()) {
    return Invalid("the model takes ", expected.size(), " arguments, and the file has ", count,
                   " arrays named arr_0, arr_1, ...; ", kHowToSave);
  }
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < count; ++i) {
    const Member member(zip_fopen(archive->get(), MemberName(i).c_str(), 0));
    if (member == nullptr) return Invalid("arr_", i, ": ", zip_strerror(archive->get()));
    absl::StatusOr<Tensor> tensor = ReadArray(member, expected[i]);
    if (!tensor.ok()) return Invalid("arr_", i, ": ", tensor.status().message());
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

absl::StatusOr<std::string> WriteNpz(std::span<const Tensor> tensors) {
  // libzip writes nothing for an archive without members. This is its closing record alone.
  if (tensors.empty()) return "PK\5\6" + std::string(18, '\0');
  const Source destination = InMemory({});
  HF_ASSIGN_OR_RETURN(Archive archive, Open(destination, ZIP_TRUNCATE));
  const auto failed = [&] { return Internal("libzip failed: ", zip_strerror(archive.get())); };
  std::vector<std::string> headers(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    headers[i] = WriteNpyHeader(tensors[i].shape());
    if (!AddArray(archive, i, headers[i], tensors[i])) return failed();
  }
  if (zip_close(archive.get()) < 0) return failed();
  std::ignore = archive.release();  // Closing has freed it.
  zip_stat_t info;
  if (zip_source_stat(destination.get(), &info) == 0 && zip_source_open(destination.get()) == 0) {
    std::string contents(info.size, '\0');
    if (zip_source_read(destination.get(), contents.data(), info.size) == std::ssize(contents)) return contents;
  }
  return Internal("libzip failed: ", zip_error_strerror(zip_source_error(destination.get())));
}

}  // namespace hlofarm::runtime
