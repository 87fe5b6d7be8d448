// A sink is one more score in each row, which has no value. It only takes its share of the weights:
//
//   weight = exp(score) / (sum(exp(score)) + exp(sink))
//
// The ops know nothing of it. The result is scaled afterwards, and the gradient is given the log-sum-exp with the sink.
#pragma once

#include <optional>

#include "compiler/passes/attention/polynomials.h"
#include "compiler/passes/attention/region.h"

namespace hlofarm::compiler::attention {

// The sink's score is `offset`, plus the element of an array if there is one.
struct Sink {
  std::optional<View> array;
  double offset = 0;
  Polynomial exponential;
};

// Looks among the region's rows for a multiple of `row_sum` plus the exponential of a sink.
std::optional<Sink> FindSink(Region& region, Term row_sum);

// Turns the three results of an attention, all f32, into those with sinks of f32[B,N,T].
Values AddSinks(Builder& builder, const Values& results, Value sinks);
// Returns the gradient of each row's sink, from the results with sinks.
Value AddSinkGradients(Builder& builder, const Values& results, Value sinks, Value d_out);

}  // namespace hlofarm::compiler::attention
