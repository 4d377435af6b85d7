// A run that gives only some of its outputs.
#include "shapevm/vm.hpp"

namespace shapevm {

std::vector<NamedTensor> VM::run(std::span<const NamedTensor> inputs, std::span<const std::string> outputs) {
  // A wrong name is refused before the run, which may be long.
  std::vector<std::size_t> positions;
  positions.reserve(outputs.size());
  for (const std::string& name : outputs) positions.push_back(program().output_index(name));
  const std::vector<NamedTensor> all = run(inputs);
  std::vector<NamedTensor> chosen;
  chosen.reserve(positions.size());
  for (const std::size_t position : positions) chosen.push_back(all[position]);
  return chosen;
}

}  // namespace shapevm
