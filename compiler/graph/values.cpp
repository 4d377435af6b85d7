// Constants, and the small integer tensors whose elements are dimension expressions.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/graph/graph.hpp"
#include "core/bytes.hpp"
#include "core/elements.hpp"
#include "core/files/weight_memory.hpp"
#include "core/half.hpp"
#include "ops/types/conversion.hpp"
#include "shape/node.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;
using ops::Values;

/// Constants up to this size are known by their contents, and larger ones by their address.
constexpr std::size_t small_constant = 512;
/// Arithmetic on an int64 input is tracked up to this many elements, about the longest shape. Longer is likely data.
constexpr std::int64_t longest_tracked_input = 8;
/// The most sizes or axes that a rule reads from one run-time tensor.
constexpr std::int64_t longest_values = 4096;

bool is_trackable(DType dtype) { return dtype == DType::boolean || (is_integer(dtype) && dtype != DType::uint64); }

/// Arithmetic on sizes goes little below zero, where arithmetic on a signed input's value may go anywhere.
bool is_like_size(Dim dim) { return range_of(dim).lowest > -(std::int64_t{1} << 30); }

/// Whether it stays within `dtype`, which has 32 or 64 bits, for any sizes that tensors have in practice.
bool is_moderate(DimPool& pool, Dim dim, DType dtype) {
  constexpr double int32_reach = 0x1p31;
  if (dtype == DType::int32) return std::abs(pool.estimate(dim, int32_reach * 3 / 4)) < int32_reach;
  // Sizes that meet in one expression are mostly those of one tensor, so the more there are, the smaller each is.
  const double sizes = dim.is_constant() ? 1 : static_cast<double>(symbols_of(dim).size());
  const double reach = std::max(std::pow(int32_reach, 1 / sizes), 0x1p10);
  return std::abs(pool.estimate(dim, 1)) <= int32_reach && std::abs(pool.estimate(dim, reach)) < 0x1p62 * 1.5;
}

double real_at(const Tensor& tensor, std::int64_t position) {
  switch (tensor.dtype()) {
    case DType::float16:
      return from_float16(load_at<std::uint16_t>(tensor.data(), position));
    case DType::bfloat16:
      return from_bfloat16(load_at<std::uint16_t>(tensor.data(), position));
    case DType::float32:
      return load_at<float>(tensor.data(), position);
    case DType::float64:
      return load_at<double>(tensor.data(), position);
    case DType::uint64:
      return static_cast<double>(load_at<std::uint64_t>(tensor.data(), position));
    default:
      return static_cast<double>(integer_at(tensor, position));
  }
}

/// The storage positions of a constant layout's elements, in row-major order.
std::optional<std::vector<std::int64_t>> positions_of(const Layout& layout, std::int64_t limit) {
  if (!all_constant(layout.shape)) return std::nullopt;
  const Dim count = product(layout.shape);
  if (count == 0) return std::vector<std::int64_t>();
  if (!count.is_constant() || count.value() < 0 || count.value() > limit || !all_constant(layout.strides) ||
      !layout.offset.is_constant()) {
    return std::nullopt;
  }
  std::vector<std::int64_t> positions(count.value(), layout.offset.value());
  for (std::int64_t i = 0; i < count.value(); ++i) {
    std::int64_t rest = i;
    for (std::size_t axis = layout.shape.size(); axis-- > 0; rest /= layout.shape[axis].value()) {
      positions[i] += rest % layout.shape[axis].value() * layout.strides[axis].value();
    }
  }
  return positions;
}

/// The primitive on exact integers, where the dimension algebra has it.
std::optional<Dim> symbolic(Primitive primitive, DType dtype, Dim a, Dim b, Dim c) {
  const bool logical = dtype == DType::boolean;
  switch (primitive) {
    case Primitive::cast:
      return logical ? not_equal(a, 0) : a;
    case Primitive::select:
      return select(a, b, c);
    case Primitive::add:
    case Primitive::row_sum:
      return a + b;
    case Primitive::sub:
      return a - b;
    case Primitive::mul:
    case Primitive::row_product:
      return a * b;
    case Primitive::div:
      return trunc_div(a, b);
    case Primitive::mod:
      return floor_mod(a, b);
    case Primitive::remainder:
      return select(equal(b, 0), 0, a - trunc_div(a, b) * b);
    case Primitive::min:
    case Primitive::row_min:
      return min(a, b);
    case Primitive::max:
    case Primitive::row_max:
      return max(a, b);
    case Primitive::equal:
      return equal(a, b);
    case Primitive::less:
      return less(a, b);
    case Primitive::less_equal:
      return less_equal(a, b);
    case Primitive::neg:
      return -a;
    case Primitive::abs:
      return max(a, -a);
    case Primitive::bit_and:
      return logical ? std::optional(both(a, b)) : std::nullopt;
    case Primitive::bit_or:
      return logical ? std::optional(either(a, b)) : std::nullopt;
    case Primitive::bit_xor:
      return logical ? std::optional(not_equal(a, b)) : std::nullopt;
    case Primitive::bit_not:
      return logical ? std::optional(negate(a)) : std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace

Range value_range(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  if (size_of(dtype) == 8) return {dtype == DType::uint64 ? 0 : Range().lowest};
  const std::int64_t count = std::int64_t{1} << (8 * size_of(dtype));
  return is_unsigned(dtype) ? Range{0, count - 1} : Range{-count / 2, count / 2 - 1};
}

std::optional<Dims> Graph::readable_values(Value x, std::int64_t limit) {
  const Node& node = *edge_of(x)->node;
  if (!is_trackable(x->dtype)) return std::nullopt;
  if (!node.tensor && node.values.empty() && !node.element) {
    return all_constant(x->shape) && product(x->shape) == 0 ? std::optional(Dims()) : std::nullopt;
  }
  const auto positions = positions_of(edge_of(refreshed(x))->layout, limit);
  if (!positions) return std::nullopt;
  const Tensor loan = borrow_weight(node.tensor);
  Dims elements;
  for (const std::int64_t position : *positions) {
    // On a path that a check rules out, a view may lie outside its tensor.
    const Dim stored = pool_.simplify(product(node.shape));
    if (position < 0 || (stored.is_constant() && position >= stored.value())) return std::nullopt;
    const Dim element = node.tensor    ? Dim(integer_at(node.tensor, position))
                        : node.element ? node.element(position)
                                       : node.values[position];
    if (node.element) element_symbols_.insert(static_cast<std::uint32_t>(element.node()->constant));
    elements.push_back(pool_.simplify(element));
  }
  return elements;
}

std::optional<Dims> Graph::known_values(Value x) {
  if (!options_.track_values) return std::nullopt;
  if (edge_of(x)->node->kind != Node::Kind::input) return readable_values(x, max_tracked);
  return readable_values(x, x->dtype == DType::int64 ? longest_tracked_input : 1);
}

Dims Graph::values(Value x) {
  const Node& node = *edge_of(x)->node;
  // A region that starts here has such an operand as an input or a constant, and can read it.
  const bool is_plain = (node.element || node.tensor) && edge_of(x)->view == nullptr;
  if (is_plain) {
    require(x->dtype != DType::uint64 ? 1 : 0, "sizes and axes cannot be uint64");
    const std::int64_t limit = node.tensor ? node.tensor.size() : longest_values;
    require(less_equal(product(x->shape), limit), "{} values are more than the limit of {} for a list of sizes or axes",
            {product(x->shape), limit});
    Dims sizes;
    for (const Dim size : x->shape) sizes.push_back(fixed(size));
    x = reshape(x, sizes);
  }
  std::optional<Dims> elements = readable_values(x, is_plain ? Range().highest : longest_values);
  if (!elements) throw Undecided{};
  return std::move(*elements);
}

std::optional<double> Graph::known_scalar(Value x) {
  const Layout& layout = edge_of(refreshed(x))->layout;
  const Tensor& tensor = edge_of(x)->node->tensor;
  const bool repeated = std::all_of(layout.strides.begin(), layout.strides.end(), [](Dim step) { return step == 0; });
  if (!tensor || ops::is_storage_only(x->dtype) || !repeated || !layout.offset.is_constant()) return std::nullopt;
  const std::int64_t position = layout.offset.value();
  return position >= 0 && position < tensor.size() ? std::optional(real_at(borrow_weight(tensor), position))
                                                   : std::nullopt;
}

Value Graph::constant(const Tensor& tensor) {
  const Dims shape(tensor.shape().begin(), tensor.shape().end());
  const bool small = tensor.bytes() <= small_constant;
  Key key{"constant"};
  key.add(tensor.dtype()).add(shape);
  if (small) {
    key.bytes.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  } else {
    key.add(tensor.data());
  }
  Value& value = interned_[key.bytes];
  if (value == nullptr) {
    Node& node = add_node(Node::Kind::constant, tensor.dtype(), shape);
    // The store holds on to it, since an operator may have made it and keys may name its address.
    node.tensor = store_ != nullptr ? store_->hold(key.bytes, tensor) : tensor;
    node.foldable = true;
    value = whole(node);
  }
  return value;
}

Value Graph::scalar(double value, DType dtype) {
  if (dtype == DType::string) return constant(Tensor::zeros(dtype, Tensor::Shape()));
  if (is_tiny(dtype)) return cast(scalar(value, DType::float64), dtype);
  std::uint64_t bits = 0;
  if (dtype == DType::float64) {
    bits = std::bit_cast<std::uint64_t>(value);
  } else if (is_float(dtype)) {
    const auto single = static_cast<float>(value);
    bits = dtype == DType::float32   ? std::bit_cast<std::uint32_t>(single)
           : dtype == DType::float16 ? to_float16(single)
                                     : to_bfloat16(single);
  } else if (dtype == DType::boolean) {
    bits = value != 0 ? 1 : 0;
  } else if (dtype == DType::uint64 && value >= 0x1p63) {
    bits = value >= 0x1p64 ? ~bits : static_cast<std::uint64_t>(value);
  } else if (!std::isnan(value)) {
    const auto [lowest, highest] = value_range(dtype);
    bits = value <= static_cast<double>(lowest)    ? lowest
           : value >= static_cast<double>(highest) ? highest
                                                   : static_cast<std::int64_t>(value);
  }
  return constant(Tensor::copy_of(dtype, {}, &bits));
}

Value Graph::from_dims(const Dims& elements, const Dims& shape, DType dtype) {
  if (!is_trackable(dtype)) return cast(from_dims(elements, shape), dtype);
  const Dims values = simplified(pool_, elements);
  const Dims sizes = simplified(pool_, shape);
  if (all_constant(values)) {
    Tensor tensor = Tensor::zeros(dtype, numbers_of(sizes));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::int64_t number = values[i].value();
      std::memcpy(static_cast<char*>(tensor.mutable_data()) + i * size_of(dtype), &number, size_of(dtype));
    }
    return constant(tensor);
  }
  Value& value = interned_[Key{"elements"}.add(dtype).add(sizes).add(values).bytes];
  if (value == nullptr) {
    // Slots are int64, so a kernel reads any other dtype through a cast.
    Node& node = dtype == DType::int64 ? add_node(Node::Kind::elements, dtype, sizes)
                                       : add_node(Node::Kind::map, dtype, sizes, {from_dims(values, sizes)});
    node.primitive = Primitive::cast;
    node.values = values;
    value = whole(node);
  }
  return value;
}

bool Graph::is_unverified(Dim condition) { return !options_.speculate && !evaluate(condition); }

bool Graph::is_of_sizes(Dim dim) const {
  const auto is_element = [&](std::uint32_t symbol) { return element_symbols_.contains(symbol); };
  return options_.trusts_integers || element_symbols_.empty() || std::ranges::none_of(symbols_of(dim), is_element);
}

Value Graph::if_fitting(const Dims& elements, const Dims& shape, DType dtype) {
  const auto [lowest, highest] = value_range(dtype);
  const auto holds = [&](Dim condition, Dim element) {
    condition = pool_.simplify(condition);
    if (condition.is_constant() || !may_assume(condition)) return condition == 1;
    if (is_unverified(condition)) {
      if (dtype != DType::int64 && !(dtype == DType::int32 && is_like_size(element) && is_of_sizes(element)))
        return false;
      return options_.trusts_integers || is_moderate(pool_, element, dtype);
    }
    if (evaluate(condition).value_or(options_.sampled ? 0 : 1) == 0) return false;
    if (options_.speculate) record(condition, true);
    return true;
  };
  for (const Dim element : elements) {
    if (!holds(computable(element), element)) return nullptr;
    if (dtype != DType::int64 && !holds(both(less_equal(lowest, element), less_equal(element, highest)), element)) {
      return nullptr;
    }
  }
  return from_dims(elements, shape, dtype);
}

Value Graph::tracked_map(Primitive primitive, DType dtype, const Values& args) {
  if (!is_trackable(dtype) || !all_constant(args[0]->shape)) return nullptr;
  std::vector<Dims> operands;
  for (const Value arg : args) {
    std::optional<Dims> elements = known_values(arg);
    if (!elements) return nullptr;
    operands.push_back(std::move(*elements));
  }
  const Dims padding = operands[0];
  operands.resize(3, padding);
  Dims elements;
  for (std::size_t i = 0; i < padding.size(); ++i) {
    const std::optional<Dim> element = symbolic(primitive, dtype, operands[0][i], operands[1][i], operands[2][i]);
    if (!element) return nullptr;
    // Sums and products are right modulo 2^64 even if they wrap. Anything else needs its operands' true values.
    const bool is_modular = has_trait(primitive, Trait::modular);
    for (const Dims& operand : operands) {
      if (!is_modular && is_unverified(computable(operand[i])) &&
          !(is_like_size(operand[i]) && is_of_sizes(operand[i])))
        return nullptr;
    }
    elements.push_back(*element);
  }
  return if_fitting(elements, args[0]->shape, dtype);
}

Value Graph::tracked_reduce(Primitive primitive, Value x, const Dims& shape) {
  const std::optional<Dims> operand = known_values(x);
  if (!operand || operand->empty()) return nullptr;
  const auto length = static_cast<std::size_t>(x->shape.back().value());
  Dims elements;
  for (std::size_t i = 0; i < operand->size(); ++i) {
    if (i % length == 0) {
      elements.push_back((*operand)[i]);
    } else {
      elements.back() = *symbolic(primitive, x->dtype, elements.back(), (*operand)[i], 0);
    }
  }
  return if_fitting(elements, shape, x->dtype);
}

Value Graph::tracked_assemble(const Dims& shape, const std::vector<ops::Block>& blocks) {
  const Layout stored = Layout::dense(shape);
  const auto all = is_trackable(blocks[0].value->dtype) ? positions_of(stored, max_tracked) : std::nullopt;
  if (!all) return nullptr;
  Dims elements(all->size());
  for (const ops::Block& block : blocks) {
    const std::optional<Dims> part = known_values(block.value);
    const auto positions = positions_of(placed(pool_, stored, block.value->shape, block.start), max_tracked);
    if (!part || !positions || part->size() != positions->size()) return nullptr;
    for (std::size_t i = 0; i < part->size(); ++i) elements.at((*positions)[i]) = (*part)[i];
  }
  return from_dims(elements, shape, blocks[0].value->dtype);
}

}  // namespace shapevm::compiler
