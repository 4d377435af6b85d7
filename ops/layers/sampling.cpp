// Operators that read an image at positions that a tensor gives: grid_sample and roi_pool.
#include "ops/kernels/layers/sampling.hpp"

#include <limits>

#include "ops/definition/family.hpp"

namespace shapevm::ops {
namespace {

constexpr std::int64_t most_samples = 1024;

/// `x` with axis `from` at position `to`.
Value moved_axis(Builder& builder, Value x, int from, int to) {
  std::vector<int> order = first_axes(rank_of(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return builder.transpose(x, order);
}

Value channels_last(Builder& builder, Value x) {
  return builder.dense(moved_axis(builder, as_dtype(builder, x, computing_dtype(x->dtype)), 1, rank_of(x) - 1));
}

/// Coordinates from -1 to 1 as positions in pixels.
Value in_pixels(Builder& builder, Value grid, const Dims& image, bool aligns_corners) {
  const auto number = [&](double value) { return builder.scalar(value, grid->dtype); };
  Dims spans(image.rbegin(), image.rend() - 2);
  for (Dim& span : spans) span = aligns_corners ? span - 1 : span;
  const Value factors = builder.cast(builder.from_dims(spans, {std::ssize(spans)}), grid->dtype);
  const Value doubled = builder.map(Primitive::mul, {builder.map(Primitive::add, {grid, number(1)}), factors});
  return builder.map(Primitive::mul,
                     {aligns_corners ? doubled : builder.map(Primitive::sub, {doubled, number(1)}), number(0.5)});
}

GridSampling grid_sampling(const Attributes& attrs) {
  using enum GridSampling::Padding;
  const std::string &mode = attrs["mode"].text, &padding = attrs["padding_mode"].text;
  const auto reflection = attrs["coordinates"].text == "align_corners" ? reflect_at_centers : reflect_at_edges;
  return {mode == "nearest"  ? 1
          : mode == "linear" ? 2
                             : 4,
          padding == "zeros"    ? zeros
          : padding == "border" ? border
                                : reflection};
}

Values define_grid_sample(Builder& builder, const Call& call) {
  const Value x = call.args[0], factors = call.args[2];
  const DType dtype = computing_dtype(x->dtype);
  Value grid = as_dtype(builder, call.args[1], dtype);
  const int axes = rank_of(x) - 2;
  builder.require(axes >= 1 && axes <= most_sampled_axes && rank_of(grid) >= 2 ? 1 : 0,
                  "the image must have rank 3 to 5 and the grid at least 2, not {} and {}",
                  {rank_of(x), rank_of(grid)});
  builder.require(equal(grid->shape.back(), axes), "the grid has {} coordinates for each point, but the image {} axes",
                  {grid->shape.back(), axes}, rank_of(grid) - 1);
  builder.require(equal(grid->shape[0], x->shape[0]), "the batch is {} in the image, but {} in the grid",
                  {x->shape[0], grid->shape[0]}, 0);
  const std::string& coordinates = call.attrs["coordinates"].text;
  if (coordinates != "pixels") grid = in_pixels(builder, grid, x->shape, coordinates == "align_corners");

  Dims shape(grid->shape.begin(), grid->shape.end() - 1);
  Values inputs{channels_last(builder, x), builder.dense(grid)};
  if (factors != nullptr)
    inputs.push_back(builder.dense(builder.broadcast_to(as_dtype(builder, factors, dtype), shape)));
  const GridSampling sampling = grid_sampling(call.attrs);
  const Value points =
      run_kernel(builder, inputs, {dtype, {shape[0], product_of(shape, 1, rank_of(grid) - 1), x->shape[1]}},
                 [sampling](const KernelRequest& request) { return plan_grid_sample(request, sampling); });
  shape.push_back(x->shape[1]);
  return {as_dtype(builder, moved_axis(builder, builder.reshape(points, shape), rank_of(grid) - 1, 1), x->dtype)};
}

Values define_roi_pool(Builder& builder, const Call& call) {
  using enum RegionPooling::Mode;
  const Value x = call.args[0], boxes = call.args[1], numbers = call.args[2];
  builder.require(rank_of(x) == 4 && rank_of(boxes) == 2 && rank_of(numbers) == 1 ? 1 : 0,
                  "the images, regions and batch indices must have ranks 4, 2 and 1, not {}, {} and {}",
                  {rank_of(x), rank_of(boxes), rank_of(numbers)});
  builder.require(equal(boxes->shape[1], 4), "a region must have 4 coordinates, not {}", {boxes->shape[1]}, 1);
  builder.require(equal(boxes->shape[0], numbers->shape[0]), "there are {} regions, but {} batch indices",
                  {boxes->shape[0], numbers->shape[0]}, 0);
  const std::int64_t rows = call.attrs["height"].integer, columns = call.attrs["width"].integer;
  const std::int64_t samples = call.attrs["samples"].integer;
  builder.require(rows > 0 && columns > 0 ? 1 : 0, "the result's height and width must be positive, not {} and {}",
                  {rows, columns});
  builder.require(samples >= 0 && samples <= most_samples ? 1 : 0, "'samples' is {}, but must be between 0 and {}",
                  {samples, most_samples});

  const std::string& mode = call.attrs["mode"].text;
  const bool is_shifted = call.attrs["half_pixel"].flag() && mode != "max_of_pixels";
  const RegionPooling pooling{mode == "average" ? average
                              : mode == "max"   ? max
                                                : max_of_pixels,
                              samples, is_shifted ? -std::numeric_limits<double>::infinity() : 1};
  const DType dtype = computing_dtype(x->dtype);
  const Value scale = builder.scalar(call.attrs["scale"].real, dtype);
  Value corners = builder.map(Primitive::mul, {as_dtype(builder, boxes, dtype), scale});
  if (is_shifted) corners = builder.map(Primitive::sub, {corners, builder.scalar(0.5, dtype)});
  const Value pooled = run_kernel(
      builder,
      {channels_last(builder, x), builder.dense(corners), builder.dense(as_dtype(builder, numbers, DType::int64))},
      {dtype, {boxes->shape[0], rows, columns, x->shape[1]}},
      [pooling](const KernelRequest& request) { return plan_region_pool(request, pooling); }, true);
  return {as_dtype(builder, moved_axis(builder, pooled, 3, 1), x->dtype)};
}

}  // namespace

void add_sampling_operators(std::vector<Operator>& table) {
  table.push_back(
      {"grid_sample",
       {{"x", floats}, {"grid", floats, OperandSpec::independent}, {"factors", floats, OperandSpec::optional}},
       {choice_attribute("mode", {"linear", "nearest", "cubic"}),
        choice_attribute("padding_mode", {"zeros", "border", "reflection"}),
        choice_attribute("coordinates", {"half_pixel", "align_corners", "pixels"})},
       define_grid_sample});
  table.push_back({"roi_pool",
                   {{"x", floats}, {"regions", floats}, index_operand("batch_indices")},
                   {choice_attribute("mode", {"average", "max", "max_of_pixels"}),
                    integer_attribute("height", 1),
                    integer_attribute("width", 1),
                    integer_attribute("samples", 0),
                    {"scale", Attribute::Kind::real, 1.0},
                    flag_attribute("half_pixel", true)},
                   define_roi_pool});
}

}  // namespace shapevm::ops
