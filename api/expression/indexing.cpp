// NumPy's subscripts: integers, slices, None, `...`, masks and arrays of indices.
#include <algorithm>
#include <numeric>

#include "api/expression/evaluator.hpp"
#include "core/elements.hpp"
#include "core/text.hpp"

namespace shapevm::expression {

/// What a subscript does to one axis.
struct Evaluator::Index {
  bool is_new = false;
  Value positions;  ///< None for a slice.
  std::int64_t start = 0;
  std::int64_t stop = INT64_MAX;
  std::int64_t step = 1;
  /// A `...` that stands for no axis comes before it, and still keeps arrays of indices apart.
  bool follows_gap = false;
};

namespace {

using Kind = Node::Kind;
using Numbers = std::vector<std::int64_t>;

bool is_mask(const Value& value) { return value.tensor && value.tensor.dtype() == DType::boolean; }

std::int64_t whole_number(const Value& value) {
  if (value.tensor.is_sequence() || value.tensor.size() != 1 || !is_integer(value.tensor.dtype())) {
    refuse(cat({quote(value.label), " is not an integer"}));
  }
  return integer_at(stored_as(value.tensor, DType::int64), 0);
}

std::span<const Node> parts_of(const Node& subscript) {
  const std::span<const Node> parts = std::span(subscript.children).subspan(1);
  return parts.size() == 1 && parts[0].kind == Kind::tuple ? parts[0].children : parts;
}

}  // namespace

Value Evaluator::subscript(const Node& node) {
  const Value x = evaluate(node.children[0]);
  const std::span<const Node> parts = parts_of(node);
  if (!x.tensor && x.word && dtype_named(*x.word)) {
    Value shape{.label = node.text, .items = Values()};
    for (const Node& part : parts) shape.items->push_back(evaluate(part));
    return *call_numpy("zeros", {{shape, x}});
  }
  if (!x.holds_results && !(x.tensor && x.tensor.is_sequence())) return indexed(as_tensor(x), parts);
  if (parts.size() != 1 || parts[0].kind == Kind::slice) refuse(cat({quote(x.label), " takes one index"}));
  const std::int64_t index = whole_number(as_tensor(evaluate(parts[0])));
  if (!x.holds_results) return apply("sequence_at", {x, integer(index)});
  const std::int64_t count = std::ssize(*x.items);
  if (index < -count || index >= count) refuse(cat({"index ", index, " is out of range for ", count, " results"}));
  return (*x.items)[index < 0 ? index + count : index];
}

/// One for each axis of `x` and each new axis.
std::vector<Evaluator::Index> Evaluator::indices_for(const Value& x, std::span<const Node> parts) {
  Values values;
  std::int64_t spanned = 0;
  for (const Node& part : parts) {
    Value& value = values.emplace_back();
    if (part.kind != Kind::slice && part.kind != Kind::ellipsis && part.kind != Kind::none)
      value = as_tensor(evaluate(part));
    if (value.tensor &&
        (value.tensor.is_sequence() || (is_mask(value) ? value.rank() == 0 : !is_integer(value.tensor.dtype())))) {
      refuse(cat({quote(part.text), " is not an index"}));
    }
    // Only a tuple that is the whole subscript has an index for each axis, as in `x[np.nonzero(m)]`.
    value.is_tuple = value.is_tuple && parts.size() == 1 && !is_mask(value);
    spanned += value.is_tuple                             ? value.tensor.shape()[0]
               : is_mask(value)                           ? value.rank()
               : value.tensor || part.kind == Kind::slice ? 1
                                                          : 0;
  }
  if (std::ranges::count(parts, Kind::ellipsis, &Node::kind) > 1) refuse("a subscript takes only one '...'");
  if (spanned > x.rank()) refuse(cat({spanned, " indices are too many for ", x.tensor.dtype(), x.tensor.shape()}));

  std::vector<Index> indices;
  std::size_t axis = 0;
  std::optional<std::size_t> gap;
  const auto add = [&](Index index) {
    axis += index.is_new ? 0 : 1;
    indices.push_back(std::move(index));
  };
  const auto add_rows = [&](const Value& rows) {
    for (std::int64_t row = 0; row < rows.tensor.shape()[0]; ++row) add({false, apply("gather", {rows, integer(row)})});
  };
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Value& value = values[i];
    if (parts[i].kind == Kind::ellipsis) {
      for (std::int64_t left = x.rank() - spanned; left > 0; --left) add({});
      gap = indices.size();
    } else if (parts[i].kind == Kind::slice) {
      const auto bound = [&](std::size_t which, std::int64_t otherwise) {
        const Node& written = parts[i].children[which];
        return written.kind == Kind::none ? otherwise : whole_number(as_tensor(evaluate(written)));
      };
      const std::int64_t step = bound(2, 1);
      if (step == 0) refuse("a slice's step cannot be 0");
      add({false, {}, bound(0, step > 0 ? 0 : -1), bound(1, step > 0 ? INT64_MAX : INT64_MIN), step});
    } else if (is_mask(value)) {
      const Tensor::Shape covered = x.tensor.shape().subspan(axis, value.tensor.shape().size());
      if (!std::ranges::equal(covered, value.tensor.shape())) {
        refuse(cat({"the mask ", quote(value.label), " has the shape ", value.tensor.shape(), ", where ",
                    quote(x.label), " has ", covered}));
      }
      add_rows(apply("nonzero", {value}));
    } else if (value.is_tuple) {
      add_rows(converted(value, DType::int64));
    } else {
      add(value.tensor ? Index{false, converted(value, DType::int64)} : Index{true});
      indices.back().positions.is_literal = value.is_literal;
    }
  }
  while (axis < x.tensor.shape().size()) add({});
  if (gap && *gap < indices.size()) indices[*gap].follows_gap = true;
  return indices;
}

Value Evaluator::sliced(Value x, const std::vector<Index>& indices) {
  Numbers starts, stops, axes, steps, added;
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    const Index& index = indices[i];
    if (index.is_new) added.push_back(i);
    if (index.start == 0 && index.stop == INT64_MAX && index.step == 1) continue;
    starts.push_back(index.start);
    stops.push_back(index.stop);
    axes.push_back(i - std::ssize(added));
    steps.push_back(index.step);
  }
  if (!axes.empty())
    x = apply("strided_slice", {x, integers(starts), integers(stops), integers(axes), integers(steps)});
  return added.empty() ? x : apply("expand_dims", {x, integers(added)});
}

Value Evaluator::gathered(Value x, const std::vector<Index>& indices) {
  Numbers taken, others;
  Values positions;
  bool are_neighbours = true;
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    if (!indices[i].positions.tensor) {
      others.push_back(i);
      continue;
    }
    are_neighbours = are_neighbours && (taken.empty() || (taken.back() == i - 1 && !indices[i].follows_gap));
    taken.push_back(i);
    positions.push_back(indices[i].positions);
  }
  const auto arrays = std::ranges::count_if(positions, [](const Value& value) { return value.rank() > 0; });
  if (arrays == 0 || (arrays == 1 && are_neighbours)) {
    const std::string label = x.label;
    for (std::size_t i = taken.size(); i-- > 0; x.label = label)
      x = apply("gather", {x, positions[i]}, {{"axis", integer(taken[i])}});
    return x;
  }

  // The arrays broadcast together. Their axes come first, unless the arrays are neighbours: then they stay in place.
  Values columns = *apply("broadcast_tensors", std::move(positions)).items;
  const std::int64_t rank = columns[0].rank();
  for (Value& column : columns) column = apply("expand_dims", {column, integer(-1)});
  const Value coordinates = apply("concat", std::move(columns), {{"axis", integer(-1)}});
  Numbers order = taken;
  order.insert(order.end(), others.begin(), others.end());
  x = apply("gather_nd", {apply("transpose", {x}, {{"perm", integers(order)}}), coordinates});
  if (!are_neighbours) return x;
  order.resize(static_cast<std::size_t>(x.rank()));
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + rank, order.begin() + rank + taken[0]);
  return apply("transpose", {x}, {{"perm", integers(order)}});
}

Value Evaluator::indexed(Value x, std::span<const Node> parts) {
  const std::vector<Index> indices = indices_for(x, parts);
  const bool is_literal = x.is_literal;
  const bool is_tuple = x.is_tuple && parts.size() == 1 && parts[0].kind == Kind::slice;
  const std::string label = x.label;
  x.is_literal = false;
  x = sliced(std::move(x), indices);
  x.label = label;
  return {.tensor = gathered(std::move(x), indices).tensor, .is_literal = is_literal, .is_tuple = is_tuple};
}

Value Evaluator::with_part(const Node& subscript, Value value) {
  const Value whole = as_tensor(evaluate(subscript.children[0]));
  value = as_tensor(std::move(value));
  if (whole.tensor.is_sequence() || value.tensor.is_sequence()) refuse("a sequence can only be set as a whole");
  // Indexing the positions of the elements tells where the part lies, whatever the subscript is.
  const Value count = integer(whole.tensor.size());
  Value positions = apply("reshape", {apply("range", {integer(0), count}), integers(whole.tensor.shape())});
  positions.label = whole.label;
  positions = indexed(std::move(positions), parts_of(subscript));

  const DType dtype = whole.tensor.dtype();
  const Tensor::Shape place = positions.tensor.shape();
  Tensor::Shape given = value.tensor.shape();
  while (given.size() > place.size() && given[0] == 1) given = given.subspan(1);
  const auto fits = [](std::int64_t size, std::int64_t wanted) { return size == wanted || size == 1; };
  const bool loses_fraction = !value.is_literal && is_float(value.tensor.dtype()) && !is_float(dtype);
  if (loses_fraction || given.size() > place.size() ||
      !std::equal(given.rbegin(), given.rend(), place.rbegin(), fits)) {
    refuse(cat({"cannot put ", natural_dtype(value), value.tensor.shape(), " in the place of ", dtype, place}));
  }
  const Value shape = integers(given);
  value = is_float(dtype) ? converted(value, dtype) : Value{stored_as(value.tensor, dtype)};
  value = apply("broadcast_to", {apply("reshape", {value, shape}), integers(place)});
  const auto flat = [&](const Value& x) { return apply("reshape", {x, integer(x.tensor.size())}); };
  return apply("reshape", {apply("scatter_elements", {flat(whole), flat(positions), flat(value)}),
                           integers(whole.tensor.shape())});
}

}  // namespace shapevm::expression
