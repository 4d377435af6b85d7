#include "shapevm/library.hpp"

#include <iterator>

#include "bytecode/program.hpp"
#include "jit/cpu.hpp"
#include "ops/definition/operator.hpp"
#include "vm/system.hpp"

namespace shapevm {
namespace {

constexpr std::string_view isa_names[] = {"portable", "avx2", "avx512"};

OperatorInfo describe(const ops::Operator& op) {
  OperatorInfo info;
  info.name = op.name;
  info.output_count = op.output_count;
  bytecode::Instruction example;
  example.op = op.name;
  for (const ops::OperandSpec& operand : op.operands) {
    info.operands.push_back(operand.name);
    const char* mark = (operand.flags & ops::OperandSpec::variadic) != 0   ? "..."
                       : (operand.flags & ops::OperandSpec::optional) != 0 ? "?"
                                                                           : "";
    example.args.push_back({bytecode::Operand::Kind::name, operand.name + mark});
  }
  for (const ops::AttributeSpec& attribute : op.attributes) {
    info.attributes.push_back(attribute.name);
    const Attribute unset = attribute.required ? "(required)" : "(optional)";
    example.attrs.entries.emplace_back(attribute.name, attribute.fallback.present() ? attribute.fallback : unset);
  }
  info.signature = bytecode::to_string(example);
  return info;
}

}  // namespace

std::string_view version() noexcept { return SHAPEVM_VERSION; }

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (isa <= jit::host_cpu().best_isa) isas.push_back(isa);
  }
  return isas;
}

std::string_view name_of(Isa isa) noexcept { return isa_names[static_cast<std::size_t>(isa)]; }

std::optional<Isa> isa_named(std::string_view name) noexcept {
  for (std::size_t i = 0; i < std::size(isa_names); ++i) {
    if (isa_names[i] == name) return static_cast<Isa>(i);
  }
  return std::nullopt;
}

int default_threads() { return vm::usable_cpus(); }

std::vector<OperatorInfo> operators() {
  std::vector<OperatorInfo> infos;
  for (const ops::Operator& op : ops::builtin_operators()) infos.push_back(describe(op));
  return infos;
}

}  // namespace shapevm
