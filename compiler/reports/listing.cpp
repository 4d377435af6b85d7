#include "compiler/reports/listing.hpp"

#include <unordered_set>

#include "bytecode/short_names.hpp"
#include "core/text.hpp"
#include "jit/code_cache.hpp"

namespace shapevm::compiler {
namespace {

/// Code that several regions share is shown once.
using Shown = std::unordered_set<const jit::Code*>;

std::string place_of(const vm::Executable& executable, vm::Site site, const bytecode::ShortNames& names = {}) {
  const Location location = names.shortened(executable.source, vm::locations_of(executable, site).front());
  return cat({printable(location.function), ":", location.position, "  ", printable(location.text)});
}

std::string operand_text(const vm::Function& function, vm::Operand operand) {
  return operand.kind == vm::Operand::Kind::reg ? printable(function.register_names[operand.index]) : "a constant";
}

std::string control_text(const vm::Executable& executable, vm::Site site) {
  const vm::Function& function = executable.functions[site.function];
  const vm::Instruction& instruction = function.code[site.pc];
  switch (instruction.opcode) {
    case vm::Opcode::move:
      return cat({printable(function.register_names[instruction.outs[0]]), " = ",
                  operand_text(function, instruction.args[0])});
    case vm::Opcode::jump:
      return cat({"go to ", instruction.target});
    case vm::Opcode::branch:
      return cat({"go to ", instruction.target, " if ", operand_text(function, instruction.args[0]), ", else ",
                  instruction.otherwise});
    case vm::Opcode::ret:
      return "return";
    default:
      return cat(
          {place_of(executable, site), vm::starts_region(instruction.opcode) ? "  (compiled on first use)" : ""});
  }
}

std::string region_text(const vm::Executable& executable, std::uint32_t index, const vm::Region& region,
                        const bytecode::ShortNames& names) {
  const vm::Function& function = executable.functions[index];
  std::string text = cat({"  ", region.begin, ": region of ", region.end - region.begin, " instructions, ",
                          region.kernel_calls, " kernel calls\n"});
  for (const vm::RegionInput& input : region.inputs) {
    text += cat({"      read ", printable(names.shortened(function.register_names[input.reg])), ": ", input.dtype,
                 " of rank ", input.rank, "\n"});
  }
  for (const std::string& note : region.notes) text += cat({"      ", printable(note), "\n"});
  for (const vm::Step& step : region.steps) {
    text += cat({"      kernel ", printable(step.kernel->describe()), step.note.empty() ? "" : " -> ",
                 printable(step.note), "\n"});
    for (const std::uint32_t pc : step.sources)
      text += cat({"          ", place_of(executable, {index, pc}, names), "\n"});
  }
  for (const vm::RegionResult& result : region.results) {
    constexpr const char* kinds[] = {"allocated", "a view", "from the shape function", "moved"};
    text += cat({"      set ", printable(names.shortened(function.register_names[result.reg])), " (",
                 kinds[static_cast<int>(result.kind)], ")\n"});
  }
  if (region.condition_slot) return cat({text, "      go to ", region.next, ", else ", region.otherwise, "\n"});
  return region.next == region.end ? text : cat({text, "      go to ", region.next, "\n"});
}

std::string code_text(const jit::Code& code, Shown& shown) {
  return shown.insert(&code).second ? code.listing + "\n"
                                    : cat({"; the same code as above: ", printable(code.name), "\n\n"});
}

std::string site_code(const vm::Executable& executable, vm::Site site, Shown& shown) {
  std::string text;
  const vm::Region* region = executable.functions[site.function].sites[site.pc];
  for (; region != nullptr; region = region->sibling) {
    text += cat({"; shape function of the region at ", place_of(executable, site), "\n"});
    if (region->shape_code != nullptr) {
      text += code_text(*region->shape_code, shown);
    } else {
      for (const std::string& line : listing(region->shape_program)) text += cat({";   ", line, "\n"});
    }
    for (const vm::Step& step : region->steps) {
      text += cat({"; kernel ", printable(step.kernel->describe()), "\n"});
      for (const jit::Code* code : step.kernel->code()) text += code != nullptr ? code_text(*code, shown) : "";
    }
  }
  return text;
}

}  // namespace

std::string lowered_listing(const Module& module) {
  const vm::Executable& executable = module.executable();
  const bytecode::ShortNames names(executable.source);
  std::string text;
  for (std::uint32_t index = 0; index < executable.functions.size(); ++index) {
    const vm::Function& function = executable.functions[index];
    text += cat({"function ", printable(executable.source.functions[index].name), "\n"});
    std::uint32_t covered = 0;
    for (std::uint32_t pc = 0; pc < function.code.size(); ++pc) {
      for (const vm::Region* region = function.sites[pc]; region != nullptr; region = region->sibling) {
        text += region_text(executable, index, *region, names);
        covered = std::max(covered, region->end);
      }
      if (pc >= covered) text += cat({"  ", pc, ": ", control_text(executable, {index, pc}), "\n"});
    }
  }
  return text;
}

std::string asm_listing(const Module& module) {
  const vm::Executable& executable = module.executable();
  std::string text;
  Shown shown;
  for (std::uint32_t index = 0; index < executable.functions.size(); ++index) {
    for (std::uint32_t pc = 0; pc < executable.functions[index].code.size(); ++pc) {
      text += site_code(executable, {index, pc}, shown);
    }
  }
  return text.empty() ? "; No code yet: the ranks are unknown, so regions are compiled on first use.\n" : text;
}

std::string asm_listing(const Module& module, vm::Site site) {
  Shown shown;
  return site_code(module.executable(), site, shown);
}

}  // namespace shapevm::compiler
