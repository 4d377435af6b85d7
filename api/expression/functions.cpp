// NumPy's functions and methods that are no operators, each written as an expression.
#include <algorithm>

#include "api/expression/evaluator.hpp"
#include "core/text.hpp"

namespace shapevm::expression {
namespace {

struct Definition {
  std::string_view head;
  std::string_view body;
};

// Of several with one name, the first that takes the arguments serves. `x * 1.0` makes integers float64.
constexpr Definition definitions[] = {
    {"sum(x, axis=None, keepdims=False)", "reduce_sum(widened(x), axis, keepdims=keepdims)"},
    {"prod(x, axis=None, keepdims=False)", "reduce_prod(widened(x), axis, keepdims=keepdims)"},
    {"mean(x, axis=None, keepdims=False)", "reduce_mean(x * 1.0, axis, keepdims=keepdims)"},
    {"var(x, axis=None, keepdims=False)", "np.mean((x - np.mean(x, axis, True)) ** 2, axis, keepdims)"},
    {"std(x, axis=None, keepdims=False)", "sqrt(np.var(x, axis, keepdims))"},
    {"max(x, axis=None, keepdims=False)", "reduce_max(x, axis, keepdims=keepdims)"},
    {"min(x, axis=None, keepdims=False)", "reduce_min(x, axis, keepdims=keepdims)"},
    {"any(x, axis=None, keepdims=False)", "reduce_max(x != 0, axis, keepdims=keepdims)"},
    {"all(x, axis=None, keepdims=False)", "reduce_min(x != 0, axis, keepdims=keepdims)"},
    {"count_nonzero(x, axis=None)", "reduce_sum(x != 0, axis)"},
    {"argmax(x)", "argmax(np.ravel(x))"},
    {"argmax(x, axis, keepdims=False)", "argmax(x, axis=axis, keepdims=keepdims)"},
    {"argmin(x)", "argmin(np.ravel(x))"},
    {"argmin(x, axis, keepdims=False)", "argmin(x, axis=axis, keepdims=keepdims)"},
    {"cumsum(x)", "np.cumsum(np.ravel(x), 0)"},
    {"cumsum(x, axis)", "cumsum(widened(x), axis)"},
    {"sort(x, axis=-1)", "top_k(x, x.shape[axis], axis=axis, largest=False)[0]"},
    {"argsort(x, axis=-1)", "top_k(x, x.shape[axis], axis=axis, largest=False)[1]"},
    {"maximum(a, b)", "max(a, b)"},
    {"minimum(a, b)", "min(a, b)"},
    {"clip(x, low, high)", "min(max(x, low), high)"},
    {"square(x)", "x * x"},
    {"power(a, b)", "a ** b"},
    {"isnan(x)", "x != x"},
    {"isinf(x)", "abs(x) == inf"},
    {"isfinite(x)", "abs(x) < inf"},
    {"isclose(a, b, rtol=1e-5, atol=1e-8)", "(abs(a - b * 1.0) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)"},
    {"allclose(a, b, rtol=1e-5, atol=1e-8)", "np.all(np.isclose(a, b, rtol, atol))"},
    {"floor_divide(a, b)", "where(b == 0, div(a, b), round(div(a - np.fmod(a, b), b)) - (a % b != np.fmod(a, b)))"},
    {"fmod(a, b)", "mod(a, b, fmod=True)"},
    {"ravel(x)", "reshape(x, x.size)"},
    {"flatten(x)", "np.ravel(x)"},
    {"item(x)", "reshape(x, [])"},
    {"copy(x)", "x"},
    {"move(x)", "x"},
    {"astype(x, dtype)", "cast(x, dtype)"},
    {"array(x)", "cast(x, x.dtype)"},
    {"array(x, dtype)", "cast(x, dtype)"},
    {"take(x, indices)", "np.ravel(x)[indices]"},
    {"take(x, indices, axis)", "gather(x, indices, axis=axis)"},
    {"concatenate(tensors, axis=0)", "concat(tensors, axis=axis)"},
    {"stack(tensors, axis=0)", "move_axis(tensors, source=0, destination=axis)"},
    {"moveaxis(x, source, destination)", "move_axis(x, source=source, destination=destination)"},
    {"full(shape, value, dtype)", "broadcast_to(cast(value, dtype), shape)"},
    {"full(shape, value)", "np.full(shape, value, value.dtype)"},
    {"zeros(shape, dtype=float32)", "np.full(shape, 0, dtype)"},
    {"ones(shape, dtype=float32)", "np.full(shape, 1, dtype)"},
    {"alloc(shape, dtype)", "np.zeros(shape, dtype)"},
    {"zeros_like(x)", "np.zeros(x.shape, x.dtype)"},
    {"ones_like(x)", "np.ones(x.shape, x.dtype)"},
    {"arange(stop)", "np.arange(0, stop)"},
    {"arange(start, stop, step=1)", "np.array(range(start, stop, step))"},
    // Those of the dimension language.
    {"select(condition, a, b)", "where(condition, a, b)"},
    {"ceil_div(a, b)", "-(-a // b)"},
    {"broadcastable(a, b)", "(a == b) | (a == 1) | (b == 1)"},
    {"broadcast(a, b)", "broadcast_shapes([a], [b])[0]"},
};

struct Function {
  Node head;
  Node body;
};

const std::vector<Function>& functions() {
  static const auto* const parsed = [] {
    auto* all = new std::vector<Function>;
    for (const auto& [head, body] : definitions) all->push_back({parse(head, {})[0], parse(body, {})[0]});
    return all;
  }();
  return *parsed;
}

class Parameters final : public Scope {
 public:
  explicit Parameters(const Scope& caller) : caller_(caller) {}

  std::optional<Value> find(std::string_view name) const override {
    const auto found = values.find(name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  [[noreturn]] void refuse_missing(std::string_view name) const override {
    caller_.refuse_missing(name);
    std::abort();
  }

  std::map<std::string, Value, std::less<>> values;

 private:
  const Scope& caller_;
};

/// False if the function does not take these arguments.
bool bind(const Node& head, const Arguments& arguments, Parameters& parameters, Evaluator& evaluator) {
  if (arguments.positional.size() > head.children.size()) return false;
  for (std::size_t i = 0; i < arguments.positional.size(); ++i)
    parameters.values[head.children[i].word] = arguments.positional[i];
  for (const auto& [name, value] : arguments.keywords) {
    if (value.is_none()) continue;
    if (std::ranges::count(head.children, name, &Node::word) == 0 || !parameters.values.emplace(name, value).second)
      return false;
  }
  for (const Node& parameter : head.children) {
    if (parameters.values.contains(parameter.word)) continue;
    if (parameter.kind != Node::Kind::keyword) return false;
    parameters.values[parameter.word] = evaluator.evaluate(parameter.children[0]);
  }
  return true;
}

}  // namespace

std::vector<std::string> numpy_function_names() {
  std::vector<std::string> names = {"len"};
  for (const Function& function : functions()) {
    if (function.head.word != names.back()) names.push_back(function.head.word);
  }
  return names;
}

std::string_view numpy_signature(std::string_view name) {
  std::string_view last;
  for (const Function& function : functions()) {
    if (function.head.word == name) last = function.head.text;
  }
  return last;
}

std::optional<Value> Evaluator::call_numpy(std::string_view name, const Arguments& arguments) {
  const Values& given = arguments.positional;
  if (name == "len" && given.size() == 1) {
    const Value x = as_tensor(given[0]);
    if (x.tensor.is_sequence()) return integer(std::ssize(x.tensor.items()));
    if (x.rank() == 0) refuse(cat({quote(x.label), " is a scalar, and has no length"}));
    return integer(x.tensor.shape()[0]);
  }
  if (name == "widened" && given.size() == 1) {
    const Value x = as_tensor(given[0]);
    const DType dtype = x.tensor.dtype();
    return is_float(dtype) || x.is_literal ? x : converted(x, is_unsigned(dtype) ? DType::uint64 : DType::int64);
  }
  // `x.reshape(2, 3)` is `reshape(x, [2, 3])`.
  if ((name == "reshape" || name == "transpose") && given.size() > 2) {
    return apply(name, {given[0], {.label = "sizes", .items = Values(given.begin() + 1, given.end())}},
                 arguments.keywords);
  }
  const Function* last = nullptr;
  for (const Function& function : functions()) {
    if (function.head.word != name) continue;
    last = &function;
    Parameters parameters(scope_);
    Evaluator inner(runner_, parameters);
    if (bind(function.head, arguments, parameters, inner)) return inner.evaluate(function.body);
  }
  if (last != nullptr) refuse(cat({"the arguments do not fit ", last->head.text}));
  return std::nullopt;
}

}  // namespace shapevm::expression
