#include "compiler/verify/size_operands.hpp"

#include <algorithm>

#include "compiler/verify/steps.hpp"
#include "ops/definition/family.hpp"
#include "ops/definition/written_sizes.hpp"

namespace shapevm::compiler {
namespace {

// The operator has an attribute "size" for each expression, and "name" and "axis" for each operand.

std::vector<const Attribute*> all_named(const Attributes& attrs, std::string_view name) {
  std::vector<const Attribute*> found;
  for (const auto& [key, value] : attrs.entries) {
    if (key == name) found.push_back(&value);
  }
  return found;
}

ops::Values define_sizes(ops::Builder& builder, const ops::Call& call) {
  const auto names = all_named(call.attrs, "name");
  const auto axes = all_named(call.attrs, "axis");
  std::unordered_map<std::string_view, Dim> values;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const ops::Value operand = call.args[i];
    const std::string name = ops::literally(names[i]->text);
    if (const std::int64_t axis = axes[i]->integer; axis >= 0) {
      builder.require(axis < ops::rank_of(operand) ? 1 : 0, "the input that gives " + name + " has lost that axis");
      values[names[i]->text] = operand->shape[axis];
    } else {
      const Dim count = product(operand->shape);
      builder.require(equal(count, 1), name + " must have one element to serve as a size, not {}", {count});
      values[names[i]->text] = ops::scalar_value(builder, operand);
    }
  }
  Dims sizes;
  for (const Attribute* size : all_named(call.attrs, "size")) {
    sizes.push_back(ops::written_size(builder, size->text, [&](std::string_view name) { return values.at(name); }));
    builder.require(computable(sizes.back()), ops::literally(size->text) + " overflows int64");
  }
  return {builder.from_dims(sizes, call.attrs["is_scalar"].flag() ? Dims() : Dims{std::ssize(sizes)})};
}

ops::RegisterType sizes_type(ops::Operator::OperandTypes types, const Attributes& attrs, std::size_t) {
  const auto names = all_named(attrs, "name");
  const auto axes = all_named(attrs, "axis");
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (axes[i]->integer >= 0 || (ops::only(types[i]->dtype) & (ops::index_dtypes | ops::bools)) != 0) continue;
    refuse(cat({quote(names[i]->text), " holds ", type_text(*types[i]),
                ", and a size needs a register of an integer dtype other than uint64"}));
  }
  return {DType::int64};
}

const ops::Operator& sizes_operator() {
  // Never destroyed, like the built-in operators.
  static const auto* const op = new ops::Operator{
      .name = "dims",
      .operands = {{"name", ~ops::DTypes{0}, ops::OperandSpec::independent | ops::OperandSpec::variadic}},
      .define = define_sizes,
      .result_type = sizes_type};
  return *op;
}

bool may_hold_size(const bytecode::Input& input) {
  const auto is_one = [](const bytecode::Dimension& axis) { return axis.size == 1; };
  return input.is_tensor() && is_integer(input.dtype) && (!input.shape || std::ranges::all_of(*input.shape, is_one));
}

vm::Instruction sizes_instruction(const std::vector<std::string>& sizes, bool is_scalar, std::uint32_t out,
                                  vm::Origin origin) {
  vm::Instruction instruction{.opcode = vm::Opcode::apply, .op = &sizes_operator(), .outs = {out}, .origin = origin};
  instruction.attrs.entries.emplace_back("is_scalar", is_scalar);
  for (const std::string& size : sizes) instruction.attrs.entries.emplace_back("size", size);
  return instruction;
}

void add_operand(vm::Instruction& instruction, const std::string& name, vm::Operand operand, std::int64_t axis) {
  instruction.args.push_back(operand);
  instruction.attrs.entries.emplace_back("name", name);
  instruction.attrs.entries.emplace_back("axis", axis);
}

}  // namespace

bool computes_sizes(const vm::Instruction& instruction) { return instruction.op == &sizes_operator(); }

SizeOperands::SizeOperands(const bytecode::Function& source, vm::Function& function, Finder find)
    : source_(source), function_(function), find_(std::move(find)), is_reassigned_(source.inputs.size()) {
  for (const bool takes_hints : {false, true}) {
    for (std::uint32_t input = 0; input < source.inputs.size(); ++input) {
      const auto& shape = source.inputs[input].shape;
      for (std::int64_t axis = 0; shape && axis < std::ssize(*shape); ++axis) {
        const bytecode::Dimension& declared = (*shape)[axis];
        if (declared.symbol.empty() || declared.is_hint != takes_hints) continue;
        symbols_.try_emplace(declared.symbol, Source{{vm::Operand::Kind::reg, input}, axis});
      }
    }
  }
  for (const bytecode::Instruction& instruction : source.code) {
    for (const std::string& out : instruction.outs) {
      if (const std::uint32_t reg = find_(out)->index; reg < is_reassigned_.size()) is_reassigned_[reg] = true;
    }
  }
}

std::uint32_t SizeOperands::add_register(std::string name) {
  function_.register_names.push_back(std::move(name));
  return static_cast<std::uint32_t>(function_.register_names.size() - 1);
}

/// A symbol has the value that it had at the entry, until the program sets a register of its name.
SizeOperands::Source SizeOperands::symbol_source(const std::string& name, Source axis, std::uint32_t function) {
  std::optional<vm::Operand> namesake = find_(name);
  if (namesake && namesake->kind != vm::Operand::Kind::reg) namesake.reset();
  if (namesake && namesake->index < source_.inputs.size()) {
    if (may_hold_size(source_.inputs[namesake->index])) return {*namesake};
    namesake.reset();
  }
  if (!namesake && !is_reassigned_[axis.operand.index]) return axis;
  const std::uint32_t kept = namesake ? namesake->index : add_register("%" + name);
  add_operand(prologue_.emplace_back(sizes_instruction({name}, true, kept, {function})), name, axis.operand, axis.axis);
  return {{vm::Operand::Kind::reg, kept}};
}

SizeOperands::Source SizeOperands::source_of(const std::string& name, std::uint32_t function) {
  if (const auto known = resolved_.find(name); known != resolved_.end()) return known->second;
  if (const auto symbol = symbols_.find(name); symbol != symbols_.end()) {
    return resolved_[name] = symbol_source(name, symbol->second, function);
  }
  if (const std::optional<vm::Operand> operand = find_(name)) return {*operand};
  std::vector<std::string> names;
  for (const auto& [symbol, source] : symbols_) names.emplace_back(symbol);
  std::ranges::sort(names);
  names.insert(names.end(), function_.register_names.begin(), function_.register_names.end());
  refuse(cat({"there is no dimension or register ", quote(name), suggestion(name, names)}));
}

vm::Operand SizeOperands::lower(const bytecode::Operand& operand, vm::Origin origin) {
  const std::uint32_t out = add_register(cat({"%dims", function_.code.size()}));
  vm::Instruction instruction =
      sizes_instruction(operand.dims, operand.kind == bytecode::Operand::Kind::size, out, origin);
  std::vector<std::string> names;
  for (const std::string& size : operand.dims) {
    for (std::string& name : names_in_dim(size)) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  for (const std::string& name : names) {
    const Source source = source_of(name, origin.function);
    add_operand(instruction, name, source.operand, source.axis);
  }
  function_.code.push_back(std::move(instruction));
  return {vm::Operand::Kind::reg, out};
}

}  // namespace shapevm::compiler
