// A run that gives only some of its outputs.
#include "api/vm_state.hpp"
#include "core/text.hpp"

namespace shapevm {

std::vector<NamedTensor> VM::run(std::span<const NamedTensor> inputs, std::span<const std::string> outputs) {
  // A wrong name is refused before the run, which may be long.
  std::vector<std::size_t> positions;
  positions.reserve(outputs.size());
  for (const std::string& name : outputs) {
    positions.push_back(program().output_index(name));
    if (state_->carried && state_->carried->withholds(positions.back())) {
      throw Error(ErrorCode::invalid_argument,
                  cat({"output ", quote(name), " is carried: ask for the stream's state"}));
    }
  }
  std::vector<Tensor> all(state_->output_count);
  run(state_->entry.by_position(inputs), all);
  std::vector<NamedTensor> chosen;
  chosen.reserve(positions.size());
  for (const std::size_t position : positions) chosen.push_back({program().output_names()[position], all[position]});
  return chosen;
}

}  // namespace shapevm
