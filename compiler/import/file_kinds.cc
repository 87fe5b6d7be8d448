#include "compiler/import/file_kinds.h"

#include <algorithm>

#include "base/strings.h"

namespace hlofarm::compiler::text {
namespace {

using namespace std::string_view_literals;

struct Kind {
  std::string_view magic;
  std::string_view name;
  std::string_view command;
};

constexpr std::string_view kBytecodeMagic = "ML\xEFR";

constexpr Kind kKinds[] = {
    {kBytecodeMagic, "MLIR bytecode",
     R"(python -c 'import sys; from jax.extend import mlir; )"
     R"(from jax.interpreters.mlir import make_ir_context; )"
     R"(print(mlir.deserialize_portable_artifact(sys.stdin.buffer.read(), make_ir_context()))' < FILE > model.mlir)"},
    {"\x1F\x8B", "compressed with gzip", "gzip -dc FILE > model.txt"},
    {"\xFD"
     "7zXZ",
     "compressed with xz", "xz -dc FILE > model.txt"},
    {"\x28\xB5\x2F\xFD", "compressed with zstd", "zstd -dc FILE > model.txt"},
    {"BZh", "compressed with bzip2", "bzip2 -dc FILE > model.txt"},
    {"\x04\x22\x4D\x18", "compressed with lz4", "lz4 -dc FILE > model.txt"},
    {"PK\x03\x04", "a zip archive", "unzip -p FILE MEMBER > model.txt"},
};

constexpr Kind kJaxExport = {
    "", "a serialized JAX export",
    R"(python -c 'import sys, jax; )"
    R"(print(jax.export.deserialize(bytearray(sys.stdin.buffer.read())).mlir_module())' < FILE > model.mlir)"};
constexpr Kind kProto = {"", "a serialized HLO proto",
                         R"(python -c 'import sys; from jaxlib.xla_client import XlaComputation; )"
                         R"(print(XlaComputation(sys.stdin.buffer.read()).as_hlo_text(True))' < FILE > model.hlo)"};
constexpr Kind kDumpProto = {"", "a serialized proto from XLA's dump",
                             "XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text --xla_dump_large_constants' PROGRAM"};

std::string Explain(const Kind& kind) {
  return Cat("this file is ", kind.name, ", not HLO or StableHLO text; turn it into text with: ", kind.command);
}

}  // namespace

std::optional<std::string> ExplainOtherKind(std::string_view contents) {
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) return std::nullopt;  // It is UTF-16 text.
  for (const Kind& kind : kKinds) {
    if (contents.starts_with(kind.magic)) return Explain(kind);
  }
  if (contents.find_first_not_of(" \t\r\n") == std::string_view::npos) return "this file is empty";
  const auto is_binary = [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); };
  const std::string_view head = contents.substr(0, 512);
  if (std::ranges::none_of(head, is_binary)) return std::nullopt;
  // Both protos start with field 1 and its length. That is a module's name, or a dump's module.
  if (head.starts_with('\n'))
    return Explain(head.substr(2, 4).find('\n') == std::string_view::npos ? kProto : kDumpProto);
  if (head.substr(1).starts_with("\0\0\0"sv) && contents.find(kBytecodeMagic) != std::string_view::npos)
    return Explain(kJaxExport);
  if (std::ranges::none_of(head.substr(0, 16), is_binary)) return std::nullopt;
  return "this file is binary, not HLO or StableHLO text";
}

}  // namespace hlofarm::compiler::text
