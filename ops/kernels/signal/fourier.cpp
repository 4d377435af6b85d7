#include "ops/kernels/signal/fourier.hpp"

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/signal/fft.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

constexpr int vector_bytes = 16;
/// The compiler's own vector types, which every x86-64 has registers for.
using Floats = float __attribute__((vector_size(vector_bytes)));
using Doubles = double __attribute__((vector_size(vector_bytes)));

/// Longer lines go one at a time in float64, which needs less scratch and loses less.
constexpr int64_t longest_grouped_line = 1 << 14;

template <typename T>
struct FourierSlots {
  T lines, inner, length;
  T input_length, input_parts, output_length, output_parts;
  T is_grouped;
};

/// A unit is as many lines as `Lanes` has lanes. An inverse is the conjugate of the conjugate's transform.
template <typename Stored, typename Real, typename Lanes>
void transform_lines(const KernelArgs& args, Fourier how) {
  constexpr int64_t lanes = sizeof(Lanes) / sizeof(Real);  // NOLINT(misc-redundant-expression)
  using Transform = Fft<Real, Lanes>;
  const auto slots = read_slots<FourierSlots>(args);
  const int64_t length = slots.length;
  const int64_t given = std::min(slots.input_length, how.is_half_given ? length / 2 + 1 : length);
  const Real flip = how.is_inverse ? -1 : 1;
  const Real scale = how.is_inverse ? 1 / static_cast<Real>(length) : 1;
  Pace pace;
  Transform fft(length, args.scratch, pace);
  if (!fft.prepare()) return;

  for (int64_t unit = args.begin; unit < args.end; ++unit) {
    // A group that is short of lines repeats its last.
    int64_t sources[lanes], targets[lanes];
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const int64_t line = std::min(unit * lanes + lane, slots.lines - 1);
      const int64_t outer = line / slots.inner, inner = line % slots.inner;
      sources[lane] = (outer * slots.input_length * slots.inner + inner) * slots.input_parts;
      targets[lane] = (outer * slots.output_length * slots.inner + inner) * slots.output_parts;
    }
    const auto read = [&](int64_t k, int64_t part) {
      Real values[lanes];
      const int64_t offset = k * slots.inner * slots.input_parts + part;
      for (int64_t lane = 0; lane < lanes; ++lane) values[lane] = load_at<Stored>(args.data[0], sources[lane] + offset);
      return std::bit_cast<Lanes>(values);
    };
    const auto write = [&](int64_t k, int64_t part, Lanes value) {
      const auto values = std::bit_cast<std::array<Real, lanes>>(value);
      const int64_t offset = k * slots.inner * slots.output_parts + part;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        store_at(args.data[1], targets[lane] + offset, static_cast<Stored>(values[lane]));
      }
    };
    const auto load = [&](int64_t k) {
      typename Transform::Element* line = fft.line();
      if (k < given) {
        line[k] = {read(k, 0), slots.input_parts == 2 ? read(k, 1) * flip : Lanes{}};
      } else {
        line[k] = how.is_half_given && 2 * k > length ? line[length - k].conjugate() : typename Transform::Element{};
      }
    };
    const auto store = [&](int64_t k) {
      write(k, 0, fft.line()[k].real * scale);
      // These bins of a real signal are real. Rounding noise there would turn their phase by a whole cycle.
      const bool is_real = slots.input_parts == 1 && (k == 0 || 2 * k == length);
      if (slots.output_parts == 2) write(k, 1, is_real ? Lanes{} : fft.line()[k].imaginary * (scale * flip));
    };
    constexpr int64_t cycles = lanes * Transform::element_cycles;
    if (!fft.each(length, cycles, load) || !fft.transform() || !fft.each(slots.output_length, cycles, store)) return;
  }
}

}  // namespace

KernelPlan plan_fourier(const KernelRequest& request, Fourier how, Dim length) {
  const Dims& input = request.inputs[0].shape;
  const Dims& output = request.outputs[0].shape;
  const ThreeAxes axes(Dims(output.begin(), output.end() - 1), how.axis, how.axis + 1);
  const bool is_double = request.inputs[0].dtype == DType::float64;
  const Dim lines = unless_empty(output, axes.outer * axes.inner);
  length = unless_empty(output, length);
  const Dim is_grouped = less_equal(length, longest_grouped_line);
  const Dim working = length.is_constant() && length.value() > 0 && length.value() < int64_t{1} << 40
                          ? fft_working_length(length.value())
                          : ceil_div(length * 5, 2);

  const auto run = [how, is_double](const KernelArgs& args) {
    if (read_slots<FourierSlots>(args).is_grouped != 0) {
      (is_double ? transform_lines<double, double, Doubles> : transform_lines<float, float, Floats>)(args, how);
    } else {
      (is_double ? transform_lines<double, double, double> : transform_lines<float, double, double>)(args, how);
    }
    return true;
  };
  return {.kernel = fixed_kernel("fourier transform", run),
          .slots = pack_slots(FourierSlots<Dim>{lines, axes.inner, length, input[how.axis], input.back(), axes.along,
                                                output.back(), is_grouped}),
          .work = select(is_grouped, ceil_div(lines, vector_bytes / (is_double ? 8 : 4)), lines),
          .unit_cost = length * 60,
          .scratch_bytes = working * select(is_grouped, Fft<double, Doubles>::bytes_per_element,
                                            Fft<double, double>::bytes_per_element)};
}

}  // namespace shapevm::ops
