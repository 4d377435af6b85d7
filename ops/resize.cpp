// Resampling, one or two axes at a time, in the order in which they are stored.
#include <algorithm>
#include <cmath>

#include "ops/definition/family.hpp"
#include "ops/definition/storage_order.hpp"
#include "ops/kernels/window/resampling.hpp"

namespace shapevm::ops {
namespace {

/// A scale that is a whole number of these parts gives an exact size. Any other is inexact itself, so its product is
/// rounded to float32 first: 10 times the float nearest to 0.7 is then 7, not 6.
constexpr std::int64_t exact_parts = 256;
/// Nearest neighbours at a whole scale up to this are a broadcast, if that moves rows of at least `shortest_row`.
constexpr std::int64_t most_repeats = 32;
constexpr std::int64_t shortest_row = 8;

// Each in the order of its enum.
std::vector<std::string> filter_names() { return {"nearest", "linear", "cubic"}; }
std::vector<std::string> rounding_names() { return {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}; }
std::vector<std::string> mapping_names() {
  return {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
          "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"};
}

template <typename Enum>
Enum chosen(const Attribute& attribute, const std::vector<std::string>& names) {
  return static_cast<Enum>(std::find(names.begin(), names.end(), attribute.text) - names.begin());
}

struct Ratio {
  Dim output;
  Dim input;
};

/// An axis whose contents change.
struct Change {
  int index;  ///< Among the call's axes.
  int axis;   ///< In storage.
  Dim size;
};

/// The operands and attributes of one call, checked.
class Resize {
 public:
  Resize(Builder& builder, const Call& call) : builder_(builder), call_(call), x_(call.args[0]) {
    const Attribute& axes = call.attrs["axes"];
    axes_ = axes.present() ? distinct_axes(builder, {axes.integers.begin(), axes.integers.end()}, rank_of(x_))
                           : first_axes(rank_of(x_));
    scales_ = unless_empty(call.args[2]);
    const Value sizes = unless_empty(call.args[3]);
    builder.require((scales_ == nullptr) != (sizes == nullptr) || axes_.empty() ? 1 : 0,
                    "exactly one of 'scales' and 'sizes' must be given and not empty");
    how_ = {chosen<Resampling::Filter>(call.attrs["mode"], filter_names()),
            chosen<Resampling::Mapping>(call.attrs["coordinate_transformation_mode"], mapping_names()),
            chosen<Resampling::Rounding>(call.attrs["nearest_mode"], rounding_names()),
            call.attrs["cubic_coeff_a"].real,
            call.attrs["exclude_outside"].flag(),
            call.attrs["antialias"].flag(),
            scales_ != nullptr};
    if (scales_ != nullptr) scales_ = vector_of(scales_, 1, "'scales' has {} elements, but needs {}");
    if (sizes != nullptr) read_sizes(vector_of(sizes, 1, "'sizes' has {} elements, but needs {}"));
    if (crops()) {
      builder.require(call.args[1] != nullptr ? 1 : 0, "tf_crop_and_resize needs 'roi'");
      roi_ = vector_of(call.args[1], 2, "'roi' has {} elements, but needs {}");
    }
  }

  /// For each axis its new size, negative for an invalid scale, and whether its scale differs from 1.
  Value measure() {
    std::vector<Block> blocks;
    for (int i = 0; i < axis_count(); ++i) {
      const auto [size, changes] = scales_ != nullptr ? scaled_size(i) : stated_size(i);
      blocks.push_back({builder_.reshape(size, {1}), {2 * i}});
      blocks.push_back({builder_.reshape(changes, {1}), {2 * i + 1}});
    }
    return blocks.empty() ? builder_.from_dims({}, {0}) : builder_.assemble({2 * axis_count()}, blocks);
  }

  Value define() {
    const Dims measured = builder_.values(call_.args.back());
    builder_.require(measured.size() == 2 * axes_.size() ? 1 : 0, "the measured sizes do not match the axes");
    const StorageOrder order(builder_, x_);
    std::vector<Change> changed;
    for (int i = axis_count(); i-- > 0;) {
      const int axis = axes_[i];
      const Dim size = measured[2 * static_cast<std::size_t>(i)];
      const Dim changes = not_equal(measured[2 * static_cast<std::size_t>(i) + 1], 0);
      builder_.require(less_equal(0, size), "the scale of axis {} must be positive", {axis}, axis);
      builder_.require(either(less(0, x_->shape[axis]), equal(size, 0)), "cannot resize a size of {} to {}",
                       {x_->shape[axis], size}, axis);
      const bool is_spatial = axis >= 2 || rank_of(x_) <= 2 || call_.attrs["axes"].present();
      if (crops() || builder_.choose(changes, is_spatial, 1, 0) != 0)
        changed.push_back({i, order.stored_axis(axis), size});
    }
    Value x = resample(order.stored(x_), std::move(changed));
    if (x->dtype != x_->dtype && !is_float(x_->dtype)) x = builder_.map(Primitive::round, {x});
    x = as_dtype(builder_, x, x_->dtype);
    if (outside_ == nullptr) return order.logical(x);
    const Value fill = builder_.scalar(call_.attrs["extrapolation_value"].real, x->dtype);
    return order.logical(builder_.map(Primitive::select, {outside_, fill, x}));
  }

 private:
  int axis_count() const { return static_cast<int>(axes_.size()); }
  bool crops() const { return how_.mapping == Resampling::Mapping::crop; }
  Value real(Dim value) { return dim_scalar(builder_, value, DType::float64); }
  Value element(Value vector, int i) { return builder_.view(vector, {}, {i}); }

  Value unless_empty(Value operand) {
    return operand != nullptr && builder_.decide(less(0, product(operand->shape)), true) ? operand : nullptr;
  }

  Value vector_of(Value operand, int per_axis, std::string_view message) {
    const Dim wanted = per_axis * axis_count();
    builder_.require(equal(product(operand->shape), wanted), message, {product(operand->shape), wanted});
    return builder_.reshape(operand, {wanted});
  }

  void read_sizes(Value operand) {
    const Dims sizes = shape_values(builder_, operand);
    for (int i = 0; i < axis_count(); ++i) ratios_.push_back({sizes[i], x_->shape[axes_[i]]});
    const std::string& policy = call_.attrs["keep_aspect_ratio_policy"].text;
    if (policy == "stretch" || ratios_.empty()) return;
    Ratio common = ratios_[0];
    for (const Ratio& ratio : ratios_) {
      builder_.require(less(0, ratio.input), "an axis of size {} has no aspect ratio to keep", {ratio.input});
      const Dim is_smaller = less(ratio.output * common.input, common.output * ratio.input);
      const Dim wins = policy == "not_larger" ? is_smaller : negate(is_smaller);
      common = {select(wins, ratio.output, common.output), select(wins, ratio.input, common.input)};
    }
    ratios_.assign(ratios_.size(), common);
  }

  std::pair<Value, Value> stated_size(int i) {
    const auto [output, input] = ratios_[i];
    const Dim old_size = x_->shape[axes_[i]];
    const Dim size = input == old_size ? output : floor_div(old_size * output * 2 + input, input * 2);
    return {dim_scalar(builder_, size), dim_scalar(builder_, not_equal(output, input))};
  }

  std::pair<Value, Value> scaled_size(int i) {
    const Dim old_size = x_->shape[axes_[i]];
    if (const auto known = builder_.known_scalar(element(scales_, i))) {
      const double parts = *known * exact_parts;
      if (parts >= 1 && parts <= 0x1p32 && parts == std::floor(parts)) {
        const Dim size = floor_div(old_size * static_cast<std::int64_t>(parts), exact_parts);
        return {dim_scalar(builder_, size), dim_scalar(builder_, *known != 1 ? 1 : 0)};
      }
    }
    using enum Primitive;
    const Value scale = as_dtype(builder_, element(scales_, i), DType::float64);
    const Value parts = builder_.map(mul, {scale, real(exact_parts)});
    const Value is_exact = builder_.map(equal, {parts, builder_.map(floor, {parts})});
    const Value size = builder_.map(mul, {scale, real(old_size)});
    const Value rounded = builder_.cast(builder_.cast(size, DType::float32), DType::float64);
    const Value is_valid = builder_.map(less, {real(0), scale});
    const Value result = builder_.map(select, {is_valid, builder_.map(select, {is_exact, size, rounded}), real(-1)});
    const Value changes = builder_.map(bit_not, {builder_.map(equal, {scale, real(1)})});
    return {builder_.cast(result, DType::int64), builder_.cast(changes, DType::int64)};
  }

  /// The operands of the kernel that finds the taps: the scale as a fraction, and the ends of the region.
  Values geometry(int i) {
    Values values{scales_ != nullptr ? element(scales_, i) : real(ratios_[i].output),
                  real(scales_ != nullptr ? 1 : ratios_[i].input), crops() ? element(roi_, i) : real(0),
                  crops() ? element(roi_, i + axis_count()) : real(1)};
    for (Value& value : values) value = builder_.dense(as_dtype(builder_, value, DType::float64));
    return values;
  }

  bool is_nearest() const { return how_.filter == Resampling::Filter::nearest; }

  /// How often each element appears, if the change is known to just repeat them. Otherwise 0.
  std::int64_t repeats(const Change& change) {
    using Mapping = Resampling::Mapping;
    using Rounding = Resampling::Rounding;
    const bool is_centered = (how_.mapping == Mapping::half_pixel || how_.mapping == Mapping::pytorch_half_pixel) &&
                             (how_.rounding == Rounding::half_down || how_.rounding == Rounding::half_up);
    const bool floors = how_.mapping == Mapping::asymmetric && how_.rounding == Rounding::floor;
    if (!is_nearest() || !(is_centered || floors)) return 0;
    const auto scale = scales_ != nullptr ? builder_.known_scalar(element(scales_, change.index)) : std::nullopt;
    for (std::int64_t count = 2; count <= most_repeats; ++count) {
      const bool is_scale = scales_ != nullptr ? scale == static_cast<double>(count)
                                               : ratios_[change.index].output == ratios_[change.index].input * count;
      if (is_scale) return count;
    }
    return 0;
  }

  /// As a view, which the loop that reads it takes in. Null unless every change repeats whole rows.
  Value repeat_rows(Value x, const std::vector<Change>& changes) {
    std::vector<ViewAxis> axes;
    for (int axis = 0; axis < rank_of(x); ++axis) axes.push_back({x->shape[axis], axis});
    Dims shape = x->shape;
    for (const Change& change : changes) {
      const std::int64_t count = repeats(change);
      if (count == 0 || change.axis + 1 == rank_of(x) || range_of(x->shape.back()).lowest < shortest_row)
        return nullptr;
      axes.insert(axes.begin() + change.axis + 1, {count});
      shape[change.axis] = shape[change.axis] * count;
    }
    return builder_.reshape(builder_.view(x, axes), shape);
  }

  /// The positions and the weights of each output's taps.
  Values find_taps(Value x, const Change& change) {
    const Dim old_size = x->shape[change.axis];
    const Dim size = change.size;
    Dim taps = is_nearest() ? 1 : how_.filter == Resampling::Filter::linear ? 2 : 4;
    // Sizes are rounded by less than a half, so this is at least the inverse of the scale.
    if (how_.antialias && !is_nearest()) taps = taps * max(ceil_div(old_size * 2, max(size * 2 - 1, 1)), 1);
    const auto plan_taps = [how = how_, old_size](const KernelRequest& request) {
      return plan_resampling_taps(request, how, old_size);
    };
    Values table =
        builder_.kernel({geometry(change.index),
                         {{DType::int64, {size, taps}}, {DType::float64, {size, taps}}, {DType::boolean, {size}}},
                         plan_taps});
    if (crops()) {
      const Value outside = along_axis(builder_, table[2], change.axis, rank_of(x));
      outside_ = outside_ != nullptr ? builder_.map(Primitive::bit_or, {outside_, outside}) : outside;
    }
    return table;
  }

  static DType working_dtype(DType dtype) {
    return size_of(dtype) <= 2 || dtype == DType::float32 ? DType::float32 : DType::float64;
  }

  Value resample_axis(Value x, const Change& change) {
    const Values table = find_taps(x, change);
    if (is_nearest()) return take(builder_, x, drop_axes(builder_, table[0], {1}), change.axis);
    const DType dtype = working_dtype(x->dtype);
    Dims shape = x->shape;
    shape[change.axis] = change.size;
    return run_kernel(builder_, {builder_.dense(as_dtype(builder_, x, dtype)), table[0], table[1]}, {dtype, shape},
                      [axis = change.axis](const KernelRequest& request) { return plan_interpolation(request, axis); });
  }

  Value resample_plane(Value x, const Change& outer, const Change& inner) {
    const Values down = find_taps(x, outer);
    const Values across = find_taps(x, inner);
    Dims shape = x->shape;
    shape[outer.axis] = outer.size;
    shape[inner.axis] = inner.size;
    if (x->dtype != DType::uint8) x = as_dtype(builder_, x, DType::float32);
    return run_kernel(
        builder_, {builder_.dense(x), down[0], down[1], across[0], across[1]}, {DType::float32, shape},
        [axis = outer.axis](const KernelRequest& request) { return plan_plane_resampling(request, axis); });
  }

  /// The last axis goes first, since the others then move whole rows.
  Value resample(Value x, std::vector<Change> changes) {
    std::sort(changes.begin(), changes.end(), [](const Change& a, const Change& b) { return a.axis > b.axis; });
    if (const Value repeated = repeat_rows(x, changes)) return repeated;
    for (std::size_t i = 0; i < changes.size(); ++i) {
      const bool takes_floats = is_nearest() ? x->dtype == DType::float32 || x->dtype == DType::uint8
                                             : working_dtype(x->dtype) == DType::float32;
      if (takes_floats && i + 1 < changes.size() && changes[i + 1].axis + 1 == changes[i].axis) {
        x = resample_plane(x, changes[i + 1], changes[i]);
        ++i;
      } else {
        x = resample_axis(x, changes[i]);
      }
    }
    return x;
  }

  Builder& builder_;
  const Call& call_;
  Value x_;
  Value scales_ = nullptr;
  Value roi_ = nullptr;
  Value outside_ = nullptr;  ///< Where the result takes the extrapolation value.
  std::vector<int> axes_;
  std::vector<Ratio> ratios_;  ///< If sizes are given.
  Resampling how_;
};

}  // namespace

void add_resize_operators(std::vector<Operator>& table) {
  constexpr unsigned flags = OperandSpec::optional | OperandSpec::independent;
  table.push_back({
      .name = "resize",
      .operands = {{"x"}, {"roi", floats, flags}, {"scales", floats, flags}, index_operand("sizes", flags)},
      .attributes = {choice_attribute("mode", filter_names()),
                     choice_attribute("coordinate_transformation_mode", mapping_names()),
                     choice_attribute("nearest_mode", rounding_names()),
                     {"cubic_coeff_a", Attribute::Kind::real, -0.75},
                     flag_attribute("exclude_outside"),
                     {"extrapolation_value", Attribute::Kind::real, 0.0},
                     flag_attribute("antialias"),
                     choice_attribute("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
                     {"axes", Attribute::Kind::integers}},
      .define = [](Builder& builder, const Call& call) { return Values{Resize(builder, call).define()}; },
      .measure = [](Builder& builder, const Call& call) { return Resize(builder, call).measure(); },
  });
}

}  // namespace shapevm::ops
