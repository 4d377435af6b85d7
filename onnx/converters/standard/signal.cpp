// Fourier transforms, window functions, mel filters and random numbers.
#include <bit>
#include <numbers>

#include "core/text.hpp"
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

Results dft(const Use& use) {
  const Argument axis = use.opset < 20 ? Argument(use.integer("axis", 1)) : use.optional_input(2);
  return emit("dft", {use.input(0), use.optional_input(1), axis},
              {{"inverse", use.flag("inverse")}, {"onesided", use.flag("onesided")}});
}

Results stft(const Use& use) { return emit_on_inputs(use, {{"onesided", use.flag("onesided", true)}}); }

/// An input of one element, as a float64 scalar.
Value real_scalar(const Use& use, std::size_t index) {
  return cast(reshape(use.input(index), Integers{}), DType::float64);
}

/// The sum of `weights[k] * cos(k * angle)`, where the angle makes one turn over the window.
Value cosine_window(const Use& use, std::initializer_list<double> weights) {
  const Value size = real_scalar(use, 0);
  require(emit("less_equal", {0, size}), "the size of a window must not be negative");
  const Value period = use.flag("periodic", true) ? size : size - 1;
  const Value angle = emit("range", {0, size}) * (2 * std::numbers::pi) / period;
  Value sum = use.code.scalar(*weights.begin(), DType::float64);
  for (int k = 1; k < std::ssize(weights); ++k) sum = sum + emit("cos", {angle * k}) * weights.begin()[k];
  return cast(sum, use.dtype("output_datatype", DType::float32));
}

Results hann_window(const Use& use) { return cosine_window(use, {0.5, -0.5}); }
Results blackman_window(const Use& use) { return cosine_window(use, {0.42, -0.5, 0.08}); }

Results hamming_window(const Use& use) {
  if (use.opset < 29) return cosine_window(use, {25.0 / 46, -21.0 / 46});
  return cosine_window(use, {use.real("alpha", 0.54F), -use.real("beta", 0.46F)});
}

/// Triangles whose corners are evenly spaced on the mel scale, and rounded down to bins of the spectrum.
Results mel_weight_matrix(const Use& use) {
  const Value bands = real_scalar(use, 0), length = real_scalar(use, 1), rate = real_scalar(use, 2);
  require(emit("less_equal", {0, emit("min", {bands, length})}), "the sizes of a mel matrix must not be negative");
  const Value bin_count = emit("floor", {length / 2}) + 1;
  const auto bin_of = [&](Value hertz) { return emit("floor", {(length + 1) * hertz / rate}); };
  const auto is_in_spectrum = [&](Value hertz) {
    return both(emit("less_equal", {0, bin_of(hertz)}), less(bin_of(hertz), bin_count));
  };
  const Value lowest = real_scalar(use, 3), highest = real_scalar(use, 4);
  require(both(is_in_spectrum(lowest), is_in_spectrum(highest)),
          "the edges of a mel matrix must lie between 0 and half the sample rate");

  // Mels are proportional to log(700 + hertz), so the corners are a geometric series in that sum.
  const Value growth = emit("log", {(highest + 700) / (lowest + 700)}) / (bands + 2);
  const Value steps = emit("range", {0, bands + 2});
  const Value corners = bin_of(lowest + (emit("exp", {steps * growth}) - 1) * (lowest + 700));
  const Value left = slice(corners, 0, 0, -2), peak = slice(corners, 0, 1, -1), right = slice(corners, 0, 2, to_end);
  const Value bin = expand_dims(emit("range", {0, bin_count}), 1);
  const Value slope = where(less(bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak));
  return cast(where(equal(bin, peak), 1, emit("relu", {slope})), use.dtype("output_datatype", DType::float32));
}

/// `op` is one of the VM's two distributions.
Value draw(const Use& use, std::string_view op, Argument shape, DType dtype) {
  Attribute seed;
  if (use.find("seed") != nullptr) {
    seed = std::int64_t{std::bit_cast<std::uint32_t>(static_cast<float>(use.real("seed", 0)))};
  }
  const Argument args[] = {shape};
  return emit(use.code, op, args, {{"dtype", std::string(name_of(dtype))}, {"seed", seed}}, 1)[0];
}

Value scaled_draw(const Use& use, Argument shape, DType dtype) {
  if (!is_float(dtype)) refuse(cat({"random numbers must have a float dtype, not ", dtype}));
  const bool is_normal = use.op == "random_normal";
  const double offset = use.real(is_normal ? "mean" : "low", 0);
  const double scale = is_normal ? use.real("scale", 1) : use.real("high", 1) - offset;
  const Value x = draw(use, use.op, shape, dtype);
  return scale == 1 && offset == 0 ? x : cast(widen(x) * scale + offset, dtype);
}

Results random(const Use& use) {
  return scaled_draw(use, use.attribute("shape").integers, use.dtype("dtype", DType::float32));
}

Results random_like(const Use& use) {
  return scaled_draw(use, shape_of(use.input(0)), use.dtype("dtype", use.input(0).dtype()));
}

Results bernoulli(const Use& use) {
  const Value chance = widen(use.input(0));
  const Value is_hit = less(draw(use, "random_uniform", shape_of(chance), chance.dtype()), chance);
  return cast(is_hit, use.dtype("dtype", use.input(0).dtype()));
}

/// A sample is the number of classes whose running weight a random point has reached.
Results multinomial(const Use& use) {
  const Value logits = cast(use.input(0), DType::float64);
  require(equal(rank_of(logits), 2), "Multinomial needs an input of rank 2");
  const Value peak = emit("reduce_max", {logits, 1}, {{"keepdims", true}});
  require(less(emit("abs", {peak}), infinity), "Multinomial needs a finite largest logit in every row");
  const Value running = emit("cumsum", {emit("exp", {logits - peak}), 1});
  const Value shape = concat({extent_of(logits, 0), Integers{use.integer("sample_size", 1)}});
  const Value points = draw(use, "random_uniform", shape, DType::float64) * slice(running, 1, -1, to_end);
  const Value is_reached = emit("less_equal", {expand_dims(slice(running, 1, 0, -1), 1), expand_dims(points, 2)});
  return emit("reduce_sum", {cast(is_reached, use.dtype("dtype", DType::int32)), 2});
}

constexpr Converter converters[] = {
    {"Bernoulli", bernoulli},
    {"BlackmanWindow", blackman_window},
    {"DFT", dft},
    {"HammingWindow", hamming_window},
    {"HannWindow", hann_window},
    {"MelWeightMatrix", mel_weight_matrix},
    {"Multinomial", multinomial},
    {"RandomNormal", random, "random_normal"},
    {"RandomNormalLike", random_like, "random_normal"},
    {"RandomUniform", random, "random_uniform"},
    {"RandomUniformLike", random_like, "random_uniform"},
    {"STFT", stft, "stft"},
};

}  // namespace

std::span<const Converter> signal_converters() { return converters; }

}  // namespace shapevm::onnx
