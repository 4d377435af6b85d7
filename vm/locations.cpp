#include "bytecode/disassemble.hpp"
#include "vm/executable.hpp"

namespace shapevm::vm {

std::vector<Location> locations_of(const Executable& executable, Site site) {
  const Instruction& instruction = executable.functions[site.function].code[site.pc];
  std::vector<Location> locations;
  for (Origin origin = instruction.origin;; origin = executable.inlined_calls[origin.caller]) {
    const bytecode::Function& function = executable.source.functions[origin.function];
    Location location{function.name, origin.position, {}, "return"};
    if (locations.empty() && instruction.opcode == Opcode::enter) {
      location.text = bytecode::signature(function);
    } else if (origin.position < function.code.size()) {
      location.name = function.code[origin.position].name;
      location.text = bytecode::to_string(function.code[origin.position]);
    }
    locations.push_back(std::move(location));
    if (origin.caller == Origin::not_inlined) return locations;
  }
}

}  // namespace shapevm::vm
