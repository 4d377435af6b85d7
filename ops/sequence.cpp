// Operators on sequences of tensors. They work on registers directly, outside any region.
// One that learns that the run has ended gives whatever it has, which the VM throws away.
#include <algorithm>

#include "core/elements.hpp"
#include "core/object.hpp"
#include "core/sequence.hpp"
#include "core/tensor_source.hpp"
#include "core/text.hpp"
#include "ops/definition/family.hpp"
#include "ops/definition/sketch.hpp"
#include "ops/kernels/loop/copy.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using Shape = std::vector<std::int64_t>;

/// An empty tensor can have a huge axis at no cost, but each part of it needs a header.
constexpr std::int64_t most_parts = std::int64_t{1} << 24;

/// What making or visiting one part costs, roughly.
constexpr std::int64_t part_cycles = 300;

[[noreturn]] void refuse(std::initializer_list<Piece> pieces) { throw Error(ErrorCode::shape, cat(pieces)); }

/// The position counted from the front. `past_end` is 1 if the place after the last item is valid too.
std::int64_t position_in(const Tensor& sequence, const Tensor& operand, std::int64_t past_end) {
  if (operand.size() != 1) refuse({"a position must have 1 element, not ", operand.size()});
  const std::int64_t length = std::ssize(sequence.items());
  const std::int64_t position = integer_at(operand, 0);
  if (position < -length || position >= length + past_end) {
    ErrorDetails details;
    details.index = BadIndex{position, {}, -length, length + past_end - 1};
    throw Error(ErrorCode::index, cat({"position ", position, " is out of range for a sequence of length ", length}),
                std::move(details));
  }
  return position < 0 ? position + length : position;
}

std::size_t axis_of(const Attributes& attrs, std::size_t axes) {
  const std::int64_t axis = attrs["axis"].integer;
  const auto rank = static_cast<std::int64_t>(axes);
  if (axis < -rank || axis >= rank) refuse({"axis ", axis, " is out of range for rank ", rank});
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

/// Copies between `whole` and its `parts`, which follow each other along `axis`.
void copy_parts(const Tensor& whole, std::size_t axis, std::span<const Tensor> parts, bool into_whole) {
  if (whole.size() == 0) return;
  std::int64_t rows = 1;
  for (const std::int64_t size : whole.shape().first(axis)) rows *= size;
  const std::int64_t whole_row = static_cast<std::int64_t>(whole.bytes()) / rows;
  auto* column = static_cast<std::byte*>(Object::of(whole)->data);
  Pace pace;
  for (const Tensor& part : parts) {
    const std::int64_t part_row = static_cast<std::int64_t>(part.bytes()) / rows;
    void* part_data = Object::of(part)->data;
    if (rows == 1) {
      copy_run(into_whole ? column : part_data, into_whole ? part_data : column, part_row);
    } else {
      CopyAxis axes[] = {{rows, into_whole ? whole_row : part_row, into_whole ? part_row : whole_row},
                         {part_row, 1, 1}};
      copy_box(into_whole ? column : part_data, into_whole ? part_data : column, axes, 2, 1);
    }
    if (!pace.spend(part_cycles + rows * (part_row + 20))) return;
    column += part_row;
  }
}

Tensor sequence_empty(std::span<Tensor>, const Attributes& attrs) {
  return make_sequence(*dtype_named(attrs["dtype"].text), {});
}

Tensor sequence_construct(std::span<Tensor> args, const Attributes&) {
  return make_sequence(args[0].dtype(), {args.begin(), args.end()});
}

/// The sequence itself if nothing else refers to it, and otherwise a copy.
Tensor own_sequence(Tensor& sequence) {
  if (Object::of(sequence)->references.load(std::memory_order_acquire) == 1) return sequence;
  return make_sequence(sequence.dtype(), {sequence.items().begin(), sequence.items().end()});
}

Tensor sequence_insert(std::span<Tensor> args, const Attributes&) {
  const std::int64_t position = args[2] ? position_in(args[0], args[2], 1) : std::ssize(args[0].items());
  Tensor result = own_sequence(args[0]);
  std::vector<Tensor>& list = mutable_items(result);
  list.insert(list.begin() + position, args[1]);
  args[0] = {};
  return result;
}

Tensor sequence_erase(std::span<Tensor> args, const Attributes&) {
  if (!args[1] && args[0].items().empty()) refuse({"cannot erase from an empty sequence"});
  const std::int64_t position = args[1] ? position_in(args[0], args[1], 0) : std::ssize(args[0].items()) - 1;
  Tensor result = own_sequence(args[0]);
  std::vector<Tensor>& list = mutable_items(result);
  list.erase(list.begin() + position);
  args[0] = {};
  return result;
}

Tensor sequence_at(std::span<Tensor> args, const Attributes&) {
  return args[0].items()[position_in(args[0], args[1], 0)];
}

Tensor sequence_length(std::span<Tensor> args, const Attributes&) {
  const std::int64_t length = std::ssize(args[0].items());
  return Tensor::copy_of(DType::int64, {}, &length);
}

Tensor join_items(std::span<Tensor> args, const Attributes& attrs, bool adds_axis) {
  const auto items = args[0].items();
  if (items.empty()) {
    if (!args[1]) refuse({"cannot join an empty sequence"});
    return args[1];
  }
  const Tensor::Shape first = items[0].shape();
  const std::size_t axis = axis_of(attrs, first.size() + (adds_axis ? 1 : 0));
  std::int64_t joined_size = 0;
  Pace pace;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!pace.spend(part_cycles)) return {};
    const Tensor::Shape shape = items[i].shape();
    bool fits = shape.size() == first.size();
    for (std::size_t j = 0; fits && j < shape.size(); ++j) fits = shape[j] == first[j] || (j == axis && !adds_axis);
    if (!fits)
      refuse({"cannot join along axis ", axis, ": item 0 has shape ", first, ", but item ", i, " has ", shape});
    if (__builtin_add_overflow(joined_size, adds_axis ? 1 : shape[axis], &joined_size)) {
      refuse({"the joined size of axis ", axis, " overflows int64"});
    }
  }
  Shape shape(first.begin(), first.end());
  if (adds_axis) shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 0);
  shape[axis] = joined_size;
  Tensor result = make_unfilled(args[0].dtype(), shape);
  copy_parts(result, axis, items, true);
  return result;
}

Tensor sequence_concat(std::span<Tensor> args, const Attributes& attrs) { return join_items(args, attrs, false); }
Tensor sequence_stack(std::span<Tensor> args, const Attributes& attrs) { return join_items(args, attrs, true); }

Shape part_sizes(const Tensor& given, std::int64_t whole) {
  Shape sizes;
  if (!given || given.shape().empty()) {
    const std::int64_t size = given ? integer_at(given, 0) : 1;
    if (size < 1) refuse({"the size of the parts must be positive, not ", size});
    if (whole / size > most_parts) {
      throw Error(ErrorCode::limit, cat({whole / size, " parts are above the limit of ", most_parts}));
    }
    sizes.assign(static_cast<std::size_t>(whole / size), size);
    if (whole % size != 0) sizes.push_back(whole % size);
    return sizes;
  }
  if (given.shape().size() != 1) refuse({"'sizes' must be a scalar or a vector, not of shape ", given.shape()});
  std::int64_t left = whole;
  for (std::int64_t i = 0; i < given.size(); ++i) {
    sizes.push_back(integer_at(given, i));
    if (sizes.back() < 0 || sizes.back() > left) {
      refuse({"part ", i, " has size ", sizes.back(), ", but ", left, " of the axis's ", whole, " are left"});
    }
    left -= sizes.back();
  }
  if (left != 0) refuse({"the sizes add up to ", whole - left, ", but the axis has ", whole});
  return sizes;
}

Tensor sequence_split(std::span<Tensor> args, const Attributes& attrs) {
  const Tensor& x = args[0];
  Shape shape(x.shape().begin(), x.shape().end());
  const std::size_t axis = axis_of(attrs, shape.size());
  const Shape sizes = part_sizes(args[1], shape[axis]);
  const bool keeps_axis = args[1] || attrs["keepdims"].flag();
  if (!keeps_axis) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  std::vector<Tensor> parts;
  parts.reserve(sizes.size());
  Pace pace;
  for (const std::int64_t size : sizes) {
    if (!pace.spend(part_cycles)) return {};
    if (keeps_axis) shape[axis] = size;
    parts.push_back(make_unfilled(x.dtype(), shape));
  }
  copy_parts(x, axis, parts, false);
  return make_sequence(x.dtype(), std::move(parts));
}

/// The sizes that both have.
std::optional<Dims> shared_sizes(std::optional<Dims> a, const std::optional<Dims>& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  for (std::size_t axis = 0; axis < a->size(); ++axis) (*a)[axis] = (*a)[axis] == (*b)[axis] ? (*b)[axis] : any_size;
  return a;
}

Sketch with_item(const Sketch& sequence, const Sketch& item) {
  if (!sequence.length) return {};
  return {sequence.length == Dim(0) ? item.shape : shared_sizes(sequence.shape, item.shape), *sequence.length + 1};
}

Sketch sketch_items(const SketchCall& call) {
  Sketch sequence{.length = 0};
  for (const std::optional<Sketch>& item : call.args) sequence = with_item(sequence, *item);
  return sequence;
}

Sketch sketch_insert(const SketchCall& call) { return with_item(*call.args[0], *call.args[1]); }

Sketch sketch_erase(const SketchCall& call) {
  const Sketch& items = *call.args[0];
  return {items.shape, items.length ? std::optional(max(*items.length - 1, 0)) : std::nullopt};
}

Sketch sketch_length(const SketchCall& call) {
  const std::optional<Dim> length = call.args[0]->length;
  return {.shape = Dims(), .values = length ? std::optional(Dims{*length}) : std::nullopt};
}

/// The call's axis, if it is one of `rank`.
std::optional<std::int64_t> sketched_axis(const SketchCall& call, std::optional<std::int64_t> rank) {
  const std::int64_t axis = call.attrs["axis"].integer;
  if (!rank || axis < -*rank || axis >= *rank) return std::nullopt;
  return axis < 0 ? axis + *rank : axis;
}

template <bool adds_axis>
Sketch sketch_joined(const SketchCall& call) {
  const Sketch& items = *call.args[0];
  const std::optional<Sketch>& if_empty = call.args[1];
  if (items.length == Dim(0) && if_empty) return {if_empty->shape};
  const std::optional<std::int64_t> axis = sketched_axis(call, items.rank(adds_axis ? 1 : 0));
  if (!axis) return {};
  Dims shape = *items.shape;
  if (adds_axis) shape.insert(shape.begin() + *axis, 1);
  if (shape[*axis] != any_size) shape[*axis] = shape[*axis] * *items.length;
  return {!if_empty || equal(*items.length, 0) == 0 ? shape : shared_sizes(shape, if_empty->shape)};
}

Sketch sketch_split(const SketchCall& call) {
  const std::optional<std::int64_t> axis = sketched_axis(call, call.args[0]->rank());
  if (!axis) return {};
  Dims shape = *call.args[0]->shape;
  const Dim length = std::exchange(shape[*axis], call.args[1] ? any_size : 1);
  if (call.args[1]) return {shape};
  if (!call.attrs["keepdims"].flag()) shape.erase(shape.begin() + *axis);
  return {shape, length};
}

RegisterType sequence_of_first(Operator::OperandTypes types, const Attributes&, std::size_t) {
  return {types[0]->dtype, ValueKind::sequence};
}

RegisterType sequence_of_attribute(Operator::OperandTypes, const Attributes& attrs, std::size_t) {
  return {*dtype_named(attrs["dtype"].text), ValueKind::sequence};
}

}  // namespace

void add_sequence_operators(std::vector<Operator>& table) {
  const auto add = [&](const char* name, std::vector<OperandSpec> operands, std::vector<AttributeSpec> attributes,
                       decltype(Operator::direct) direct, decltype(Operator::sketch) sketch,
                       decltype(Operator::result_type) result_type = {}) {
    table.push_back({.name = name,
                     .operands = std::move(operands),
                     .attributes = std::move(attributes),
                     .result_type = std::move(result_type),
                     .direct = direct,
                     .sketch = sketch});
  };
  constexpr unsigned optional = OperandSpec::optional;
  const OperandSpec sequence{"sequence", stored_dtypes, OperandSpec::sequence};
  const OperandSpec if_empty{"if_empty", stored_dtypes, optional};
  const AttributeSpec axis = integer_attribute("axis", 0);
  add("sequence_empty", {}, {dtype_attribute("float32")}, sequence_empty, sketch_items, sequence_of_attribute);
  add("sequence_construct", {{"x", stored_dtypes, OperandSpec::variadic}}, {}, sequence_construct, sketch_items,
      sequence_of_first);
  add("sequence_insert", {sequence, {"x", stored_dtypes}, index_operand("position", optional)}, {}, sequence_insert,
      sketch_insert, sequence_of_first);
  add("sequence_at", {sequence, index_operand("position")}, {}, sequence_at, same_shape);
  add("sequence_length", {sequence}, {}, sequence_length, sketch_length, gives(DType::int64));
  add("sequence_concat", {sequence, if_empty}, {axis}, sequence_concat, sketch_joined<false>);
  add("sequence_stack", {sequence, if_empty}, {axis}, sequence_stack, sketch_joined<true>);
  add("sequence_erase", {sequence, index_operand("position", optional)}, {}, sequence_erase, sketch_erase,
      sequence_of_first);
  add("sequence_split", {{"x", stored_dtypes}, index_operand("sizes", optional)},
      {axis, flag_attribute("keepdims", true)}, sequence_split, sketch_split, sequence_of_first);
}

}  // namespace shapevm::ops
