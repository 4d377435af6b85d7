#include "ops/kernels/product/quantize.hpp"

#include <algorithm>
#include <cmath>

#include "core/bytes.hpp"
#include "core/text.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

template <typename T>
struct PieceSlots {
  T count, pieces, step;
};

constexpr int64_t unpacked_piece = 4096;

template <int bits>
void unpack(const std::uint8_t* from, int64_t count, int sign, std::uint8_t* to) {
  const auto spread = [sign](std::uint8_t byte, std::uint8_t* fields) {
    for (int i = 0; i < 8 / bits; ++i) fields[i] = ((byte >> (i * bits) & ((1 << bits) - 1)) ^ sign) - sign;
  };
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {  // A length that the compiler makes vectors of.
    std::uint8_t fields[16 * 8 / bits];
    for (int j = 0; j < 16; ++j) spread(from[i + j], fields + j * 8 / bits);
    std::memcpy(to + i * 8 / bits, fields, sizeof fields);
  }
  for (; i < count; ++i) spread(from[i], to + i * 8 / bits);
}

class UnpackKernel final : public Kernel {
 public:
  UnpackKernel(int bits, bool is_signed) : bits_(bits), sign_(is_signed ? 1 << (bits - 1) : 0) {}

  bool run(const KernelArgs& args) const noexcept override {
    const int64_t first = args.begin * unpacked_piece;
    const int64_t end = std::min(args.end * unpacked_piece, read_slots<PieceSlots>(args).count);
    (bits_ == 4 ? unpack<4> : unpack<2>)(static_cast<const std::uint8_t*>(args.data[0]) + first, end - first, sign_,
                                         static_cast<std::uint8_t*>(args.data[1]) + first * 8 / bits_);
    return true;
  }

  std::string describe() const override { return cat({"unpack ", bits_, "-bit fields"}); }

 private:
  int bits_;
  int sign_;
};

struct Bounds {
  float lowest = 0;
  float highest = 0;

  /// A NaN stays.
  void widen(float low, float high) {
    if (low < lowest || std::isnan(low)) lowest = low;
    if (high > highest || std::isnan(high)) highest = high;
  }
};

/// These two take a multiple of 32 elements.
SHAPEVM_AVX2 Bounds vector_bounds(const std::byte* x, int64_t count) {
  // As integers, the positive floats are in order when signed, and the negative ones when unsigned. NaNs lie furthest.
  __m256i positive[2] = {};
  __m256i negative[2] = {};
  for (int64_t i = 0; i < count; i += 16) {
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      const __m256i bits = avx2::load_integers(x + 4 * i + 32 * v);
      positive[v] = _mm256_max_epi32(positive[v], bits);
      negative[v] = _mm256_max_epu32(negative[v], bits);
    }
  }
  const __m256 highest = _mm256_castsi256_ps(_mm256_max_epi32(positive[0], positive[1]));
  const __m256 lowest = _mm256_castsi256_ps(_mm256_max_epu32(negative[0], negative[1]));
  Bounds bounds;
  for (int lane = 0; lane < avx2::lanes; ++lane) bounds.widen(lowest[lane], highest[lane]);
  return bounds;
}

SHAPEVM_AVX2 void vector_quantize(const std::byte* x, int64_t count, float scale, float zero, std::uint8_t* to) {
  const __m256 scales = _mm256_set1_ps(scale);
  const __m256i zeros = _mm256_set1_epi16(static_cast<std::int16_t>(zero));
  for (int64_t i = 0; i < count; i += 32) {
    __m256i rounded[4];
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) rounded[v] = _mm256_cvtps_epi32(avx2::load(x + 4 * i + 32 * v) / scales);
    const __m256i bytes = _mm256_packus_epi16(_mm256_adds_epi16(_mm256_packs_epi32(rounded[0], rounded[1]), zeros),
                                              _mm256_adds_epi16(_mm256_packs_epi32(rounded[2], rounded[3]), zeros));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
}

/// NaN gives 0.
std::uint8_t saturated(float x) { return x > 0 ? static_cast<std::uint8_t>(std::min(x, 255.0F)) : 0; }

/// A unit of work is one piece.
class PieceKernel : public Kernel {
 public:
  explicit PieceKernel(Isa isa) : is_vectorized_(isa != Isa::portable) {}

 protected:
  int64_t in_vectors(int64_t count) const { return is_vectorized_ ? count / 32 * 32 : 0; }

 private:
  bool is_vectorized_;
};

class RangeKernel final : public PieceKernel {
 public:
  using PieceKernel::PieceKernel;

  bool run(const KernelArgs& args) const noexcept override {
    const auto slots = read_slots<PieceSlots>(args);
    for (int64_t piece = args.begin; piece < args.end; ++piece) {
      const int64_t first = std::min(piece * slots.step, slots.count);
      const int64_t count = std::min(slots.step, slots.count - first);
      const std::byte* x = static_cast<const std::byte*>(args.data[0]) + first * 4;
      Bounds bounds = in_vectors(count) > 0 ? vector_bounds(x, in_vectors(count)) : Bounds();
      for (int64_t i = in_vectors(count); i < count; ++i) bounds.widen(load_at<float>(x, i), load_at<float>(x, i));
      store_at(args.data[1], piece, bounds);
    }
    return true;
  }

  std::string describe() const override { return "least and greatest"; }
};

class QuantizeKernel final : public PieceKernel {
 public:
  using PieceKernel::PieceKernel;

  bool run(const KernelArgs& args) const noexcept override {
    const auto slots = read_slots<PieceSlots>(args);
    Bounds bounds;
    for (int64_t piece = 0; piece < slots.pieces; ++piece) {
      bounds.widen(load_at<float>(args.data[1], 2 * piece), load_at<float>(args.data[1], 2 * piece + 1));
    }
    const float span = bounds.highest - bounds.lowest;
    const float scale = span == 0 ? 1 : span / 255;
    const std::uint8_t zero = saturated(std::nearbyint(0 - bounds.lowest / scale));
    if (args.begin == 0) {
      store_at(args.data[3], 0, scale);
      store_at(args.data[4], 0, zero);
    }
    const int64_t first = std::min(args.begin * slots.step, slots.count);
    const int64_t count = std::min(args.end * slots.step, slots.count) - first;
    const std::byte* x = static_cast<const std::byte*>(args.data[0]) + first * 4;
    std::uint8_t* to = static_cast<std::uint8_t*>(args.data[2]) + first;
    // A scale that has underflowed to 0 gives infinities, which the vectors do not saturate.
    const int64_t done = scale == 0 ? 0 : in_vectors(count);
    if (done > 0) vector_quantize(x, done, scale, zero, to);
    for (int64_t i = done; i < count; ++i) to[i] = saturated(std::nearbyint(load_at<float>(x, i) / scale) + zero);
    return true;
  }

  std::string describe() const override { return "quantize to uint8"; }
};

KernelPlan plan_pieces(std::shared_ptr<const Kernel> kernel, const Strided& x, const Strided& ranges) {
  const Dim count = product(x.shape);
  const Dim step = round_up(ceil_div(count, ranges.shape[0]), 32);
  return {.kernel = std::move(kernel),
          .slots = pack_slots(PieceSlots<Dim>{count, ranges.shape[0], step}),
          .work = ranges.shape[0],
          .unit_cost = floor_div(step, 2) + 50};
}

}  // namespace

KernelPlan UnpackBits::plan(const KernelRequest& request) const {
  const Dim count = product(request.inputs[0].shape);
  return {.kernel = std::make_shared<UnpackKernel>(bits, !is_unsigned(request.outputs[0].dtype)),
          .slots = pack_slots(PieceSlots<Dim>{count}),
          .work = ceil_div(count, unpacked_piece),
          .unit_cost = min(count, unpacked_piece) + 1};
}

KernelPlan plan_piece_ranges(const KernelRequest& request) {
  return plan_pieces(std::make_shared<RangeKernel>(request.isa), request.inputs[0], request.outputs[0]);
}

KernelPlan plan_dynamic_quantize(const KernelRequest& request) {
  return plan_pieces(std::make_shared<QuantizeKernel>(request.isa), request.inputs[0], request.inputs[1]);
}

}  // namespace shapevm::ops
