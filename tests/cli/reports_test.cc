// Tests traces, profiles, the page, diff, repro and replay on models that the real compiler builds.
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "base/strings.h"
#include "tests/support/process.h"

namespace hlofarm::cli {
namespace {

using Catch::Contains;
using Json = nlohmann::json;

// Returns a model of three layers, each from its own lines of `file`. They differ only in the second one's activation.
std::string Layers(const std::string& second_activation, const std::string& file = "net.py") {
  std::string text = "HloModule m\nENTRY e {\n  x0 = f32[64,64] parameter(0)\n";
  const auto at = [&](int line) { return Cat(", metadata={source_file=\"", file, "\" source_line=", line, "}\n"); };
  for (int n = 1; n <= 3; ++n) {
    Append(text, "  w", n, " = f32[64,64] parameter(", n, ")\n  d", n, " = f32[64,64] dot(x", n - 1, ", w", n,
           "), lhs_contracting_dims={1}, rhs_contracting_dims={0}", at(10 * n));
    Append(text, "  x", n, " = f32[64,64] ", n == 2 ? second_activation : "tanh", "(d", n, ")", at(10 * n + 1));
  }
  return text + "}\n";
}

class Reports : public Workspace {
 public:
  Reports() { Build("a", Layers("tanh"), {"--trace", "a.json"}); }

  Summary Build(const std::string& name, const std::string& model, Words flags = {}) const {
    Write(name + ".hlo", model);
    flags.push_back(name + ".hlo");
    return Compile(flags, {.environment = {"HLOFARM_TUNE=off"}});
  }

  std::string Output(const Words& arguments) const {
    Process process(*this, arguments);
    const int status = process.Wait();
    INFO(process.errors());
    REQUIRE(status == 0);
    return process.output();
  }

  Json JsonFrom(Words arguments) const {
    arguments.emplace_back("--json");
    return Json::parse(Output(arguments));
  }

  Json PageData(const std::string& name) const {
    const std::string page = Read(name);
    const size_t start = page.find('>', page.find("<script id=\"data\"")) + 1;
    return Json::parse(page.substr(start, page.find("</script>") - start));
  }
};

TEST_CASE_METHOD(Reports, "a trace has every job, and no two overlap on a slot") {
  Write("t.mlir", Contents("examples/transformer.mlir"));
  const Summary summary = Compile({"t.mlir", "--workers", "2", "--trace", "new/t.json"});
  const Json trace = Json::parse(Read("new/t.json"));
  const Json computations = JsonFrom({"inspect", "t.hfx"})["computations"];
  std::map<std::string, int> kinds;
  std::map<int, int64_t> free_at;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    ++kinds[event["cat"]];
    CHECK(event["ts"] >= free_at[event["tid"]]);
    free_at[event["tid"]] = event["ts"].get<int64_t>() + event["dur"].get<int64_t>();
    if (event["cat"] != "measure") continue;
    const Json& tuned = computations[event["args"]["computation"].get<int>() - 1];
    CHECK(tuned["seconds"].is_number());
    CHECK_THAT(event["name"], Contains(tuned["computation"].get<std::string>()));
  }
  CHECK(free_at.size() <= 2);
  CHECK(kinds["plan"] == 1);
  CHECK(kinds["link"] == 1);
  CHECK(kinds["measure"] > 0);
  CHECK(kinds["measure"] == kinds["match"]);
  CHECK(kinds["build"] >= summary.number.at("distinct"));
  CHECK_THAT(Refusal(2, {"compile", "t.mlir", "--trace", "./t.mlir"}), Contains("would replace t.mlir"));
}

TEST_CASE_METHOD(Reports, "a profile gives each computation's runs, source and roofline") {
  const Json profile = JsonFrom({"run", "a.hfx", "--profile", "--repeat", "2"})["profile"];
  REQUIRE(profile["computations"].size() == 1);
  const Json& layer = profile["computations"][0];
  CHECK(layer["runs"] == 3);
  CHECK(layer["sources"] == Json{"net.py:10", "net.py:20", "net.py:30", "net.py:11", "net.py:21", "net.py:31"});
  CHECK(layer["roofline_seconds"] > 0);
  CHECK(layer["roofline_seconds"] <= layer["seconds"]);
  CHECK(!layer["kernels"].empty());
  CHECK_THAT(Output({"run", "a.hfx", "--profile"}), Contains("net.py:10  dot tanh") && Contains("at the roofline"));
}

TEST_CASE_METHOD(Reports, "diff names the changed op and its line, and no other") {
  CHECK(Build("b", Layers("exponential")).number.at("cached") == 1);
  const Json diff = JsonFrom({"diff", "a.hfx", "b.hfx"});
  CHECK(diff["settings"].empty());
  REQUIRE(diff["removed_ops"].size() == 1);
  REQUIRE(diff["added_ops"].size() == 1);
  CHECK(diff["removed_ops"][0]["op"] == "tanh");
  CHECK(diff["removed_ops"][0]["source"] == "net.py:21");
  CHECK(diff["added_ops"][0]["op"] == "exponential");
  CHECK(diff["added_ops"][0]["source"] == "net.py:21");
  REQUIRE(diff["rebuilt"].size() == 1);
  CHECK(diff["rebuilt"][0]["reason"] == "it has new ops from net.py:21");
  CHECK(diff["rebuilt"][0]["seconds_after"] > 0);
  CHECK(diff["gone"].empty());
  CHECK(diff["before"]["seconds"] > 0);
  CHECK_THAT(Output({"diff", "a.hfx", "b.hfx", "--no-run"}),
             Contains("Removed ops\n  net.py:21  tanh\n") && Contains("1 of 2 distinct") && Contains("not measured"));
}

TEST_CASE_METHOD(Reports, "diff finds nothing where lines only moved") {
  Build("b", Layers("tanh", "moved.py"));
  const Json diff = JsonFrom({"diff", "a.hfx", "b.hfx", "--no-run"});
  for (const char* part : {"settings", "removed_ops", "added_ops", "rebuilt", "gone"})
    CHECK(diff[part] == Json::array());
}

TEST_CASE_METHOD(Reports, "diff names an option that changed") {
  Build("b", Layers("tanh"), {"--prefer", "llvm"});
  const Json diff = JsonFrom({"diff", "a.hfx", "b.hfx", "--no-run"});
  CHECK(diff["settings"] == Json::parse(R"([{"name": "--prefer", "before": null, "after": "llvm"}])"));
  CHECK(diff["added_ops"].empty());
  CHECK_THAT(diff["rebuilt"][0]["reason"], Contains("--prefer changed; llvm ") && Contains("took over from onednn"));
}

TEST_CASE_METHOD(Reports, "without metadata, diff gives lines of the model's text") {
  Build("gelu", Contents("examples/transformer.mlir"));
  Build("silu", Contents("examples/transformer_edited.mlir"));
  CHECK_THAT(Output({"diff", "gelu.hfx", "silu.hfx", "--no-run"}), Contains("line 141  tanh") &&
                                                                       Contains("line 146  exponential") &&
                                                                       Contains("1 of ") && !Contains("reduce\n"));
}

TEST_CASE_METHOD(Reports, "an artifact without provenance still has reports, which say what they lack") {
  Write("old.hfx", Contents("tests/fixtures/artifact-1.hfx"));
  CHECK_THAT(Output({"diff", "old.hfx", "a.hfx", "--no-run"}),
             Contains("does not record its ops") && Contains("hlofarm"));
  CHECK_THAT(Output({"run", "old.hfx", "--profile"}), Contains("no roofline"));
  Output({"report", "old.hfx", "--no-run"});
  CHECK(!PageData("old.html").contains("schedule"));
  CHECK_THAT(Refusal(1, {"repro", "old.hfx", "1"}), Contains("compile the model again"));
}

TEST_CASE_METHOD(Reports, "the page holds the compile, the run and the schedule") {
  Output({"report", "a.hfx", "--trace", "a.json"});
  const Json data = PageData("a.html");
  CHECK(data["compile"]["jobs"].size() == 3);
  CHECK(data["profile"]["computations"][0]["runs"] == 3);
  CHECK(data["schedule"].size() == 3);
  CHECK(data["schedule"][1]["live_bytes"] == data["artifact"]["scratch_bytes"]);
  CHECK_THAT(data["hlo"][0], Contains("tanh("));

  Build("b", Layers("exponential"));
  CHECK_THAT(Refusal(1, {"report", "b.hfx", "--trace", "a.json"}),
             Contains("a.json: error: the compile in this trace"));
  Write("cut.json", Read("a.json").substr(0, 200));
  CHECK_THAT(Refusal(1, {"report", "a.hfx", "--trace", "cut.json"}), Contains("cut.json: error:") && Contains("line "));
  CHECK_THAT(Refusal(2, {"report", "a.hfx", "-o", "a.hfx"}), Contains("would replace"));
}

TEST_CASE_METHOD(Reports, "names from a model are never read as markup or terminal commands") {
  const std::string name = "</script><!--<img src=x onerror=alert(1)>PAGE_DATA\x1b[2J.py";
  Build("b", Layers("tanh", name));
  Output({"report", "b.hfx", "--no-run"});
  CHECK_THAT(Read("b.html"), !Contains("<img") && !Contains("<!--"));
  CHECK_THAT(PageData("b.html")["artifact"]["computations"][0]["sources"][0], Contains("<img src=x onerror"));
  CHECK_THAT(Output({"inspect", "b.hfx"}), Contains("onerror") && !Contains("\x1b"));
}

TEST_CASE_METHOD(Reports, "every computation of a model replays as it was built") {
  Build("t", Contents("examples/transformer.mlir"));
  const Json computations = JsonFrom({"inspect", "t.hfx"})["computations"];
  for (const Json& computation : computations) {
    Output({"repro", "t.hfx", computation["number"].dump(), "-o", "one.hlo"});
    const Json replayed = JsonFrom({"replay", "one.hlo"});
    for (const char* field : {"computation", "backend", "config"}) CHECK(replayed[field] == computation[field]);
    CHECK(replayed["seconds"] > 0);
  }
  CHECK_THAT(Refusal(1, {"repro", "t.hfx", "999"}), Contains("there is no computation 999"));
}

TEST_CASE_METHOD(Reports, "a repro file is also a model, and survives another editor") {
  const std::string file = Output({"repro", "a.hfx", "1"});
  Write("one.hlo", Cat("\xEF\xBB\xBF", absl::StrReplaceAll(file, {{"\n", "\r\n"}})));
  CHECK_THAT(Output({"eval", "one.hlo"}), Contains("result 0: f32["));
  const Json all = JsonFrom({"replay", "one.hlo", "--backend", "llvm"});
  CHECK(all["backend"] == "llvm");
  CHECK(!all["others"].empty());
  CHECK_THAT(Refusal(1, {"replay", "one.hlo", "--config", "odd"}), Contains("has no config 'odd'"));
  CHECK_THAT(Refusal(1, {"replay", "one.hlo", "--backend", "cudnn"}), Contains("cudnn does not take"));
  Write("one.hlo", absl::StrReplaceAll(file, {{"tanh(", "sine("}}));
  CHECK_THAT(Refusal(1, {"replay", "one.hlo"}), Contains("was edited"));
  CHECK_THAT(Refusal(1, {"replay", "a.hlo"}), Contains("a.hlo:1:1: error: expected"));
}

TEST_CASE_METHOD(Reports, "files of version 1 still open") {
  for (const char* name : {"described-1.hfx", "trace-1.json", "repro-1.hlo"})
    Write(name, Contents(Cat("tests/fixtures/", name)));
  Output({"report", "described-1.hfx", "--trace", "trace-1.json", "-o", "old.html", "--no-run"});
  CHECK(PageData("old.html")["compile"]["jobs"][0]["kind"] == "plan");
  Output({"repro", "described-1.hfx", "1", "-o", "repro-2.hlo"});
  const std::string released = Read("repro-1.hlo");
  CHECK_THAT(Read("repro-2.hlo"), Catch::EndsWith(released.substr(released.find('\n'))));
  for (const char* name : {"repro-1.hlo", "repro-2.hlo"}) {
    const Json replayed = JsonFrom({"replay", name});
    CHECK(replayed["config"] == "lanes=4");
    CHECK(replayed["seconds"] > 0);
  }
}

}  // namespace
}  // namespace hlofarm::cli
