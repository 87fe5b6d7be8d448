// Converts the structs of messages.h to and from Cap'n Proto. Members are matched to the schema's fields by name, a
// variant is a union, and an empty struct is Void. A mismatch is a bug, which stops the process at the type's first
// use.
#include <capnp/dynamic.h>
#include <capnp/message.h>
#include <capnp/serialize.h>
#include <kj/debug.h>

#include <algorithm>
#include <cstring>

#include "options/option_table.h"
#include "protocol/farm.capnp.h"
#include "protocol/messages.h"
#include "protocol/schema_match.h"

namespace hlofarm::protocol {
namespace {

using capnp::DynamicList;
using capnp::DynamicStruct;
using capnp::DynamicValue;

// Every signed number is a size, an offset, a count or a time. This bound lets two of them be added safely.
constexpr double kMaxSignedNumber = 0x1p62;

template <typename T>
concept Variant = requires(T value) { value.valueless_by_exception(); };
template <typename T>
concept Struct = Variant<T> || requires(T value) { value.Fields(); };
template <typename T>
concept List = std::is_same_v<T, std::vector<typename T::value_type>>;

// CompileOptions as it travels. Its rows go as text, so that a new option needs no change to the schema.
struct WireOptions {
  options::Target target;
  bool has_lock = false;
  std::vector<options::Choice> choices;
  std::vector<options::OptionSetting> settings;
  HF_FIELDS_WITHOUT_EQUALITY(target, has_lock, choices, settings)
};

// Each type stands for one struct of the schema, so the match is made once. It is never destroyed, because other
// threads may convert messages while the process exits.
template <typename T>
const SchemaFields& FieldsOf(capnp::StructSchema schema, const T& value) {
  static const auto& fields = *new absl::StatusOr<SchemaFields>(MatchSchema(schema, value));
  HF_CHECK(fields.ok(), fields.status().message());
  return *fields;
}

template <typename T>
DynamicValue::Reader ToScalar(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return static_cast<uint16_t>(value);
  } else if constexpr (std::is_same_v<T, Digest>) {
    return capnp::Data::Reader(value.bytes.data(), value.bytes.size());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return capnp::Text::Reader(value.c_str(), value.size());
  } else if constexpr (std::is_empty_v<T>) {
    return capnp::VOID;
  } else {
    return value;
  }
}

template <typename T>
void WriteStruct(DynamicStruct::Builder out, const T& value);

template <typename T>
void WriteField(DynamicStruct::Builder parent, capnp::StructSchema::Field field, const T& value) {
  if constexpr (std::is_same_v<T, options::CompileOptions>) {
    WriteField(parent, field, WireOptions{value.target, value.has_lock, value.choices, options::KeyedSettings(value)});
  } else if constexpr (Struct<T>) {
    WriteStruct(parent.init(field).as<DynamicStruct>(), value);
  } else if constexpr (List<T>) {
    auto list = parent.init(field, value.size()).template as<DynamicList>();
    for (unsigned i = 0; i < value.size(); ++i) {
      if constexpr (Struct<typename T::value_type>) {
        WriteStruct(list[i].template as<DynamicStruct>(), value[i]);
      } else {
        list.set(i, ToScalar(value[i]));
      }
    }
  } else {
    parent.set(field, ToScalar(value));
  }
}

template <typename T>
void WriteStruct(DynamicStruct::Builder out, const T& value) {
  auto field = FieldsOf(out.getSchema(), value).begin();
  if constexpr (Variant<T>) {
    std::visit([&](const auto& chosen) { WriteField(out, field[value.index()], chosen); }, value);
  } else {
    std::apply([&](const auto&... members) { (WriteField(out, *field++, members), ...); }, value.Fields());
  }
}

// Cap'n Proto reports a malformed message by throwing, and our own checks do the same.
void Require(bool condition, const char* fault) {
  if (!condition) kj::throwFatalException(kj::Exception(kj::Exception::Type::FAILED, "", 0, kj::str(fault)));
}

template <typename T>
T RequireOk(absl::StatusOr<T> value) {
  Require(value.ok(), std::string(value.status().message()).c_str());
  return *std::move(value);
}

template <typename T>
void Read(const DynamicValue::Reader& in, T& value);

// Reads a request of version 1, which had a field for each option. Stored batches hold such requests.
void ReadRetiredFields(wire::CompileRequest::Retired::Reader in, CompileRequest& request) {
  const auto tuning = in.getTuning();
  options::CompileOptions options{.target = RequireOk(options::Target::Parse(in.getTarget().cStr())),
                                  .fusion_roots = tuning.getFusionRoots() & options::kRootAnywhere,
                                  .has_lock = tuning.getHasLock(),
                                  .locked = tuning.getLocked()};
  if (in.getHighestMatmulPrecision()) options.matmul_precision = options::MatmulPrecision::kHighest;
  Read(tuning.getEffort(), options.effort);
  Read(tuning.getChoices(), options.choices);
  std::vector<options::OptionSetting> settings;
  const DynamicStruct::Reader rows = in.getRows();
  for (const capnp::StructSchema::Field field : rows.getSchema().getFields()) {
    const DynamicValue::Reader value = rows.get(field);
    const kj::String text = field.getType().isText() ? kj::str(value.as<capnp::Text>()) : kj::str(value);
    settings.push_back({.name = field.getProto().getName(), .value = text.cStr()});
  }
  request.options = RequireOk(options::WithSettings(std::move(options), settings));
  request.diagnostics.verify_each_pass = in.getVerifyEachPass();
  Read(in.getDumpFolder(), request.diagnostics.dump_folder);
}

template <typename T>
void ReadStruct(DynamicStruct::Reader in, T& value) {
  const SchemaFields& fields = FieldsOf(in.getSchema(), value);
  if constexpr (Variant<T>) {
    const auto which = in.which();
    Require(which != nullptr, "unknown alternative");
    const capnp::StructSchema::Field field = KJ_ASSERT_NONNULL(which);
    if (!EmplaceAlternative(value, std::find(fields.begin(), fields.end(), field) - fields.begin())) return;
    std::visit([&](auto& chosen) { Read(in.get(field), chosen); }, value);
  } else {
    auto field = fields.begin();
    std::apply([&](auto&... members) { (Read(in.get(*field++), members), ...); }, value.Fields());
  }
  if constexpr (std::is_same_v<T, CompileRequest>) {
    const auto request = in.as<wire::CompileRequest>();
    if (!request.hasOptions()) ReadRetiredFields(request.getRetired(), value);
  }
}

template <typename T>
void Read(const DynamicValue::Reader& in, T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto number = in.as<capnp::DynamicEnum>();
    static const bool matches = MatchEnum<T>(number.getSchema()).ok();
    HF_CHECK(matches, MatchEnum<T>(number.getSchema()).message());
    Require(number.getEnumerant() != nullptr, "unknown enumerator");
    value = static_cast<T>(number.getRaw());
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = in.as<T>();
    if constexpr (std::is_signed_v<T>) {
      Require(value >= 0 && static_cast<double>(value) < kMaxSignedNumber, "number out of range");
    }
  } else if constexpr (std::is_same_v<T, Digest>) {
    const auto raw = in.as<capnp::Data>();
    Require(raw.size() == value.bytes.size(), "digest of the wrong length");
    std::memcpy(value.bytes.data(), raw.begin(), raw.size());
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto text = in.as<capnp::Text>();
    value.assign(text.begin(), text.size());
  } else if constexpr (std::is_same_v<T, options::CompileOptions>) {
    WireOptions sent;
    Read(in, sent);
    value = RequireOk(options::WithSettings(
        {.target = std::move(sent.target), .has_lock = sent.has_lock, .choices = std::move(sent.choices)},
        sent.settings));
  } else if constexpr (Struct<T>) {
    ReadStruct(in.as<DynamicStruct>(), value);
  } else if constexpr (!std::is_empty_v<T>) {
    for (const auto element : in.as<DynamicList>()) Read(element, value.emplace_back());
  }
}

template <typename Message>
capnp::StructSchema SchemaOf() {
  if constexpr (std::is_same_v<Message, Header>) return capnp::Schema::from<wire::Header>();
  if constexpr (std::is_same_v<Message, Request>) return capnp::Schema::from<wire::Request>();
  if constexpr (std::is_same_v<Message, Reply>) return capnp::Schema::from<wire::Reply>();
  if constexpr (std::is_same_v<Message, Record>) return capnp::Schema::from<wire::Record>();
  if constexpr (std::is_same_v<Message, BatchRecord>) return capnp::Schema::from<wire::BatchRecord>();
  if constexpr (std::is_same_v<Message, EntryOutcome>) return capnp::Schema::from<wire::EntryOutcome>();
}

}  // namespace

template <typename Message>
std::string Serialize(const Message& message) {
  capnp::MallocMessageBuilder builder(/*firstSegmentWords=*/128);
  WriteStruct(builder.initRoot<DynamicStruct>(SchemaOf<Message>()), message);
  const auto words = capnp::messageToFlatArray(builder);
  return {words.asChars().begin(), words.asChars().size()};
}

template <typename Message>
absl::StatusOr<Message> Parse(std::string_view bytes) {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) return Invalid("malformed message: wrong length");
  // Frames and stored values are seldom aligned.
  auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), bytes.data(), bytes.size());
  try {
    capnp::FlatArrayMessageReader reader(words, {.traversalLimitInWords = 2 * words.size()});
    Message message;
    Read(reader.getRoot<DynamicStruct>(SchemaOf<Message>()), message);
    return message;
  } catch (const kj::Exception& error) {
    return Invalid("malformed message: ", error.getDescription().cStr());
  }
}

template std::string Serialize(const Header&);
template std::string Serialize(const Request&);
template std::string Serialize(const Reply&);
template std::string Serialize(const Record&);
template std::string Serialize(const BatchRecord&);
template std::string Serialize(const EntryOutcome&);
template absl::StatusOr<Header> Parse(std::string_view);
template absl::StatusOr<Request> Parse(std::string_view);
template absl::StatusOr<Reply> Parse(std::string_view);
template absl::StatusOr<Record> Parse(std::string_view);
template absl::StatusOr<BatchRecord> Parse(std::string_view);
template absl::StatusOr<EntryOutcome> Parse(std::string_view);

absl::Status CheckVersions(const Header& coordinator, const Header& peer) {
  if (coordinator.protocol == peer.protocol && coordinator.compiler == peer.compiler) return absl::OkStatus();
  return absl::PermissionDeniedError(Cat("the coordinator has protocol ", coordinator.protocol, " and compiler ",
                                         coordinator.compiler, ", but this program has protocol ", peer.protocol,
                                         " and compiler ", peer.compiler, "; use one build of hlofarm for both"));
}

}  // namespace hlofarm::protocol
