// result_shapes: the shapes that a function would give, worked out by the operators' own rules without running it.
// A loop that makes no trips needs them, and there the body's indices and divisors may well be invalid.
#include <deque>
#include <map>

#include "bytecode/json.hpp"
#include "core/bytes.hpp"
#include "core/elements.hpp"
#include "core/limits.hpp"
#include "core/object.hpp"
#include "ops/definition/family.hpp"

namespace shapevm::ops {
namespace {

constexpr std::int64_t most_known_elements = 2 * limits::rank;

/// Abandons an instruction, whose results are then unknown.
[[noreturn]] void give_up() { throw Error(ErrorCode::unsupported, "the shape cannot be known without running"); }

std::int64_t number(Dim dim) {
  if (!dim.is_constant()) give_up();
  return dim.value();
}

std::optional<Dim> on_sizes(Primitive primitive, const Dims& x) {
  switch (primitive) {
    case Primitive::add:
      return x[0] + x[1];
    case Primitive::sub:
      return x[0] - x[1];
    case Primitive::mul:
      return x[0] * x[1];
    case Primitive::div:
      return trunc_div(x[0], x[1]);
    case Primitive::mod:
      return floor_mod(x[0], x[1]);
    case Primitive::neg:
      return -x[0];
    case Primitive::min:
      return min(x[0], x[1]);
    case Primitive::max:
      return max(x[0], x[1]);
    case Primitive::equal:
      return equal(x[0], x[1]);
    case Primitive::less:
      return less(x[0], x[1]);
    case Primitive::less_equal:
      return less_equal(x[0], x[1]);
    case Primitive::select:
      return select(x[0], x[1], x[2]);
    default:
      return std::nullopt;
  }
}

/// Keeps shapes, and the elements of the short integer vectors from which shapes are computed. All are constants.
class Outline final : public Builder {
 public:
  Value make(DType dtype, const Dims& shape, std::optional<Dims> elements = {}) {
    if (std::ssize(shape) > limits::rank) give_up();
    for (const Dim size : shape) require(less_equal(0, size), {}, {}, {});
    const Value value = &tensors_.emplace_back(TensorType{dtype, shape});
    if (elements && may_be_known(dtype, shape)) elements_[value] = std::move(*elements);
    return value;
  }

  void require(Dim condition, std::string_view, const Dims&, std::optional<std::int64_t>) override {
    if (number(condition) == 0) give_up();
  }
  bool decide(Dim condition, bool) override { return number(condition) != 0; }
  Dim choose(Dim condition, bool, Dim then, Dim otherwise) override {
    return number(condition) != 0 ? then : otherwise;
  }
  std::int64_t fixed(Dim dim) override { return number(dim); }

  Dims broadcast_shapes(const Dims& a, const Dims& b) override {
    if (a.size() < b.size()) return broadcast_shapes(b, a);
    Dims shape = a;
    for (std::size_t i = 0, at = a.size() - b.size(); i < b.size(); ++i, ++at) {
      require(broadcastable(a[at], b[i]), {}, {}, {});
      shape[at] = broadcast(a[at], b[i]);
    }
    return shape;
  }

  Dims values(Value x) override {
    if (!elements_.contains(x)) give_up();
    return elements_[x];
  }
  std::optional<Dims> known_values(Value x) override {
    return elements_.contains(x) ? std::optional(elements_[x]) : std::nullopt;
  }
  std::optional<double> known_scalar(Value) override { return std::nullopt; }

  Value from_dims(const Dims& elements, const Dims& shape, DType dtype) override {
    return make(dtype, shape, elements);
  }
  Value constant(const Tensor& tensor) override {
    return generate(tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}, {}, [&](std::int64_t i) {
      return tensor.dtype() == DType::boolean ? load_at<char>(tensor.data(), i) != 0 : integer_at(tensor, i);
    });
  }
  Value scalar(double value, DType dtype) override {
    return std::abs(value) < 1e9 ? make(dtype, {}, Dims{static_cast<std::int64_t>(value)}) : make(dtype, {});
  }

  Value view(Value x, const std::vector<ViewAxis>& axes, const Dims& start) override {
    Dims shape;
    for (const ViewAxis& axis : axes) shape.push_back(axis.size);
    const Dim step = axes.size() == 1 && axes[0].source == 0 ? axes[0].step : 0;
    return generate(x->dtype, shape, {x},
                    [&](std::int64_t i) { return element(x, number((start.empty() ? 0 : start[0]) + step * i)); });
  }
  Value reshape(Value x, const Dims& shape) override { return make(x->dtype, shape, known_values(x)); }
  Value dense(Value x) override { return x; }
  Value broadcast_to(Value x, const Dims& shape) override {
    if (broadcast_shapes(x->shape, shape) != shape) give_up();
    return generate(x->dtype, shape, {x}, [&](std::int64_t i) { return element(x, i); });
  }
  void keep_order(Value) override {}
  std::vector<int> kept_order(Value) override { return {}; }

  Value map(Primitive primitive, const Values& args) override {
    Dims shape;
    for (const Value x : args) shape = broadcast_shapes(shape, x->shape);
    using enum Primitive;
    const bool compares = primitive == equal || primitive == less || primitive == less_equal || primitive == is_nan;
    const DType dtype = compares ? DType::boolean : args.back()->dtype;
    if (!on_sizes(primitive, Dims(3))) return make(dtype, shape);
    return generate(dtype, shape, args, [&](std::int64_t i) {
      Dims operands;
      for (const Value x : args) operands.push_back(element(x, i));
      return *on_sizes(primitive, operands);
    });
  }
  Value cast(Value x, DType dtype) override {
    return make(dtype, x->shape, dtype == DType::boolean ? std::nullopt : known_values(x));
  }
  Value reduce_rows(Primitive primitive, Value x) override {
    Dims shape = x->shape;
    shape.back() = 1;
    if (primitive != Primitive::row_product) return make(x->dtype, shape);
    return generate(x->dtype, shape, {x}, [&](std::int64_t) { return product(values(x)); });
  }
  Value assemble(const Dims& shape, const std::vector<Block>& blocks) override {
    Values parts;
    for (const Block& block : blocks) parts.push_back(block.value);
    return generate(parts.at(0)->dtype, shape, parts, [&](std::int64_t i) {
      Dim found;
      for (const auto& [value, start] : blocks) {
        const std::int64_t at = start.empty() ? 0 : i - number(start[0]);
        if (at >= 0 && at < number(product(value->shape))) found = element(value, at);
      }
      return found;
    });
  }
  Values kernel(KernelCall call) override {
    Values results;
    for (const TensorType& output : call.outputs) results.push_back(make(output.dtype, output.shape));
    return results;
  }

 private:
  static bool may_be_known(DType dtype, const Dims& shape) {
    return (only(dtype) & (index_dtypes | bools)) != 0 && shape.size() <= 1 &&
           number(product(shape)) <= most_known_elements;
  }

  /// Element `i`, or the only one.
  Dim element(Value x, std::int64_t i) {
    const Dims& elements = elements_.at(x);
    if (elements.size() != 1 && (i < 0 || i >= std::ssize(elements))) give_up();
    return elements[elements.size() == 1 ? 0 : i];
  }

  /// A tensor whose elements are known if those of all its `sources` are.
  Value generate(DType dtype, const Dims& shape, const Values& sources, const std::function<Dim(std::int64_t)>& at) {
    if (!may_be_known(dtype, shape)) return make(dtype, shape);
    for (const Value source : sources) {
      if (!elements_.contains(source)) return make(dtype, shape);
    }
    Dims elements;
    for (std::int64_t i = 0; i < number(product(shape)); ++i) elements.push_back(at(i));
    return make(dtype, shape, elements);
  }

  std::deque<TensorType> tensors_;
  std::map<Value, Dims> elements_;
};

/// Goes through a function's instructions once, in the order written. A null register is unknown.
class Walk {
 public:
  void define(const bytecode::Input& input, const Tensor& operand) {
    Dims shape;
    for (std::int64_t i = 0; input.shape && i < operand.size(); ++i) shape.push_back(integer_at(operand, i));
    registers_[input.name] = input.shape ? outline_.make(input.dtype, shape) : outline_.constant(operand);
  }

  Value find(const std::string& name) const { return registers_.contains(name) ? registers_.at(name) : nullptr; }

  void step(const bytecode::Instruction& instruction) {
    Values results;
    try {
      results = instruction.op == "move" ? moved(instruction) : computed(instruction);
    } catch (const Error&) {
      results.clear();
    }
    results.resize(instruction.outs.size());
    for (std::size_t i = 0; i < results.size(); ++i) registers_[instruction.outs[i]] = results[i];
  }

 private:
  /// Paths meet in a register that is moved to, so it keeps only a shape that they all agree on.
  Values moved(const bytecode::Instruction& move) {
    const Value from = move.args.size() == 1 && move.outs.size() == 1 ? find(move.args[0].name) : nullptr;
    if (from == nullptr) give_up();
    const auto old = registers_.find(move.outs[0]);
    if (old != registers_.end() && (old->second == nullptr || old->second->shape != from->shape)) give_up();
    return {outline_.make(from->dtype, from->shape)};
  }

  Values computed(const bytecode::Instruction& instruction) {
    using Kind = bytecode::Operand::Kind;
    const Operator* op = find_operator(instruction.op);
    if (op == nullptr || !op->define || op->measure) give_up();
    std::vector<bool> given;
    for (const bytecode::Operand& operand : instruction.args) given.push_back(operand.kind != Kind::omitted);
    check_counts(*op, given, instruction.outs.size());
    Values args(std::max(given.size(), op->operands.size()));
    std::vector<std::optional<RegisterType>> types(args.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (instruction.args[i].has_dims()) give_up();
      if (instruction.args[i].kind != Kind::name) continue;
      args[i] = find(instruction.args[i].name);
      if (args[i] == nullptr) give_up();
      types[i] = {args[i]->dtype};
    }
    const auto register_types = types;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (instruction.args[i].kind != Kind::literal) continue;
      const bytecode::Literal& literal = instruction.args[i].literal;
      args[i] = outline_.constant(literal.to_tensor(literal_dtype(*op, register_types, i, literal.natural_dtype())));
      types[i] = {args[i]->dtype};
    }
    const Attributes attrs = complete_attributes(*op, instruction.attrs);
    result_types(*op, types, attrs, instruction.outs.size());
    return op->define(outline_, {args, attrs, instruction.outs.size()});
  }

  Outline outline_;
  std::map<std::string, Value> registers_;
};

Tensor result_shapes(std::span<Tensor> args, const Attributes& attrs) {
  const bytecode::Program program = bytecode::parse_program(attrs["program"].text, "result_shapes");
  const bytecode::Function* function = program.functions.size() == 1 ? program.functions.data() : nullptr;
  if (function == nullptr || function->inputs.size() != args.size() - 1 ||
      function->outputs.size() != args[0].items().size()) {
    throw Error(ErrorCode::invalid_program,
                "the program must be one function, with an input for each operand and "
                "an output for each fallback");
  }
  Walk walk;
  for (std::size_t i = 1; i < args.size(); ++i) walk.define(function->inputs[i - 1], args[i]);
  for (const bytecode::Instruction& instruction : function->code) walk.step(instruction);

  std::vector<Tensor> shapes(args[0].items().begin(), args[0].items().end());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Value result = walk.find(function->outputs[i]);
    if (result == nullptr || (shapes[i].size() != 0 && shapes[i].size() != rank_of(result))) continue;
    std::vector<std::int64_t> sizes;
    for (const Dim size : result->shape) sizes.push_back(size.value());
    shapes[i] = Tensor::copy_of(DType::int64, std::vector<std::int64_t>{rank_of(result)}, sizes.data());
  }
  return make_sequence(DType::int64, std::move(shapes));
}

}  // namespace

void add_outline_operators(std::vector<Operator>& table) {
  table.push_back(
      {.name = "result_shapes",
       .operands = {{"fallbacks", only(DType::int64), OperandSpec::sequence},
                    {"x", index_dtypes, OperandSpec::independent | OperandSpec::variadic}},
       .attributes = {{"program", Attribute::Kind::text, {}, true}},
       .result_type = [](Operator::OperandTypes types, const Attributes&, std::size_t) { return *types[0]; },
       .direct = result_shapes});
}

}  // namespace shapevm::ops
