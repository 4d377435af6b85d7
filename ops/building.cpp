// Operators that build a larger tensor: concat, tile, pad and range.
#include <algorithm>

#include "ops/definition/family.hpp"
#include "ops/definition/sketch.hpp"
#include "ops/kernels/index/scans.hpp"

namespace shapevm::ops {
namespace {

/// Progressions up to this length stay in the shape function.
constexpr std::int64_t short_progression = 16;

Dim is_empty(Value x) {
  Dim empty = 0;
  for (const Dim size : x->shape) empty = either(empty, equal(size, 0));
  return empty;
}

/// `parts` with each empty one given the rank and the other sizes of those that have elements, and no length.
Values conform_empty_parts(Builder& builder, Values parts, std::int64_t given_axis) {
  const auto by_rank = [](Value a, Value b) { return rank_of(a) < rank_of(b); };
  const auto [lowest, highest] = std::minmax_element(parts.begin(), parts.end(), by_rank);
  if (const Value deepest = *highest; by_rank(*lowest, deepest)) {
    std::erase_if(parts, [&](Value x) { return builder.decide(is_empty(x), by_rank(x, deepest)); });
    if (parts.empty()) return {deepest};
    if (!std::ranges::all_of(parts, [&](Value x) { return rank_of(x) == rank_of(parts[0]); })) return parts;
  }
  const int rank = rank_of(parts[0]), axis = builder.axis(given_axis, rank);
  const auto fits = [&](Value x, const Dims& shape) {
    Dim all = 1;
    for (int i = 0; i < rank; ++i) all = i == axis ? all : both(all, equal(x->shape[i], shape[i]));
    return all;
  };
  Dim agree = 1, any_is_empty = 0;
  for (const Value part : parts) agree = both(agree, fits(part, parts[0]->shape));
  if (agree == 1) return parts;
  for (const Value part : parts) any_is_empty = either(any_is_empty, is_empty(part));
  const Dim is_plain = builder.choose(either(agree, negate(any_is_empty)), true, 1, 0);
  if (is_plain == 1) return parts;

  // Where the sizes are still open, only a part of no length is expected, so that the joined length stays a plain sum.
  const auto is_void = [&](Value x) {
    return is_plain == 0 || is_empty(x) == 1 ? is_empty(x) : equal(x->shape[axis], 0);
  };
  Dims shape = parts.back()->shape;
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    for (int i = 0; i < rank; ++i) shape[i] = select(is_void(*part), shape[i], (*part)->shape[i]);
  }
  for (Value& part : parts) {
    std::vector<ViewAxis> axes;
    for (int i = 0; i < rank; ++i) {
      axes.push_back({&part == parts.data() ? shape[i] : select(is_void(part), shape[i], part->shape[i]), i});
    }
    const Dim length = part->shape[axis], is_skipped = both(is_void(part), negate(fits(part, shape)));
    axes[axis].size = is_void(part) == equal(length, 0) ? length : select(is_skipped, 0, length);
    part = builder.view(part, axes);
  }
  return parts;
}

Values define_concat(Builder& builder, const Call& given) {
  Call call = given;
  if (call.attrs["skip_empty"].flag()) call.args = conform_empty_parts(builder, call.args, call.attrs["axis"].integer);
  const int rank = rank_of(call.args[0]);
  const int axis = builder.axis(call.attrs["axis"].integer, rank);
  if (call.args.size() == 1) return call.args;
  Dims shape = call.args[0]->shape;
  Dims start(rank);
  std::vector<Block> blocks;
  for (const Value part : call.args) {
    builder.require(equal(rank_of(part), rank), "cannot concatenate rank {} with rank {}", {rank, rank_of(part)});
    for (int i = 0; i < rank; ++i) {
      if (i == axis) continue;
      const Dim wanted = call.args[0]->shape[i];
      builder.require(equal(wanted, part->shape[i]), "cannot concatenate along axis {}: axis {} is {} against {}",
                      {axis, i, wanted, part->shape[i]}, i);
      if (part->shape[i].is_constant()) shape[i] = part->shape[i];
    }
    blocks.push_back({part, start});
    start[axis] = start[axis] + part->shape[axis];
  }
  shape[axis] = start[axis];
  return {builder.assemble(shape, blocks)};
}

Values define_tile(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Dims reps = vector_values(builder, call.args[1]);
  const int rep_count = static_cast<int>(reps.size());
  const int rank = std::max(rank_of(x), rep_count);
  std::vector<ViewAxis> axes;
  Dims shape;
  for (int i = 0; i < rank; ++i) {
    const int source = i - (rank - rank_of(x));
    const Dim size = source >= 0 ? x->shape[source] : 1;
    const Dim rep = i >= rank - rep_count ? reps[i - (rank - rep_count)] : 1;
    builder.require(less_equal(0, rep), "cannot repeat axis {} a negative number of times: {}", {i, rep}, i);
    shape.push_back(size * rep);
    builder.require(computable(shape.back()), "a size of {} repeated {} times overflows int64", {size, rep}, i);
    if (rep != 1) axes.push_back({rep});
    if (size != 1) axes.push_back({size, source});
  }
  return {builder.reshape(builder.view(x, axes), shape)};
}

struct Padding {
  int axis;
  Dim before;
  Dim after;
};

Value pad_with_value(Builder& builder, Value x, Value value, const std::vector<Padding>& paddings) {
  Dims shape = x->shape;
  Dims start(shape.size());
  for (const Padding& padding : paddings) {
    shape[padding.axis] = shape[padding.axis] + padding.before + padding.after;
    start[padding.axis] = padding.before;
  }
  std::vector<Block> blocks{{x, start}};
  const auto add_border = [&](int axis, Dim first, Dim size) {
    if (size == 0) return;
    Dims border = shape;
    Dims corner(shape.size());
    border[axis] = size;
    corner[axis] = first;
    blocks.push_back({builder.broadcast_to(value, border), corner});
  };
  for (const Padding& padding : paddings) {
    add_border(padding.axis, 0, padding.before);
    add_border(padding.axis, shape[padding.axis] - padding.after, padding.after);
  }
  return builder.assemble(shape, blocks);
}

/// For borders that are each one slice of `x`.
Value pad_with_slices(Builder& builder, Value x, const Padding& padding, const std::string& mode) {
  const auto [axis, before, after] = padding;
  const Dim size = x->shape[axis];
  Dims shape = x->shape;
  shape[axis] = 0;
  std::vector<Block> blocks;
  const auto append = [&, along = axis](Dim first, Dim count, Dim step) {
    if (count == 0) return;
    blocks.push_back({builder.slice(x, along, first, count, step), Dims(shape.size())});
    blocks.back().start[along] = shape[along];
    shape[along] = shape[along] + count;
  };
  const Dim step = mode == "edge" ? 0 : mode == "wrap" ? 1 : -1;
  append(mode == "edge" ? 0 : mode == "wrap" ? size - before : before, before, step);
  append(0, size, 1);
  append(mode == "wrap" ? 0 : max(size - (mode == "edge" ? 1 : 2), 0), after, step);
  return blocks.empty() ? x : builder.assemble(shape, blocks);
}

Value pad_from_data(Builder& builder, Value x, const Padding& padding, const std::string& mode) {
  const Dim size = x->shape[padding.axis];
  const Dim added = padding.before + padding.after;
  builder.require(either(less(0, size), equal(added, 0)), "cannot pad axis {} from its own elements: its size is {}",
                  {padding.axis, size}, padding.axis);
  if (mode == "edge" || assumed(builder, less(max(padding.before, padding.after), size))) {
    return pad_with_slices(builder, x, padding, mode);
  }
  const Value period = dim_scalar(builder, max(mode == "wrap" ? size : size * 2 - 2, 1));
  Value indices = builder.map(Primitive::mod, {progression(builder, size + added, -padding.before), period});
  if (mode == "reflect")
    indices = builder.map(Primitive::min, {indices, builder.map(Primitive::sub, {period, indices})});
  return take(builder, x, indices, padding.axis);
}

Values define_pad(Builder& builder, const Call& call) {
  Value x = call.args[0];
  const Dims pads = vector_values(builder, call.args[1]);
  const Value value = call.args[2] != nullptr ? as_scalar(builder, call.args[2]) : builder.scalar(0, x->dtype);
  const std::vector<int> axes = call.args[3] != nullptr
                                    ? distinct_axes(builder, vector_values(builder, call.args[3]), rank_of(x))
                                    : first_axes(rank_of(x));
  builder.require(pads.size() == 2 * axes.size() ? 1 : 0, "'pads' needs two elements for each of {} axes, but has {}",
                  {static_cast<int>(axes.size()), static_cast<int>(pads.size())});

  const std::string& mode = call.attrs["mode"].text;
  std::vector<Padding> paddings;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim size = x->shape[axes[i]];
    const Dim before = pads[i];
    const Dim after = pads[i + axes.size()];
    constexpr std::string_view too_much = "pads of {} and {} crop more than the axis's size of {}";
    Dim kept = size + min(before, 0) + min(after, 0);
    Dim first = -min(before, 0);
    Padding padding{axes[i], max(before, 0), max(after, 0)};
    if (mode != "constant" || assumed(builder, less_equal(0, kept))) {
      builder.require(less_equal(0, kept), too_much, {before, after, size}, axes[i]);
    } else {  // The crop at one end may reach into the padding at the other.
      const Dim total = size + before + after;
      builder.require(less_equal(0, total), too_much, {before, after, size}, axes[i]);
      kept = max(kept, 0);
      first = min(first, size);
      padding.before = min(padding.before, total);
      padding.after = total - kept - padding.before;
    }
    if (kept != size) x = builder.slice(x, axes[i], first, kept);
    if (padding.before != 0 || padding.after != 0) paddings.push_back(padding);
  }

  if (mode == "constant") return {paddings.empty() ? x : pad_with_value(builder, x, value, paddings)};
  for (const Padding& padding : paddings) x = pad_from_data(builder, x, padding, mode);
  return {x};
}

struct RangeOperands {
  Value start;
  Value limit;
  Value step;

  RangeOperands(Builder& builder, const Call& call)
      : start(as_scalar(builder, call.args[0])),
        limit(as_scalar(builder, call.args[1])),
        step(call.args[2] != nullptr ? as_scalar(builder, call.args[2]) : builder.scalar(1, start->dtype)) {}

  /// Whether a shape function can read them.
  bool are_dims() const { return (only(start->dtype) & index_dtypes) != 0; }
};

/// ceil((limit - start) / step), at least 0.
Dim integer_range_length(Dim start, Dim limit, Dim step) {
  if (step.is_constant() && step.value() > 0 && range_of(start).lowest >= 0) {
    return ceil_div(max(max(limit, 0) - start, 0), step);
  }
  limit = select(less(0, step), max(limit, start), min(limit, start));
  // The difference of the ends may overflow where the length does not, so each is divided by itself. Division by -1
  // may overflow too, and gives the same magnitude as by 1.
  const Dim divisor = select(equal(step, -1), 1, step);
  const Dim excess = floor_mod(limit, divisor) - floor_mod(start, divisor);
  const Dim rounding = select(less(0, divisor), less(0, excess), less(excess, 0));
  const Dim length = floor_div(limit, divisor) - floor_div(start, divisor) + rounding;
  return max(length, -length);
}

/// The length, or a negative number if there is none.
Value measure_range(Builder& builder, const Call& call) {
  const RangeOperands range(builder, call);
  if (range.are_dims()) {
    const Dim step = builder.values(range.step)[0];
    builder.require(not_equal(step, 0), "the step of a range cannot be {}", {step});
    const Dim start = builder.values(range.start)[0];
    const Dim limit = builder.values(range.limit)[0];
    const Dim length = integer_range_length(start, limit, step);
    builder.require(computable(length), "the length of the range from {} to {} overflows int64", {start, limit});
    return dim_scalar(builder, length);
  }

  using enum Primitive;
  const DType dtype = is_float(range.start->dtype) ? DType::float64 : DType::uint64;
  const Value start = as_dtype(builder, range.start, dtype);
  const Value limit = as_dtype(builder, range.limit, dtype);
  const Value step = as_dtype(builder, range.step, dtype);
  const Value zero = builder.scalar(0, dtype);
  Value is_invalid = builder.map(equal, {step, zero});
  Value length = nullptr;
  if (is_float(dtype)) {
    length = builder.map(max, {builder.map(ceil, {builder.map(div, {builder.map(sub, {limit, start}), step})}), zero});
    is_invalid = builder.map(bit_or, {is_invalid, builder.map(is_nan, {length})});
  } else {
    const Value span = builder.map(sub, {builder.map(max, {limit, start}), start});
    const Value has_rest = builder.map(less, {zero, builder.map(mod, {span, step})});
    length = builder.map(add, {builder.map(div, {span, step}), builder.cast(has_rest, dtype)});
  }
  return builder.map(select, {is_invalid, dim_scalar(builder, -1), builder.cast(length, DType::int64)});
}

Values define_range(Builder& builder, const Call& call) {
  const RangeOperands range(builder, call);
  const DType dtype = range.start->dtype;
  const Dim length = scalar_value(builder, call.args.back());
  builder.require(less_equal(0, length), "the range has no length: its step is 0, or an operand is NaN or too large");
  if (range.are_dims()) {
    const Dim start = builder.values(range.start)[0];
    return {as_dtype(builder, progression(builder, length, start, builder.values(range.step)[0]), dtype)};
  }
  const DType wide = is_float(dtype) ? DType::float64 : dtype;
  const Value counts = builder.cast(progression(builder, length), wide);
  const Value offsets = builder.map(Primitive::mul, {counts, as_dtype(builder, range.step, wide)});
  return {as_dtype(builder, builder.map(Primitive::add, {offsets, as_dtype(builder, range.start, wide)}), dtype)};
}

}  // namespace

Value progression(Builder& builder, Dim count, Dim start, Dim step) {
  // With a large or unknown step, a product could overflow although the element does not.
  const bool has_small_step = step.is_constant() && step.value() == static_cast<std::int32_t>(step.value());
  if (count.is_constant() && count.value() <= short_progression && has_small_step) {
    Dims elements;
    for (std::int64_t i = 0; i < count.value(); ++i) elements.push_back(start + step * i);
    return builder.from_dims(elements, {count});
  }
  return run_kernel(builder, {}, {DType::int64, {count}},
                    [=](const KernelRequest& request) { return plan_progression(request, start, step); });
}

void add_building_operators(std::vector<Operator>& table) {
  constexpr unsigned optional = OperandSpec::optional;
  table.push_back({"concat",
                   {{"x", stored_dtypes, OperandSpec::variadic}},
                   {integer_attribute("axis", 0), flag_attribute("skip_empty")},
                   define_concat});
  table.push_back({"tile", {{"x", stored_dtypes}, index_operand("reps")}, {}, define_tile});
  table.push_back({"pad",
                   {{"x", stored_dtypes},
                    index_operand("pads"),
                    {"value", stored_dtypes, optional},
                    index_operand("axes", optional)},
                   {choice_attribute("mode", {"constant", "edge", "reflect", "wrap"})},
                   define_pad});
  table.back().sketch = same_rank;
  table.push_back({.name = "range",
                   .operands = {{"start", numbers}, {"limit", numbers}, {"step", numbers, optional}},
                   .define = define_range,
                   .measure = measure_range});
}

}  // namespace shapevm::ops
