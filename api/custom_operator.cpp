// Turns a host's description into an ordinary operator, so that its rule is compiled and explained like any other.
#include "shapevm/custom_operator.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "api/program_state.hpp"
#include "core/text.hpp"
#include "ops/definition/written_sizes.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm {

struct CustomOperator::State {
  struct Operand {
    std::string name;
    DType dtype = DType::float32;
    std::vector<std::string> pattern;
    bool holds_sizes = false;  ///< The pattern describes its elements.
  };
  using NamedValues = std::vector<std::pair<std::string, AttributeValue>>;

  std::string name;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  NamedValues attributes;
  std::vector<std::string> requirements;
  std::function<void(const KernelContext&)> kernel;
};

struct KernelContext::State {
  std::span<const KernelOperand> inputs;
  std::span<const KernelOperand> outputs;
  const CustomOperator::State::NamedValues& attributes;
};

namespace {

using Description = CustomOperator::State;

constexpr std::string_view any_axes = "...";

Attribute to_attribute(const AttributeValue& value) {
  return std::visit([](const auto& held) { return Attribute(held); }, value);
}

AttributeValue to_value(const Attribute& attribute) {
  switch (attribute.kind) {
    case Attribute::Kind::boolean:
      return attribute.flag();
    case Attribute::Kind::real:
      return attribute.real;
    case Attribute::Kind::text:
      return attribute.text;
    case Attribute::Kind::integers:
      return attribute.integers;
    case Attribute::Kind::reals:
      return attribute.reals;
    default:
      return attribute.integer;
  }
}

/// Its slots are the sizes of its operands, one after another, and its scratch holds their KernelOperands.
class HostKernel final : public ops::Kernel {
 public:
  struct Layout {
    DType dtype;
    std::size_t rank;
  };

  HostKernel(std::shared_ptr<const Description> description, Description::NamedValues attributes,
             std::vector<Layout> layouts)
      : description_(std::move(description)), attributes_(std::move(attributes)), layouts_(std::move(layouts)) {}

  bool run(const ops::KernelArgs& args) const noexcept override {
    auto* operands = reinterpret_cast<KernelOperand*>(args.scratch);
    const std::size_t inputs = description_->inputs.size();
    const std::int64_t* sizes = args.slots;
    for (std::size_t i = 0; i < layouts_.size(); sizes += layouts_[i++].rank) {
      KernelOperand& operand = *new (operands + i) KernelOperand{layouts_[i].dtype, {sizes, layouts_[i].rank}, 1};
      operand.data = args.data[i];
      for (const std::int64_t size : operand.shape) operand.size *= size;
      if (i >= inputs && operand.size > 0) std::memset(operand.data, 0, operand.size * size_of(operand.dtype));
    }
    const ops::RunContext::Scope outside_the_run(nullptr);  // The host may load a program here.
    try {
      description_->kernel(
          KernelContext({{operands, inputs}, {operands + inputs, operands + layouts_.size()}, attributes_}));
      return true;
    } catch (const std::exception& exception) {
      return fail(exception.what(), *args.fault);
    } catch (...) {
      return fail("an unknown exception", *args.fault);
    }
  }

  std::string describe() const override { return "host kernel " + printable(description_->name); }

 private:
  bool fail(const char* reason, ops::Fault& fault) const noexcept {
    thread_local std::string message;
    fault.code = ErrorCode::custom_operator;
    try {
      message = cat({"custom operator ", quote(description_->name), " failed: ", printable(reason)});
      fault.message = message.c_str();
    } catch (const std::bad_alloc&) {
      fault.message = "a custom operator failed";
    }
    return false;
  }

  std::shared_ptr<const Description> description_;
  Description::NamedValues attributes_;
  std::vector<Layout> layouts_;
};

/// The texts of an operator's checks, which the builder takes to be string literals. They live as long as the operator.
struct Messages {
  std::vector<std::string> ranks;                 ///< Per input.
  std::vector<std::vector<std::string>> entries;  ///< Per input and entry of its pattern.
  std::vector<std::string> requirements;
  std::map<std::string, std::string> output_sizes;  ///< By the text of the size.
};

/// The names that one use of the operator has bound.
class Scope {
 public:
  /// Without a builder, nothing is checked.
  explicit Scope(const Attributes& attrs, ops::Builder* builder = nullptr) : builder_(builder) {
    for (const auto& [name, value] : attrs.entries) {
      if (value.kind == Attribute::Kind::integer || value.kind == Attribute::Kind::boolean)
        names_[name] = value.integer;
    }
  }

  /// Binds `text` if it is a name that has no value yet.
  void offer(const std::string& text, Dim value) {
    const auto is_letter = [](char c) { return c == '_' || c < 0 || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); };
    const auto is_part = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); };
    if (!text.empty() && is_letter(text[0]) && std::ranges::all_of(text, is_part)) names_.emplace(text, value);
  }

  Dims values_of(const std::vector<std::string>& used) const {
    Dims values;
    for (const std::string& name : used) values.push_back(names_.at(name));
    return values;
  }

  /// Adds each name that it reads to `used`, once.
  Dim evaluate(const std::string& text, std::vector<std::string>* used = nullptr) const {
    const auto lookup = [&](std::string_view name) {
      const auto found = names_.find(name);
      if (found == names_.end()) {
        throw Error(ErrorCode::invalid_program, cat({"no input or integer attribute gives a value to ", quote(name)}));
      }
      if (used != nullptr && std::ranges::count(*used, name) == 0) used->emplace_back(name);
      return found->second;
    };
    return builder_ != nullptr ? ops::written_size(*builder_, text, lookup) : parse_dim(text, lookup, [](Dim, Dim) {});
  }

 private:
  ops::Builder* builder_;
  std::map<std::string, Dim, std::less<>> names_;
};

/// `text` with no "{}" that a message would take for a number.
std::string literal_text(const std::string& text) {
  std::string result = printable(text);
  std::ranges::replace(result, '{', '(');
  std::ranges::replace(result, '}', ')');
  return result;
}

/// The end of a message, with a place for the value of each name in `text`.
std::string places_for_values(const Scope& scope, const std::string& text) {
  std::vector<std::string> used;
  scope.evaluate(text, &used);
  for (std::string& name : used) name = literal_text(name) + " = {}";
  return used.empty() ? "" : " for " + join(used);
}

/// Checks the whole rule on made-up sizes, so that a mistake shows when the operator is added.
Messages check_rule(const Description& description, const Attributes& fallbacks) {
  DimPool pool;
  Scope scope(fallbacks);
  bool has_any_axes = false;
  for (const Description::Operand& input : description.inputs) {
    const auto count = std::ranges::count(input.pattern, any_axes);
    if (count > (input.holds_sizes ? 0 : 1)) {
      throw Error(ErrorCode::invalid_program, cat({"input ", quote(input.name), " has too many '...'"}));
    }
    has_any_axes = has_any_axes || count > 0;
    for (const std::string& entry : input.pattern) scope.offer(entry, pool.symbol(entry, {}));
  }

  Messages messages;
  for (const Description::Operand& input : description.inputs) {
    const std::string name = literal_text(quote(input.name));
    const std::string pattern = literal_text(join(input.pattern));
    messages.ranks.push_back(
        cat({"operand ", name, input.holds_sizes ? " must be the vector [" : " must have the shape [", pattern,
             "], but has ", input.holds_sizes ? "rank {} and {} elements" : "rank {}"}));
    std::vector<std::string>& entries = messages.entries.emplace_back();
    for (const std::string& entry : input.pattern) {
      if (entry != any_axes) scope.evaluate(entry);
      entries.push_back(
          cat({"operand ", name, " must be [", pattern, "], but has {} where ", literal_text(entry), " is {}"}));
    }
  }
  for (const std::string& requirement : description.requirements) {
    messages.requirements.push_back(cat(
        {"the requirement '", literal_text(requirement), "' does not hold", places_for_values(scope, requirement)}));
  }
  for (const Description::Operand& output : description.outputs) {
    for (const std::string& entry : output.pattern) {
      if (entry != any_axes) {
        messages.output_sizes[entry] = cat(
            {"the output size '", literal_text(entry), "' has no value of 0 or more", places_for_values(scope, entry)});
      } else if (!has_any_axes) {
        throw Error(ErrorCode::invalid_program, "no input gives axes to '...'");
      }
    }
  }
  return messages;
}

/// Applies the rule to one use, and gives the outputs' types.
std::vector<ops::TensorType> apply_rule(const Description& description, const Messages& messages, ops::Builder& builder,
                                        const ops::Call& call) {
  /// A size of an operand, and the entry of the pattern that it must match.
  struct Match {
    std::size_t input;
    std::size_t entry;
    Dim size;
    std::optional<std::int64_t> axis;
    std::optional<Dim> wanted;  ///< For one of the axes of "...".
  };
  std::vector<Match> matches;
  std::optional<Dims> shared_axes;
  Scope scope(call.attrs, &builder);
  for (std::size_t i = 0; i < description.inputs.size(); ++i) {
    const Description::Operand& input = description.inputs[i];
    const auto written = static_cast<int>(input.pattern.size());
    const int rank = ops::rank_of(call.args[i]);
    Dims sizes = call.args[i]->shape;
    int spanned = 0;
    if (input.holds_sizes) {
      builder.require(rank == 1 ? equal(sizes[0], written) : 0, messages.ranks[i], {rank, product(sizes)});
      sizes = builder.values(call.args[i]);
    } else if (std::ranges::count(input.pattern, any_axes) > 0) {
      spanned = shared_axes ? static_cast<int>(shared_axes->size()) : std::max(rank - (written - 1), 0);
      builder.require(rank == written - 1 + spanned ? 1 : 0, messages.ranks[i], {rank});
    } else {
      builder.require(rank == written ? 1 : 0, messages.ranks[i], {rank});
    }
    std::int64_t axis = 0;
    for (std::size_t entry = 0; entry < input.pattern.size(); ++entry) {
      if (input.pattern[entry] == any_axes) {
        if (!shared_axes) shared_axes.emplace(sizes.begin() + axis, sizes.begin() + axis + spanned);
        for (const Dim wanted : *shared_axes) {
          matches.push_back({i, entry, sizes[axis], axis, wanted});
          ++axis;
        }
      } else {
        scope.offer(input.pattern[entry], sizes[axis]);
        matches.push_back({i, entry, sizes[axis], input.holds_sizes ? std::nullopt : std::optional(axis)});
        ++axis;
      }
    }
  }

  for (const auto& [input, entry, size, axis, shared] : matches) {
    const Dim wanted = shared ? *shared : scope.evaluate(description.inputs[input].pattern[entry]);
    builder.require(equal(size, wanted), messages.entries[input][entry], {size, wanted}, axis);
  }
  for (std::size_t i = 0; i < description.requirements.size(); ++i) {
    std::vector<std::string> used;
    const Dim condition = scope.evaluate(description.requirements[i], &used);
    builder.require(not_equal(condition, 0), messages.requirements[i], scope.values_of(used));
  }

  std::vector<ops::TensorType> outputs;
  for (const Description::Operand& output : description.outputs) {
    Dims shape;
    for (const std::string& entry : output.pattern) {
      if (entry == any_axes) {
        shape.insert(shape.end(), shared_axes->begin(), shared_axes->end());
      } else {
        std::vector<std::string> used;
        shape.push_back(scope.evaluate(entry, &used));
        builder.require(less_equal(0, shape.back()), messages.output_sizes.at(entry), scope.values_of(used));
      }
    }
    outputs.push_back({output.dtype, std::move(shape)});
  }
  return outputs;
}

ops::KernelPlan plan_host_kernel(const std::shared_ptr<const Description>& description,
                                 const Description::NamedValues& attributes, const ops::KernelRequest& site) {
  ops::KernelPlan plan;
  std::vector<HostKernel::Layout> layouts;
  for (const auto* operands : {&site.inputs, &site.outputs}) {
    for (const ops::Strided& operand : *operands) {
      layouts.push_back({operand.dtype, operand.shape.size()});
      plan.slots.insert(plan.slots.end(), operand.shape.begin(), operand.shape.end());
    }
  }
  plan.scratch_bytes = static_cast<std::int64_t>(layouts.size() * sizeof(KernelOperand));
  plan.unit_cost = 1'000'000;  // Unknown, so high enough that the run's limits are looked at around each call.
  plan.kernel = std::make_shared<HostKernel>(description, attributes, std::move(layouts));
  return plan;
}

}  // namespace

std::shared_ptr<const ops::Operator> api::make_operator(const CustomOperator& custom) {
  const auto description = std::make_shared<const Description>(custom.state());
  const auto refuse = [&](std::string_view reason) {
    throw Error(ErrorCode::invalid_argument, cat({"custom operator ", quote(description->name), ": ", reason}));
  };
  for (const char* reserved : {"", "jump", "branch", "move", "call", "return", "shape_func", "alloc", "kernel"}) {
    if (description->name == reserved) refuse("the name is reserved");
  }
  if (ops::find_operator(description->name) != nullptr) refuse("a built-in operator has that name");
  if (!description->kernel) refuse("it has no kernel");
  if (description->outputs.empty()) refuse("it has no output");

  auto op = std::make_shared<ops::Operator>();
  op->name = description->name;
  op->is_custom = true;
  op->output_count = static_cast<int>(description->outputs.size());
  for (const Description::Operand& input : description->inputs) {
    op->operands.push_back({input.name, ops::only(input.dtype), ops::OperandSpec::independent});
  }
  Attributes fallbacks;
  for (const auto& [name, value] : description->attributes) {
    if (fallbacks[name].present()) refuse(cat({"attribute ", quote(name), " is declared twice"}));
    const Attribute& fallback = fallbacks.entries.emplace_back(name, to_attribute(value)).second;
    op->attributes.push_back({name, fallback.kind, fallback});
  }
  std::shared_ptr<const Messages> messages;
  try {
    messages = std::make_shared<const Messages>(check_rule(*description, fallbacks));
  } catch (const Error& error) {
    refuse(error.summary());
  }

  op->result_type = [description](ops::Operator::OperandTypes, const Attributes&, std::size_t output) {
    return ops::RegisterType{description->outputs[output].dtype};
  };
  op->define = [description, messages](ops::Builder& builder, const ops::Call& call) {
    ops::KernelCall kernel;
    kernel.outputs = apply_rule(*description, *messages, builder, call);
    for (const ops::Value input : call.args) kernel.inputs.push_back(builder.dense(input));
    Description::NamedValues attributes;
    for (const auto& [name, value] : call.attrs.entries) attributes.emplace_back(name, to_value(value));
    kernel.plan = [=](const ops::KernelRequest& site) { return plan_host_kernel(description, attributes, site); };
    kernel.can_fail = true;
    return builder.kernel(std::move(kernel));
  };
  return op;
}

void KernelOperand::refuse_element_type() const {
  throw Error(ErrorCode::invalid_argument,
              cat({"the elements of an operand of ", dtype, " cannot be read as that C++ type"}));
}

std::span<const KernelOperand> KernelContext::inputs() const noexcept { return state_.inputs; }
std::span<const KernelOperand> KernelContext::outputs() const noexcept { return state_.outputs; }

const AttributeValue& KernelContext::attribute(std::string_view name) const {
  for (const auto& [key, value] : state_.attributes) {
    if (key == name) return value;
  }
  throw Error(ErrorCode::invalid_argument, cat({"attribute ", quote(name), " was not declared"}));
}

CustomOperator::CustomOperator(std::string name) : state_(new State{std::move(name)}) {}
CustomOperator::CustomOperator(const CustomOperator& other) : state_(std::make_unique<State>(*other.state_)) {}
CustomOperator::~CustomOperator() = default;

CustomOperator& CustomOperator::operator=(const CustomOperator& other) {
  state_ = std::make_unique<State>(*other.state_);
  return *this;
}

CustomOperator& CustomOperator::input(std::string name, DType dtype, std::vector<std::string> shape) {
  state_->inputs.push_back({std::move(name), dtype, std::move(shape)});
  return *this;
}

CustomOperator& CustomOperator::sizes_input(std::string name, std::vector<std::string> elements) {
  state_->inputs.push_back({std::move(name), DType::int64, std::move(elements), true});
  return *this;
}

CustomOperator& CustomOperator::attribute(std::string name, AttributeValue fallback) {
  state_->attributes.emplace_back(std::move(name), std::move(fallback));
  return *this;
}

CustomOperator& CustomOperator::require(std::string condition) {
  state_->requirements.push_back(std::move(condition));
  return *this;
}

CustomOperator& CustomOperator::output(DType dtype, std::vector<std::string> shape) {
  state_->outputs.push_back({{}, dtype, std::move(shape)});
  return *this;
}

CustomOperator& CustomOperator::kernel(std::function<void(const KernelContext&)> function) {
  state_->kernel = std::move(function);
  return *this;
}

}  // namespace shapevm
