// A run that gives only some of its outputs.
#include "api/streams.hpp"
#include "api/vm_state.hpp"

namespace shapevm {

std::vector<NamedTensor> VM::run(std::span<const NamedTensor> inputs, std::span<const std::string> outputs) {
  // A wrong name is refused before the run, which may be long.
  std::vector<std::size_t> positions;
  positions.reserve(outputs.size());
  for (const std::string& name : outputs) {
    positions.push_back(program().output_index(name));
    if (state_->carried) Stream::Access::require_returned(*this, name);
  }
  std::vector<Tensor> all(state_->output_count);
  run(state_->entry.by_position(inputs), all);
  std::vector<NamedTensor> chosen;
  chosen.reserve(positions.size());
  for (const std::size_t position : positions) chosen.push_back({program().output_names()[position], all[position]});
  return chosen;
}

}  // namespace shapevm
