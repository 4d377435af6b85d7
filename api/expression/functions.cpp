// NumPy's functions and methods that are no operators, each written as an expression.
#include <algorithm>

#include "api/expression/evaluator.hpp"
#include "core/text.hpp"

namespace shapevm::expression {
namespace {

struct Definition {
  std::string_view head;
  std::string_view body;
  std::string_view condition = "True";  ///< On the arguments.
};

// Of several with one name, the first that takes the arguments serves. `x * 1.0` makes integers float64. An operator
// that has the name of one of NumPy's functions and another meaning needs a row here.
constexpr Definition definitions[] = {
    {"sum(x, axis=None, keepdims=False)", "reduce_sum(widened(x), axis, keepdims=keepdims)"},
    {"prod(x, axis=None, keepdims=False)", "reduce_prod(widened(x), axis, keepdims=keepdims)"},
    {"mean(x, axis=None, keepdims=False)", "reduce_mean(x * 1.0, axis, keepdims=keepdims)"},
    {"var(x, axis=None, keepdims=False, ddof=0)",
     "np.mean((x - np.mean(x, axis, True)) ** 2, axis, keepdims) / (1 - ddof * np.sum(x, axis).size / max(x.size, 1))"},
    {"std(x, axis=None, keepdims=False, ddof=0)", "sqrt(np.var(x, axis, keepdims, ddof))"},
    {"norm(x, ord=None, axis=None, keepdims=False)", "sqrt(np.sum((x * 1.0) ** 2, axis, keepdims))", "is_none(ord)"},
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
    {"cumprod(x)", "np.cumprod(np.ravel(x), 0)"},
    {"cumprod(x, axis)", "cumprod(widened(x), axis)"},
    {"diff(x, n=1, axis=-1)",
     "np.take(x, np.arange(1, x.shape[axis]), axis) - np.take(x, np.arange(x.shape[axis] - 1), axis)", "n == 1"},
    {"sort(x, axis=-1)", "top_k(x, x.shape[axis], axis=axis, largest=False)[0]"},
    {"argsort(x, axis=-1)", "top_k(x, x.shape[axis], axis=axis, largest=False)[1]"},
    {"maximum(a, b)", "max(a, b)"},
    {"minimum(a, b)", "min(a, b)"},
    {"clip(x, min=None, max=None)", "max(x, min)", "is_none(max)"},
    {"clip(x, min=None, max=None)", "min(x, max)", "is_none(min)"},
    {"clip(x, min=None, max=None)", "min(max(x, min), max)"},
    {"round(x)", "round(x)"},
    {"round(x, decimals)", "round(x * 10.0 ** decimals) / 10.0 ** decimals", "is_float(x)"},
    {"add(a, b)", "a + b"},
    {"subtract(a, b)", "a - b"},
    {"multiply(a, b)", "a * b"},
    {"divide(a, b)", "a / b"},
    {"logical_and(a, b)", "(a != 0) & (b != 0)"},
    {"logical_or(a, b)", "(a != 0) | (b != 0)"},
    {"logical_not(x)", "x == 0"},
    {"log2(x)", "log(x) / log(2)"},
    {"log10(x)", "log(x) / log(10)"},
    {"dot(a, b)", "a @ b", "a.ndim > 0 and 0 < b.ndim <= 2"},
    {"outer(a, b)", "np.ravel(a)[:, None] * np.ravel(b)"},
    {"square(x)", "x * x"},
    {"pow(a, b)", "a ** b"},
    {"power(a, b)", "a ** b"},
    {"isnan(x)", "x != x"},
    {"isinf(x)", "abs(x) == inf"},
    {"isfinite(x)", "abs(x) < inf"},
    {"isclose(a, b, rtol=1e-5, atol=1e-8)", "(abs(a - b * 1.0) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)"},
    {"allclose(a, b, rtol=1e-5, atol=1e-8)", "np.all(np.isclose(a, b, rtol, atol))"},
    {"array_equal(a, b)", "a.ndim == b.ndim and np.all(equal(a.shape, b.shape)) and np.all(equal(a, b))"},
    {"floor_divide(a, b)", "where(b == 0, div(a, b), round(div(a - np.fmod(a, b), b)) - (a % b != np.fmod(a, b)))"},
    {"fmod(a, b)", "mod(a, b, fmod=True)"},
    {"ravel(x)", "reshape(x, x.size)"},
    {"flatten(x)", "np.ravel(x)"},
    {"item(x)", "reshape(x, [])"},
    {"int(x)", "cast(np.item(x), int64)"},
    {"float(x)", "cast(np.item(x), float64)"},
    {"ndim(x)", "x.ndim"},
    {"shape(x)", "x.shape"},
    {"nonzero(x)", "tuple(nonzero(x))"},
    {"where(condition)", "np.nonzero(condition)"},
    {"where(condition, x, y)", "where(condition, x, y)"},
    {"copy(x)", "x"},
    {"move(x)", "x"},
    {"astype(x, dtype)", "cast(x, dtype)"},
    {"array(x)", "cast(x, x.dtype)"},
    {"array(x, dtype)", "cast(x, dtype)"},
    {"take(x, indices)", "np.ravel(x)[indices]"},
    {"take(x, indices, axis)", "gather(x, indices, axis=axis)"},
    {"take_along_axis(x, indices, axis=-1)", "gather_elements(x, indices, axis=axis)",
     "np.all(equal(indices.shape, x.shape) | (np.arange(x.ndim) == axis % x.ndim))"},
    {"repeat(x, count)", "np.repeat(np.ravel(x), count, 0)"},
    {"repeat(x, count, axis)", "np.take(x, np.arange(x.shape[axis] * count) // max(count, 1), axis)",
     "count.ndim == 0 and count >= 0"},
    {"flip(x)", "reshape(np.ravel(x)[::-1], x.shape)"},
    {"flip(x, axis)", "np.take(x, np.arange(x.shape[axis])[::-1], axis)"},
    {"swapaxes(x, a, b)", "transpose(x, scatter_elements(np.arange(x.ndim), [a, b], [b, a] % x.ndim))"},
    {"split(x, parts, axis=0)", "split(x, np.full([parts], x.shape[axis] // parts), axis=axis)", "parts.ndim == 0"},
    {"split(x, parts, axis=0)",
     "split(x, np.diff(concat([0], np.clip(parts + (parts < 0) * x.shape[axis], 0, x.shape[axis]), [x.shape[axis]])), "
     "axis=axis)"},
    {"pad(x, pad_width, mode=constant, constant_values=0)",
     "pad(x, np.ravel(broadcast_to(pad_width, [x.ndim, 2]).T), cast(constant_values, x.dtype), mode=mode)",
     "np.all(pad_width >= 0)"},
    {"tril(x, k=0)", "where(np.arange(x.shape[-2])[:, None] + k >= np.arange(x.shape[-1]), x, np.zeros_like(x))"},
    {"triu(x, k=0)", "where(np.arange(x.shape[-2])[:, None] + k <= np.arange(x.shape[-1]), x, np.zeros_like(x))"},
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
    {"full_like(x, value)", "np.full(x.shape, value, x.dtype)"},
    {"eye(n, dtype=float32)", "cast(np.arange(n)[:, None] == np.arange(n), dtype)"},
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
  Node condition;
};

const std::vector<Function>& functions() {
  static const auto* const parsed = [] {
    auto* all = new std::vector<Function>;
    for (const auto& [head, body, condition] : definitions) {
      all->push_back({parse(head, {})[0], parse(body, {})[0], parse(condition, {})[0]});
    }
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
  std::vector<std::string> names = {"len", "tuple"};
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
  if (name == "tuple" && given.size() == 1 && as_tensor(given[0]).rank() > 0) return as_tuple(as_tensor(given[0]));
  // These three serve the definitions.
  if (name == "is_none" && given.size() == 1) return truth(given[0].is_none());
  if (name == "is_float" && given.size() == 1) return truth(is_float(as_tensor(given[0]).tensor.dtype()));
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
  bool is_bound = false;
  for (const Function& function : functions()) {
    if (function.head.word != name) continue;
    last = &function;
    Parameters parameters(scope_);
    Evaluator inner(runner_, parameters);
    is_bound = bind(function.head, arguments, parameters, inner);
    if (is_bound && inner.is_true(inner.evaluate(function.condition))) return inner.evaluate(function.body);
  }
  if (last == nullptr) return std::nullopt;
  refuse(cat({"the arguments do not fit ", last->head.text, is_bound ? ", which needs " + last->condition.text : ""}));
}

}  // namespace shapevm::expression
