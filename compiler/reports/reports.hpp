// What shape inference shows people: the shapes of outputs and registers, and a drawing of the program.
//
// `inputs` has an entry for each input of the function, or is empty if none is given. No kernel runs. Where the given
// sizes fail a check, these throw the Error that a run would.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/reports/footprint.hpp"
#include "shapevm/program.hpp"

namespace shapevm::compiler {

using GivenInputs = std::span<const std::optional<InputSketch>>;

std::vector<ValueInfo> output_shapes(const vm::Executable& executable, std::uint32_t function, GivenInputs inputs);

/// Each register's shape, the conditions on the inputs, and the peak memory where that is known.
std::string shape_report(const Module& module, std::uint32_t function, GivenInputs inputs);

/// A Graphviz drawing of the function and those that it calls, with symbolic shapes and fused groups.
std::string dot_graph(const Module& module, std::uint32_t function);

}  // namespace shapevm::compiler
