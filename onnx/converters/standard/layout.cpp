// Constants, shapes, and the operators that rearrange or resample a tensor.
#include <cstring>

#include "onnx/converter.hpp"
#include "onnx/scope.hpp"

namespace shapevm::onnx {
namespace {

Tensor float_tensor(const std::vector<double>& numbers, Tensor::Shape shape) {
  const std::vector<float> narrowed(numbers.begin(), numbers.end());
  return Tensor::copy_of(DType::float32, shape, narrowed.data());
}

Tensor constant_value(const Use& use) {
  if (use.attributes.size() != 1) refuse("it must have exactly one attribute");
  const auto& [name, value] = use.attributes[0];
  if (name == "value_float") return float_tensor({use.real(name, 0)}, {});
  if (name == "value_floats") return float_tensor(value->reals, Integers{std::ssize(value->reals)});
  if (name == "value_ints") {
    return Tensor::copy_of(DType::int64, Integers{std::ssize(value->integers)}, value->integers.data());
  }
  if (name == "value_string") return Tensor::strings(Tensor::Shape(), std::vector{use.text(name, "")});
  if (name == "value_strings") return Tensor::strings({value->texts.size()}, value->texts);
  if (name != "value_int") refuse("it holds no tensor");
  const std::int64_t number = use.integer(name);
  return Tensor::copy_of(DType::int64, {}, &number);
}

Results constant(const Use& use) {
  const bool is_stored = use.attributes.size() == 1 && use.attributes[0].value->tensor;
  return is_stored ? use.scope.constant(*use.attributes[0].value->tensor) : use.code.add_constant(constant_value(use));
}

Results constant_of_shape(const Use& use) {
  Value fill = use.code.scalar(0, DType::float32);
  if (const NodeAttribute* value = use.find("value")) {
    const Tensor tensor = value->tensor ? use.load(*value->tensor) : Tensor();
    if (!tensor || tensor.size() != 1) refuse("attribute 'value' must be a tensor with one element");
    fill = use.code.add_constant(Tensor::copy_of(tensor.dtype(), {}, tensor.data()));
  }
  return emit("broadcast_to", {fill, use.input(0)});
}

Results identity(const Use& use) { return use.input(0); }

Results shape(const Use& use) {
  const Value whole = shape_of(use.input(0));
  const std::int64_t start = use.integer("start", 0), end = use.integer("end", to_end);
  return start == 0 && end == to_end ? whole : slice(whole, 0, start, end);
}

Results convert_reshape(const Use& use) { return emit_on_inputs(use, {{"copy_zeros", !use.flag("allowzero")}}); }

Results flatten(const Use& use) { return emit_on_inputs(use, {{"axis", use.integer("axis", 1)}}); }

Results with_axes(const Use& use) { return emit(use.op, {use.input(0), use.list_or_input("axes", 13, 1)}); }

Results convert_transpose(const Use& use) { return emit_on_inputs(use, {{"perm", use.forward("perm")}}); }

Results convert_concat(const Use& use) {
  std::vector<Argument> parts;
  // A 16-bit cache that the model takes, extends and returns stays narrow, so that a stream can append in place.
  const bool is_cache = use.returns(0) && is_half(use.input(0).held().dtype());
  for (const Value part : use.inputs_from(0)) parts.emplace_back(is_cache ? rounded(part) : part);
  return emit(use.code, "concat", parts, {{"axis", use.integer("axis")}, {"skip_empty", true}}, 1);
}

Results split(const Use& use) {
  const std::size_t count = use.node.outputs.size();
  if (use.integer("num_outputs", count) != std::ssize(use.node.outputs))
    refuse("attribute 'num_outputs' is not its number of outputs");
  const Value x = use.input(0);
  const std::int64_t axis = use.integer("axis", 0);
  const Argument sizes = use.list_or_input("split", 13, 1);
  if (use.opset < 18 && sizes.kind == Argument::Kind::value && !sizes.value) {
    require(equal(emit("mod", {size_of(x, axis), std::ssize(use.node.outputs)}), 0),
            "Split cannot divide the axis into equal parts");
  }
  return emit_many("split", {x, sizes}, count, {{"axis", axis}});
}

Results convert_slice(const Use& use) {
  if (use.opset >= 10) return emit_on_inputs(use, {{"clamp", "onnx"}});
  return emit(use.op, {use.input(0), use.attribute("starts").integers, use.attribute("ends").integers,
                       use.list_or_input("axes", 10, 3)});
}

Results expand(const Use& use) {
  const Value x = use.input(0);
  return emit("broadcast_to", {x, emit("broadcast_shapes", {shape_of(x), use.input(1)})});
}

Results tile(const Use& use) {
  const Value count = emit("size", {use.input(1)});
  require(equal(count, rank_of(use.input(0))), "Tile needs one repeat count for each axis");
  return same_operands(use);
}

Results pad(const Use& use) {
  const Setting mode{"mode", use.forward("mode")};
  if (use.opset >= 11) return emit_on_inputs(use, {mode});
  return emit("pad", {use.input(0), use.attribute("pads").integers, use.real("value", 0)}, {mode});
}

std::int64_t block_size(const Use& use) {
  const std::int64_t block = use.integer("blocksize");
  if (block < 1 || block > std::numeric_limits<std::int32_t>::max()) refuse("attribute 'blocksize' is out of range");
  return block;
}

Results depth_to_space(const Use& use) {
  const Value x = use.input(0);
  const std::int64_t block = block_size(use);
  const Value batch = extent_of(x, 0), depth = extent_of(x, 1) / (block * block),
              plane = slice(shape_of(x), 0, 2, to_end);
  const Integers square{block, block};
  const Value moved = use.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? transpose(reshape(x, concat({batch, square, depth, plane})), {0, 3, 4, 1, 5, 2})
                          : transpose(reshape(x, concat({batch, depth, square, plane})), {0, 1, 4, 2, 5, 3});
  return reshape(moved, concat({batch, depth, plane * block}));
}

Results space_to_depth(const Use& use) {
  const Value x = use.input(0);
  const std::int64_t block = block_size(use);
  const Value batch = extent_of(x, 0), depth = extent_of(x, 1);
  const Value height = extent_of(x, 2) / block, width = extent_of(x, 3) / block;
  const Value blocks = reshape(x, concat({batch, depth, height, Integers{block}, width, Integers{block}}));
  const Integers order =
      use.choice("mode", {"DCR", "CRD"}) == "DCR" ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  return reshape(transpose(blocks, order), concat({batch, depth * (block * block), height, width}));
}

Value resize_asymmetric(const Use& use, Value x, Value scales, const char* nearest_mode) {
  const bool is_nearest = use.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  return emit("resize", {x, Value(), scales},
              {{"mode", is_nearest ? "nearest" : "linear"},
               {"coordinate_transformation_mode", "asymmetric"},
               {"nearest_mode", nearest_mode}});
}

Results upsample(const Use& use) {
  if (use.opset >= 9) return resize_asymmetric(use, use.input(0), use.input(1), "floor");
  const std::vector<double> scales =
      use.opset >= 7 ? use.attribute("scales").reals
                     : std::vector{1.0, 1.0, use.real("height_scale", 1), use.real("width_scale", 1)};
  const Value given = use.code.add_constant(float_tensor(scales, Integers{std::ssize(scales)}));
  return resize_asymmetric(use, use.input(0), given, "floor");
}

bool may_shrink(Value scales) {
  const Tensor known = scales.constant();
  if (!known || known.dtype() != DType::float32) return true;
  for (std::int64_t i = 0; i < known.size(); ++i) {
    float scale = 0;
    std::memcpy(&scale, static_cast<const char*>(known.data()) + i * sizeof scale, sizeof scale);
    if (scale < 1) return true;
  }
  return false;
}

Results resize(const Use& use) {
  if (use.opset < 11) {
    const Value scales = use.input(1);
    if (use.choice("mode", {"nearest", "linear", "bilinear"}) != "nearest" || !may_shrink(scales)) return upsample(use);
    // This version rounds up on the axes that shrink, and down on those that grow.
    const Value shrunk = resize_asymmetric(use, use.input(0), emit("min", {scales, 1}), "ceil");
    return resize_asymmetric(use, shrunk, emit("max", {scales, 1}), "floor");
  }
  const auto same = [&](const char* name) { return Setting{name, use.forward(name)}; };
  return emit_on_inputs(use, {same("mode"),
                              same("coordinate_transformation_mode"),
                              same("nearest_mode"),
                              same("cubic_coeff_a"),
                              same("extrapolation_value"),
                              same("keep_aspect_ratio_policy"),
                              same("axes"),
                              {"exclude_outside", use.flag("exclude_outside")},
                              {"antialias", use.flag("antialias")}});
}

constexpr Converter converters[] = {
    {"Concat", convert_concat},
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand},
    {"Flatten", flatten, "flatten"},
    {"Identity", identity},
    {"Pad", pad, "pad"},
    {"Range", same_operands, "range"},
    {"Reshape", convert_reshape, "reshape"},
    {"Resize", resize, "resize"},
    {"Shape", shape},
    {"Size", same_operands, "size"},
    {"Slice", convert_slice, "strided_slice"},
    {"SpaceToDepth", space_to_depth},
    {"Split", split},
    {"Squeeze", with_axes, "squeeze"},
    {"Tile", tile, "tile"},
    {"Transpose", convert_transpose, "transpose"},
    {"Unsqueeze", with_axes, "expand_dims"},
    {"Upsample", upsample},
};

}  // namespace

std::span<const Converter> layout_converters() { return converters; }

}  // namespace shapevm::onnx
