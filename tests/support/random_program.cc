#include "tests/support/random_program.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "tests/support/random/program_generator.h"

namespace hlofarm::compiler {
namespace {

std::string Show(const Tensor& tensor, int64_t index) {
  if (IsSigned(tensor.type())) return Cat(tensor.GetInteger(index));
  if (!IsFloat(RealType(tensor.type()))) return Cat(tensor.GetBits(index));
  const std::complex<double> value = tensor.GetComplex(index);
  if (IsComplex(tensor.type())) return absl::StrFormat("(%.17g, %.17g)", value.real(), value.imag());
  return absl::StrFormat("%.17g", value.real());
}

std::vector<Donation> PickDonations(const Computation& entry, Dice& dice) {
  std::vector<Donation> donations;
  std::vector<bool> taken(entry.results.size());
  for (int parameter = 0; parameter < std::ssize(entry.parameters); ++parameter) {
    for (int result = 0; result < std::ssize(entry.results); ++result) {
      if (taken[result] || entry.shape(entry.results[result]) != entry.shape(entry.parameters[parameter])) continue;
      if (dice.Chance(0.4)) continue;
      donations.push_back({parameter, result});
      taken[result] = true;
      break;
    }
  }
  return donations;
}

}  // namespace

RandomProgram MakeRandomProgram(uint64_t seed, const RandomProgramOptions& options) {
  Dice dice(seed);
  ProgramGenerator generator(dice, options);
  generator.Grow(static_cast<int>(dice.Between(1, options.max_steps)));
  const Values results = generator.PickResults();
  RandomProgram program{.arguments = generator.arguments()};
  for (const Value result : results) program.expected.push_back(generator.estimate(result));
  program.module.entry = generator.Finish(results);
  if (dice.Chance(0.3)) program.module.donations = PickDonations(program.module.entry, dice);
  return program;
}

absl::Status CheckResults(const RandomProgram& program, std::span<const Tensor> results) {
  if (results.size() != program.expected.size()) {
    return Internal("expected ", program.expected.size(), " results, not ", results.size());
  }
  for (size_t number = 0; number < results.size(); ++number) {
    const Tensor& actual = results[number];
    const Tensor& expected = program.expected[number].value;
    if (actual.shape() != expected.shape()) {
      return Internal("result ", number, " should be ", expected.shape().ToString(), ", not ",
                      actual.shape().ToString());
    }
    const std::span<const double> bounds = program.expected[number].bounds();
    const auto is_wrong = [&](int64_t i) {
      if (std::isinf(bounds[i])) return false;
      if (!IsFloat(RealType(actual.type()))) return actual.GetBits(i) != expected.GetBits(i);
      return Distance(actual.GetComplex(i), expected.GetComplex(i)) > bounds[i];
    };
    int64_t wrong = 0;
    int64_t first = 0;
    for (int64_t i = 0; i < std::ssize(bounds); ++i) {
      if (is_wrong(i) && wrong++ == 0) first = i;
    }
    if (wrong == 0) continue;
    return Internal("result ", number, " (v", program.module.entry.results[number], ", ", actual.shape().ToString(),
                    ") has ", wrong, " wrong elements; element ", first, " is ", Show(actual, first), ", not ",
                    Show(expected, first), " within ", bounds[first]);
  }
  return absl::OkStatus();
}

}  // namespace hlofarm::compiler
