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

/// The conditions on the inputs alone, under a heading. Empty if there are none.
std::string condition_report(const vm::Executable& executable, std::uint32_t function);

/// The instructions that lie at most `distance` reads before or after those that set a register.
struct Surroundings {
  std::string reg;
  std::size_t distance = 3;
};

/// A Graphviz drawing of the function and those that it calls, with symbolic shapes and fused groups.
std::string dot_graph(const Module& module, std::uint32_t function, const std::optional<Surroundings>& part = {});

/// The shapes of inputs that nobody gave, for a benchmark or a first look.
struct ChosenShapes {
  std::vector<std::vector<std::int64_t>> shapes;              ///< By input.
  std::vector<std::pair<std::string, std::int64_t>> choices;  ///< The named sizes that were left open.
};

/// Takes usual sizes, and moves them until the program's conditions hold, as far as a short search can. `fixed` has the
/// sizes that the user named, and throws for a name that no input has.
ChosenShapes choose_shapes(const vm::Executable& executable, std::uint32_t function, GivenInputs inputs,
                           std::span<const std::pair<std::string, std::int64_t>> fixed);

}  // namespace shapevm::compiler
