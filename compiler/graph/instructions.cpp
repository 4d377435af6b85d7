// Applies whole instructions to the graph: operators, the three steps written out, and a function's entry checks.
#include <algorithm>

#include "compiler/graph/graph.hpp"
#include "compiler/lower/fold.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "ops/definition/written_sizes.hpp"

namespace shapevm::compiler {
namespace {

using ops::literally;
using ops::rank_of;
using ops::Value;
using ops::Values;

/// Constant results that cost no more than this to compute are folded at once, so that later rules can read them.
constexpr std::int64_t cheap_fold = 4096;

}  // namespace

void Graph::check_entry(const bytecode::Function& function, const Values& args) {
  struct Binding {
    Dim size;
    std::string place;
  };
  std::unordered_map<std::string, Binding> symbols;
  std::unordered_map<std::string, Dim> hints;
  std::vector<std::tuple<std::string, Binding, int>> expressions;
  for (std::size_t i = 0; i < args.size(); ++i) {
    const bytecode::Input& input = function.inputs[i];
    if (args[i] == nullptr) continue;
    const std::string name = "input " + literally(input.name);
    require(args[i]->dtype == input.dtype ? 1 : 0, cat({name, " must be ", input.dtype, ", not ", args[i]->dtype}));
    if (!input.shape) continue;
    const auto rank = static_cast<int>(input.shape->size());
    require(rank_of(args[i]) == rank ? 1 : 0, name + " must have rank {}, not {}", {rank, rank_of(args[i])});
    for (int axis = 0; axis < rank; ++axis) {
      const bytecode::Dimension& declared = (*input.shape)[axis];
      const Dim size = args[i]->shape[axis];
      const std::string place = cat({name, " axis ", axis});
      if (declared.size)
        require(equal(size, *declared.size), place + " must be {}, not {}", {*declared.size, size}, axis);
      if (declared.is_expression) expressions.emplace_back(declared.symbol, Binding{size, place}, axis);
      if (declared.symbol.empty() || declared.is_expression) continue;
      if (const auto [hint, first] = hints.try_emplace(declared.symbol, size); !first && declared.is_hint) {
        expect(equal(size, hint->second));
      }
      if (declared.is_hint) continue;
      if (const auto [bound, first] = symbols.try_emplace(declared.symbol, Binding{size, place}); !first) {
        require(equal(size, bound->second.size),
                cat({place, " is {}, but ", literally(declared.symbol), " is {} from ", bound->second.place}),
                {size, bound->second.size}, axis);
      }
    }
  }
  for (const auto& [text, given, axis] : expressions) {
    const Dim wanted = ops::written_size(*this, text, [&](std::string_view symbol) {
      const auto bound = symbols.find(std::string(symbol));
      return bound != symbols.end() ? bound->second.size : throw Undecided{};
    });
    require(equal(given.size, wanted), cat({given.place, " is {}, but ", literally(text), " is {}"}),
            {given.size, wanted}, axis);
  }
  for (const std::string& requirement : function.requirements) {
    std::vector<std::string> names;
    Dims shown;
    const Dim condition = ops::written_size(*this, requirement, [&](std::string_view symbol) {
      const std::string name(symbol);
      const auto bound = symbols.find(name);
      if (bound == symbols.end() && !hints.contains(name)) throw Undecided{};
      const Dim size = bound != symbols.end() ? bound->second.size : hints[name];
      if (std::find(names.begin(), names.end(), literally(name) + " is {}") == names.end()) {
        names.push_back(literally(name) + " is {}");
        shown.push_back(size);
      }
      return size;
    });
    require(not_equal(condition, 0),
            cat({"the requirement ", literally(requirement), " does not hold", names.empty() ? "" : ": ", join(names)}),
            shown);
  }
}

void Graph::check_result(Value result, const Values& args) {
  if (rank_of(result) > limits::rank) {
    throw CheckFailed{ErrorCode::limit, cat({"rank ", rank_of(result), " is above the limit of ", limits::rank})};
  }
  const auto covers = [&](Value arg) {
    return arg != nullptr && size_of(arg->dtype) >= size_of(result->dtype) &&
           std::is_permutation(arg->shape.begin(), arg->shape.end(), result->shape.begin(), result->shape.end());
  };
  if (std::any_of(args.begin(), args.end(), covers)) return;
  // As for a Tensor, a size of 0 counts as 1, so that no stride overflows either.
  Dim bytes = static_cast<std::int64_t>(size_of(result->dtype));
  for (int axis = 0; axis < rank_of(result); ++axis) {
    const Dim size = result->shape[axis];
    require(less_equal(0, size), "axis {} cannot have the negative size {}", {axis, size}, axis);
    bytes = bytes * max(pool_.simplify(size), 1);
  }
  const Dim fits = pool_.simplify(computable(bytes));
  if (fits == 1) return;
  const std::vector<std::string> holes(result->shape.size(), "{}");
  require(fits, cat({"the size of ", result->dtype, "[", join(holes), "] overflows int64"}), result->shape);
}

Value Graph::folded(Value x) {
  const Node& node = *edge_of(x)->node;
  if (!node.foldable || node.kind == Node::Kind::constant || node.fold_cost > cheap_fold) return x;
  const Tensor tensor = fold_node(pool_, node);
  if (!tensor) return x;
  Edge& edge = edges_.emplace_back(*edge_of(x));
  edge.node = edge_of(constant(tensor))->node;
  return edge.view == nullptr ? constant(tensor) : &edge;
}

Values Graph::run_operator(const vm::Instruction& instruction, const Values& args) {
  Values results = instruction.op->define(*this, {args, instruction.attrs, instruction.outs.size()});
  const auto made = static_cast<std::int64_t>(results.size());
  const auto wanted = static_cast<std::int64_t>(instruction.outs.size());
  require(made >= wanted ? 1 : 0, "the operator has {} results here, not {}", {made, wanted});
  results.resize(instruction.outs.size());
  for (Value& result : results) {
    result = refreshed(result);
    check_result(result, args);
  }
  return results;
}

Values Graph::run_instruction(const vm::Executable& executable, const vm::Instruction& instruction, Values args) {
  switch (instruction.opcode) {
    case vm::Opcode::enter:
      check_entry(executable.source.functions[instruction.target], args);
      return {};
    case vm::Opcode::measure:
      return {instruction.op->measure(*this, {args, instruction.attrs, 1})};
    case vm::Opcode::alloc: {
      require(rank_of(args[0]) == 1 ? 1 : 0, "a shape must have rank 1, not {}", {rank_of(args[0])});
      const ops::TensorType type{instruction.dtype, values(args[0])};
      check_result(&type, {});
      return {expand(scalar(0, type.dtype), type.shape)};
    }
    case vm::Opcode::shape_func: {
      // The kernels' own checks belong to the `kernel` step.
      const std::size_t kernels = fallible_.size();
      Values results = run_operator(instruction, args);
      fallible_.resize(kernels);
      for (Value& result : results) result = from_dims(result->shape, {rank_of(result)});
      return results;
    }
    case vm::Opcode::kernel: {
      const Values outputs(args.end() - static_cast<std::ptrdiff_t>(instruction.outs.size()), args.end());
      args.resize(args.size() - outputs.size());
      Values results = run_operator(instruction, args);
      for (std::size_t i = 0; i < results.size(); ++i) {
        require(outputs[i]->dtype == results[i]->dtype ? 1 : 0,
                cat({"the kernel's output must be ", results[i]->dtype, ", not ", outputs[i]->dtype}));
        require(rank_of(outputs[i]) == rank_of(results[i]) ? 1 : 0,
                "the kernel's output has the wrong shape: it must have rank {}, not {}",
                {rank_of(results[i]), rank_of(outputs[i])});
        for (int axis = 0; axis < rank_of(results[i]); ++axis) {
          require(equal(outputs[i]->shape[axis], results[i]->shape[axis]),
                  "the kernel's output has the wrong shape: axis {} must be {}, not {}",
                  {axis, results[i]->shape[axis], outputs[i]->shape[axis]}, axis);
        }
      }
      return results;
    }
    default:
      return run_operator(instruction, args);
  }
}

Values Graph::apply(const vm::Executable& executable, const vm::Instruction& instruction, std::uint32_t pc,
                    Values args) {
  pc_ = pc;
  const bool is_entry = instruction.opcode == vm::Opcode::enter && pc == 0;
  error_code_ = is_entry ? ErrorCode::invalid_input : ErrorCode::shape;
  in_custom_operator_ = instruction.op != nullptr && instruction.op->is_custom;
  for (Value& arg : args) arg = refreshed(arg);
  const std::size_t earlier_checks = checks_.size();
  try {
    Values results = run_instruction(executable, instruction, std::move(args));
    for (Value& result : results) result = refreshed(folded(result));
    return results;
  } catch (...) {
    checks_.resize(earlier_checks);
    throw;
  }
}

}  // namespace shapevm::compiler
