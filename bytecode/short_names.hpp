// Short forms of the long names that exporters write, for text that people read.
//
// A short name keeps those parts of a path that tell it from every other name in the program:
// "/encoder/layer.0/attention/self/query/MatMul_output_0" may become "layer.0/query/MatMul".
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "bytecode/program.hpp"
#include "shapevm/error.hpp"

namespace shapevm::bytecode {

class ShortNames {
 public:
  using Map = std::map<std::string, std::string, std::less<>>;

  /// Shortens nothing.
  ShortNames() = default;
  /// The inputs and outputs of functions keep their names.
  explicit ShortNames(const Program& program);

  /// Each gives its argument back if it has no other form.
  std::string_view shortened(std::string_view name) const;
  std::string_view expanded(std::string_view name) const;
  /// The full name for each short one.
  const Map& by_short_name() const { return full_; }

  /// With short operands and results, and without a `name` that only repeats a result's.
  Instruction shortened(Instruction instruction) const;
  /// The same for a place in `program`.
  Location shortened(const Program& program, Location location) const;

 private:
  Map short_;
  Map full_;
};

}  // namespace shapevm::bytecode
