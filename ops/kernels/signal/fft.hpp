// The fast Fourier transform of any length in n log n, on one line of numbers or on a vector of lines at once.
//
// A length whose prime factors are small takes Stockham's passes, which need no reordering. Any other becomes a
// convolution of such a length, by Bluestein's chirp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <utility>

#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {

template <typename T>
struct Complex {
  T real;
  T imaginary;

  friend Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
  friend Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
  template <typename Real>
  Complex operator*(Complex<Real> b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
  template <typename Real>
  Complex scaled(Real factor) const {
    return {real * factor, imaginary * factor};
  }
  Complex conjugate() const { return {real, -imaginary}; }
  Complex times_i() const { return {-imaginary, real}; }
};

inline constexpr int fft_radices[] = {4, 2, 3, 5, 7, 11, 13};

/// The length on which the passes run: `length` itself, or one from `2 * length - 1` to `2.5 * length`.
inline std::int64_t fft_working_length(std::int64_t length) {
  std::int64_t rest = length;
  for (const int radix : fft_radices) {
    while (rest % radix == 0) rest /= radix;
  }
  if (rest == 1) return length;
  std::int64_t unit = 1;
  while (8 * unit < 2 * length - 1) unit *= 2;
  return (2 * length - 2 + unit) / unit * unit;
}

/// `Lanes` is `Real` or a vector of it. Lives in scratch. Each step gives false if the run has ended.
template <typename Real, typename Lanes>
class Fft {
 public:
  using Element = Complex<Lanes>;

  /// The scratch, per element of the working length.
  static constexpr std::int64_t bytes_per_element = 2 * sizeof(Element) + 3 * sizeof(Complex<Real>);

  Fft(std::int64_t length, std::byte* scratch, Pace& pace)
      : length_(length),
        working_(fft_working_length(length)),
        line_(reinterpret_cast<Element*>(scratch)),
        spare_(line_ + working_),
        roots_(reinterpret_cast<Complex<Real>*>(spare_ + working_)),
        filter_(roots_ + working_),
        chirp_(filter_ + working_),
        pace_(pace) {}

  /// Fills the tables, once before any `transform`.
  bool prepare() {
    if (!each(working_, trigonometry_cycles, [&](std::int64_t k) { roots_[k] = root(k, working_); })) return false;
    if (working_ == length_) return true;
    std::int64_t square = 0;  // k * k, modulo the chirp's period.
    const auto place_chirp = [&](std::int64_t k) {
      chirp_[k] = root(square, 2 * length_);
      square = (square + 2 * k + 1) % (2 * length_);
      line_[k] = line_[k == 0 ? 0 : working_ - k] = {Lanes{} + chirp_[k].real, Lanes{} - chirp_[k].imaginary};
    };
    const auto keep_filter = [&](std::int64_t k) {
      const Element value = line_[k].scaled(1 / static_cast<Real>(working_));
      filter_[k] = {first_lane(value.real), first_lane(value.imaginary)};
    };
    return each(working_, element_cycles, [&](std::int64_t k) { line_[k] = Element{}; }) &&
           each(length_, trigonometry_cycles, place_chirp) && run_passes() &&
           each(working_, element_cycles, keep_filter);
  }

  /// Holds the signal before `transform`, and the spectrum after it. It moves.
  Element* line() { return line_; }

  bool transform() {
    if (working_ == length_) return run_passes();
    // The convolution's inverse transform is a forward one between two conjugations.
    const auto spread = [&](std::int64_t k) { line_[k] = k < length_ ? line_[k] * chirp_[k] : Element{}; };
    const auto filter = [&](std::int64_t k) { line_[k] = (line_[k] * filter_[k]).conjugate(); };
    const auto gather = [&](std::int64_t k) { line_[k] = line_[k].conjugate() * chirp_[k]; };
    return each(working_, element_cycles, spread) && run_passes() && each(working_, element_cycles, filter) &&
           run_passes() && each(length_, element_cycles, gather);
  }

  /// Calls `visit` on 0 to `count - 1`, which each take about `cycles`.
  template <typename Visit>
  bool each(std::int64_t count, std::int64_t cycles, Visit visit) {
    return pace_.in_pieces(0, count, cycles, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t k = first; k < last; ++k) visit(k);
    });
  }

  static constexpr std::int64_t element_cycles = 10;

 private:
  static constexpr std::int64_t trigonometry_cycles = 100;

  static Real first_lane(Lanes value) {
    if constexpr (sizeof(Lanes) == sizeof(Real)) {
      return value;
    } else {
      return value[0];
    }
  }

  /// exp(-2 pi i k / period), exact at the quarter turns.
  static Complex<Real> root(std::int64_t k, std::int64_t period) {
    const std::int64_t quarters = 4 * k / period;
    const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k % period) / static_cast<double>(period);
    Complex<Real> turned{static_cast<Real>(std::cos(angle)), static_cast<Real>(std::sin(angle))};
    for (std::int64_t i = 0; i < quarters; ++i) turned = turned.times_i();
    return turned.conjugate();
  }

  bool run_passes() {
    std::int64_t done = 1;
    for (const int radix : fft_radices) {
      for (; working_ / done % radix == 0; done *= radix) {
        if (!run_pass(radix, done)) return false;
        std::swap(line_, spare_);
      }
    }
    return true;
  }

  /// Splits each of `count` interleaved transforms into `radix` shorter ones.
  bool run_pass(int radix, std::int64_t count) {
    const std::int64_t apart = working_ / radix;
    return pace_.in_pieces(0, apart, radix * element_cycles, [&](std::int64_t first, std::int64_t last) {
      std::int64_t which = first % count;
      for (std::int64_t i = first; i < last; ++i, which = which + 1 == count ? 0 : which + 1) {
        const Element* in = line_ + i;
        const std::int64_t turn = i - which;
        Element* out = spare_ + turn * radix + which;
        if (radix == 4) {
          const Element even_sum = in[0] + in[2 * apart], even_difference = in[0] - in[2 * apart];
          const Element odd_sum = in[apart] + in[3 * apart], odd_difference = (in[apart] - in[3 * apart]).times_i();
          out[0] = even_sum + odd_sum;
          out[count] = (even_difference - odd_difference) * roots_[turn];
          out[2 * count] = (even_sum - odd_sum) * roots_[2 * turn];
          out[3 * count] = (even_difference + odd_difference) * roots_[3 * turn];
        } else if (radix == 2) {
          out[0] = in[0] + in[apart];
          out[count] = (in[0] - in[apart]) * roots_[turn];
        } else {
          odd_butterfly(radix, in, apart, out, count, turn);
        }
      }
    });
  }

  /// Opposite inputs share their cosines and sines, and so do opposite outputs.
  void odd_butterfly(int radix, const Element* in, std::int64_t apart, Element* out, std::int64_t count,
                     std::int64_t turn) const {
    constexpr int most_pairs = 6;
    Element sums[most_pairs + 1], differences[most_pairs + 1];
    Element total = in[0];
    for (int j = 1; 2 * j < radix; ++j) {
      sums[j] = in[j * apart] + in[(radix - j) * apart];
      differences[j] = in[j * apart] - in[(radix - j) * apart];
      total = total + sums[j];
    }
    out[0] = total;
    for (int k = 1; 2 * k < radix; ++k) {
      Element even = in[0], odd{};
      for (int j = 1, power = k; 2 * j < radix; ++j, power += power + k < radix ? k : k - radix) {
        even = even + sums[j].scaled(roots_[power * apart].real);
        odd = odd + differences[j].scaled(roots_[power * apart].imaginary);
      }
      out[k * count] = (even + odd.times_i()) * roots_[k * turn];
      out[(radix - k) * count] = (even - odd.times_i()) * roots_[(radix - k) * turn];
    }
  }

  std::int64_t length_;
  std::int64_t working_;
  Element* line_;
  Element* spare_;
  Complex<Real>* roots_;
  Complex<Real>* filter_;  ///< The spectrum of the conjugate chirp, over the working length.
  Complex<Real>* chirp_;
  Pace& pace_;
};

}  // namespace shapevm::ops
