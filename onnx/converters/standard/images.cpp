// The operators on images that sample, fold or pool in ways of their own.
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

Value spatial_sizes(Value x) { return slice(shape_of(x), 0, 2, to_end); }
Value image_count(Value x) { return extent_of(x, 0); }
Value count_of(Value sizes) { return emit("reduce_prod", {sizes}, {{"keepdims", true}}); }

/// [count, axes]: the indices of each element of a tensor of these sizes, in row-major order.
Value all_indices(Value sizes) {
  return transpose(emit("nonzero", {emit("broadcast_to", {sizes.code->scalar(1, DType::boolean), sizes})}), {1, 0});
}

/// How a window moves, as vectors with one entry for each of `sizes`.
struct Window {
  Value strides, dilations, before, after;

  Window(const Use& use, Value sizes) {
    const auto list = [&](const char* name, std::int64_t least, Value like) {
      const Integers& given = use.integers(name);
      if (given.empty())
        return emit("broadcast_like", {use.code.scalar(static_cast<double>(least), DType::int64), like});
      for (const std::int64_t entry : given) {
        if (entry < least || entry > std::numeric_limits<std::int32_t>::max()) {
          refuse(std::string("attribute '") + name + "' is out of range");
        }
      }
      const Value vector = use.code.add_constant(Tensor::copy_of(DType::int64, {std::ssize(given)}, given.data()));
      require(equal(emit("size", {like}), std::ssize(given)), "strides, dilations or pads are for another rank");
      return vector;
    };
    strides = list("strides", 1, sizes);
    dilations = list("dilations", 1, sizes);
    const Values pads = emit_many("split", {list("pads", 0, concat({sizes, sizes}))}, 2);
    before = pads[0];
    after = pads[1];
  }

  /// How many places a window of `taps` has in an image.
  Value places(Value sizes, Value taps) const {
    const Value room = sizes + before + after - ((taps - 1) * dilations + 1);
    require(emit("greater_equal", {room, 0}), "the window is larger than the padded image");
    return room / strides + 1;
  }

  /// [places, taps, axes]: where each tap lies in the padded image.
  Value reach(Value places, Value taps) const {
    return expand_dims(all_indices(places) * strides, 1) + all_indices(taps) * dilations;
  }
};

Results grid_sample(const Use& use) {
  const Value x = use.input(0), grid = use.input(1);
  std::string_view mode = use.opset < 20 ? use.choice("mode", {"bilinear", "nearest", "bicubic"})
                                         : use.choice("mode", {"linear", "nearest", "cubic"});
  if (mode.starts_with("bi")) mode.remove_prefix(2);
  require(equal(rank_of(grid), rank_of(x)), "GridSample needs a grid with the rank of its input");
  return cast(emit("grid_sample", {is_float(x.dtype()) ? x : cast(x, DType::float64), grid},
                   {{"mode", std::string(mode)},
                    {"padding_mode", use.forward("padding_mode")},
                    {"coordinates", use.flag("align_corners") ? "align_corners" : "half_pixel"}}),
              x.dtype());
}

Results affine_grid(const Use& use) {
  const Value theta = use.input(0), size = use.input(1), sizes = slice(size, 0, 2, to_end);
  const Value doubled = cast(reverse(all_indices(sizes), 1), theta.dtype()) * 2;
  const Value spans = cast(reverse(sizes, 0), theta.dtype());
  const Value base = (use.flag("align_corners") ? doubled / emit("max", {spans - 1, 1}) : (doubled + 1) / spans) - 1;
  const Value points = emit("matmul", {base, slice(theta, 2, 0, -1)}, {{"transpose_b", true}});
  return reshape(points + expand_dims(take(theta, -1, 2), 1), concat({slice(size, 0, 0, 1), sizes, shape_of(sizes)}));
}

Results roi_align(const Use& use) {
  const bool is_shifted = use.opset >= 16 && use.choice("coordinate_transformation_mode",
                                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return emit_on_inputs(use, {{"mode", use.choice("mode", {"avg", "max"}) == "avg" ? "average" : "max"},
                              {"height", use.forward("output_height")},
                              {"width", use.forward("output_width")},
                              {"samples", use.forward("sampling_ratio")},
                              {"scale", use.forward("spatial_scale")},
                              {"half_pixel", is_shifted}});
}

Results max_roi_pool(const Use& use) {
  const Integers& shape = use.integers("pooled_shape");
  if (shape.size() != 2) refuse("attribute 'pooled_shape' must hold a height and a width");
  const Value regions = use.input(1);
  return emit(
      "roi_pool", {use.input(0), slice(regions, 1, 1, to_end), cast(take(regions, 0, 1), DType::int64)},
      {{"mode", "max_of_pixels"}, {"height", shape[0]}, {"width", shape[1]}, {"scale", use.forward("spatial_scale")}});
}

Integers group_count(const Use& use, const char* name, Value channels) {
  const std::int64_t count = use.integer(name, 1);
  if (count < 1) refuse("a count of groups must be positive");
  require(equal(emit("mod", {channels, count}), 0), "the groups do not divide the channels");
  return {count};
}

/// Samples each tap of each window, with the channels last, and multiplies those rows by the weights.
Results deform_conv(const Use& use) {
  const Value x = use.input(0), weights = use.input(1), offsets = use.input(2), mask = use.optional_input(4);
  const Value batch = image_count(x), channels = extent_of(x, 1), filters = extent_of(weights, 0);
  const Integers groups = group_count(use, "group", channels), shifts = group_count(use, "offset_group", channels);
  const Value sizes = spatial_sizes(x), kernel = spatial_sizes(weights), axes = shape_of(sizes);
  const Window window(use, sizes);
  const Value places = window.places(sizes, kernel), place_count = count_of(places), taps = count_of(kernel);
  if (use.find("kernel_shape") != nullptr) {
    require(equal(kernel, use.integers("kernel_shape")), "attribute 'kernel_shape' differs from the weights");
  }
  require(equal(shape_of(offsets), concat({batch, taps * shifts * axes, places})), "the offsets have the wrong shape");
  if (mask) require(equal(shape_of(mask), concat({batch, taps * shifts, places})), "the mask has the wrong shape");

  const Value images = batch * shifts, shifted = channels / shifts, depth = channels / groups, width = filters / groups;
  const Value moves = transpose(reshape(offsets, concat({images, taps, axes, place_count})), {0, 3, 1, 2});
  const Value grid = reverse(moves + cast(window.reach(places, kernel) - window.before, x.dtype()), 3);
  const Value factors = mask ? transpose(reshape(mask, concat({images, taps, place_count})), {0, 2, 1}) : mask;
  const Value samples =
      emit("grid_sample", {reshape(x, concat({images, shifted, sizes})), grid, factors}, {{"coordinates", "pixels"}});

  Value rows = reshape(transpose(samples, {0, 2, 3, 1}), concat({batch, shifts, place_count, taps, shifted}));
  rows = reshape(transpose(rows, {0, 2, 3, 1, 4}), concat({batch, place_count, taps, groups, depth}));
  rows = reshape(transpose(rows, {0, 3, 1, 2, 4}), concat({batch, groups, place_count, taps * depth}));
  const Value by_tap = transpose(reshape(weights, concat({groups, width, depth, taps})), {0, 3, 2, 1});
  Value y = emit("matmul", {rows, reshape(by_tap, concat({groups, taps * depth, width}))});
  if (use.optional_input(3)) y = y + reshape(use.input(3), concat({groups, Integers{1}, width}));
  return reshape(transpose(y, {0, 1, 3, 2}), concat({batch, filters, places}));
}

Results col2im(const Use& use) {
  const Value x = use.input(0), sizes = use.input(1), block = use.input(2);
  require(less(0, block), "the sizes of a block must be positive");
  const Window window(use, sizes);
  const Value places = window.places(sizes, block), padded = sizes + window.before + window.after;
  const Value channels = extent_of(x, 1) / count_of(block), planes = image_count(x) * channels;
  require(equal(extent_of(x, 2), count_of(places)), "the number of blocks does not fit the image");
  const Value steps = emit("cumprod", {padded, 0}, {{"exclusive", true}, {"reverse", true}});
  const Value targets = transpose(emit("reduce_sum", {window.reach(places, block) * steps, -1}), {1, 0});
  const Value columns = reshape(x, concat({planes, count_of(block), count_of(places)}));
  // Each target takes a whole row of planes.
  const Value zeros = emit("broadcast_to", {use.code.scalar(0, x.dtype()), concat({count_of(padded), planes})});
  const Value sums =
      emit("scatter_nd", {zeros, expand_dims(targets, 2), transpose(columns, {1, 2, 0})}, {{"reduction", "add"}});
  const Value image = reshape(transpose(sums, {1, 0}), concat({image_count(x), channels, padded}));
  return emit("strided_slice", {image, window.before, window.before + sizes, axes_from(image, 2)});
}

Results center_crop_pad(const Use& use) {
  const Value x = use.input(0);
  const Argument axes = use.integers("axes").empty() ? Argument(axes_from(x, 0)) : use.integers("axes");
  const Value added = cast(use.input(1), DType::int64) - take(shape_of(x), axes), before = added / 2;
  return emit("pad", {x, concat({before, added - before}), Value(), axes});
}

Results max_unpool(const Use& use) {
  const Value x = use.input(0), indices = use.input(1);
  Value shape = use.optional_input(2);
  if (!shape) {
    const Window window(use, spatial_sizes(x));
    const Value spans = (spatial_sizes(x) - 1) * window.strides + use.attribute("kernel_shape").integers;
    shape = concat({slice(shape_of(x), 0, 0, 2), spans - window.before - window.after});
  }
  require(equal(shape_of(indices), shape_of(x)), "the indices must have the shape of the input");
  const Integers flat{-1};
  const Value zeros = emit("broadcast_to", {use.code.scalar(0, x.dtype()), shape});
  return reshape(emit("scatter_elements", {reshape(zeros, flat), reshape(indices, flat), reshape(x, flat)}), shape);
}

double norm_power(const Use& use) {
  if (use.integer("p", 2) < 1) refuse("attribute 'p' must be positive");
  return static_cast<double>(use.integer("p", 2));
}

Results lp_pool(const Use& use) {
  const double power = norm_power(use);
  const Value x = use.input(0);
  // Powers beyond the square soon leave the range of float32.
  const Value powers = emit("pow", {emit("abs", {power > 2 ? cast(x, DType::float64) : x}), power});
  const auto same = [&](const char* name) { return Setting{name, use.forward(name)}; };
  const auto average = [&](Value of, Attribute pads, bool rounds_up) {
    return emit("average_pool", {of},
                {same("kernel_shape"),
                 same("strides"),
                 same("dilations"),
                 same("auto_pad"),
                 {"pads", std::move(pads)},
                 {"ceil_mode", rounds_up ? 1 : 0},
                 {"count_include_pad", 1}});
  };
  const Integers &kernel = use.attribute("kernel_shape").integers, &strides = use.integers("strides");
  Value means;
  if (use.flag("ceil_mode") && strides.size() == kernel.size() && use.text("auto_pad", "NOTSET") == "NOTSET") {
    // A window that hangs over the end would be averaged over fewer taps, so the image grows to hold it.
    const Value places = spatial_sizes(average(powers, use.forward("pads"), true));
    const Value zeros = places * 0;
    const Value grown = emit("pad", {powers, concat({zeros, zeros + strides}), Value(), axes_from(x, 2)});
    means = emit("strided_slice", {average(grown, use.forward("pads"), false), zeros, places, axes_from(x, 2)});
  } else {
    means = average(powers, use.forward("pads"), false);
  }
  double taps = 1;
  for (const std::int64_t size : kernel) taps *= static_cast<double>(size);
  return cast(emit("pow", {means * taps, 1 / power}), x.dtype());
}

Results global_lp_pool(const Use& use) {
  const double power = norm_power(use);
  const Value sizes = emit("abs", {use.input(0)}), axes = axes_from(sizes, 2);
  // In units of the largest element, no power overflows.
  const Value peak = emit("reduce_max", {sizes, axes}, {{"keepdims", true}});
  const Value unit = where(both(less(0, peak), less(peak, infinity)), peak, 1);
  const Value sum = emit("reduce_sum", {emit("pow", {sizes / unit, power}), axes}, {{"keepdims", true}});
  return emit("pow", {sum, 1 / power}) * unit;
}

Results local_response_normalization(const Use& use) {
  const Value x = use.input(0);
  const std::int64_t size = use.integer("size");
  if (size < 1) refuse("attribute 'size' must be positive");
  const Value pixels = extent_of(emit("flatten", {x}, {{"axis", 2}}), 1);
  const Value squares = reshape(x * x, concat({image_count(x), Integers{1}, extent_of(x, 1), pixels}));
  const Value means = emit("average_pool", {squares},
                           {{"kernel_shape", Integers{size, 1}},
                            {"pads", Integers{(size - 1) / 2, 0, size / 2, 0}},
                            {"count_include_pad", 1}});
  const Value base = reshape(means, shape_of(x)) * use.real("alpha", 1e-4F) + use.real("bias", 1);
  const double beta = use.real("beta", 0.75);
  if (beta != 0.75) return x / emit("pow", {base, beta});
  const Value root = emit("sqrt", {base});  // The usual exponent takes two roots, which are far cheaper.
  return x / (root * emit("sqrt", {root}));
}

constexpr Converter converters[] = {
    {"AffineGrid", affine_grid},
    {"CenterCropPad", center_crop_pad},
    {"Col2Im", col2im},
    {"DeformConv", deform_conv},
    {"GlobalLpPool", global_lp_pool},
    {"GridSample", grid_sample},
    {"LRN", local_response_normalization},
    {"LpPool", lp_pool},
    {"MaxRoiPool", max_roi_pool},
    {"MaxUnpool", max_unpool},
    {"RoiAlign", roi_align, "roi_pool"},
};

}  // namespace

std::span<const Converter> image_converters() { return converters; }

}  // namespace shapevm::onnx
