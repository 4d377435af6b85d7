#include "compiler/infer/facts.hpp"

#include <algorithm>
#include <unordered_map>

#include "compiler/graph/graph.hpp"
#include "core/elements.hpp"
#include "core/text.hpp"
#include "shape/text.hpp"

namespace shapevm::compiler {
namespace {

using Kind = SymbolOrigin::Kind;

constexpr int bits_per_level = 3;
constexpr std::uint32_t fan_out = 1U << bits_per_level;
/// The contents of a larger input are not worth following.
constexpr std::int64_t largest_given_contents = 4096;

std::uint32_t digit(std::uint32_t reg, int level) { return (reg >> (level * bits_per_level)) % fan_out; }

bool has_readable_elements(DType dtype) { return !is_float(dtype) && dtype != DType::uint64; }

}  // namespace

std::string positional_name(const vm::Executable& executable, const SymbolOrigin& origin) {
  const std::string& name = executable.source.functions[origin.site.function].inputs[origin.input].name;
  return cat({name, origin.kind == Kind::input_axis ? ".shape[" : "[", origin.index, "]"});
}

FactStore::FactStore(const vm::Executable& executable, DimPool& pool, bool trusts_integers)
    : executable_(executable),
      pool_(pool),
      graph_(pool, {.speculate = false, .learn = false, .trusts_integers = trusts_integers}),
      constants_(executable.constants.size()) {}

Dim FactStore::symbol(std::string name, Range range, const SymbolOrigin& origin, std::optional<std::int64_t> sample) {
  origins_.push_back(origin);
  return pool_.symbol(std::move(name), range, sample);
}

Dim FactStore::unnamed_symbol(SymbolOrigin origin, Range range) {
  origin.label = ++unnamed_symbols_;
  return symbol(cat({"?", origin.label}), range, origin);
}

const Fact* FactStore::tensor(ops::Value value, LoopId loop) {
  return keep({{value->dtype}, value->shape, value, 0, loop});
}

ops::Value FactStore::with_element_symbols(DType dtype, Dims shape, const SymbolOrigin& origin,
                                           const Tensor& contents) {
  if (!has_readable_elements(dtype)) return graph_.input(dtype, std::move(shape));
  const bool is_scalar = shape.empty();
  auto element = [=, this, made = std::map<std::int64_t, Dim>()](std::int64_t position) mutable {
    const auto [entry, is_new] = made.try_emplace(position);
    if (!is_new) return entry->second;
    SymbolOrigin own = origin;
    own.index = position;
    if (!origin.is_input()) return entry->second = unnamed_symbol(own, value_range(dtype));
    const std::string& name = executable_.source.functions[origin.site.function].inputs[origin.input].name;
    const bool is_sampled = contents && position < contents.size();
    return entry->second = symbol(is_scalar ? name : positional_name(executable_, own), value_range(dtype), own,
                                  is_sampled ? std::optional(integer_at(contents, position)) : std::nullopt);
  };
  return graph_.input(dtype, std::move(shape), std::move(element));
}

Facts FactStore::declared_inputs(std::uint32_t function, bool trusts_hints) {
  Facts facts;
  const std::vector<bytecode::Input>& inputs = executable_.source.functions[function].inputs;
  std::unordered_map<std::string, Dim> named;
  // An expression may use a name before the axis that binds it.
  const auto bound_later = [&](std::string_view name) {
    const auto [entry, is_new] = named.try_emplace(std::string(name));
    for (std::uint32_t input = 0; is_new && input < inputs.size(); ++input) {
      const std::vector<bytecode::Dimension> shape = inputs[input].shape.value_or(std::vector<bytecode::Dimension>());
      const auto axis =
          std::ranges::find_if(shape, [&](const auto& one) { return one.symbol == name && !one.is_hint; });
      if (axis == shape.end()) continue;
      return entry->second = symbol(entry->first, {0}, {Kind::input_axis, {function, 0}, input, axis - shape.begin()});
    }
    return entry->second;
  };
  for (const bytecode::Input& input : inputs) {
    SymbolOrigin origin{Kind::input_axis, {function, 0}, static_cast<std::uint32_t>(facts.size())};
    if (!input.is_tensor() || !input.shape) {
      facts.push_back(unknown({input.dtype, input.kind}, origin.site));
      continue;
    }
    Dims shape;
    for (const bytecode::Dimension& axis : *input.shape) {
      if (axis.size) {
        shape.emplace_back(*axis.size);
      } else if (axis.is_expression) {
        shape.push_back(parse_dim(axis.symbol, bound_later, [](Dim, Dim) {}));
      } else if (axis.symbol.empty() || (axis.is_hint && !trusts_hints)) {
        shape.push_back(symbol(positional_name(executable_, origin), {0}, origin));
      } else {
        const auto [entry, is_new] = named.try_emplace(axis.symbol);
        if (is_new) entry->second = symbol(axis.symbol, {0}, origin);
        shape.push_back(entry->second);
      }
      ++origin.index;
    }
    origin.kind = Kind::input_element;
    facts.push_back(tensor(with_element_symbols(input.dtype, std::move(shape), origin)));
  }
  return facts;
}

const Fact* FactStore::given_input(std::uint32_t function, std::uint32_t input, const InputSketch& sketch) {
  const bool is_tensor = executable_.source.functions[function].inputs[input].is_tensor();
  const bool is_small =
      is_tensor && sketch.value && !sketch.value.is_sequence() && sketch.value.size() <= largest_given_contents;
  return is_small ? tensor(graph_.constant(sketch.value)) : traced_input(function, input, sketch, false);
}

const Fact* FactStore::traced_input(std::uint32_t function, std::uint32_t input, const InputSketch& sketch,
                                    bool traces_axes) {
  const bytecode::Input& declared = executable_.source.functions[function].inputs[input];
  if (!declared.is_tensor() || (sketch.value && sketch.value.is_sequence())) {
    return unknown({declared.dtype, declared.is_tensor() ? ValueKind::sequence : declared.kind}, {function, 0});
  }
  SymbolOrigin origin{Kind::input_axis, {function, 0}, input};
  const bool has_names = declared.shape && declared.shape->size() == sketch.shape.size();
  Dims shape;
  for (const std::int64_t size : sketch.shape) {
    std::string name = has_names ? (*declared.shape)[shape.size()].symbol : "";
    if (name.empty()) name = positional_name(executable_, origin);
    const std::optional<std::int64_t> sample = size == any_size ? std::nullopt : std::optional(size);
    shape.push_back(sample && !traces_axes ? size : symbol(std::move(name), {0}, origin, sample));
    ++origin.index;
  }
  origin.kind = Kind::input_element;
  const DType dtype = sketch.value ? sketch.value.dtype() : declared.dtype;
  return tensor(with_element_symbols(dtype, std::move(shape), origin, sketch.value));
}

const Fact* FactStore::constant(std::uint32_t index) {
  if (constants_[index] == nullptr) constants_[index] = tensor(graph_.constant(executable_.constants[index]));
  return constants_[index];
}

const Fact* FactStore::unknown(ops::RegisterType type, vm::Site site) {
  return keep({type, std::nullopt, nullptr, !type.is_tensor() ? unnamed_symbol({Kind::computed, site}) : 0});
}

const Fact* FactStore::opaque(DType dtype, Dims shape, vm::Site site) {
  for (Dim& size : shape) {
    if (size == any_size) size = unnamed_symbol({Kind::computed, site});
  }
  return tensor(with_element_symbols(dtype, std::move(shape), {Kind::computed, site}));
}

const Fact* FactStore::result(ops::Value value, vm::Site site) {
  const Node& node = *edge_of(value)->node;
  const bool is_computed = !node.tensor && node.values.empty() && !node.element;
  if (!is_computed || !has_readable_elements(value->dtype)) return tensor(value);
  return tensor(with_element_symbols(value->dtype, value->shape, {Kind::computed, site}));
}

const Fact* FactStore::sketched_result(const vm::Instruction& instruction, const Facts& operands, vm::Site site) {
  if (instruction.op->sketch == nullptr) return nullptr;
  ops::SketchCall call{{}, instruction.attrs};
  for (std::size_t i = 0; i < instruction.args.size(); ++i) {
    std::optional<ops::Sketch>& arg = call.args.emplace_back();
    if (instruction.args[i].kind != vm::Operand::Kind::omitted) arg.emplace();
    const Fact* fact = operands[i];
    if (fact == nullptr) continue;
    if (fact->shape) arg->shape = simplified(pool_, *fact->shape);
    if (!fact->type.is_tensor()) arg->length = pool_.simplify(fact->length);
    // Reading an element makes a symbol for it, which only a list of sizes is worth.
    if (fact->value != nullptr && i > 0 && instruction.opcode == vm::Opcode::apply)
      arg->values = graph_.known_values(fact->value);
  }
  const ops::Sketch sketch = instruction.op->sketch(call);
  const ops::RegisterType type = instruction.out_types[0];
  if (!type.is_tensor())
    return keep({type, sketch.shape, nullptr, sketch.length ? *sketch.length : unknown(type, site)->length});
  if (!sketch.shape || sketch.shape->size() > limits::rank) return nullptr;
  return sketch.values ? tensor(graph_.from_dims(*sketch.values, *sketch.shape, type.dtype))
                       : opaque(type.dtype, *sketch.shape, site);
}

struct RegisterFacts::Node {
  std::array<std::shared_ptr<Node>, fan_out> children;  ///< Above level 0.
  std::array<const Fact*, fan_out> facts = {};
};

RegisterFacts::RegisterFacts(std::size_t count) {
  while (count >> ((top_level_ + 1) * bits_per_level) != 0) ++top_level_;
}

const Fact* RegisterFacts::operator[](std::uint32_t reg) const {
  const Node* node = root_.get();
  for (int level = top_level_; level > 0 && node != nullptr; --level) node = node->children[digit(reg, level)].get();
  return node != nullptr ? node->facts[digit(reg, 0)] : nullptr;
}

void RegisterFacts::set(std::uint32_t reg, const Fact* fact) {
  std::shared_ptr<Node>* link = &root_;
  for (int level = top_level_;; --level) {
    if (link->use_count() != 1) *link = *link ? std::make_shared<Node>(**link) : std::make_shared<Node>();
    if (level == 0) break;
    link = &(*link)->children[digit(reg, level)];
  }
  (*link)->facts[digit(reg, 0)] = fact;
}

void RegisterFacts::collect(const Node* own, const Node* other, int level, std::uint32_t prefix,
                            std::vector<std::uint32_t>& found) {
  if (own == nullptr || own == other) return;
  for (std::uint32_t i = 0; i < fan_out; ++i) {
    if (level > 0) {
      collect(own->children[i].get(), other != nullptr ? other->children[i].get() : nullptr, level - 1,
              prefix * fan_out + i, found);
    } else if (own->facts[i] != nullptr && (other == nullptr || other->facts[i] != own->facts[i])) {
      found.push_back(prefix * fan_out + i);
    }
  }
}

std::vector<std::uint32_t> RegisterFacts::differences_from(const RegisterFacts& other) const {
  std::vector<std::uint32_t> found;
  collect(root_.get(), other.root_.get(), top_level_, 0, found);
  return found;
}

}  // namespace shapevm::compiler
