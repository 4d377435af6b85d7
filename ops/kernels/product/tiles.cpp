#include "ops/kernels/product/tiles.hpp"

#include <algorithm>

#include "core/bytes.hpp"
#include "core/half.hpp"
#include "jit/cpu.hpp"

namespace shapevm::ops {
namespace {

using jit::Factors;
using std::int64_t;

/// Each gives the product of one step of a with that of one column of b.
template <typename T>
struct Same {
  using Sum = T;
  static T multiply(const std::byte* a, const std::byte* b, int64_t i) { return load_at<T>(a) * load_at<T>(b, i); }
};

template <float (*widen)(std::uint16_t)>
struct Halves {
  using Sum = float;
  static float multiply(const std::byte* a, const std::byte* b, int64_t i) {
    return load_at<float>(a) * widen(load_at<std::uint16_t>(b, i));
  }
};

template <typename B>
struct Pairs {
  using Sum = std::uint32_t;
  static Sum multiply(const std::byte* a, const std::byte* b, int64_t i) {
    return static_cast<Sum>(load_at<std::int16_t>(a) * load_at<B>(b, 2 * i)) +
           static_cast<Sum>(load_at<std::int16_t>(a, 1) * load_at<B>(b, 2 * i + 1));
  }
};

/// Up to 64 bytes of one row of c. With a constant `columns` the compiler keeps the sums in SSE registers.
template <typename Step>
[[gnu::always_inline]] inline void portable_row(const jit::TileArgs& args, const std::byte* panel, int64_t row,
                                                int64_t offset, int64_t columns) {
  using Sum = typename Step::Sum;
  constexpr int64_t size = sizeof(Sum);
  Sum sums[64 / size] = {};
  for (int64_t tap = 0; tap < args.tap_count; ++tap) {
    const std::byte* a = args.a + row * args.a_row + args.taps[tap].a;
    const std::byte* b = panel + args.taps[tap].b;
    for (int64_t k = 0; k < args.depth; ++k, a += size, b += args.b_row) {
#pragma GCC unroll 16
      for (int64_t i = 0; i < columns; ++i) sums[i] += Step::multiply(a, b, i);
    }
  }
  for (int64_t i = 0; i < columns; ++i) {
    const Sum addend = args.addend != nullptr ? load_at<Sum>(args.addend + row * args.addend_row + offset, i) : Sum{};
    store_at<Sum>(args.c + row * args.c_row + offset, i, sums[i] + addend);
  }
}

template <typename Step>
void portable_block(const jit::TileArgs& args, const jit::TileGeometry& geometry) {
  constexpr int64_t size = sizeof(typename Step::Sum);
  const int64_t panel = 2 * geometry.vector;
  for (int64_t offset = 0; offset < args.width; offset += 64) {
    const std::byte* b = args.b + offset / panel * args.b_panel + offset % panel * geometry.panel_row / panel;
    for (int64_t row = 0; row < args.rows; ++row) {
      if (offset + 64 <= args.width) {
        portable_row<Step>(args, b, row, offset, 64 / size);
      } else {
        portable_row<Step>(args, b, row, offset, (args.width - offset) % 64 / size);
      }
    }
  }
}

}  // namespace

Factors factors_of(DType dtype) {
  if (!is_float(dtype)) return size_of(dtype) == 4 ? Factors::int32 : Factors::int64;
  if (size_of(dtype) == 2) return dtype == DType::float16 ? Factors::float16 : Factors::bfloat16;
  return dtype == DType::float32 ? Factors::float32 : Factors::float64;
}

Tiles::Tiles(jit::CodeCache& cache, const jit::TileKind& kind)
    : kind_(kind), geometry_(jit::geometry_of(kind.factors, cache.isa())), code_(jit::compile_tiles(cache, kind)) {
  const jit::Cpu& cpu = jit::host_cpu();
  const int64_t l1_share = static_cast<int64_t>(cpu.l1_bytes) * 3 / 4;
  const int64_t l2_share = static_cast<int64_t>(cpu.l2_bytes) * 3 / 8;
  depth_block_ = std::clamp<int64_t>(l1_share / (panel_bytes() + tile_rows() * element()) / 64 * 64, 128, 384);
  row_block_ = std::clamp<int64_t>(l2_share / (depth_block_ * element()) / 12 * 12, 96, 288);
}

Dim Tiles::cycles(Dim rows, Dim columns, Dim depth) const {
  // The extra rows stand for reading b, and the extra depth for writing c.
  const int per_cycle = code_ == nullptr ? 2 : kind_.factors == Factors::int32 ? 4 : 16;
  return floor_div((rows + 4) * columns, per_cycle) * (depth + 8) + 50;
}

std::vector<const jit::Code*> Tiles::code() const {
  if (code_ == nullptr) return {};
  return {code_};
}

// Unsigned arithmetic wraps, and gives the same bits.
void Tiles::portable_tiles(const jit::TileArgs& args) const noexcept {
  switch (kind_.factors) {
    case Factors::float32:
      return portable_block<Same<float>>(args, geometry_);
    case Factors::float64:
      return portable_block<Same<double>>(args, geometry_);
    case Factors::int32:
      return portable_block<Same<std::uint32_t>>(args, geometry_);
    case Factors::int64:
      return portable_block<Same<std::uint64_t>>(args, geometry_);
    case Factors::float16:
      return portable_block<Halves<from_float16>>(args, geometry_);
    case Factors::bfloat16:
      return portable_block<Halves<from_bfloat16>>(args, geometry_);
    case Factors::words:
      return portable_block<Pairs<std::int16_t>>(args, geometry_);
    case Factors::words_bytes:
      return portable_block<Pairs<std::int8_t>>(args, geometry_);
    default:
      __builtin_trap();
  }
}

}  // namespace shapevm::ops
